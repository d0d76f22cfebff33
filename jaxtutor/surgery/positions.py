"""Reads the `positions` argument of the tools, and defines `jt.per_prompt`.

A position is an index into the last axis of the tokens, as in `tokens[..., position]`. So it counts
the padding. A plain list means the same positions in every prompt, and only `jt.per_prompt` or a
boolean array gives each prompt its own.
"""

import reprlib
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from numpy.typing import ArrayLike

from jaxtutor.surgery.spans import Spans, as_spans, covers, from_start, out_of_range, spans_text
from jaxtutor.system.plurals import counted, plural
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.node import Node, static

_PROMPTS_SHOWN = 4


class PerPrompt(Node):
    """The positions that are chosen in each prompt of a batch. `jt.per_prompt` makes one.

    Attributes:
        prompts: The positions of each prompt. They are constants to `jax.jit`.
    """

    prompts: tuple[Spans, ...] = static()

    def summary(self) -> str:
        """Returns the positions of the first few prompts."""
        texts = [spans_text(spans) for spans in self.prompts[:_PROMPTS_SHOWN]]
        if len(self.prompts) > _PROMPTS_SHOWN:
            texts.append(f"and {len(self.prompts) - _PROMPTS_SHOWN} more")
        return ", ".join(texts)


Positions = int | slice | Iterable[int | slice] | PerPrompt | Array | None
"""What a user may give as `positions`. None means all of them, and an array may be boolean."""

CheckedPositions = Spans | PerPrompt | Bool[Array, "*batch seq"] | None
"""The same positions in every prompt, each prompt's own, a mask, or None for all."""


def per_prompt(positions: Iterable[Any], padding_mask: ArrayLike | None = None) -> PerPrompt:
    """Returns positions that differ from prompt to prompt, for any tool that takes positions.

    Args:
        positions: One entry for each prompt of the batch. An entry is an integer, a slice, or a
            list of them. Position `p` of prompt `i` is `tokens[i, p]`, so it counts the padding.
        padding_mask: The batch's padding mask. If it is given, each position counts only its own
            prompt's tokens: 0 is the first real token and -1 is the last, wherever the padding is.

    Returns:
        A value to pass as `positions=` or `logits_at=`.

    >>> jt.per_prompt([4, [1, 2], slice(3, None)])
    PerPrompt([4], [1, 2], [3:])
    >>> tokens, padding_mask = jt.pad([[5, 6, 7], [8]])
    >>> jt.per_prompt([0, 0], padding_mask)
    PerPrompt([0], [2])
    """
    entries = _entries(positions)
    prompts = []
    for index, entry in enumerate(entries):
        spans = as_spans(entry)
        if spans is None:
            raise TypeError(
                f"jt.per_prompt takes an integer, a slice or a list of them for each prompt, but "
                f"prompt {index} has {reprlib.repr(entry)}. A boolean mask needs no jt.per_prompt."
            )
        prompts.append(spans)
    if padding_mask is not None:
        prompts = _counting_the_padding(prompts, padding_mask)
    return PerPrompt(tuple(prompts))


def _entries(positions: Any) -> list[Any]:
    """Returns the entry of each prompt, or raises a TypeError if there is no list of them."""
    if is_array(positions) and not is_tracer(positions):
        positions = positions.tolist()
    is_list = isinstance(positions, Iterable) and not isinstance(positions, str | bytes | dict)
    entries = list(positions) if is_list else []
    if not entries:
        raise TypeError(
            "jt.per_prompt takes a list with one entry for each prompt, as in "
            f"jt.per_prompt([4, 2, 7]), not {reprlib.repr(positions)}."
        )
    return entries


def _counting_the_padding(prompts: list[Spans], padding_mask: ArrayLike) -> list[Spans]:
    """Converts positions among each prompt's own tokens to positions in the padded batch."""
    if is_tracer(padding_mask):
        raise TypeError("Call jt.per_prompt with its padding_mask outside jax.jit, and pass it in.")
    mask = np.asarray(padding_mask)
    if mask.ndim != 2 or len(mask) != len(prompts) or not np.isin(mask, (0, 1)).all():
        prompt_count = counted(len(prompts), "prompt")
        raise ValueError(
            f"jt.per_prompt has positions for {prompt_count}, so padding_mask must be "
            f"a boolean array of the shape ({len(prompts)}, seq), not {mask.dtype} {mask.shape}."
        )

    converted = []
    for index, (spans, is_real) in enumerate(zip(prompts, mask, strict=True)):
        real_slots = np.flatnonzero(is_real).tolist()
        length = len(real_slots)
        if not real_slots or real_slots[-1] - real_slots[0] >= length:
            raise ValueError(f"The real tokens of prompt {index} must be one unbroken run.")
        if missing := out_of_range(spans, length):
            raise IndexError(
                f"Prompt {index} has {length} real {plural('token', length)}, so it has no "
                f"position {missing[0]}."
            )
        converted.append(tuple(from_start(span, length, real_slots[0]) for span in spans))
    return converted


