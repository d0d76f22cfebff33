"""Remembers which tokenizer goes with which model, so that pictures can label their tokens."""

import weakref
from typing import Any

from jaxtutor.transformer.model import find_transformer

_tokenizers_by_owner: dict[int, Any] = {}


def remember_tokenizer(model: Any, tokenizer: Any) -> None:
    """Notes a model's tokenizer for as long as the model, or an edit of it, is in memory."""
    if tokenizer is None:
        return
    owner = _owner_of_tokens(model)
    if id(owner) not in _tokenizers_by_owner:
        try:
            weakref.finalize(owner, _tokenizers_by_owner.pop, id(owner), None)
        except TypeError:  # it has no weak references, so its id could pass to another object
            return
    _tokenizers_by_owner[id(owner)] = tokenizer


def known_tokenizer(model: Any) -> Any:
    """Returns the tokenizer that a model was loaded or shown with, or None."""
    return _tokenizers_by_owner.get(id(_owner_of_tokens(model)))


def _owner_of_tokens(model: Any) -> Any:
    """Returns a transformer's embedding, which its edits share, and any other model itself."""
    transformer = find_transformer(model)
    return model if transformer is None else transformer.embedding
