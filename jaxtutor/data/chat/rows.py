"""Stores the token ids of conversations, and makes batches with one conversation in each row."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from jaxtutor.data.special_tokens import marker_ids
from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.data.windows import TextBatch, spread_indices

_NARROWEST_BATCH = 32  # targets


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ChatRows:
    """Holds sequences of token ids of different lengths, one after another.

    Attributes:
        ids: The ids of all the sequences.
        scored: For each id, whether it is one of the assistant's tokens.
        lengths: The number of ids in each sequence.
    """

    ids: np.ndarray
    scored: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The position in `ids` at which each sequence starts."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def targets_per_row(self) -> int:
        """The mean number of scored tokens in a sequence, rounded to a whole number."""
        return max(round(np.count_nonzero(self.scored) / max(len(self), 1)), 1)

    def where(self, is_chosen: np.ndarray) -> "ChatRows":
        """Returns the sequences for which `is_chosen` is true."""
        is_chosen_id = np.repeat(is_chosen, self.lengths)
        return ChatRows(self.ids[is_chosen_id], self.scored[is_chosen_id], self.lengths[is_chosen])

    def shortest_prompt(self) -> list[int]:
        """Returns the ids before the first scored token, from the shortest sequence."""
        index = self.lengths.argmin()
        row = slice(self.starts[index], self.starts[index] + self.lengths[index])
        return self.ids[row][: self.scored[row].argmax()].tolist()

    def end_of_turn_tokens(self, tokenizer: Tokenizer) -> list[int]:
        """Returns the ids that end the replies. Ordinary text, such as a newline, is left out."""
        is_next_scored = np.append(self.scored[1:], False)
        last_ids = np.unique(self.ids[self.scored & ~is_next_scored]).tolist()
        return sorted(marker_ids(tokenizer).intersection(last_ids))

    def batch(self, indices: np.ndarray, widest: int) -> TextBatch:
        """Returns a batch of some sequences. An index past the last one gives a row of padding.

        Padding comes after a sequence, where a causal model can't see it. Each new shape of batch
        is compiled anew, so the number of targets is a power of two, but at most `widest`.
        """
        indices_in_range = indices[indices < len(self)]
        needed = int(self.lengths[indices_in_range].max()) - 1
        power_of_two = 2 ** (needed - 1).bit_length()
        width = min(max(power_of_two, _NARROWEST_BATCH), widest)

        tokens = np.zeros((len(indices), width + 1), np.int32)
        scored = np.zeros((len(indices), width + 1), bool)
        for row, index in enumerate(indices_in_range):
            start = self.starts[index]
            length = self.lengths[index]
            tokens[row, :length] = self.ids[start : start + length]
            scored[row, :length] = self.scored[start : start + length]
        return {"tokens": tokens, "scored": scored[:, 1:]}

    def batches(self, size: int, widest: int, limit: int | None) -> Iterator[TextBatch]:
        """Yields each sequence once, or evenly spaced ones with about `limit` scored tokens."""
        if len(self):
            for indices in spread_indices(len(self), size, limit, self.targets_per_row):
                yield self.batch(indices, widest)
