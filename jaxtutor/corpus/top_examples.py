"""Implements `jt.top_examples`, which finds the tokens of a corpus at which a unit is largest."""

from typing import Any, NamedTuple

import numpy as np

from jaxtutor.corpus.found_examples import TopExamples
from jaxtutor.corpus.running import CorpusRun, WindowBatch
from jaxtutor.corpus.units import ChosenUnits
from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.tree.by_path import InputPath
from jaxtutor.tree.select import Where
from jaxtutor.validation import check_count

MAX_STORED_TOKENS = 2**27
"""The most tokens in all the examples of all the units. With their values they take 1 GiB."""


def top_examples(
    model: Any,
    where: Where,
    corpus: Any,
    units: Any = None,
    *,
    directions: Any = None,
    count: int = 10,
    smallest: bool = False,
    around: tuple[int, int] = (16, 4),
    inputs: bool = False,
    tokenizer: Tokenizer | None = None,
    context: int | None = None,
    batch_size: int | None = None,
    skip_first: int = 0,
) -> TopExamples:
    """Finds where each of a layer's units is largest, in one pass over a corpus of any size.

    A window gives each unit one example at most, which is its token with the largest value. Of two
    equal values, the earlier comes first.

    Args:
        model: Any model whose layers are callable pytrees, and that takes token ids.
        where: One layer. An MLP's neurons are the input of its `down`.
        corpus: The texts, as for `jt.corpus_activations`.
        units: The index of a unit, or a list of them. If a token's activation has several axes, an
            index is a tuple, such as `(head, dim)`. By default it is all the units.
        directions: In place of `units`, one vector or a stack of them. A token's value is then the
            dot product of its activation and the vector.
        count: How many examples to keep for each unit.
        smallest: If true, finds the smallest values instead of the largest.
        around: How many tokens of the window to keep before each example's token, and after it.
        inputs: If true, reads the layer's input instead of its output.
        tokenizer: It encodes texts and labels tokens. By default it is the one that the model was
            loaded with, or that of a `jt.TextData`.
        context: The most tokens in a window, as for `jt.corpus_activations`.
        batch_size: How many windows run at once.
        skip_first: How many tokens to leave out at the start of each window.

    Returns:
        The examples, which `jt.show` draws. `top[unit]` is the list of one unit's, with the best
        first. Each has its `value`, the number of its `text` and its `position` there. It also has
        the `tokens` around it, their `values`, and the position `start` of the first of them.

    >>> top = jt.top_examples(model, "blocks.0.mlp.activation", [[3, 1, 4], [1, 5]], units=7)
    >>> sorted(example.tokens.tolist() for example in top[7])
    [[1, 5], [3, 1, 4]]
    """
    if units is not None and directions is not None:
        raise ValueError("Give units or directions, not both.")
    check_count("count", count)
    _check_around(around)
    run = CorpusRun(
        model,
        where,
        corpus,
        inputs=inputs,
        tokenizer=tokenizer,
        context=context,
        batch_size=batch_size,
        skip_first=skip_first,
    )
    site, *other_sites = run.sites
    if other_sites:
        raise ValueError(f"{where!r} stands for several layers. Name one, as in {site.path!r}.")

    batches = run.batches()
    first_batch = next(batches)
    shape = first_batch.activations[site.path].shape[2:]
    chosen = ChosenUnits(site.path, shape, units, directions)
    board = _Leaderboard(site.path, chosen, count, around, smallest)
    board.add(first_batch)
    del first_batch
    for batch in batches:
        board.add(batch)

    axes = run.feature_axes(site)
    if directions is not None:
        axes = ("direction",)
    elif len(shape) <= 1 or len(axes) != len(shape):
        axes = ("unit",)
    return TopExamples(
        **board.best_first()._asdict(),
        units=chosen.indices,
        path=str(site.path),
        is_input=isinstance(site.path, InputPath),
        unit_axes=axes,
        before=around[0],
        smallest=smallest,
        token_count=board.token_count,
    ).labelled_by(run.tokenizer)


def _check_around(around: Any) -> None:
    if not isinstance(around, tuple | list) or len(around) != 2:
        raise TypeError(f"around is a pair (before, after), such as (16, 4), not {around!r}.")
    for size in around:
        check_count("Each number in around", size, least=0)


