"""Defines the three tokenizers, which turn text into token ids and back.

A model may have more ids than its tokenizer has tokens, because a rounder size is faster. These
extra ids are called unused ids, and they decode as "�".
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxtutor.data.chat.encoder import ChatEncoder
from jaxtutor.data.errors import ArgumentAdvice
from jaxtutor.tree.registry import saveable

if TYPE_CHECKING:
    import tokenizers

MAX_UNUSED_IDS = 1024
"""The largest number of unused ids that a model may have. More means the wrong tokenizer."""

_REPLACEMENT_CHARACTER = "\ufffd"
_INVALID_UTF8_BYTE = 255  # it is never part of a character


class Tokenizer(Protocol):
    """The members that a tokenizer must have for training and for generating text."""

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary."""

    def encode(self, text: str) -> list[int]:
        """Returns the token ids of a text."""

    def decode(self, ids: ArrayLike) -> str:
        """Returns the text of one token id, or of a sequence of ids."""


@saveable
@dataclasses.dataclass(frozen=True)
class CharTokenizer:
    """A tokenizer with one token for each character of an alphabet.

    Attributes:
        alphabet: The characters. A character's id is its index in this string.

    >>> tokenizer = jt.TextData.from_text("abracadabra" * 9).tokenizer
    >>> tokenizer.alphabet, tokenizer.encode("cab"), tokenizer.decode([1, 0, 4])
    ('abcdr', [2, 0, 1], 'bar')
    """

    alphabet: str

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary. Ids run from 0 to `vocab_size - 1`."""
        return len(self.alphabet)

    def encode(self, text: str) -> list[int]:
        """Turns a text into token ids.

        Args:
            text: A string, all of whose characters are in the alphabet.

        Returns:
            One id for each character.
        """
        _check_is_text(text)
        return self._encode_array(text).tolist()

    def decode(self, ids: ArrayLike) -> str:
        """Turns token ids into text.

        Args:
            ids: One id, or a sequence of ids.

        Returns:
            One character for each id. An id just past the vocabulary gives "�".
        """
        characters = self.alphabet + _REPLACEMENT_CHARACTER * MAX_UNUSED_IDS
        return "".join(characters[token] for token in _checked_ids(ids, self.vocab_size))

    def _encode_array(self, text: str) -> np.ndarray:
        ids = self._id_by_code_point.take(code_points(text), mode="clip")
        if (ids < 0).any():
            unknown = text[ids.argmin()]
            raise ArgumentAdvice(
                before=f"The character {unknown!r} is not in this tokenizer's alphabet. "
                "Remove it, or train a new model with ",
                argument="tokenizer",
                value="byte",
                after=" or 'bpe'.",
            )
        return ids

    @functools.cached_property
    def _id_by_code_point(self) -> np.ndarray:
        """A table of each code point's id, or -1. Its last entry stands for all higher points."""
        points = code_points(self.alphabet)
        table = np.full(points.max(initial=0) + 2, -1, np.int32)
        table[points] = np.arange(len(points))
        return table


