"""Chooses the two tokens whose logits patching compares, from the user's text or by default."""

import re
from typing import Any

import numpy as np

from jaxtutor.data.special_tokens import encode_plain
from jaxtutor.explorer.run.token_labels import (
    token_label,
    token_labels,
    with_real_spaces,
    with_visible_spaces,
)

MAX_TOKEN_TEXT = 1000

_TOKEN_ID = re.compile(r"#(\d{1,9})")
_TOKENS_LISTED = 8


def token_named(text: str, tokenizer: Any, vocab_size: int) -> int | None:
    """Returns the id of the token that the user has typed, or None if the text is empty.

    Args:
        text: The token's label, such as " Mary" or "·Mary", or its id, such as "#5335".
        tokenizer: The tokenizer, or None if tokens are known only by their ids.
        vocab_size: The number of logits that the model gives for each position.
    """
    if not text:
        return None
    if len(text) > MAX_TOKEN_TEXT:
        raise ValueError(f"Give one token, not a text of {len(text):,} characters.")
    if tokenizer is None:
        text = "#" + text.strip().removeprefix("#")
    label = with_real_spaces(text)
    if numbered := _TOKEN_ID.fullmatch(label):
        return _checked_id(int(numbered[1]), vocab_size)
    if tokenizer is None:
        raise ValueError("There is no tokenizer, so give a token's id, such as 3.")

    encoded_ids = _encoded(tokenizer, label)
    # Encoding does not always find it: some tokenizers add a space, and a label may hold bytes.
    for token_id in [*encoded_ids, *range(vocab_size)]:
        if token_label(tokenizer, token_id) == label:
            return _checked_id(token_id, vocab_size)
    if len(encoded_ids) == 1:
        return _checked_id(encoded_ids[0], vocab_size)
    raise _not_one_token_error(label, token_labels(tokenizer, encoded_ids))


def _encoded(tokenizer: Any, text: str) -> list[int]:
    try:
        return encode_plain(tokenizer, text)
    except Exception:  # a character is outside its alphabet
        return []


def _checked_id(token_id: int, vocab_size: int) -> int:
    if token_id >= vocab_size:
        raise ValueError(f"There is no token {token_id}. The model's ids end at {vocab_size - 1}.")
    return token_id


def _not_one_token_error(label: str, token_texts: list[str]) -> ValueError:
    shown = with_visible_spaces(label)
    if not token_texts:
        return ValueError(f"This tokenizer has no token “{shown}”.")
    listed = ", ".join(f"“{with_visible_spaces(text)}”" for text in token_texts[:_TOKENS_LISTED])
    more = ", …" if len(token_texts) > _TOKENS_LISTED else ""
    return ValueError(f"“{shown}” is {len(token_texts)} tokens: {listed}{more}. Give one of them.")


def with_default_tokens(
    token: int | None, rival: int | None, chances: np.ndarray, other_chances: np.ndarray
) -> tuple[int, int]:
    """Returns two different tokens, with a default for each one that the user has left out.

    The defaults are the likeliest next tokens of the two prompts. If that is the same token, they
    are the tokens that each prompt favours the most over the other prompt.

    Args:
        token: The token that speaks for the first prompt, or None.
        rival: The token that speaks for the second prompt, or None.
        chances: The probability of each token after the first prompt.
        other_chances: The same for the second prompt.
    """
    if token is not None and token == rival:
        raise ValueError("Give two different tokens. A logit minus itself is always 0.")
    scores, other_scores = chances, other_chances
    if chances.argmax() == other_chances.argmax() and (chances != other_chances).any():
        scores, other_scores = chances - other_chances, other_chances - chances
    if token is None:
        token = _best_except(scores, rival)
    if rival is None:
        rival = _best_except(other_scores, token)
    return token, rival


def _best_except(scores: np.ndarray, excluded: int | None) -> int:
    if excluded is not None:
        scores = np.where(np.arange(len(scores)) == excluded, -np.inf, scores)
    return int(scores.argmax())
