"""Defines `Patch`, the wrapper that replaces a layer's output while the model runs."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.surgery.activation_edit import ActivationEdit, shape_mismatch
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.shapes import shape_text


class Patch(ActivationEdit):
    """A wrapper that replaces its body's output, everywhere or only at some positions and heads.

    Attributes:
        patch: The replacement. It is an array, or a layer that computes one from the output. The
            other fields say where it goes, as `ActivationEdit` describes.
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS
    _verb = "patched"
    _noun = "patch"

    patch: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the body, and returns its output with the chosen parts replaced."""
        output = self.body(*args, **kwargs)
        replacement = self.patch(output) if callable(self.patch) else self.patch
        if not (is_array(output) and self.names):
            return self._replace_everything(output, replacement)
        is_chosen, replacement = self._choose(output, jnp.asarray(replacement))
        replacement = broadcast_replacement(self, replacement, output, self.names)
        return jnp.where(is_chosen, replacement, output)

    @property
    def edit_value(self) -> Any:
        """The replacement."""
        return self.patch

    @property
    def has_row_per_position(self) -> bool:
        """Whether each position has its own row, as the activation of a one-token prompt does."""
        return self._row_count > 1 or (self._row_count == 1 and self.prompt_length == 1)

    def _replace_everything(self, output: Any, replacement: Any) -> Any:
        """Replaces each array of an output, which may be a pytree such as a tuple."""
        if self.listed_spans or self.at_heads or self.marked is not None:
            problem = f"gives a {shape_text(output)}. Patch one of its parts instead."
            raise nn.ShapeError(self, problem)

        def replace_arrays(new: Any, old_arrays: Any) -> Any:
            # One array of the replacement may stand for several arrays of the output.
            return jax.tree.map(lambda old: broadcast_replacement(self, new, old, ()), old_arrays)

        return jax.tree.map(replace_arrays, replacement, output)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """Returns the fields that hold no parameters. A layer in `patch` keeps its parameters."""
        if callable(self.patch):
            return [("marked",)]
        return [("marked",), ("patch",)]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Returns the names of the replacement's axes."""
        return {"patch": self.names}


def broadcast_replacement(
    layer: nn.Layer, replacement: Any, output: Array, names: tuple[str, ...]
) -> Array:
    """Converts a replacement to the shape and the dtype of the output that it replaces.

    Args:
        layer: The layer that an error names, if the shapes do not fit.
        replacement: A number or an array.
        output: The array to replace.
        names: The names of the output's last axes, for the error message.
    """
    if jnp.issubdtype(output.dtype, jnp.integer) and _has_fractions(replacement):
        problem = f"gives {shape_text(output, names)}, so its patch must hold whole numbers."
        raise nn.ShapeError(layer, f"{problem} A mean of tokens or of experts' numbers does not.")
    try:
        return jnp.broadcast_to(jnp.asarray(replacement, output.dtype), output.shape)
    except ValueError:
        raise shape_mismatch(layer, replacement, output, names, "patch") from None


def _has_fractions(value: Any) -> bool:
    """Returns whether a value is known to change when it is converted to integers."""
    if any(is_tracer(leaf) for leaf in jax.tree.leaves(value)):
        return False
    return bool(np.any(np.asarray(value) % 1))
