"""Batches in a repeatable order, each with what it takes to go on from there."""

import itertools
import json
import operator
import statistics
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.data.text import TextData
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import checksum
from jaxtutor.tree.walk import type_name

Position = dict[str, Any]
"""JSON, for a checkpoint."""


class Item(NamedTuple):
    batch: Any
    position: Position  # just after this batch


class Feed:
    """Hands out batches, several of one shape at a time."""

    def __init__(self, items: Iterator[Item]) -> None:
        self._items = items
        self._waiting: list[Item] = []
        self._error: Exception | None = None

    def take(self, most: int) -> list[Item]:
        """Up to `most` items, or none once the data has run out."""
        try:
            for item in itertools.islice(self._items, max(most - len(self._waiting), 0)):
                self._waiting.append(item)
        except Exception as error:  # it waits, so that the batches before it are trained on
            self._error, self._items = error, iter(())
        if self._error and not self._waiting:
            raise self._error
        kinds = [_kind(item.batch) for item in self._waiting[:most]]
        count = next((index for index, kind in enumerate(kinds) if kind != kinds[0]), len(kinds))
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return taken


def _kind(batch: Any) -> Any:
    leaves, structure = jax.tree.flatten(batch)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


def stacked(items: list[Item], length: int) -> Any:
    """The batches along a new first axis. The last is repeated, so that one shape serves all."""
    batches = [item.batch for item in items]
    return jax.tree.map(lambda *it: np.stack(it), *batches, *batches[-1:] * (length - len(items)))


class Text(NamedTuple):
    """Random windows of a text. Each batch depends only on the seed and its step."""

    data: TextData
    size: int
    context: int
    seed: int

    @property
    def first(self) -> Any:
        return next(self.after(0, {})).batch

    def after(self, step: int, position: Position) -> Iterator[Item]:
        for index in itertools.count(step):
            rng = np.random.default_rng([self.seed, index])
            yield Item(self.data.batch(rng, self.size, self.context), {})


class Batches:
    """Any iterable of batches. One that can start again does, for as many epochs as it takes."""

    def __init__(self, data: Any, prepare: Callable[[Any], Any]) -> None:
        check_iterable(data, "data")
        self._data, self._prepare, self._iterator = data, prepare, iter(data)
        try:
            self.first = prepare(next(self._iterator))
        except StopIteration:
            raise ValueError("The data holds no batches. A generator can be read once.") from None
        self._mark = checksum(self.first)

    def after(self, step: int, position: Position) -> Iterator[Item]:
        """It is read once. An iterator that saves its state, as grain's do, need not replay."""
        can_jump = position.get("state") is not None and hasattr(self._iterator, "set_state")
        is_same = position.get("first") == self._mark or (can_jump and self._iterator is self._data)
        if is_same and can_jump:
            self._iterator.set_state(_unpacked(position["state"]))
            self._mark = position["first"]
            return self._rest()
        items = itertools.chain([self._item(self.first)], self._rest())
        if step and is_same:
            last = next(itertools.islice(items, step - 1, None), None)
            is_same = last is not None and last.position["last"] == position["last"]
        if step and not is_same:
            warnings.warn(
                "The data is not what it was when the checkpoint was written, so its order can't "
                "be restored. Training goes on with the batches as they come. For an exact resume, "
                "build the data again with the same seed, and a random generator of its own.",
                stacklevel=3,
            )
        return items

    def _rest(self) -> Iterator[Item]:
        while True:
            for batch in self._iterator:
                yield self._item(self._prepare(batch))
            self._iterator = iter(self._data)
            try:
                yield self._item(self._prepare(next(self._iterator)))
            except StopIteration:
                return

    def _item(self, batch: Any) -> Item:
        has_state = hasattr(self._iterator, "set_state")
        state = _packed(self._iterator.get_state()) if has_state else None
        return Item(batch, {"first": self._mark, "last": checksum(batch), "state": state})


def _packed(state: Any) -> dict[str, str] | None:
    """None for a state that JSON would not give back as it is."""
    if isinstance(state, bytes):
        return {"bytes": state.hex()}
    try:
        text = json.dumps(state, default=operator.index)
    except (TypeError, ValueError):
        return None
    return {"json": text} if json.loads(text) == state else None


def _unpacked(state: dict[str, str]) -> Any:
    return bytes.fromhex(state["bytes"]) if "bytes" in state else json.loads(state["json"])


