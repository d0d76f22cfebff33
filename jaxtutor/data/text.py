"""Defines `TextData` and its two subclasses, which hold token ids and cut them into batches."""

import dataclasses
import functools
import hashlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxtutor.data import bigrams, builtin_text, tasks
from jaxtutor.data.chat.loading import SplitChats, load_chats
from jaxtutor.data.reading import read_files
from jaxtutor.data.splitting import SplitText, tokenize_and_split, training_share
from jaxtutor.data.text_files import find_text_files
from jaxtutor.data.token_storage import read_in_blocks, smallest_id_dtype
from jaxtutor.data.tokenizers import CharTokenizer, Tokenizer, encode_as_array
from jaxtutor.data.windows import TextBatch, cut_windows, spread_indices

_MAX_PATH_LENGTH = 255
_PROMPT_LENGTH = 8
_PROMPT_SEARCH_LENGTH = 400  # the number of held-out tokens in which a line's start is looked for


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TextData:
    """A text as token ids, ready to train on. The last tenth is held out for validation.

    Make one with `from_file`, `from_text`, `from_chats`, `builtin` or `task`.

    >>> data = jt.TextData.from_text("abracadabra " * 10)
    >>> data.vocab_size, data.tokenizer.decode(data.train[:4])
    (6, 'abra')
    """

    train: np.ndarray
    """The token ids to train on."""
    validation: np.ndarray
    """The token ids that are held out from training."""
    tokenizer: Tokenizer
    """The tokenizer that turns text into these ids, and back."""

    # The numbers of special tokens that were added before `train` and after `validation`.
    _added_counts = (0, 0)

    @classmethod
    def from_text(
        cls, text: str, tokenizer: Tokenizer | str | None = None, *, vocab_size: int | None = None
    ) -> Self:
        """Makes training data from a string, which is used exactly as it is.

        Args:
            text: The text to train on.
            tokenizer: "char" (the default), "byte" or "bpe" for a new tokenizer. To fine-tune a
                model, pass that model's tokenizer.
            vocab_size: The number of tokens of a new "bpe" tokenizer. The default is 1,024.

        Returns:
            The text as token ids.
        """
        if not isinstance(text, str):
            raise TypeError(f"from_text takes a string, not a {type(text).__name__}.")
        # `Path.is_file` is not used, because it can raise an error for a text that is no path.
        if len(text) <= _MAX_PATH_LENGTH and os.path.isfile(text):  # noqa: PTH113
            warnings.warn(f"{text} is a file. To read it, use from_file.", stacklevel=2)
        return cls._from_split(tokenize_and_split(lambda: [text], tokenizer, vocab_size))

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        tokenizer: Tokenizer | str | None = None,
        *,
        encoding: str | None = None,
        vocab_size: int | None = None,
    ) -> Self:
        """Makes training data from a text file or a folder of text files, of any size.

        Args:
            path: The file or the folder.
            tokenizer: "char" (the default), "byte", "bpe" or a model's tokenizer.
            encoding: The encoding of all the files, if it is not UTF-8. A file that starts with a
                byte order mark is read in the encoding that the mark names.
            vocab_size: The number of tokens of a new "bpe" tokenizer. The default is 1,024.

        Returns:
            The text as token ids.
        """
        files = find_text_files(Path(path).expanduser(), encoding)
        return cls._from_split(tokenize_and_split(lambda: read_files(files), tokenizer, vocab_size))

    @staticmethod
    def from_chats(
        conversations: Iterable[Any] | str | os.PathLike[str],
        tokenizer: Tokenizer,
        *,
        max_tokens: int | None = None,
        validation_share: float = 0.1,
        encoding: str | None = None,
        **variables: Any,
    ) -> "ChatData":
        """Makes training data from conversations, in which only the assistant's tokens are scored.

        Args:
            conversations: A list of conversations, or the path of a JSON Lines file. Each is a list
                of messages, as for `tokenizer.chat`, or a dict that has one under "messages".
            tokenizer: The chat model's tokenizer, whose template writes the conversations.
            max_tokens: Leaves out the conversations that have more tokens. None is ever cut.
            validation_share: The share of the conversations to hold out, from the end.
            encoding: The encoding of the file, if it is not UTF-8 and has no byte order mark.
            **variables: Values for the template, such as `enable_thinking`.

        Returns:
            The conversations as token ids.
        """
        chats = load_chats(
            conversations,
            tokenizer,
            max_tokens=max_tokens,
            validation_share=validation_share,
            encoding=encoding,
            variables=variables,
        )
        return ChatData(chats.training.ids, chats.held_out.ids, tokenizer, chats)

    @classmethod
    def builtin(
        cls, tokenizer: Tokenizer | str | None = None, *, vocab_size: int | None = None
    ) -> Self:
        """Makes training data from Python's language reference, which needs no download.

        Args:
            tokenizer: "char" (the default), "byte", "bpe" or a model's tokenizer. With "char", the
                vocabulary is always the same 96 characters.
            vocab_size: The number of tokens of a new "bpe" tokenizer. The default is 1,024.

        Returns:
            The text as token ids.
        """
        if tokenizer in (None, "char"):
            tokenizer = CharTokenizer(builtin_text.ALPHABET)
        return cls.from_text(builtin_text.language_reference(), tokenizer, vocab_size=vocab_size)

    @staticmethod
    def task(name: str, length: int | None = None, *, seed: int = 0) -> "TaskData":
        """Generates training data for a small task whose questions have one right answer.

        Args:
            name: "copy" or "sort" for a row of digits, or "add" for the sum of two numbers.
            length: The number of digits in the row, or in each of the two numbers.
            seed: Chooses the examples.

        Returns:
            The examples as token ids, with one example on each line.

        >>> data = jt.TextData.task("sort", length=4)
        >>> data.tokenizer.decode(data.train[:10])
        '6311=1136\\n'
        """
        examples = tasks.generate_examples(name, length, seed)
        tokenizer = CharTokenizer(tasks.ALPHABET)
        ids = encode_as_array(tokenizer, "".join(examples))
        width = len(examples[0])
        question_width = examples[0].index("=") + 1
        boundary = training_share(len(examples)) * width
        return TaskData(ids[:boundary], ids[boundary:], tokenizer, width, question_width)

    @classmethod
    def _from_split(cls, split: SplitText) -> Self:
        data = cls(split.train, split.validation, split.tokenizer)
        # The dataclass is frozen, so a plain assignment would fail.
        object.__setattr__(data, "_added_counts", (split.added_before, split.added_after))
        return data

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary. Give it to a new model as its `vocab`."""
        return self.tokenizer.vocab_size

    @property
    def prompt(self) -> list[int]:
        """A few held-out token ids for a model to continue. They start a line if possible."""
        ids = self.validation[:_PROMPT_SEARCH_LENGTH].tolist()
        texts = [self.tokenizer.decode([token]) for token in ids]
        for start in range(1, len(ids) - _PROMPT_LENGTH):
            starts_line = texts[start - 1].endswith("\n")
            starts_word = texts[start][:1].isalnum()
            if starts_line and starts_word:
                return ids[start : start + _PROMPT_LENGTH]
        return ids[:_PROMPT_LENGTH]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, the split and the vocabulary. It ignores how the text was saved."""
        # Checkpoints store this hash, so it must not change. It leaves out added special tokens.
        added_before, added_after = self._added_counts
        train = self.train[added_before:]
        validation = self.validation[: len(self.validation) - added_after]

        vocabulary = self.tokenizer.decode(list(range(self.vocab_size)))
        sizes = (len(train), len(validation), self.vocab_size)
        header = ascii((type(self).__name__, sizes, vocabulary))
        digest = hashlib.sha256(header.encode())
        dtype = smallest_id_dtype(self.vocab_size)
        for ids in (train, validation):
            for block in read_in_blocks(ids):
                digest.update(block.astype(dtype).tobytes())
        return digest.hexdigest()

    def batch(self, rng: np.random.Generator, size: int, context: int) -> TextBatch:
        """Draws a batch of random windows from the training ids.

        Args:
            rng: Chooses where the windows start.
            size: The number of windows.
            context: The number of input tokens in each window.

        Returns:
            A dict. Its "tokens" are int32[size, context + 1]: the inputs are `tokens[:, :-1]`, and
            the targets `tokens[:, 1:]`. Its "scored" is true at the targets that count.
        """
        if len(self.train) <= context:
            raise ValueError(
                f"The text has {len(self.train)} training tokens, but a context of {context} takes "
                f"at least {context + 1}. Use a longer text or a shorter context."
            )
        starts = rng.integers(len(self.train) - context, size=size)
        return cut_windows(self.train, starts, context)

    def held_out(self, size: int, context: int, limit: int | None = None) -> Iterator[TextBatch]:
        """Yields batches of the held-out ids, in which each target is scored once.

        Args:
            size: The largest number of windows in a batch.
            context: The number of input tokens in each window.
            limit: About how many targets to score, spread evenly. The default is all of them.

        Yields:
            Batches of one shape, in the form that `batch` returns. The last may hold padding.
        """
        # A window starts on the last token of the one before, since its first token is no target.
        window_count = math.ceil((len(self.validation) - 1) / context)
        for indices in spread_indices(window_count, size, limit, targets_per_window=context):
            yield cut_windows(self.validation, indices * context, context)

    def bigram_loss(self) -> float:
        """Computes the validation loss of a bigram model, as a baseline for your own model.

        A bigram model counts which token follows which in the training ids, and adds one to each
        count. A model with a lower loss has learned to use more than the previous token.

        Returns:
            The mean loss for each held-out target, in nats.
        """
        if not len(self.validation):
            raise ValueError("Nothing is held out, so there is no validation loss.")
        return bigrams.bigram_loss(
            lambda: self._token_pairs(self.train),
            self._token_pairs(self.validation),
            self.vocab_size,
        )

    def _token_pairs(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        """Yields blocks of pair numbers, one for each scored target and the token before it."""
        input_blocks = read_in_blocks(ids[:-1])
        target_blocks = read_in_blocks(ids[1:])
        for inputs, targets in zip(input_blocks, target_blocks, strict=True):
            yield bigrams.pair_numbers(inputs, targets, self.vocab_size)

    def __repr__(self) -> str:
        return (
            f"TextData({len(self.train):,} training tokens, {len(self.validation):,} held out, "
            f"vocabulary {self.vocab_size:,})"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TaskData(TextData):
    """The examples of a task as token ids, which `TextData.task` returns.

    Each example is a question, its answer and a newline, and all have the same width. A question is
    random and can't be predicted, so only the answer and the newline are scored.

    >>> sums = jt.TextData.task("add", length=1)
    >>> sums.width, sums.question_width  # as in "3+4=07", and a newline
    (7, 4)
    """

    width: int
    """The number of tokens in an example, including its newline."""
    question_width: int
    """The number of tokens in a question, including the "=" that ends it."""

    @property
    def prompt(self) -> list[int]:
        """The token ids of a held-out question, for a model to answer."""
        return self.validation[: self.question_width].tolist()

    def batch(self, rng: np.random.Generator, size: int, context: int) -> TextBatch:
        """Draws a batch of random training examples, with one example in each row.

        Args:
            rng: Chooses the examples.
            size: The number of examples.
            context: The model's context. It must be at least `width - 1`.

        Returns:
            A dict. Its "tokens" are int32[size, width], and its "scored" is true at the targets
            that belong to an answer.
        """
        indices = rng.integers(len(self.train) // self.width, size=size)
        return self._cut_examples(self.train, indices, context)

    def held_out(self, size: int, context: int, limit: int | None = None) -> Iterator[TextBatch]:
        """Yields batches of the held-out examples, in which each answer is scored once.

        Args:
            size: The largest number of examples in a batch.
            context: The model's context. It must be at least `width - 1`.
            limit: About how many tokens to score, spread evenly. The default is all of them.

        Yields:
            Batches of one shape, in the form that `batch` returns. The last may hold padding.
        """
        example_count = len(self.validation) // self.width
        answer_width = self.width - self.question_width
        for indices in spread_indices(example_count, size, limit, answer_width):
            yield self._cut_examples(self.validation, indices, context)

    def _cut_examples(self, ids: np.ndarray, indices: np.ndarray, context: int) -> TextBatch:
        """Returns a batch of the examples with these indices, in which only answers are scored."""
        if context < self.width - 1:
            raise ValueError(
                f"An example such as {self.tokenizer.decode(ids[: self.width])!r} takes a context "
                f"of {self.width - 1}, not {context}. Use a longer context or a smaller length."
            )
        batch = cut_windows(ids, indices * self.width, self.width - 1)
        batch["scored"][:, : self.question_width - 1] = False
        return batch

    def _token_pairs(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        examples = ids.reshape(-1, self.width)
        answers = examples[:, self.question_width - 1 :]  # each with the "=" before it
        yield bigrams.pair_numbers(answers[:, :-1], answers[:, 1:], self.vocab_size)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ChatData(TextData):
    """Conversations as token ids, which `TextData.from_chats` returns.

    Each row of a batch holds one conversation, whole, and only the assistant's tokens are scored.
    """

    chats: SplitChats
    """The conversations, as rows to train on and rows that are held out."""

    @property
    def prompt(self) -> list[int]:
        """The token ids of a short conversation up to a reply. It is held out, if any is."""
        return (self.chats.held_out or self.chats.training).shortest_prompt()

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the conversations, the split and the tokenizer."""
        return self.chats.fingerprint

    def batch(self, rng: np.random.Generator, size: int, context: int) -> TextBatch:
        """Draws `size` random training conversations, padded to about the longest of them."""
        if not self.chats.training:
            raise ValueError("Every conversation is held out. Use a validation_share below 1.")
        indices = rng.integers(len(self.chats.training), size=size)
        return self.chats.training.batch(indices, self.chats.widest_batch(context))

    def held_out(self, size: int, context: int, limit: int | None = None) -> Iterator[TextBatch]:
        """Yields batches in which each held-out reply is scored once. Their widths differ."""
        return self.chats.held_out.batches(size, self.chats.widest_batch(context), limit)

    def _token_pairs(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        rows = self.chats.training if ids is self.train else self.chats.held_out
        targets = np.flatnonzero(rows.scored)
        yield bigrams.pair_numbers(ids[targets - 1], ids[targets], self.vocab_size)

    def __repr__(self) -> str:
        training_count, held_out_count = self.chats.counts
        return (
            f"ChatData({training_count:,} training conversations with "
            f"{np.count_nonzero(self.chats.training.scored):,} scored tokens, {held_out_count:,} "
            f"held out, the longest has {self.chats.longest:,} tokens)"
        )
