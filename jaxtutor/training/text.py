"""Text to train on."""

import codecs
import dataclasses
import os
import re
import string
import unicodedata
from pathlib import Path
from typing import Self

import numpy as np

from jaxtutor.models.tokenizers import CharTokenizer, Tokenizer

_ALPHABET = "".join(sorted(string.ascii_letters + string.digits + string.punctuation + " \n"))
_PLAIN = str.maketrans("‘’“”–—", "''\"\"--")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TextData:
    """A text as token ids. The last tenth is held out for validation.

    >>> data = jt.TextData.from_text("abracadabra " * 10)
    >>> data.vocab_size, data.tokenizer.decode(data.train[:4])
    (6, 'abra')
    """

    train: np.ndarray
    validation: np.ndarray
    tokenizer: Tokenizer

    @classmethod
    def from_text(cls, text: str, tokenizer: Tokenizer | None = None) -> Self:
        """Without a tokenizer, each distinct character of the text is a token."""
        if not isinstance(text, str):
            raise TypeError(f"from_text takes a string, not a {type(text).__name__}.")
        tokenizer = tokenizer or CharTokenizer("".join(sorted(set(text))))
        ids = np.array(tokenizer.encode(text), np.int32)
        if len(ids) < 20:
            raise ValueError(
                f"The text has {len(ids)} tokens. Holding out a tenth takes 20 or more."
            )
        split = len(ids) * 9 // 10
        return cls(ids[:split], ids[split:], tokenizer)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        tokenizer: Tokenizer | None = None,
        *,
        encoding: str | None = None,
    ) -> Self:
        """Reads UTF-8, or UTF-16 with a byte order mark. Name any other `encoding`."""
        return cls.from_text(_read(Path(path).expanduser(), encoding), tokenizer)

    @classmethod
    def builtin(cls, tokenizer: Tokenizer | None = None) -> Self:
        """Python's language reference, which needs no download, in an alphabet of 96 characters."""
        return cls.from_text(_language_reference(), tokenizer or CharTokenizer(_ALPHABET))

    @property
    def vocab_size(self) -> int:
        return self.tokenizer.vocab_size

    def bigram_loss(self) -> float:
        """The validation loss, in nats, of counting which token follows which, plus one.

        A model that scores lower has learned to use more than the previous token.
        """
        size = self.vocab_size

        def pairs(ids: np.ndarray) -> np.ndarray:
            return ids[:-1].astype(np.int64) * size + ids[1:]

        # Sorted pairs stand in for a table of counts, which GPT-2's vocabulary would make 20 GB.
        seen, wanted = np.sort(pairs(self.train)), pairs(self.validation)
        together = np.searchsorted(seen, wanted, "right") - np.searchsorted(seen, wanted, "left")
        first = np.bincount(self.train[:-1], minlength=size)[self.validation[:-1]]
        return float(-np.log((together + 1) / (first + size)).mean())

    def __repr__(self) -> str:
        return (
            f"TextData({len(self.train):,} training tokens, {len(self.validation):,} held out, "
            f"vocabulary {self.vocab_size:,})"
        )


def _read(path: Path, encoding: str | None) -> str:
    if encoding is None:
        with path.open("rb") as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding = "utf-16" if is_wide else "utf-8"
    advice = "If it is text, name its encoding, as in encoding='cp1252'."
    try:
        text = path.read_text(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not {encoding} at byte {error.start}. {advice}") from error
    if "\0" in text:
        raise ValueError(f"{path} holds zero bytes, so it is not {encoding} text. {advice}")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def _language_reference() -> str:
    from pydoc_data.topics import topics

    text = "\n\n".join(topics[name] for name in sorted(topics)).translate(_PLAIN)
    text = re.sub(f"[^{re.escape(_ALPHABET)}]", "", unicodedata.normalize("NFKD", text))
    # Topics repeat whole sections. A repeat that crossed the split would leak into validation.
    paragraphs = dict.fromkeys(part.strip("\n") for part in text.split("\n\n") if part.strip())
    return "\n\n".join(paragraphs)
