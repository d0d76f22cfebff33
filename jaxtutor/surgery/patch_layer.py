"""Defines `Patch`, the wrapper that replaces a layer's output while the model runs."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Ask
from jaxtutor.surgery.axes import along_axis, check_has_axes, find_axis
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.shapes import shape_text


class Patch(nn.Wrapper):
    """A wrapper that replaces its body's output, everywhere or only at some positions and heads.

    Attributes:
        patch: The replacement. It is an array, or a layer that computes one from the output.
        slots: Asks the Transformer for the index of each token of this call in the whole text.
            With a KV cache, a call has only some of the tokens. It is None outside a Transformer.
        marked: 1 at the positions to patch and 0 elsewhere, `[..., seq]`. It is used instead of
            `at_positions` when each prompt has its own positions.
        names: The names of the last axes of the output. It is empty if they are not needed.
        at_positions: The positions to patch, or None for all.
        at_heads: The heads to patch, or None for all.
        prompt_length: The length of the prompt while `jt.generate` runs, and otherwise None.
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS

    patch: Any
    slots: Ask | None
    marked: Float[Array, "*batch seq"] | None
    names: tuple[str, ...] = nn.static(repr=False)
    at_positions: tuple[int, ...] | None = nn.static(default=None)
    at_heads: tuple[int, ...] | None = nn.static(default=None)
    prompt_length: int | None = nn.static(default=None, repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the body, and returns its output with the chosen parts replaced."""
        output = self.body(*args, **kwargs)
        replacement = self.patch(output) if callable(self.patch) else self.patch
        if is_array(output) and self.names:
            return self._replace_chosen_parts(output, jnp.asarray(replacement))
        return self._replace_everything(output, replacement)

    @property
    def has_row_per_position(self) -> bool:
        """Whether the replacement has a separate row for each position.

        A single row is shared by all positions, unless the prompt has only one token.
        """
        axis = find_axis(self.names, "position")
        if self.slots is None or axis is None:
            return False
        if not is_array(self.patch) or self.patch.ndim < -axis:
            return False
        return self.patch.shape[axis] > 1 or self.prompt_length == 1

    @property
    def _position_axis(self) -> int:
        return find_axis(self.names, "position") or 0

    def _replace_everything(self, output: Any, replacement: Any) -> Any:
        """Replaces each array of an output, which may be a pytree such as a tuple."""
        if self.at_positions or self.at_heads or self.marked is not None:
            problem = f"gives a {shape_text(output)}. Patch one of its parts instead."
            raise nn.ShapeError(self, problem)

        def replace_arrays(new: Any, old_arrays: Any) -> Any:
            # One array of the replacement may stand for several arrays of the output.
            return jax.tree.map(lambda old: broadcast_replacement(self, new, old, ()), old_arrays)

        return jax.tree.map(replace_arrays, replacement, output)

    def _replace_chosen_parts(self, output: Array, replacement: Array) -> Array:
        """Replaces the chosen positions and heads of an output that is one array."""
        check_has_axes(self, output, self.names)
        slots = self._slots_of(output)

        is_chosen = jnp.ones(len(slots), bool)  # [seq]
        if self.has_row_per_position:
            row_count = replacement.shape[self._position_axis]
            replacement = self._rows_at(slots, replacement, output)
            is_chosen = slots < row_count  # tokens after the last row stay as they are
        if self.at_positions is not None:
            is_chosen &= self._is_listed(slots, self.at_positions)
        if self.marked is not None:
            is_chosen &= self._is_marked(slots, self.marked, output)  # [..., seq]

        is_chosen = self._along_position_axis(is_chosen)
        is_chosen &= self._is_chosen_head(output)
        replacement = broadcast_replacement(self, replacement, output, self.names)
        return jnp.where(is_chosen, replacement, output)

    def _slots_of(self, output: Array) -> Int[Array, " seq"]:
        """Returns the index in the whole text of each token that this output belongs to."""
        length = output.shape[self._position_axis]
        slots = jnp.arange(length) if self.slots is None else self.slots()
        if len(slots) != length:
            problem = f"gives {shape_text(output)}, whose axes are not {self.names}."
            raise nn.ShapeError(self, problem)
        return slots

    def _rows_at(self, slots: Int[Array, " seq"], replacement: Array, output: Array) -> Array:
        """Returns the rows of the replacement that belong to the tokens of this call."""
        row_count = replacement.shape[self._position_axis]
        self._check_length(output, replacement, row_count, len(slots))
        has_column_per_key = self.names[-1] == "key" and replacement.shape[-1] == row_count
        if has_column_per_key:
            # The output may have more keys. No query sees a later key, so those can be zero.
            keys = jnp.arange(output.shape[-1])
            replacement = jnp.take(replacement, keys, axis=-1, mode="fill", fill_value=0)
        return jnp.take(replacement, slots, axis=self._position_axis, mode="clip")

    def _is_listed(
        self, slots: Int[Array, " seq"], positions: tuple[int, ...]
    ) -> Bool[Array, " seq"]:
        """Returns, for each token of this call, whether it is at one of the positions."""
        length = self.prompt_length or len(slots)
        from_start = np.array(positions, int)
        from_start[from_start < 0] += length

        is_before_start = (from_start < 0).any()
        # While generating, a position may be that of a token that has not been made yet.
        is_past_end = not self.prompt_length and (from_start >= length).any()
        if is_before_start or is_past_end:
            problem = f"is patched at positions {list(positions)}, but got {length} tokens."
            raise nn.ShapeError(self, problem)
        return (slots[:, None] == from_start).any(axis=-1)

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

    def _check_length(self, output: Array, patch: Array, row_count: int, call_length: int) -> None:
        """Raises an error if a patch has more rows than there are tokens, and warns if fewer."""
        token_count = self.prompt_length or call_length
        may_have_more_rows = self.prompt_length or self.at_positions is not None
        if row_count > token_count and not may_have_more_rows:
            raise _shape_mismatch(self, patch, output, self.names)
        if row_count < token_count:
            warnings.warn(
                f"A patch covers {row_count} positions, but there are {token_count} tokens. It "
                "applies from the first token on: check that the two prompts line up.",
                stacklevel=1,
            )

    def _along_position_axis(self, is_chosen: Bool[Array, "*batch seq"]) -> Array:
        """Adds axes of size 1, so that a flag for each position broadcasts to the output."""
        *batch, length = is_chosen.shape
        named_axes = range(-len(self.names), 0)
        sizes = [length if axis == self._position_axis else 1 for axis in named_axes]
        return is_chosen.reshape(*batch, *sizes)

    def _is_chosen_head(self, output: Array) -> Array | bool:
        """Returns a flag for each head that says whether to patch it. It broadcasts to `output`."""
        if self.at_heads is None:
            return True
        axis = find_axis(self.names, "head") or 0
        head_count = output.shape[axis]
        if not all(-head_count <= head < head_count for head in self.at_heads):
            problem = f"has {head_count} heads, but is patched at heads {list(self.at_heads)}."
            raise nn.ShapeError(self, problem)
        is_chosen = jnp.zeros(head_count, bool).at[np.array(self.at_heads)].set(True)
        return along_axis(is_chosen, axis)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """Returns the fields that hold no parameters. A layer in `patch` keeps its parameters."""
        if callable(self.patch):
            return [("marked",)]
        return [("marked",), ("patch",)]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Returns the names of the replacement's axes."""
        return {"patch": self.names}

    def summary(self) -> str:
        """Returns one line that lists the patched positions and heads."""
        text = "patched"
        if self.at_positions:
            text += f" · positions {list(self.at_positions)}"
        if self.at_heads:
            text += f" · heads {list(self.at_heads)}"
        return text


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
    try:
        return jnp.broadcast_to(jnp.asarray(replacement, output.dtype), output.shape)
    except ValueError:
        raise _shape_mismatch(layer, replacement, output, names) from None


def _shape_mismatch(
    layer: nn.Layer, replacement: Any, output: Array, names: tuple[str, ...]
) -> nn.ShapeError:
    problem = f"gives {shape_text(output, names)}, but its patch is {shape_text(replacement)}."
    return nn.ShapeError(layer, problem)
