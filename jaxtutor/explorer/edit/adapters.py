"""Makes the edits that add LoRA adapters, and that unfreeze a model when its last one has gone."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jaxtutor.explorer.edit import edits
from jaxtutor.explorer.edit.code import merge_paths
from jaxtutor.explorer.edit.edits import Edit
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.values.chunks import why_unreadable
from jaxtutor.surgery.lora import is_adaptable, takes_adapter
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.tree.freezing import Frozen, path_between
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.walk import Place


def can_have_adapter(weight: Row, picked: Row) -> bool:
    """Returns whether Add LoRA on a row gives an adapter to a weight at or below that row."""
    if not is_adaptable(weight.place, is_named=weight is picked):
        return False
    return takes_adapter(weight.place) and not why_unreadable(weight.node)


def adapter_edits(rows: list[Row], rank: int, seed: int) -> list[Edit]:
    """Returns the edits that add adapters to some rows.

    A tree may hold several models, and other arrays too. Each model is adapted on its own, so that
    nothing outside it is frozen.
    """
    models: dict[str, Place] = {}
    paths_by_model: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        model = _model_around(row.place)
        models[model.path] = model
        paths_by_model[model.path] += [path_between(model, place) for place in _targets(row)]

    new_edits: list[Edit] = []
    flagged = tuple(row.outer_place.bare_path for row in rows)
    for model_path, paths in paths_by_model.items():
        patterns = merge_paths(models[model_path].node, paths)
        edit = edits.add_lora(model_path, patterns, rank, seed)
        new_edits.append(dataclasses.replace(edit, flagged_paths=flagged))
        seed += 1  # so that the next edit draws other numbers
    return new_edits


def _model_around(place: Place) -> Place:
    """Returns the outermost layer that is at a place or above it."""
    layers = [above for above in (place, *place.ancestors()) if is_callable(above.node)]
    return layers[-1]


def _targets(row: Row) -> list[Place]:
    """Returns a row's own place, or those of its matrices if it also holds convolutions."""
    if row.is_array:
        return [row.place]
    weights = [place for place in parameters([row.outer_place]) if is_adaptable(place, False)]
    matrices = [weight for weight in weights if takes_adapter(weight)]
    return [row.outer_place] if len(matrices) == len(weights) else matrices


def unfreezing_edits(before: Any, after: Any) -> list[Edit]:
    """Returns the edits that unfreeze what LoRA froze, if a change has removed the last adapter.

    Args:
        before: The tree before the change.
        after: The tree after it.
    """
    adapter_count = _count_adapters(Place(after))
    if adapter_count >= _count_adapters(Place(before)):
        return []
    models = _models_in(after) if adapter_count else [Place(after)]
    return [
        edits.unfreeze_after_lora(model.path)
        for model in models
        if _is_frozen_by_lora(model) and not _count_adapters(model)
    ]


def _models_in(tree: Any) -> Iterator[Place]:
    """Yields the outermost layers of a tree."""
    stack = [Place(tree)]
    while stack:
        place = stack.pop()
        if is_callable(place.node):
            yield place
        else:
            stack.extend(reversed(place.children()))


def _count_adapters(top: Place) -> int:
    return sum(issubclass(type(place.node), LoRA) for place in top.walk())


def _is_frozen_by_lora(top: Place) -> bool:
    return any(type(place.node) is Frozen and place.node.until_merged for place in top.walk())