class _Entries(NamedTuple):
    """The examples of each unit, as the fields of `TopExamples` with these names hold them."""

    values: np.ndarray
    texts: np.ndarray
    positions: np.ndarray
    tokens: np.ndarray
    token_values: np.ndarray


class _Leaderboard:
    """Keeps the best examples so far of each unit, in arrays whose size never changes."""

    def __init__(
        self, path: str, chosen: ChosenUnits, count: int, around: tuple[int, int], smallest: bool
    ) -> None:
        before, after = around
        shape = (len(chosen.indices), count, before + 1 + after)  # unit, example, token
        if shape[0] * shape[1] * shape[2] > MAX_STORED_TOKENS:
            raise ValueError(
                f"{shape[1]:,} examples of {shape[2]:,} tokens for each of {shape[0]:,} units are "
                f"more than the limit of {MAX_STORED_TOKENS:,} tokens. Ask for fewer."
            )
        self.token_count = 0
        self._path = path
        self._chosen = chosen
        self._sign = -1 if smallest else 1
        self._offsets = np.arange(-before, after + 1)
        self._window_count = 0
        # An example stays in its slot until it is beaten. `_slots` lists the slots, best first.
        self._slots = np.tile(np.arange(count), (shape[0], 1))
        self._scores = np.full(shape[:2], -np.inf)  # in the order of `_slots`
        self._entries = _Entries(
            values=np.zeros(shape[:2], np.float32),
            texts=np.zeros(shape[:2], np.int64),
            positions=np.zeros(shape[:2], np.int64),
            tokens=np.zeros(shape, np.int32),
            token_values=np.zeros(shape, np.float32),
        )

    def add(self, batch: WindowBatch) -> None:
        """Lets each window of a batch compete for a place with each unit."""
        values = self._chosen.values_in(batch.activations[self._path])  # [window, seq, unit]
        for row, window in enumerate(batch.windows):
            columns = np.flatnonzero(batch.is_counted[row])
            if not columns.size:
                continue
            counted = slice(columns[0], columns[-1] + 1)
            start = window.start + int(columns[0])
            self._add_window(values[row, counted], batch.tokens[row, counted], window.text, start)

    def best_first(self) -> _Entries:
        """Returns the examples in order. There are fewer than `count` if there were few windows."""
        slots = self._slots[:, : self._window_count]
        units = np.arange(len(slots))[:, None]
        return _Entries(*(array[units, slots] for array in self._entries))

    def _add_window(self, values: np.ndarray, tokens: np.ndarray, text: int, start: int) -> None:
        """Takes in one window's `[seq, unit]` values, whose first token is at `start` in a text."""
        if not np.isfinite(values).all():
            raise ValueError(
                f"{self._path} is NaN or infinite in text {text}, so its values have no order. "
                "jt.find_nan finds the cause."
            )
        self.token_count += len(tokens)
        self._window_count += 1
        scores = self._sign * (values.max(axis=0) if self._sign > 0 else values.min(axis=0))
        units = np.flatnonzero(scores > self._scores[:, -1])  # those for which it beats the worst
        peaks = np.argmax(self._sign * values[:, units], axis=0)

        # The new example takes the slot of the worst one.
        slots = self._slots[units, -1]
        columns = peaks[:, None] + self._offsets  # [unit, token]
        is_inside = (columns >= 0) & (columns < len(tokens))
        columns = columns.clip(0, len(tokens) - 1)
        entries = self._entries
        entries.values[units, slots] = values[peaks, units]
        entries.texts[units, slots] = text
        entries.positions[units, slots] = start + peaks
        entries.tokens[units, slots] = np.where(is_inside, tokens[columns], -1)
        entries.token_values[units, slots] = np.where(is_inside, values[columns, units[:, None]], 0)

        self._scores[units, -1] = scores[units]
        order = np.argsort(-self._scores[units], axis=1, kind="stable")
        self._scores[units] = np.take_along_axis(self._scores[units], order, axis=1)
        self._slots[units] = np.take_along_axis(self._slots[units], order, axis=1)
