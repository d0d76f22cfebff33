"""Supplies the batches of a training run, in an order that a resumed run can go on with."""

import itertools
import json
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np

from jaxtutor.data.batch_format import check_iterable
from jaxtutor.data.text import TextData
from jaxtutor.data.windows import TextBatch
from jaxtutor.tree.sharding import checksum


class IteratorState(TypedDict, total=False):
    """The result of an iterator's `get_state()`, as text. Only one of the two keys is present."""

    bytes: str  # in hexadecimal
    json: str


class DataPosition(TypedDict, total=False):
    """How far a run has read into its data, as a checkpoint stores it. For a text it is empty."""

    first: int  # the checksum of the run's first batch
    last: int  # the checksum of the batch that was read last
    state: IteratorState | None


class PositionedBatch(NamedTuple):
    """A batch, and the position in the data just after it."""

    batch: Any
    position: DataPosition


class TextBatches(NamedTuple):
    """Batches of random windows of a text. Each depends only on the seed and on its step."""

    data: TextData
    batch_size: int
    context: int
    seed: int

    @property
    def first(self) -> TextBatch:
        """The batch of the first step."""
        return self._batch_at(0)

    def starting_after(self, step: int, position: DataPosition) -> Iterator[PositionedBatch]:
        """Yields the batches that come after the first `step`, without end."""
        for index in itertools.count(step):
            yield PositionedBatch(self._batch_at(index), DataPosition())

    def _batch_at(self, index: int) -> TextBatch:
        rng = np.random.default_rng([self.seed, index])
        return self.data.batch(rng, self.batch_size, self.context)


class IterableBatches:
    """The batches of any iterable. One that can start again is repeated for as long as needed.

    Attributes:
        first: The batch of the first step.
    """

    def __init__(self, data: Any, prepare: Callable[[Any], Any]) -> None:
        """Reads the first batch. `prepare` checks each batch, and converts it to NumPy arrays."""
        check_iterable(data, "data")
        self._data = data
        self._prepare = prepare
        self._iterator = iter(data)
        try:
            self.first = prepare(next(self._iterator))
        except StopIteration:
            raise ValueError("The data holds no batches. A generator can be read once.") from None
        self._first_checksum = checksum(self.first)

    def starting_after(self, step: int, position: DataPosition) -> Iterator[PositionedBatch]:
        """Returns the batches that come after the first `step`. Call this only once.

        An iterator that can save its state, as grain's can, goes straight to the position. From any
        other, the batches that were already used are read again and skipped.

        Args:
            step: How many batches the run has used.
            position: The position after the last of those. For a new run it is empty.
        """
        starts_the_same = position.get("first") == self._first_checksum
        state = position.get("state")
        if state is not None and hasattr(self._iterator, "set_state"):
            # If the user passed the iterator itself, an earlier run may have moved it on.
            is_users_iterator = self._iterator is self._data
            if starts_the_same or is_users_iterator:
                self._iterator.set_state(_decode_state(state))
                self._first_checksum = position["first"]
                return self._remaining()

        batches = itertools.chain([self._with_position(self.first)], self._remaining())
        if step == 0:
            return batches
        if starts_the_same:
            last_used = next(itertools.islice(batches, step - 1, None), None)
            if last_used is not None and last_used.position["last"] == position["last"]:
                return batches
        warnings.warn(
            "The data is not what it was when the checkpoint was written, so its order can't "
            "be restored. Training goes on with the batches as they come. For an exact resume, "
            "build the data again with the same seed, and a random generator of its own.",
            stacklevel=3,
        )
        return batches

    def _remaining(self) -> Iterator[PositionedBatch]:
        """Yields the rest of this epoch, and then new epochs until one is empty."""
        for batch in self._iterator:
            yield self._with_position(self._prepare(batch))
        is_empty = False
        while not is_empty:
            self._iterator = iter(self._data)
            is_empty = True
            for batch in self._iterator:
                is_empty = False
                yield self._with_position(self._prepare(batch))

    def _with_position(self, batch: Any) -> PositionedBatch:
        state = None
        if hasattr(self._iterator, "set_state"):
            state = _encode_state(self._iterator.get_state())
        position = DataPosition(first=self._first_checksum, last=checksum(batch), state=state)
        return PositionedBatch(batch, position)


TrainingBatches = TextBatches | IterableBatches
"""The batches of a run. Both kinds have `first` and `starting_after`."""


def _encode_state(state: object) -> IteratorState | None:
    """Returns an iterator's state as text, or None if JSON would not give it back unchanged."""
    if isinstance(state, bytes):
        return {"bytes": state.hex()}
    try:
        text = json.dumps(state, default=operator.index)
    except (TypeError, ValueError):
        return None
    return {"json": text} if json.loads(text) == state else None


def _decode_state(state: IteratorState) -> object:
    return bytes.fromhex(state["bytes"]) if "bytes" in state else json.loads(state["json"])


class BatchQueue:
    """Hands out batches in groups that have the same shapes, so that a group can be stacked."""

    def __init__(self, batches: Iterator[PositionedBatch]) -> None:
        self._batches = batches
        self._waiting: list[PositionedBatch] = []
        self._error: Exception | None = None

    def take(self, most: int) -> list[PositionedBatch]:
        """Returns up to `most` batches, or an empty list once the data has run out."""
        self._read(most - len(self._waiting))
        if not self._waiting:
            if self._error is not None:
                raise self._error
            return []

        first_shapes = _shapes_of(self._waiting[0].batch)
        group = []
        for waiting in self._waiting[:most]:
            if _shapes_of(waiting.batch) != first_shapes:
                break
            group.append(waiting)
        del self._waiting[: len(group)]
        return group

    def _read(self, count: int) -> None:
        try:
            for batch in itertools.islice(self._batches, max(count, 0)):
                self._waiting.append(batch)
        except Exception as error:
            # The error is raised later, so that the batches before it are still trained on.
            self._error = error
            self._batches = iter(())


def _shapes_of(batch: Any) -> object:
    """Returns a batch's structure, shapes and dtypes, in a form that can be compared."""
    arrays, structure = jax.tree.flatten(batch)
    return structure, [(array.shape, array.dtype) for array in arrays]


def stack_batches(batches: list[PositionedBatch], length: int) -> Any:
    """Stacks batches along a new first axis, and repeats the last until there are `length`.

    Every stack then has the same shape, so the code that takes it is compiled only once.
    """
    trees = [positioned.batch for positioned in batches]
    padding = [trees[-1]] * (length - len(trees))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees, *padding)
