"""Defines `ActivationEdit`, the base of the wrappers that change some positions and heads."""

import dataclasses
import warnings
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Ask
from jaxtutor.surgery.axes import along_axis, check_has_axes, find_axis
from jaxtutor.surgery.positions import PerPrompt, fits_batch
from jaxtutor.surgery.spans import Spans, covers, out_of_range, spans_text
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.shapes import shape_text


class ActivationEdit(nn.Wrapper):
    """A wrapper that changes its body's output, everywhere or only at some positions and heads.

    At most one of `at_positions`, `by_prompt` and `marked` is set. With none of them, all positions
    are edited.

    Attributes:
        slots: Asks the Transformer for the index of each token of this call in the whole text.
            With a KV cache, a call has only some of the tokens. It is None outside a Transformer.
        marked: 1 at the positions to edit and 0 elsewhere, `[..., seq]`.
        names: The names of the last axes of the output. It is empty if they are not needed.
        at_positions: The positions to edit, which are the same in every prompt.
        by_prompt: The positions to edit in each prompt, from `jt.per_prompt`.
        at_heads: The heads to edit, or None for all.
        prompt_length: The length of the prompt while `jt.generate` runs, and otherwise None.
    """

    # The words for this kind of edit in messages, such as "patched" and "patch".
    _verb: ClassVar[str]
    _noun: ClassVar[str]

    slots: Ask | None = dataclasses.field(kw_only=True)
    marked: Float[Array, "*batch seq"] | None = dataclasses.field(kw_only=True)
    names: tuple[str, ...] = nn.static(kw_only=True, repr=False)
    at_positions: Spans | None = nn.static(default=None, kw_only=True)
    by_prompt: tuple[Spans, ...] | None = nn.static(default=None, kw_only=True, repr=False)
    at_heads: tuple[int, ...] | None = nn.static(default=None, kw_only=True)
    prompt_length: int | None = nn.static(default=None, kw_only=True, repr=False)

    @property
    def edit_value(self) -> Any:
        """What the user gave to edit the output with, such as a replacement or a vector."""
        raise NotImplementedError

    @property
    def has_row_per_position(self) -> bool:
        """Whether the value has a separate row for each position. All share a single row."""
        return self._row_count > 1

    @property
    def _row_count(self) -> int:
        """The size of the value's position axis. It is 0 without one, or outside a Transformer."""
        axis = find_axis(self.names, "position")
        if self.slots is None or axis is None:
            return 0
        value = self.edit_value
        if not is_array(value) or value.ndim < -axis:
            return 0
        return int(value.shape[axis])

    @property
    def listed_spans(self) -> tuple[Spans, ...]:
        """The listed positions: one row for all prompts, one row for each, or no row."""
        if self.at_positions is not None:
            return (self.at_positions,)
        return self.by_prompt or ()

    @property
    def _position_axis(self) -> int:
        return find_axis(self.names, "position") or 0

    def _choose(self, output: Array, value: Array) -> tuple[Array, Array]:
        """Returns where to edit an output, and the value's rows for the tokens of this call."""
        check_has_axes(self, output, self.names)
        slots = self._slots_of(output)

        is_chosen = jnp.ones(len(slots), bool)  # [seq]
        if self.has_row_per_position:
            self._check_rows_are_positions(output, value)
            row_count = value.shape[self._position_axis]
            value = self._rows_at(slots, value, output)
            is_chosen = slots < row_count  # tokens after the last row stay as they are
        if self.listed_spans:
            is_chosen &= self._is_listed(slots, output)  # [..., seq]
        if self.marked is not None:
            is_chosen &= self._is_marked(slots, self.marked, output)  # [..., seq]

        is_chosen = self._along_position_axis(is_chosen)
        return is_chosen & self._is_chosen_head(output), value

    def _check_rows_are_positions(self, output: Array, value: Array) -> None:
        """Refuses what may be a `[batch, width]` value. It would be read as `[seq, width]`."""
        rank = len(self.names)
        if not value.ndim == rank < output.ndim or len(value) != output.shape[-rank - 1]:
            return
        if self._position_axis != -rank or len(value) == 1:
            return
        token_count = self.prompt_length or output.shape[self._position_axis]
        has_positions = bool(self.listed_spans) or self.marked is not None
        if len(value) != token_count or has_positions:
            problem = (
                f"gives {shape_text(output, self.names)}, and its {self._noun} is "
                f"{shape_text(value)}, whose rows could be prompts or positions. Pass "
                "value[:, None] for a row for each prompt, or value[None] for each position."
            )
            raise nn.ShapeError(self, problem)

    def _slots_of(self, output: Array) -> Int[Array, " seq"]:
        """Returns the index in the whole text of each token that this output belongs to."""
        length = output.shape[self._position_axis]
        slots = jnp.arange(length) if self.slots is None else self.slots()
        if len(slots) != length:
            problem = f"gives {shape_text(output)}, whose axes are not {self.names}."
            raise nn.ShapeError(self, problem)
        return slots

    def _rows_at(self, slots: Int[Array, " seq"], value: Array, output: Array) -> Array:
        """Returns the rows of the value that belong to the tokens of this call."""
        row_count = value.shape[self._position_axis]
        self._check_length(output, value, row_count, len(slots))
        has_column_per_key = self.names[-1] == "key" and value.shape[-1] == row_count
        if has_column_per_key:
            # The output may have more keys. No query sees a later key, so those can be zero.
            keys = jnp.arange(output.shape[-1])
            value = jnp.take(value, keys, axis=-1, mode="fill", fill_value=0)
        return jnp.take(value, slots, axis=self._position_axis, mode="clip")

    def _is_listed(self, slots: Int[Array, " seq"], output: Array) -> Any:
        """Returns, for each token of this call, whether it is at one of the listed positions."""
        length = self.prompt_length or len(slots)
        for spans in self.listed_spans:
            # While generating, a position may be that of a token that has not been made yet.
            if out_of_range(spans, length, may_grow=bool(self.prompt_length)):
                positions = spans_text(spans)
                problem = f"is {self._verb} at positions {positions}, but got {length} tokens."
                raise nn.ShapeError(self, problem)

        batch_shape = output.shape[: -len(self.names)]
        if self.by_prompt and not fits_batch(PerPrompt(self.by_prompt), batch_shape):
            problem = (
                f"gives {shape_text(output, self.names)}, but its positions are for a batch of "
                f"{len(self.by_prompt)}. Give jt.per_prompt one entry for each prompt."
            )
            raise nn.ShapeError(self, problem)

        # With NumPy, a call that is not traced has no small operations to compile.
        known_slots = slots if is_tracer(slots) else np.asarray(slots)
        is_listed = covers(self.listed_spans, known_slots, length)  # [row, seq]
        return is_listed[0] if len(is_listed) == 1 else is_listed

    def _is_marked(
        self, slots: Int[Array, " seq"], marked: Float[Array, "*batch slot"], output: Array
    ) -> Bool[Array, "*batch seq"]:
        """Returns, for each prompt and each token of this call, whether `marked` is 1 there."""
        marked_batch = marked.shape[:-1]
        output_batch = output.shape[: -len(self.names)]
        if marked_batch and output_batch[-len(marked_batch) :] != marked_batch:
            problem = f"gives {shape_text(output)}, but its positions are {shape_text(marked)}."
            raise nn.ShapeError(self, problem)
        self._check_length(output, marked, marked.shape[-1], len(slots))
        return jnp.take(marked, slots, axis=-1, mode="fill", fill_value=0) > 0

    def _check_length(self, output: Array, value: Array, row_count: int, call_length: int) -> None:
        """Raises an error if a value has more rows than there are tokens, and warns if fewer."""
        token_count = self.prompt_length or call_length
        may_have_more_rows = self.prompt_length or self.listed_spans
        if row_count > token_count and not may_have_more_rows:
            raise shape_mismatch(self, value, output, self.names, self._noun)
        if row_count < token_count:
            warnings.warn(
                f"A {self._noun} covers {row_count} positions, but there are {token_count} tokens. "
                "It applies from the first token on: check that the two prompts line up.",
                stacklevel=1,
            )

    def _along_position_axis(self, is_chosen: Bool[Array, "*batch seq"]) -> Array:
        """Adds axes of size 1, so that a flag for each position broadcasts to the output."""
        *batch, length = is_chosen.shape
        named_axes = range(-len(self.names), 0)
        sizes = [length if axis == self._position_axis else 1 for axis in named_axes]
        return is_chosen.reshape(*batch, *sizes)

    def _is_chosen_head(self, output: Array) -> Array | bool:
        """Returns a flag for each head that says whether to edit it. It broadcasts to `output`."""
        if self.at_heads is None:
            return True
        axis = find_axis(self.names, "head") or 0
        head_count = output.shape[axis]
        if not all(-head_count <= head < head_count for head in self.at_heads):
            problem = f"has {head_count} heads, but is {self._verb} at heads {list(self.at_heads)}."
            raise nn.ShapeError(self, problem)
        is_chosen = jnp.zeros(head_count, bool).at[np.array(self.at_heads)].set(True)
        return along_axis(is_chosen, axis)

    def summary(self) -> str:
        """Returns one line that lists the edited positions and heads."""
        text = self._verb
        if self.at_positions:
            text += f" · positions {spans_text(self.at_positions)}"
        if self.by_prompt:
            text += f" · positions by prompt {PerPrompt(self.by_prompt).summary()}"
        if self.at_heads:
            text += f" · heads {list(self.at_heads)}"
        return text


def shape_mismatch(
    layer: nn.Layer, value: Any, output: Array, names: tuple[str, ...], noun: str
) -> nn.ShapeError:
    """Returns the error for a value that does not fit an output. `noun` says what the value is."""
    problem = f"gives {shape_text(output, names)}, but its {noun} is {shape_text(value)}."
    return nn.ShapeError(layer, problem)