@saveable
@dataclasses.dataclass(frozen=True)
class ByteTokenizer:
    """A tokenizer with one token for each byte of a text in UTF-8. It can encode any text.

    >>> jt.TextData.from_text("abracadabra" * 9, tokenizer="byte").tokenizer.encode("né")
    [110, 195, 169]
    """

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary, which is always 256."""
        return 256

    def encode(self, text: str) -> list[int]:
        """Turns a text into token ids.

        Args:
            text: Any string.

        Returns:
            The bytes of the text in UTF-8.
        """
        _check_is_text(text)
        return self._encode_array(text).tolist()

    def decode(self, ids: ArrayLike) -> str:
        """Turns token ids into text.

        Args:
            ids: One id, or a sequence of ids.

        Returns:
            The text. Bytes that make no character give "�", as do ids just past the vocabulary.
        """
        tokens = _checked_ids(ids, self.vocab_size)
        content = bytes(min(token, _INVALID_UTF8_BYTE) for token in tokens)
        # A model may stop in the middle of a character, or write bytes that make none.
        return content.decode(errors="replace")

    def _encode_array(self, text: str) -> np.ndarray:
        return np.frombuffer(text.encode(), np.uint8)


@saveable
@dataclasses.dataclass(frozen=True, repr=False)
class PretrainedTokenizer:
    """A tokenizer that comes with a pretrained model, or a BPE that was learned from a text.

    Attributes:
        json: The content of the tokenizer's `tokenizer.json` file.
        chat_template: The Jinja text that says how the model's conversations are written, or None.
        special_tokens: The spelling of each named special token, as in `{"eos_token": "</s>"}`.
        other_chat_templates: Any further templates, by name. "tool_use" is used with `tools`.
        padding_side: Where transformers pads a batch, "left" or "right". It is only kept for
            `jt.save_pretrained`.

    >>> tokenizer = jt.TextData.from_text("the cat sat " * 50, "bpe", vocab_size=300).tokenizer
    >>> [tokenizer.decode(token) for token in tokenizer.encode(" the cat")]
    [' the', ' cat']
    """

    json: bytes = dataclasses.field(repr=False)
    chat_template: str | None = None
    special_tokens: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)
    other_chat_templates: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)
    padding_side: str = "right"

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary. Ids run from 0 to `vocab_size - 1`."""
        return self._backend.get_vocab_size()

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """Turns a text into token ids.

        Args:
            text: Any string.
            add_special_tokens: Whether to add the tokens that the model expects around a text,
                such as the "<s>" that starts one for Llama.

        Returns:
            The ids of the text's tokens.
        """
        _check_is_text(text)
        return list(self._backend.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: ArrayLike) -> str:
        """Turns token ids into text.

        Args:
            ids: One id, or a sequence of ids.

        Returns:
            The text, including any special tokens. An id just past the vocabulary gives "�".
        """
        vocab_size = self.vocab_size
        id_list = _checked_ids(ids, vocab_size)
        if max(id_list, default=0) < vocab_size:
            return self._backend.decode(id_list, skip_special_tokens=False)
        # The library's `decode` would drop the unused ids, so its two steps are repeated here.
        tokens = [self._backend.id_to_token(token) or _REPLACEMENT_CHARACTER for token in id_list]
        decoder = self._backend.decoder
        return " ".join(tokens) if decoder is None else decoder.decode(tokens)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> list[int]:
        """Turns a conversation into token ids, in the form that the model was trained on.

        If a message holds the spelling of a special token, that stays ordinary text.

        Args:
            messages: The turns so far. Each is a dict with a "role", such as "system", "user" or
                "assistant", and a "content".
            add_generation_prompt: Whether to end with the opening of the assistant's next turn.
            **variables: Values for the model's template, such as `tools` or `enable_thinking`.

        Returns:
            The ids, ready for `jt.generate`.

        >>> _, tokenizer = jt.load_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> ids = tokenizer.chat([{"role": "user", "content": "Hi"}])
        >>> tokenizer.decode(ids[-10:])
        '<|im_start|>user\\nHi<|im_end|>\\n<|im_start|>assistant\\n'
        """
        encoder = self._chat_encoder
        checked_messages, checked_variables = encoder.checked(messages, variables)
        text = encoder.write(checked_messages, checked_variables, add_generation_prompt)
        return encoder.encode(text).ids

    @functools.cached_property
    def _chat_encoder(self) -> ChatEncoder:
        templates = {**self.other_chat_templates, "default": self.chat_template}
        return ChatEncoder(self._backend, templates, self.special_tokens)

    @classmethod
    def _from_file(cls, path: Path) -> Self:
        """Reads a `tokenizer.json` file, and raises a ValueError if it is damaged."""
        tokenizer = cls(path.read_bytes())
        try:
            tokenizer.encode("")
        except Exception as error:  # the library raises no narrower type
            raise ValueError(f"{path} is not a readable tokenizer: {error}") from error
        return tokenizer

    @functools.cached_property
    def _backend(self) -> "tokenizers.Tokenizer":
        """The tokenizer of Hugging Face's `tokenizers` library that does the work."""
        import tokenizers

        backend = tokenizers.Tokenizer.from_str(self.json.decode("utf-8-sig"))
        # A file saved after fine-tuning may ask to pad or cut texts, which would lose tokens.
        backend.no_padding()
        backend.no_truncation()
        return backend

    def __repr__(self) -> str:
        return f"PretrainedTokenizer(vocab_size={self.vocab_size})"


def _check_is_text(text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"encode takes one string, not a {type(text).__name__}.")


def _checked_ids(ids: ArrayLike, vocab_size: int) -> list[int]:
    """Returns the ids as a list. Raises a ValueError unless each is a token or an unused id."""
    array = np.atleast_1d(np.asarray(ids))
    holds_integers = array.size == 0 or array.dtype.kind in "iu"
    if array.ndim > 1 or not holds_integers:
        raise ValueError(f"decode takes one sequence of integers, not {array.dtype}{array.shape}.")
    outside = array[(array < 0) | (array >= vocab_size + MAX_UNUSED_IDS)]
    if outside.size:
        raise ValueError(f"Token id {outside[0]} is outside this vocabulary of {vocab_size}.")
    return array.tolist()


def code_points(text: str) -> np.ndarray:
    """Returns the Unicode number of each character. It is a fast `[ord(c) for c in text]`."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def encode_as_array(tokenizer: CharTokenizer | ByteTokenizer, text: str) -> np.ndarray:
    """Returns a text's ids as an array, which is much faster than `encode` for a long text."""
    return tokenizer._encode_array(text)


def is_unused_id(tokenizer: Tokenizer, token: int) -> bool:
    """Returns whether an id lies past the vocabulary of one of jaxtutor's own tokenizers."""
    is_own = isinstance(tokenizer, CharTokenizer | ByteTokenizer | PretrainedTokenizer)
    return is_own and token >= tokenizer.vocab_size


def same_vocabulary(first: Tokenizer, second: Tokenizer) -> bool:
    """Returns whether two tokenizers, of any library, have the same tokens under the same ids."""
    if first is second:
        return True
    # Tables are compared where possible, since `decode` gives "�" for every part of a character.
    first_table = _token_table(first)
    second_table = _token_table(second)
    if first_table is not None and second_table is not None:
        return first_table == second_table
    if first.vocab_size != second.vocab_size:
        return False
    ids = range(first.vocab_size)
    return all(first.decode([token]) == second.decode([token]) for token in ids)


def _token_table(tokenizer: Tokenizer) -> dict[str, int] | None:
    """Returns the id of each token, or None if the tokenizer does not list its tokens."""
    backend = library_tokenizer(tokenizer)
    return backend.get_vocab() if hasattr(backend, "get_vocab") else None


def library_tokenizer(tokenizer: Tokenizer) -> object:
    """Returns the library's tokenizer inside a `PretrainedTokenizer`, and any other as it is."""
    return tokenizer._backend if isinstance(tokenizer, PretrainedTokenizer) else tokenizer
