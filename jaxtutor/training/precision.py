"""Mixed precision: the model computes in bfloat16, while its weights are kept in float32."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxtutor.training import hardware
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.quantized import quantized_arrays
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.walk import Place


def choose_dtype(precision: DTypeLike | None, model: Any, device: jax.Device) -> np.dtype | None:
    """Returns the dtype in which a model will compute, or None to keep the model's own dtypes.

    Args:
        precision: The argument of `jt.train`. With None, the model and the device decide.
        model: The model to train.
        device: One of the devices that it will be trained on.
    """
    if precision is None:
        # bfloat16 has only 8 bits of precision. Our transformer is written with that in mind, and
        # other models may not be.
        if find_transformer(model) is not None and hardware.has_fast_bfloat16(device):
            return jnp.dtype("bfloat16")
        return None
    if precision not in ("float32", "bfloat16", jnp.float32, jnp.bfloat16):
        raise ValueError(f"precision is 'float32' or 'bfloat16', not {precision!r}.")
    return jnp.dtype(precision)


def cast_floats(tree: Any, dtype: np.dtype | None) -> Any:
    """Returns a tree of arrays with its real floats in `dtype`. None leaves them as they are."""
    if dtype is None:
        return tree

    def cast(array: Array) -> Array:
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(cast, tree)


def cast_parameters(model: Any, dtype: np.dtype, except_paths: Iterable[str]) -> Any:
    """Returns a model with its parameters in `dtype`, apart from those at `except_paths`."""
    skipped = set(except_paths)
    places = [place for place in parameters([Place(model)]) if place.path not in skipped]
    places += quantized_arrays([Place(model)])  # the dtype of their scales decides their result's
    return edited(model, places, lambda _, weight: cast_floats(weight, dtype))
