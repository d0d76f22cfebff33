"""Turns text into token ids and back."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from jaxtutor.tree.registry import saveable


class Tokenizer(Protocol):
    @property
    def vocab_size(self) -> int: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Any) -> str: ...


def _check_text(text: Any) -> None:
    if not isinstance(text, str):
        raise TypeError(f"encode takes one string, not a {type(text).__name__}.")


def _checked_ids(ids: Any, vocab_size: int) -> list[int]:
    array = np.atleast_1d(np.asarray(ids))
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"decode takes one sequence of integers, not {array.dtype}{array.shape}.")
    if (outside := array[(array < 0) | (array >= vocab_size)]).size:
        raise ValueError(f"Token id {outside[0]} is outside this vocabulary of {vocab_size}.")
    return array.tolist()


@saveable
@dataclasses.dataclass(frozen=True)
class CharTokenizer:
    """One token for each character of an alphabet."""

    alphabet: str

    @property
    def vocab_size(self) -> int:
        return len(self.alphabet)

    def encode(self, text: str) -> list[int]:
        _check_text(text)
        ids = {character: index for index, character in enumerate(self.alphabet)}
        try:
            return [ids[character] for character in text]
        except KeyError as error:
            raise ValueError(
                f"The character {error} is not in this tokenizer's alphabet."
            ) from None

    def decode(self, ids: Any) -> str:
        return "".join(self.alphabet[index] for index in _checked_ids(ids, self.vocab_size))


@saveable
@dataclasses.dataclass(frozen=True, repr=False)
class PretrainedTokenizer:
    """A pretrained model's own tokenizer."""

    json: bytes = dataclasses.field(repr=False)  # the contents of its tokenizer.json

    @classmethod
    def from_file(cls, path: Path) -> Self:
        tokenizer = cls(path.read_bytes())
        try:
            tokenizer.encode("")
        except Exception as error:  # the library raises no narrower type
            raise ValueError(f"{path} is not a readable tokenizer: {error}") from error
        return tokenizer

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(self.json.decode("utf-8-sig"))
        # A file saved after fine-tuning may ask to pad or cut texts, which would lose tokens.
        if hasattr(loaded, "compile"):  # tokenizers 1.0 and later
            loaded.padding = loaded.truncation = None
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.no_truncation()
        return loaded

    @property
    def vocab_size(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        _check_text(text)
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Any) -> str:
        return self._tokenizer.decode(_checked_ids(ids, self.vocab_size), skip_special_tokens=False)

    def __repr__(self) -> str:
        return f"PretrainedTokenizer(vocab_size={self.vocab_size})"
