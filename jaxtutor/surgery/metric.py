"""Defines a metric: the user's function that sums up a model's output in one number.

With `logits_at`, a metric gets the logits of one position in each prompt, and not all of them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtutor.surgery.positions import PerPrompt, one_position_each, take_position
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.arrays import is_array, is_inexact, is_tracer
from jaxtutor.tree.shapes import shape_text

Metric = Callable[[Any], Array]
"""A function from a model's output to one number."""

LogitsAt = int | PerPrompt | None
"""The position whose logits a metric gets, one such position for each prompt, or None for all."""


def apply_metric(
    metric: Metric,
    output: Any,
    logits_at: LogitsAt = None,
    padding_mask: Any = None,
    args: Sequence[Any] = (),
) -> Array:
    """Returns `metric(output)`, or raises a ValueError if that is not a single number.

    Args:
        metric: The user's function.
        output: What the model returned.
        logits_at: If it is given, the output must be logits, `[..., seq, vocab]`. The metric then
            gets only those at this position, `[..., vocab]`.
        padding_mask: The mask that the model was called with. `padding_mask_in` finds it.
        args: The arguments that the model was called with. They tell a batch from a sequence.
    """
    if logits_at is not None:
        _check_has_positions(output, args)
        output = _logits_at(output, logits_at, padding_mask)
    try:
        value = metric(output)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        error.add_note(
            "The metric is traced, as under jax.jit. Write it with jax.numpy and return an array: "
            "it can't use NumPy's functions, float(), .item(), or `if` on the output."
        )
        raise
    except IndexError as error:
        if logits_at is not None:
            error.add_note(
                f"With logits_at, the metric gets {shape_text(output)}, which has no position axis."
            )
        raise
    if jnp.shape(value) != ():
        raise ValueError(f"The metric must return one number, but gave {shape_text(value)}.")
    return value


def padding_mask_in(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Returns the padding mask among the arguments of a call, or None if there is none."""
    if len(args) > 1 and find_transformer(model) is not None:
        return args[1]
    return kwargs.get("padding_mask")


def logit_positions(
    logits_at: LogitsAt, shape: tuple[int, ...], padding_mask: Any
) -> Int[np.ndarray, "*batch"]:
    """Returns the position that `logits_at` means in each prompt, counted from the start.

    It raises a ValueError if one of them is padding. It can't tell that of a traced mask.

    Args:
        logits_at: What the user gave.
        shape: The shape of the tokens, `[..., seq]`.
        padding_mask: True at the real tokens, or None if there is no padding.
    """
    positions = one_position_each(logits_at, shape, "logits_at")
    if padding_mask is None or is_tracer(padding_mask) or np.shape(padding_mask) != shape:
        return positions
    is_real = np.take_along_axis(np.asarray(padding_mask, bool), positions[..., None], axis=-1)
    if not is_real.all():
        prompt = int(np.argmin(is_real))  # the first one that is false
        raise ValueError(
            f"logits_at is position {positions.flat[prompt]} in prompt {prompt}, which is padding. "
            "To read the last real token of each prompt, write "
            "logits_at=jt.per_prompt([-1] * len(tokens), padding_mask)."
        )
    return positions


def _check_has_positions(output: Any, args: Sequence[Any]) -> None:
    if not is_array(output) or output.ndim < 2 or _has_one_row_per_example(output, args):
        raise TypeError(
            "logits_at needs a model that returns logits, [..., seq, vocab], but this one returns "
            f"{shape_text(output)}. Leave logits_at out, and pick the position in the metric."
        )


def _has_one_row_per_example(output: Array, args: Sequence[Any]) -> bool:
    """Returns whether an output is a classifier's `[batch, class]`, and not `[seq, vocab]`."""

    def is_batch(arg: Any) -> bool:
        if not is_array(arg):
            return False
        rank_of_one_sequence = 2 if is_inexact(arg.dtype) else 1  # [seq, width] or [seq]
        return arg.ndim > rank_of_one_sequence and len(arg) == len(output)

    return output.ndim == 2 and bool(args) and all(is_batch(arg) for arg in args)


def _logits_at(output: Any, logits_at: LogitsAt, padding_mask: Any) -> Float[Array, "*batch vocab"]:
    positions = logit_positions(logits_at, output.shape[:-1], padding_mask)
    logits = take_position(output, positions, axis=-2)
    if is_tracer(padding_mask) and padding_mask.shape == output.shape[:-1]:
        # JAX can't raise an error inside `jit`, so the logits of padding become NaN there.
        is_real = take_position(padding_mask, positions, axis=-1)
        logits = jnp.where(is_real[..., None], logits, jnp.nan)
    return logits