def check_iterable(data: Any, name: str) -> None:
    is_one_batch = isinstance(data, tuple) and any(hasattr(item, "shape") for item in data)
    if is_one_batch or is_array(data) or isinstance(data, Mapping):
        raise TypeError(
            f"{name} is an iterable of batches, but this {type_name(data)} looks like one batch. "
            f"To use all of it at each step, put it in a list: [{name}]."
        )
    if isinstance(data, str | bytes) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise TypeError(
            f"{name} is a jt.TextData or an iterable of batches, not a {type_name(data)}. "
            "For text, use jt.TextData.from_file(path) or .from_text(text)."
        )


def as_arrays(batch: Any) -> Any:
    """Copies, since a loader may fill the same buffer again for its next batch."""

    def copied(keys: Any, leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        if array.dtype.kind in "OSUMm":
            where = f"batch{jax.tree_util.keystr(keys)}"
            raise TypeError(f"A batch holds arrays of numbers, but {where} is {shape_text(leaf)}.")
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))

    if not jax.tree.leaves(batch):
        raise ValueError(f"A batch holds no arrays: it is {batch!r}. Any number will do.")
    return jax.tree.map_with_path(copied, batch)


def as_tokens(batch: Any, vocab: int | None) -> dict[str, np.ndarray]:
    """A batch in the form that TextData gives, and with its padding mask if it has one.

    It may come in that form, as the tokens alone, or as the pair that `jt.pad` gives.
    """
    batch = as_arrays(batch)
    given = batch if isinstance(batch, dict) else {"tokens": batch}
    if isinstance(batch, tuple | list) and len(batch) == 2 and _is_mask(batch[1]):
        given = {"tokens": batch[0], "padding_mask": batch[1]}
    tokens = given.get("tokens")
    is_ids = isinstance(tokens, np.ndarray) and tokens.dtype.kind in "iu" and tokens.ndim == 2
    has_other_keys = bool(given.keys() - {"tokens", "scored", "padding_mask"})
    if tokens is None or not is_ids or has_other_keys or tokens.shape[1] < 2:
        raise TypeError(
            "With no loss=, a batch is token ids of shape [batch, seq + 1], or those and a padding "
            f"mask, but this one is {jax.tree.map(shape_text, batch)}. For other data, pass "
            "loss(model, batch)."
        )
    scored = given.get("scored", np.ones_like(tokens[:, 1:]))
    if np.shape(scored) != tokens[:, 1:].shape:
        raise ValueError(
            f"scored marks the targets of tokens {shape_text(tokens)}, so it has the shape "
            f"{tokens[:, 1:].shape} and not {np.shape(scored)}."
        )
    prepared = {"tokens": tokens.astype(np.int32), "scored": scored.astype(bool)}
    if "padding_mask" in given:
        prepared = _with_padding(prepared, given["padding_mask"], is_transformer=vocab is not None)
    ids = prepared["tokens"]
    if vocab is not None and (outside := ids[(ids < 0) | (ids >= vocab)]).size:
        raise ValueError(f"The model has a vocabulary of {vocab}, but got token id {outside[0]}.")
    return prepared


def _is_mask(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == 2 and np.isin(array, [0, 1]).all().item()


def _with_padding(batch: dict[str, np.ndarray], mask: Any, is_transformer: bool) -> dict[str, Any]:
    """A token is scored only if it is real, and so is the one that it is predicted from."""
    if not _is_mask(mask) or mask.shape != batch["tokens"].shape:
        raise ValueError(
            f"The padding mask of tokens {shape_text(batch['tokens'])} has their shape, with 1 at "
            f"real tokens and 0 at padding. This one is {shape_text(mask)}."
        )
    real = mask.astype(bool)
    scored = batch["scored"] & real[:, :-1] & real[:, 1:]
    padded = {"tokens": np.where(real, batch["tokens"], 0), "scored": scored}
    # No token sees padding on its right, so a model of one's own need not take a mask for that.
    is_seen = (real[:, 1:] > real[:, :-1]).any()
    return {**padded, "padding_mask": real} if is_transformer or is_seen else padded


def rows_of(batch: Any) -> int:
    """The commonest length, since a batch may also hold something like a weight for each class."""
    lengths = [leaf.shape[0] for leaf in jax.tree.leaves(batch) if leaf.shape]
    return max(statistics.multimode(lengths), default=1)


def weight_of(batch: Any) -> int:
    """How many tokens or examples a batch's loss is the mean of."""
    is_text = isinstance(batch, dict) and "scored" in batch
    return int(batch["scored"].sum()) if is_text else rows_of(batch)
