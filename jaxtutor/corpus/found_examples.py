"""Defines `TopExamples`, which holds the examples that `jt.top_examples` found."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from jaxtutor.system.plurals import counted
from jaxtutor.transformer.known_tokenizers import known_tokenizer, remember_tokenizer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node, static


class UnitExample(NamedTuple):
    """Holds one token at which a unit is large, with the tokens around it.

    Attributes:
        value: The unit's value at that token.
        text: The number of the text in the corpus.
        position: The position of the token in that text.
        start: The position in that text of the first of `tokens`.
        tokens: The ids of the token and of those around it.
        values: The unit's value at each of them.
    """

    value: float
    text: int
    position: int
    start: int
    tokens: np.ndarray
    values: np.ndarray


class TopExamples(Node):
    """Holds the best examples of some units. `top[unit]` lists one unit's, with the best first.

    Attributes:
        units: The index of each unit in one token's activation, `[unit, axis]`.
        values: The value of each example, `[unit, example]`.
        texts: The number of each example's text, in the same shape.
        positions: The position of each example's token in its text, in the same shape.
        tokens: The ids around each example, `[unit, example, token]`. It is -1 outside the window.
        token_values: The unit's value at each of those tokens.
        path: The path of the layer.
        is_input: Whether the units are those of the layer's input.
        unit_axes: A name for each number of a unit's index, or one name for the whole index.
        before: The index of the example's own token along the last axis of `tokens`.
        smallest: Whether the examples are those with the smallest values.
        token_count: How many tokens were searched.
    """

    units: np.ndarray
    values: np.ndarray
    texts: np.ndarray
    positions: np.ndarray
    tokens: np.ndarray
    token_values: np.ndarray
    path: str = static()
    is_input: bool = static()
    unit_axes: tuple[str, ...] = static()
    before: int = static()
    smallest: bool = static()
    token_count: int = static()

    @property
    def tokenizer(self) -> Any:
        """The tokenizer of the corpus, or None if it is not known, as after `jt.load`."""
        return known_tokenizer(self)

    def labelled_by(self, tokenizer: Any) -> Self:
        """Notes the tokenizer that labels the tokens in a picture, and returns these examples."""
        remember_tokenizer(self, tokenizer)
        return self

    def __getitem__(self, unit: int | tuple[int, ...]) -> list[UnitExample]:
        index = [operator.index(number) for number in (unit if isinstance(unit, tuple) else [unit])]
        if len(index) == self.units.shape[1]:
            rows = np.flatnonzero((self.units == np.array(index)).all(axis=1))
            if rows.size:
                return self.examples_in_row(int(rows[0]))
        first = next(iter(self))
        raise KeyError(f"There is no unit {unit} among these, of which the first is {first}.")

    def __iter__(self) -> Iterator[int | tuple[int, ...]]:
        """Yields the index of each unit."""
        for index in self.units.tolist():
            yield index[0] if len(index) == 1 else tuple(index)

    def __len__(self) -> int:
        return len(self.units)

    def examples_in_row(self, row: int) -> list[UnitExample]:
        """Returns the examples of the unit that is in one row of the arrays."""
        examples = []
        for rank in range(self.values.shape[1]):
            tokens = np.asarray(self.tokens[row, rank])
            is_inside = tokens >= 0
            position = int(self.positions[row, rank])
            example = UnitExample(
                value=float(self.values[row, rank]),
                text=int(self.texts[row, rank]),
                position=position,
                start=position - int(is_inside[: self.before].sum()),
                tokens=tokens[is_inside],
                values=np.asarray(self.token_values[row, rank])[is_inside],
            )
            examples.append(example)
        return examples

    def summary(self) -> str:
        """Returns the path, and how many units and examples there are."""
        if not is_array(self.values) or self.values.ndim != 2:
            return self.path  # `jax.tree.map` can put anything there
        unit_count, example_count = self.values.shape
        units = counted(unit_count, "unit")
        return f"{self.path} · {units} · {counted(example_count, 'example')} each"
