"""Remembers where a model was loaded from, so that an adapter on it can name its base.

The model itself does not hold this. Otherwise two copies of one model from two folders would have
different tree structures, and `jax.tree.map` could not pair them.
"""

import dataclasses
import weakref
from typing import Any

from jaxtutor.transformer.model import Transformer, find_transformer
from jaxtutor.tree.registry import saveable


@saveable
@dataclasses.dataclass(frozen=True)
class ModelSource:
    """The place that a pretrained model was loaded from. Its weights may have changed since.

    Attributes:
        name: The model's name on the hub, or the absolute path of its folder.
        revision: The branch, tag or commit on the hub. None means the main branch.
    """

    name: str
    revision: str | None = None


_sources_by_embedding: dict[int, ModelSource] = {}


def remember_source(model: Transformer, source: ModelSource) -> None:
    """Notes a model's source for as long as its embedding, which its edits share, is in memory."""
    key = id(model.embedding)
    weakref.finalize(model.embedding, _sources_by_embedding.pop, key, None)
    _sources_by_embedding[key] = source


def known_source(model: Any) -> ModelSource | None:
    """Returns the place that a model was loaded from in this process, or None."""
    transformer = find_transformer(model)
    return None if transformer is None else _sources_by_embedding.get(id(transformer.embedding))
