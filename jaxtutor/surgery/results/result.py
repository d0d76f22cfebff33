"""Reads the `{path: array}` that a tool returned, for the pictures that are made from it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.surgery.results.axis_matching import UNNAMED, match_axes
from jaxtutor.surgery.results.origin import EXAMPLE, HEAD, POSITION, VOCAB, Origin, Tool
from jaxtutor.surgery.results.reordering import is_reordered
from jaxtutor.transformer.known_tokenizers import known_tokenizer
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.by_path import ByPath


class ResultEntry(NamedTuple):
    """One path of a result, with its array and the name of each axis."""

    path: str
    values: Any
    axes: tuple[str, ...]

    def size_of(self, axis: str) -> int:
        """Returns the size of an axis, or of all with this name together. With none it is 1."""
        sizes = zip(self.axes, self.values.shape, strict=True)
        return math.prod(size for name, size in sizes if name == axis)

    def at(self, axis: str, index: int) -> "ResultEntry":
        """Returns the entry at one index of an axis, or as it is if it has no such axis.

        Several axes with the same name, as a batch may have, count as one.
        """
        numbers = [number for number, name in enumerate(self.axes) if name == axis]
        if not numbers:
            return self
        sizes = [self.values.shape[number] for number in numbers]
        indices = dict(zip(numbers, np.unravel_index(index, sizes), strict=True))
        key = tuple(indices.get(number, slice(None)) for number in range(len(self.axes)))
        other_axes = tuple(name for name in self.axes if name != axis)
        return ResultEntry(self.path, self.values[key], other_axes)

    def numbers(self) -> np.ndarray:
        """Returns the values as a NumPy array of float64."""
        return np.asarray(self.values).astype(np.float64)


@dataclasses.dataclass(frozen=True)
class ToolResult:
    """Holds a result's arrays with what is still known about them. Make it with `ToolResult.of`.

    Attributes:
        entries: The arrays, in the order of the model.
        tool: The function that made them. It is None for a mapping that the user made.
        is_unchanged: Whether the numbers are still those that the tool gave.
        baseline: For an unchanged sweep, the metric with no patch.
        metric_name: For an unchanged sweep, the name of the metric's function.
        subject: For an unchanged result, a title that says what was measured, if it needs one.
        targets: For an unchanged attribution, the target ids, and any that they are against.
        tokens: The ids that the model was called with, `[..., seq]`.
        padding_mask: True at the real ones among those tokens.

    >>> from jaxtutor.surgery.results.result import ToolResult
    >>> result = ToolResult.of(jt.logit_attribution(model, [3, 1, 4], target=7))
    >>> list(result.number_by_path())[:3]
    ['embed', 'blocks.0.attention.heads', 'blocks.0.mlp']
    >>> len(result.numbers_by_head()["blocks.1.attention.heads"])
    4
    """

    entries: list[ResultEntry]
    tool: Tool | None = None
    is_unchanged: bool = False
    baseline: float | None = None
    metric_name: str | None = None
    subject: str | None = None
    targets: tuple[np.ndarray, ...] = ()
    tokens: np.ndarray | None = None
    padding_mask: np.ndarray | None = None
    _model: Any = None
    _tokenizer: Any = None

    @classmethod
    def of(cls, value: object) -> "ToolResult | None":
        """Reads any mapping from paths to real numbers or arrays. For anything else it is None."""
        if not isinstance(value, Mapping) or not value:
            return None
        if not all(isinstance(path, str) and _is_readable(item) for path, item in value.items()):
            return None
        arrays = {path: _as_array(item) for path, item in value.items()}
        if isinstance(value, ByPath) and value.origin is not None:
            return cls._with_origin(arrays, value.origin, value.was_traced)
        return cls([_entry_of_user(path, array) for path, array in arrays.items()])

    @classmethod
    def _with_origin(cls, arrays: dict[str, Any], origin: Origin, was_traced: bool) -> "ToolResult":
        is_unchanged = origin.is_unchanged(arrays)

        def can_trust(subject: str) -> bool:
            return is_unchanged or not was_traced or origin.is_undisputed(subject)

        shapes = {path: array.shape for path, array in arrays.items()}
        has_old_order = is_unchanged or not any(
            is_reordered(origin, path, array) for path, array in arrays.items()
        )
        axes = match_axes(origin.axes if can_trust("axes") and has_old_order else {}, shapes)
        paths = [path for path in origin.axes if path in arrays]
        paths += [path for path in arrays if path not in origin.axes]
        return cls(
            entries=[ResultEntry(path, arrays[path], axes[path]) for path in paths],
            tool=origin.tool,
            is_unchanged=is_unchanged,
            baseline=origin.baseline if is_unchanged else None,
            metric_name=origin.metric_name if is_unchanged else None,
            subject=origin.subject if is_unchanged else None,
            targets=origin.targets if is_unchanged else (),
            tokens=origin.tokens if can_trust("tokens") else None,
            padding_mask=origin.padding_mask if can_trust("tokens") else None,
            _model=origin.model if can_trust("model") else None,
            _tokenizer=origin.tokenizer if can_trust("model") else None,
        )

    @property
    def model(self) -> Any:
        """The model that the result came from, or None if it is unknown or has been freed."""
        return self._model() if self._model else None

    @property
    def tokenizer(self) -> Any:
        """The tokenizer that the model was loaded or shown with, or None."""
        tokenizer = known_tokenizer(self.model)
        return self._tokenizer if tokenizer is None else tokenizer

    @property
    def centre(self) -> float:
        """The value that means "no effect". It is a sweep's baseline, and otherwise zero."""
        is_usable = self.baseline is not None and math.isfinite(self.baseline)
        return self.baseline if self.baseline and is_usable else 0.0

    def size_of(self, axis: str) -> int:
        """Returns the largest size that an axis has in any entry. It is 1 if none has the axis."""
        return max(entry.size_of(axis) for entry in self.entries)

    def has_axis(self, axis: str) -> bool:
        """Returns whether any entry has an axis of this name."""
        return any(axis in entry.axes for entry in self.entries)

    def real_positions(self, example: int = 0) -> list[int]:
        """Returns the positions of one example that are not padding."""
        positions = list(range(self.size_of(POSITION)))
        mask = self.row_of(self.padding_mask, example)
        if mask is None:
            return positions
        return [position for position in positions if mask[position] != 0] or positions

    def row_of(self, array: np.ndarray | None, example: int) -> list[int | None] | None:
        """Returns one example's row of `tokens` or the like, or None if that does not fit.

        If the result does not tell examples apart, the row has None where they differ.
        """
        if array is None or not self.has_axis(POSITION):
            return None
        rows = array.reshape(-1, array.shape[-1]).astype(np.int64)
        if any(POSITION in e.axes and e.size_of(POSITION) != rows.shape[1] for e in self.entries):
            return None
        if self.has_axis(EXAMPLE) and self.size_of(EXAMPLE) == len(rows):
            return [int(item) for item in rows[example]]
        is_shared = (rows == rows[0]).all(axis=0)
        return [int(item) if same else None for item, same in zip(rows[0], is_shared, strict=True)]

    def number_by_path(self) -> dict[str, float]:
        """Returns one number for each path, where zero means "no effect".

        For an attribution it is the share at the last token, with the heads added up. For a lens
        it is the probability of the model's final guess at the last token. For anything else it is
        the value that is furthest from `centre`, minus `centre`. A batch gives its first example.
        """
        entries = self._summary_entries()
        if all(entry.axes == (VOCAB,) for entry in entries) and self.is_unchanged:
            final_guess = int(np.argmax(entries[-1].numbers()))
            return {e.path: float(probabilities(e.numbers())[final_guess]) for e in entries}
        if self.tool == Tool.ATTRIBUTION and self.is_unchanged:
            return {entry.path: float(entry.numbers().sum()) for entry in entries}
        return {entry.path: strongest(entry.numbers() - self.centre) for entry in entries}

    def numbers_by_head(self) -> dict[str, list[float]]:
        """Returns a number for each head, as `number_by_path` does, at the paths with heads."""
        by_head = {}
        for entry in self._summary_entries():
            if HEAD in entry.axes:
                effects = np.moveaxis(entry.numbers(), entry.axes.index(HEAD), 0) - self.centre
                by_head[entry.path] = [strongest(of_head) for of_head in effects]
        return by_head

    def _summary_entries(self) -> list[ResultEntry]:
        entries = [entry.at(EXAMPLE, 0) for entry in self.entries]
        if self.tool not in (Tool.ATTRIBUTION, Tool.LENS):
            return entries
        last_position = self.real_positions()[-1]
        return [entry.at(POSITION, last_position) for entry in entries]


