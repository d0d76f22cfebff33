"""Makes the pictures of a text: coloured by any values, or by what an attention head reads."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxtutor.explorer.results.protocol import AttentionTextData, ColouredTextData
from jaxtutor.explorer.results.scales import scale_for, shown_number
from jaxtutor.explorer.run.token_labels import with_visible_spaces
from jaxtutor.explorer.values.encoding import as_base64

_BROKEN_CHARACTER = "\ufffd"
_UNFINISHED_MARK = "⋯"
_MAX_TOKENS_IN_A_GROUP = 16


def coloured_text(labels: Sequence[str], values: ArrayLike, label: str = "") -> ColouredTextData:
    """Returns the picture of some tokens, with one value for each. `label` names the values."""
    numbers = np.asarray(values).astype(np.float64)
    return {
        "kind": "text",
        "tokens": list(labels),
        "values": [shown_number(number) for number in numbers.tolist()],
        "scale": scale_for(numbers, label),
    }


def attention_text(
    labels: Sequence[str], weights: ArrayLike, head: int | None = None
) -> AttentionTextData:
    """Returns the picture of attention over some tokens.

    Args:
        labels: The label of each token.
        weights: `[query, key]` for one head, or `[head, query, key]` for several.
        head: The number of the one head, if it is known.
    """
    numbers = np.ascontiguousarray(np.asarray(weights), dtype="<f4")
    heads: list[int | None] = [head] if numbers.ndim == 2 else list(range(len(numbers)))
    return {
        "kind": "attention",
        "tokens": list(labels),
        "heads": heads,
        "weights": as_base64(numbers),
        "scale": scale_for(numbers, "weight"),
    }


def running_texts(tokenizer: Any, ids: Sequence[int], labels: Sequence[str]) -> list[str]:
    """Returns what to write for each token, so that the text can be read in any script.

    Where several tokens make up a character, the last shows it and the others show "⋯". Bytes
    that never make a visible character keep their labels, as all other tokens do.
    """
    texts = list(labels)
    is_partial = {token: _BROKEN_CHARACTER in _decoded(tokenizer, [token]) for token in set(ids)}
    start = 0
    while start < len(ids):
        group_size, whole_text = _first_whole_text(tokenizer, ids, start, is_partial)
        if whole_text:
            texts[start : start + group_size] = [*[_UNFINISHED_MARK] * (group_size - 1), whole_text]
        start += group_size
    return texts


def _first_whole_text(
    tokenizer: Any, ids: Sequence[int], start: int, is_partial: dict[int, bool]
) -> tuple[int, str]:
    """Returns how many partial tokens from `start` make whole characters, and those characters."""
    for end in range(start, min(start + _MAX_TOKENS_IN_A_GROUP, len(ids))):
        if not is_partial[ids[end]]:
            break
        text = _decoded(tokenizer, ids[start : end + 1])
        if _BROKEN_CHARACTER not in text:
            return end + 1 - start, text if text.isprintable() else ""
    return 1, ""


def _decoded(tokenizer: Any, ids: Sequence[int]) -> str:
    try:
        return str(tokenizer.decode(list(ids)))
    except Exception:  # there is no tokenizer, or it lacks an id, and then the label says so
        return ""


def weights_of(figure: AttentionTextData) -> np.ndarray:
    """Returns the `[head, query, key]` weights that a picture of attention holds."""
    token_count = len(figure["tokens"])
    weights = np.frombuffer(base64.b64decode(figure["weights"]), "<f4")
    return weights.reshape(-1, token_count, token_count)


def reading_title(figure: AttentionTextData, head_index: int, query: int) -> str:
    """Returns the heading over what one token reads, such as `Head 6 reads, at “to”`."""
    head = figure["heads"][head_index]
    reader = "The head" if head is None else f"Head {head}"
    text = figure.get("texts", figure["tokens"])[query]
    return f"{reader} reads, at “{as_read(text).strip()}”"


def as_read(label: str) -> str:
    """Returns a token as it is read. Spaces stay spaces, unless the token has nothing else."""
    if not label.strip():
        return with_visible_spaces(label)
    return label.replace("\n", "↵").replace("\t", "⇥")
