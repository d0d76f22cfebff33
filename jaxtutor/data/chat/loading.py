"""Turns a data set of conversations into rows of token ids, and holds some out for validation."""

import array
import hashlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.data.chat.json_files import read_records
from jaxtutor.data.chat.messages import Message
from jaxtutor.data.chat.records import chat_in_record
from jaxtutor.data.chat.replies import ReplyFinder, ScoredSequence
from jaxtutor.data.chat.rows import ChatRows
from jaxtutor.data.errors import ArgumentAdvice
from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.validation import check_count

MAX_MESSAGES = 1000
"""The most messages in a conversation. The template writes them again for each reply."""

_CALLER_OF_FROM_CHATS = 4  # the `stacklevel` at which a warning points to the user's own code


class SplitChats(NamedTuple):
    """Holds the rows of a data set of conversations.

    Attributes:
        training: The rows to train on.
        held_out: The rows for validation.
        counts: The number of conversations in each of those two parts.
        longest: The number of ids in the longest row.
        place_of_longest: Where that row's conversation is, as in "chats.jsonl, line 7".
        fingerprint: A hash of the conversations, the split and the tokenizer.
    """

    training: ChatRows
    held_out: ChatRows
    counts: tuple[int, int]
    longest: int
    place_of_longest: str
    fingerprint: str

    def widest_batch(self, context: int) -> int:
        """Returns the most inputs that a row has. Refuses a context that is too short for that."""
        inputs = self.longest - 1  # the last token is only a target
        if inputs > context:
            parts = (self.training, self.held_out)
            count = sum(np.count_nonzero(rows.lengths - 1 > context) for rows in parts)
            raise ArgumentAdvice(
                before=f"{self.place_of_longest}: It has {self.longest:,} tokens, and the context "
                f"is {context:,}. In all, {count:,} row(s) are too long, and none is ever cut. "
                "Use a longer context, or leave them out by reading the conversations with ",
                argument="max_tokens",
                value=context,
                after=".",
            )
        return inputs


def load_chats(
    source: object,
    tokenizer: object,
    *,
    max_tokens: int | None,
    validation_share: float,
    encoding: str | None,
    variables: Mapping[str, Any],
) -> SplitChats:
    """Returns the rows of some conversations. `TextData.from_chats` describes the arguments."""
    if not isinstance(tokenizer, PretrainedTokenizer):
        raise TypeError(
            "Conversations need the tokenizer of a chat model, as jt.load_pretrained returns it, "
            f"not a {type(tokenizer).__name__}."
        )
    if max_tokens is not None:
        check_count("max_tokens", max_tokens)
    if not 0 <= validation_share <= 1:
        raise ValueError(f"validation_share is from 0 to 1, not {validation_share!r}.")
    template = tokenizer._chat_encoder.template_for(variables)
    for name in variables:
        if name not in template:
            raise TypeError(f"{name} is no argument of from_chats, nor a variable of the template.")

    collector = _RowCollector(tokenizer, variables, max_tokens)
    for place, record in _placed_records(source, encoding):
        try:
            collector.add(record, place)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"{place}: {error}") from None
    collector.report_left_out()
    return collector.split(validation_share)


def _placed_records(source: object, encoding: str | None) -> Iterator[tuple[str, Any]]:
    """Yields each record of a file or of an iterable, after the words that say where it is."""
    if isinstance(source, str | os.PathLike):
        if str(source).lstrip().startswith(("{", "[{")):
            raise TypeError("from_chats takes the path of a JSON file, and not that file's text.")
        path = Path(source).expanduser()
        previous_line = 0
        for number, (line, record) in enumerate(read_records(path, encoding), start=1):
            # An array may have all its records on one line.
            which = f", conversation {number}" if line == previous_line else ""
            yield f"{path}, line {line}{which}", record
            previous_line = line
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        for number, record in enumerate(source, start=1):
            yield f"Conversation {number}", record
    else:
        raise TypeError(
            f"from_chats takes a list of conversations or a path, not a {type(source).__name__}."
        )


