"""Finds and adds the special tokens that a model expects around a text, such as Llama's "<s>".

These functions also accept the tokenizers of the `transformers` and `tokenizers` libraries.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.data.token_storage import read_in_blocks
from jaxtutor.data.tokenizers import Tokenizer, library_tokenizer


def special_ids(tokenizer: Tokenizer) -> set[int]:
    """Returns the ids of the special tokens, such as "<s>" and "<pad>", which are not text."""
    return {token for token, details in _added_tokens(tokenizer).items() if details.special}


def marker_ids(tokenizer: Tokenizer) -> set[int]:
    """Returns the ids of the added tokens, special or not, apart from those of white space."""
    return {token for token, details in _added_tokens(tokenizer).items() if details.content.strip()}


def _added_tokens(tokenizer: Tokenizer) -> dict[int, Any]:
    backend = library_tokenizer(tokenizer)
    if hasattr(backend, "get_added_tokens_decoder"):  # the tokenizers library
        return dict(backend.get_added_tokens_decoder())
    # This is transformers, or a tokenizer with no special tokens.
    return getattr(backend, "added_tokens_decoder", {})


def only_unused_special_ids_from(first: int, tokenizer: Tokenizer, texts: list[np.ndarray]) -> bool:
    """Returns whether a tokenizer has ids from `first` on, all special and in none of the texts.

    Gemma 3's tokenizer has such a token for images, which its text model lacks.
    """
    last_ids = range(first, tokenizer.vocab_size)
    if not last_ids or not special_ids(tokenizer).issuperset(last_ids):
        return False
    return all(block.max() < first for ids in texts for block in read_in_blocks(ids))


class SpecialTokens(NamedTuple):
    """The ids that a tokenizer puts before and after a text, such as Llama's "<s>" before it."""

    before: list[int]
    after: list[int]

    def missing_from(self, ids: list[int] | np.ndarray) -> "SpecialTokens":
        """Returns the special tokens that these ids do not already start or end with."""
        has_start = list(ids[: len(self.before)]) == self.before
        has_end = list(ids[len(ids) - len(self.after) :]) == self.after
        return SpecialTokens(
            before=[] if has_start else self.before,
            after=[] if has_end else self.after,
        )


def special_tokens(tokenizer: Tokenizer, text: str) -> SpecialTokens:
    """Returns the special tokens that a tokenizer puts around every text.

    It finds them by encoding `text`, which can be any example, with and without special tokens.
    """
    if not _can_add_special_tokens(tokenizer):
        return SpecialTokens([], [])
    plain = _encode(tokenizer, text, add_special_tokens=False)
    with_special = _encode(tokenizer, text, add_special_tokens=True)
    # The search runs backwards, so that a token added to an empty text counts as coming before it.
    for start in reversed(range(len(with_special) - len(plain) + 1)):
        end = start + len(plain)
        if with_special[start:end] == plain:
            return SpecialTokens(before=with_special[:start], after=with_special[end:])
    raise ValueError(
        "This tokenizer drops part of the text when it adds its special tokens. "
        "Turn off its truncation and its padding."
    )


def encode_prompt(tokenizer: Tokenizer, text: str) -> list[int]:
    """Returns the ids of a text, with the special tokens that a model expects around it.

    If the text itself starts or ends with those special tokens, they are not added a second time.
    """
    ids = encode_plain(tokenizer, text)
    missing = special_tokens(tokenizer, text).missing_from(ids)
    return missing.before + ids + missing.after


def decode_prompt(tokenizer: Tokenizer, ids: list[int]) -> str:
    """Returns the text of a prompt's ids, without the special tokens that `encode_prompt` adds."""
    special = special_tokens(tokenizer, tokenizer.decode(ids))
    missing = special.missing_from(ids)
    present_before = len(special.before) - len(missing.before)
    present_after = len(special.after) - len(missing.after)
    return tokenizer.decode(ids[present_before : len(ids) - present_after])


def encode_plain(tokenizer: Tokenizer, text: str) -> list[int]:
    """Returns the ids of a text with no special tokens added, for any library's tokenizer."""
    return _encode(tokenizer, text, add_special_tokens=False)


def _can_add_special_tokens(tokenizer: Tokenizer) -> bool:
    """Returns whether `encode` takes `add_special_tokens`, as in transformers and tokenizers."""
    try:
        return "add_special_tokens" in inspect.signature(tokenizer.encode).parameters
    except ValueError:  # a compiled function may not publish its parameters
        return False


def _encode(tokenizer: Tokenizer, text: str, *, add_special_tokens: bool) -> list[int]:
    options = {}
    if _can_add_special_tokens(tokenizer):
        options["add_special_tokens"] = add_special_tokens
    encoded = tokenizer.encode(text, **options)
    ids = getattr(encoded, "ids", encoded)  # the tokenizers library wraps the ids in an object
    return ids if isinstance(ids, list) else np.asarray(ids).tolist()