def strongest(effects: np.ndarray) -> float:
    """Returns the number that is furthest from zero, with its sign. Any NaN makes it NaN."""
    return float(np.ravel(effects)[np.argmax(np.abs(effects))])


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Returns the softmax along the last axis."""
    with np.errstate(invalid="ignore"):  # logits of NaN or inf give NaN, which is then shown
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)


def _entry_of_user(path: str, array: Any) -> ResultEntry:
    """Returns an entry whose axes no tool has named. A vector at `….heads` is taken as by head."""
    is_by_head = array.ndim == 1 and path.partition("@")[0].rpartition(".")[2] == "heads"
    return ResultEntry(str(path), array, (HEAD,) if is_by_head else (UNNAMED,) * array.ndim)


def _as_array(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else np.asarray(value)


def _is_readable(value: object) -> bool:
    """Returns whether a value is a real number, or an array of them that can be read now."""
    if isinstance(value, int | float):
        return True
    if is_tracer(value) or not isinstance(value, jax.Array | np.ndarray | np.generic):
        return False
    if isinstance(value, jax.Array) and (value.is_deleted() or not value.is_fully_addressable):
        return False
    real_kinds = (jnp.floating, jnp.integer, jnp.bool_)
    return value.size > 0 and any(jnp.issubdtype(value.dtype, kind) for kind in real_kinds)