class _RowCollector:
    """Tokenizes conversations one at a time, and keeps only their ids."""

    def __init__(
        self, tokenizer: PretrainedTokenizer, variables: Mapping[str, Any], max_tokens: int | None
    ) -> None:
        self._encoder = tokenizer._chat_encoder
        self._finder = ReplyFinder(self._encoder)
        self._variables = variables
        self._max_tokens = max_tokens

        self._ids = bytearray()
        self._scored = bytearray()
        self._lengths = array.array("q")
        # Copies of a conversation form a group, so that none is both trained on and held out.
        self._groups_by_digest: dict[bytes, int] = {}
        self._group_of_row = array.array("q")
        self._group_of_conversation = array.array("q")
        self._longest = 0
        self._place_of_longest = ""
        self._too_long: list[str] = []
        self._without_reply: list[str] = []

        # The messages are hashed and not their ids, since some templates write today's date.
        self._digest = hashlib.sha256(tokenizer.json)
        settings = (tokenizer.chat_template, sorted(tokenizer.special_tokens.items()))
        self._digest.update(ascii(settings).encode())

    def add(self, record: object, place: str) -> None:
        """Adds the conversation of a record, or notes why it is left out."""
        chat = chat_in_record(record)
        if len(chat.messages) > MAX_MESSAGES:
            raise ValueError(
                f"It has {len(chat.messages):,} messages, and the limit is {MAX_MESSAGES:,}."
            )
        given_variables = {**self._variables, **chat.variables}
        messages, variables = self._encoder.checked(chat.messages, given_variables)
        reply_indices = _replies_to_score(messages)
        for message in messages:
            message.pop("weight", None)
        sequences = self._finder.sequences(messages, variables, reply_indices)

        longest = max((len(sequence.ids) for sequence in sequences), default=0)
        if not sequences:
            self._without_reply.append(place)
        elif self._max_tokens is not None and longest > self._max_tokens:
            self._too_long.append(place)
        else:
            self._store(sequences)
            items = [sorted(message.items()) for message in messages]
            self._digest.update(ascii((items, reply_indices, sorted(variables.items()))).encode())
            if longest > self._longest:
                self._longest = longest
                self._place_of_longest = place

    def _store(self, sequences: list[ScoredSequence]) -> None:
        ids = b"".join(sequence.ids.tobytes() for sequence in sequences)
        digest = hashlib.blake2b(ids, digest_size=16).digest()
        group = self._groups_by_digest.setdefault(digest, len(self._groups_by_digest))
        self._group_of_conversation.append(group)
        self._ids += ids
        for sequence in sequences:
            self._scored += sequence.scored.tobytes()
            self._lengths.append(len(sequence.ids))
            self._group_of_row.append(group)

    def report_left_out(self) -> None:
        """Warns of the conversations that were left out, or raises an error if none is left."""
        reasons = {
            "with no reply of the assistant to score": self._without_reply,
            f"of more than {self._max_tokens} tokens": self._too_long,
        }
        reports = [
            f"Left out {len(places):,} conversation(s) {reason}. The first: {places[0]}."
            for reason, places in reasons.items()
            if places
        ]
        if not self._lengths:
            raise ValueError(" ".join(["There are no conversations to use.", *reports]))
        for report in reports:
            warnings.warn(report, stacklevel=_CALLER_OF_FROM_CHATS)

    def split(self, validation_share: float) -> SplitChats:
        """Returns the rows, of which those of the last distinct conversations are held out."""
        group_count = len(self._groups_by_digest)
        held_out_groups = math.ceil(round(group_count * validation_share, 6))
        if validation_share < 1:
            held_out_groups = min(held_out_groups, group_count - 1)
        first_held_out = group_count - held_out_groups
        self._digest.update(f"held out from {first_held_out}".encode())

        rows = ChatRows(
            ids=np.frombuffer(self._ids, np.int32),
            scored=np.frombuffer(self._scored, bool),
            lengths=np.asarray(self._lengths),
        )
        is_held_out = np.asarray(self._group_of_row) >= first_held_out
        held_out_count = sum(group >= first_held_out for group in self._group_of_conversation)
        return SplitChats(
            training=rows.where(~is_held_out),
            held_out=rows.where(is_held_out),
            counts=(len(self._group_of_conversation) - held_out_count, held_out_count),
            longest=self._longest,
            place_of_longest=self._place_of_longest,
            fingerprint=self._digest.hexdigest(),
        )


def _replies_to_score(messages: list[Message]) -> list[int]:
    """Returns the indices of the assistant's messages, apart from those with a weight of 0."""
    indices = []
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        weight = message.get("weight", 1)
        if weight not in (0, 1):
            raise ValueError(f"Message {index + 1} has the weight {weight!r}. It must be 0 or 1.")
        if weight == 1:
            indices.append(index)
    return indices