def checked_positions(positions: Any, name: str = "positions") -> CheckedPositions:
    """Converts a user's positions to one of four forms, or refuses them if they are ambiguous.

    Args:
        positions: What the user gave.
        name: The name of the argument, for an error.
    """
    if positions is None or isinstance(positions, PerPrompt):
        return positions
    if is_array(positions) and positions.dtype == bool and positions.ndim > 0:
        return positions
    spans = as_spans(positions)
    if spans == ():
        raise TypeError(f"{name} is empty. Give one position or more.")
    if spans is None:
        raise TypeError(
            f"{name} takes an integer, or a list or range of them, a slice, or a boolean array, "
            f"not {reprlib.repr(positions)}. These are the same in every prompt. To give each "
            f"prompt its own, write {name}=jt.per_prompt([4, 2]), with one entry for each prompt."
        )
    return spans


def position_mask(
    positions: Positions, shape: tuple[int, ...], name: str = "positions"
) -> Bool[Array, "*batch seq"]:
    """Returns a boolean array that is true at the chosen positions.

    Args:
        positions: What the user gave.
        shape: The shape of the tokens, `[..., seq]`. The mask has this shape.
        name: The name of the argument, for an error.

    >>> from jaxtutor.surgery.positions import position_mask
    >>> position_mask(jt.per_prompt([0, slice(-2, None)]), (2, 3)).tolist()
    [[True, False, False], [False, True, True]]
    """
    checked = checked_positions(positions, name)
    if checked is None:
        return jnp.ones(shape, bool)
    if isinstance(checked, tuple | PerPrompt):
        return jnp.asarray(_mask_of_spans(checked, shape, name))
    if checked.shape != tuple(shape[-checked.ndim :]):
        raise ValueError(f"{name} has the shape {checked.shape}, but the tokens have {shape}.")
    return jnp.broadcast_to(checked, shape)


def one_position_each(
    positions: Positions, shape: tuple[int, ...], name: str = "positions"
) -> Int[np.ndarray, "*batch"]:
    """Returns the one chosen position of each prompt, counted from the start.

    Pass the result to a compiled function as an argument, and other positions compile nothing new.

    Args:
        positions: What the user gave. It must choose exactly one position in each prompt.
        shape: The shape of the tokens, `[..., seq]`. The result has all but its last axis.
        name: The name of the argument, for an error.

    >>> from jaxtutor.surgery.positions import one_position_each
    >>> one_position_each(jt.per_prompt([0, -1]), (2, 3)).tolist()
    [0, 2]
    """
    checked = checked_positions(positions, name)
    if isinstance(checked, tuple | PerPrompt):
        mask = _mask_of_spans(checked, shape, name)
    else:
        mask = np.asarray(position_mask(checked, shape, name))
    is_ambiguous_list = isinstance(checked, tuple) and len(checked) > 1
    if is_ambiguous_list or (mask.sum(axis=-1) != 1).any():
        raise ValueError(
            f"{name} takes one position in each prompt, not {reprlib.repr(positions)}. Write "
            f"{name}=-1 for the same position in all of them, or {name}=jt.per_prompt([4, 2]) "
            "with one integer for each prompt."
        )
    return np.asarray(mask.argmax(axis=-1), np.int32)


def take_position(array: Array, indices: Int[Array | np.ndarray, "*batch"], axis: int) -> Array:
    """Returns an array without its position axis, taking one position from each prompt.

    Args:
        array: An activation, `[..., *batch, *named axes]`.
        indices: What `one_position_each` returned.
        axis: The position axis, counted from the end. It must come right after the batch axes.

    >>> from jaxtutor.surgery.positions import take_position
    >>> take_position(jnp.arange(6).reshape(2, 3, 1), jnp.array([0, 2]), axis=-2).tolist()
    [[0], [5]]
    """
    leading_axes = (1,) * (array.ndim + axis - indices.ndim)
    later_axes = (1,) * abs(axis)
    indices = indices.reshape(*leading_axes, *indices.shape, *later_axes)
    return jnp.take_along_axis(array, indices, axis=axis).squeeze(axis)


def fits_batch(positions: PerPrompt, batch_shape: tuple[int, ...]) -> bool:
    """Returns whether there is one entry for each prompt. One prompt needs no batch axis."""
    prompt_count = batch_shape[-1] if batch_shape else 1
    return len(positions.prompts) == prompt_count


def _mask_of_spans(
    positions: Spans | PerPrompt, shape: tuple[int, ...], name: str
) -> Bool[np.ndarray, "*batch seq"]:
    *batch, length = shape
    if isinstance(positions, PerPrompt) and not fits_batch(positions, tuple(batch)):
        prompt_count = counted(len(positions.prompts), "prompt")
        raise ValueError(
            f"{name} is for {prompt_count}, but the tokens have the shape "
            f"{tuple(shape)}. Give jt.per_prompt one entry for each prompt."
        )
    rows = positions.prompts if isinstance(positions, PerPrompt) else (positions,)
    for spans in rows:
        if missing := out_of_range(spans, length):
            raise IndexError(
                f"{name} has the position {missing[0]}, but there are {length} tokens. Give a "
                f"position from {-length} to {length - 1}."
            )
    mask = np.asarray(covers(rows, np.arange(length), length))  # [row, seq]
    return np.broadcast_to(mask if batch else mask[0], shape)
