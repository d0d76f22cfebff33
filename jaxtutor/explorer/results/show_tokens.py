"""Defines `jt.show_tokens`, which colours a text by any values, or by what a head reads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtutor.data.special_tokens import encode_prompt
from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.results.figure_session import FigureSession, check_tokenizer
from jaxtutor.explorer.results.tokens import attention_text, coloured_text, running_texts
from jaxtutor.explorer.results.views import view_of_figure
from jaxtutor.explorer.run.token_labels import token_labels
from jaxtutor.system.decoding import valid_unicode
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import type_name

if TYPE_CHECKING:
    from jaxtutor.explorer.results.figure_widget import FigureWidget

MAX_TOKENS = 100_000
MAX_WEIGHTS = 2048 * 2048


def show_tokens(
    ids: ArrayLike | Sequence[str] | str, values: ArrayLike, tokenizer: Tokenizer | None = None
) -> "FigureWidget":
    """Returns a picture of a text in which each token has the colour of its value.

    Args:
        ids: One sequence of token ids. It may also be a text to encode, or a list of strings.
        values: One number for each token. Or an attention pattern, `[query, key]` for one head or
            `[head, query, key]` for several: then pointing at a token shows what it reads.
        tokenizer: It turns the ids into text. Without one, the ids themselves are shown.

    Returns:
        A widget. Make it a cell's last line to see it, or pass it to `jt.to_html`.

    >>> jt.show_tokens(["The", " cat", " sat"], [0.5, -2, 0])
    The   0.5
    ·cat  −2
    ·sat  0
    """
    check_tokenizer(tokenizer)
    if any(is_tracer(leaf) for leaf in jax.tree.leaves((ids, values))):
        raise TypeError("jt.show_tokens needs real numbers, so call it outside jit, grad or vmap.")
    labels, texts = _labels_and_texts(ids, tokenizer)
    numbers = _checked_values(values, len(labels))
    figure = (
        coloured_text(labels, numbers) if numbers.ndim == 1 else attention_text(labels, numbers)
    )
    if texts != labels:
        figure["texts"] = texts
    return view_of_figure(FigureSession(values, figure))


def _labels_and_texts(ids: Any, tokenizer: Any) -> tuple[list[str], list[str]]:
    """Returns each token's label and what to write for it. `ids` must be one sequence."""
    if isinstance(ids, str):
        if tokenizer is None:
            raise TypeError("A text needs a tokenizer, as in tokenizer=tokenizer.")
        ids = encode_prompt(tokenizer, ids)
    if isinstance(ids, list | tuple) and all(isinstance(token, str) for token in ids):
        _check_length(len(ids))
        labels = [valid_unicode(token) for token in ids]
        return labels, labels

    array = _as_array(ids, "token ids")
    if array.dtype.kind not in "iu":
        raise TypeError(
            f"Token ids are integers, but these are {shape_text(array)}. The ids come first, and "
            "then the values."
        )
    if array.ndim != 1:
        advice = " Of a batch, give one row, as in ids[0] and values[0]." if array.ndim > 1 else ""
        raise ValueError(f"Give one sequence of token ids, not {shape_text(array)}.{advice}")
    _check_length(len(array))
    if array.min() < 0:
        raise ValueError(f"A token id can't be negative, but one is {array.min()}.")
    different_ids = np.unique(array).tolist()
    label_by_id = dict(zip(different_ids, token_labels(tokenizer, different_ids), strict=True))
    labels = [label_by_id[token_id] for token_id in array.tolist()]
    return labels, running_texts(tokenizer, array.tolist(), labels)


def _check_length(token_count: int) -> None:
    if token_count == 0:
        raise ValueError("There are no tokens to show.")
    if token_count > MAX_TOKENS:
        raise ValueError(f"At most {MAX_TOKENS:,} tokens can be shown, not {token_count:,}.")


def _checked_values(values: Any, token_count: int) -> np.ndarray:
    """Returns the values as NumPy, or raises an error if they don't fit this many tokens."""
    array = _as_array(values, "values")
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(f"The values must be real numbers, not {shape_text(array)}.")

    is_pattern = array.ndim in (2, 3) and array.shape[-2:] == (token_count, token_count)
    if array.shape != (token_count,) and not (is_pattern and array.size):
        advice = ""
        if array.shape == (token_count - 1,):
            advice = " If they are losses, the first token has none, so give ids[1:]."
        raise ValueError(
            f"There are {token_count} tokens, but the values are {shape_text(array)}. Give one "
            f"value a token, or a pattern of [{token_count}, {token_count}] for each head.{advice}"
        )
    if array.size > MAX_WEIGHTS:
        raise ValueError(
            f"At most {MAX_WEIGHTS:,} weights can be shown, not {shape_text(array)}. Give fewer "
            "heads or fewer tokens."
        )
    return np.asarray(array)


def _as_array(value: Any, name: str) -> Any:
    """Returns an array as it is, so that its size can be checked before it is copied."""
    if is_array(value):
        return value
    if isinstance(value, dict):
        raise TypeError(
            f"Give the {name} of one path, as in result[path], not a {type_name(value)}."
        )
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"The {name} do not make an array: {error}") from error
