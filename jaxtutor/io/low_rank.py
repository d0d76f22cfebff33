"""Holds what a LoRA adapter does to a weight, as two plain matrices."""

from typing import NamedTuple

import numpy as np


class LowRankChange(NamedTuple):
    """The change `multiplier * up @ down` that LoRA makes to a weight matrix.

    Attributes:
        down: A matrix, `[rank, inputs]`.
        up: A matrix, `[outputs, rank]`.
        multiplier: The number by which their product is scaled.
    """

    down: np.ndarray
    up: np.ndarray
    multiplier: float

    def is_same_as(self, other: "LowRankChange") -> bool:
        """Returns whether another change has the same matrices and the same multiplier."""
        has_same_down = np.array_equal(self.down, other.down)
        has_same_up = np.array_equal(self.up, other.up)
        return has_same_down and has_same_up and self.multiplier == other.multiplier

    def plus(self, other: "LowRankChange") -> "LowRankChange":
        """Returns the sum of two changes to one weight. Its rank is the sum of their ranks."""
        down = np.concatenate([self.down, other.down])
        up = np.concatenate([self.multiplier * self.up, other.multiplier * other.up], axis=1)
        return LowRankChange(down, up, 1.0)


def sum_of_changes(changes: list[LowRankChange]) -> LowRankChange:
    """Returns the sum of one or more changes to a weight."""
    total, *others = changes
    for change in others:
        total = total.plus(change)
    return total
