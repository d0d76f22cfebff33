"""Gives a model the weights that a family expects, in ways that keep its logits the same."""

import dataclasses
from typing import Any

import numpy as np

from jaxtutor import nn
from jaxtutor.io.export.plain_model import PlainModel
from jaxtutor.io.low_rank import LowRankChange, sum_of_changes
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import replace_at
from jaxtutor.tree.walk import Place

_PARTS = ("query", "key", "value")


def with_zero_biases(model: PlainModel, expected: Transformer) -> PlainModel:
    """Returns the model with zeros for each bias that it lacks and `expected` has."""
    shapes = {place.path: place.node.shape for place in Place(expected).leaves()}
    zeros = {}
    for place in Place(model.transformer).walk():
        if place.key == "bias" and place.node is None and place.path in shapes and place.parent:
            siblings = place.parent.arrays()
            dtype = siblings[0].node.dtype if siblings else np.float32
            zeros[place] = np.zeros(shapes[place.path], dtype)
    return dataclasses.replace(model, transformer=replace_at(model.transformer, zeros))


def with_qkv_layout(model: PlainModel, is_fused: bool) -> PlainModel:
    """Returns the model with one projection for queries, keys and values, or with three."""
    adapters = dict(model.adapters)
    projections: dict[Place, Any] = {}
    for place in Place(model.transformer).walk():
        if place.key != "qkv" or isinstance(place.node, nn.Linear) == is_fused:
            continue
        if is_fused:
            projections[place] = _fused(place.node)
            _fuse_adapters(adapters, place.path)
        else:
            projections[place] = _split(place.node)
            _split_adapter(adapters, place.path)
    transformer = replace_at(model.transformer, projections)
    return dataclasses.replace(model, transformer=transformer, adapters=adapters)


def _split(fused: nn.Linear) -> nn.QKV:
    def part(index: int) -> nn.Linear:
        bias = None if fused.bias is None else fused.bias[index]
        return nn.Linear(fused.weight[index], bias, fused.inputs, fused.outputs[1:])

    return nn.QKV(part(0), part(1), part(2))


def _fused(separate: nn.QKV) -> nn.Linear:
    parts = [getattr(separate, name) for name in _PARTS]
    first = parts[0]
    weight = np.stack([part.weight for part in parts])
    bias = None if first.bias is None else np.stack([part.bias for part in parts])
    return with_fields(first, weight=weight, bias=bias, outputs=("part", *first.outputs))


def _split_adapter(adapters: dict[str, LowRankChange], path: str) -> None:
    change = adapters.pop(f"{path}.weight", None)
    if change is None:
        return
    is_untrained = not change.up.any()
    for name, up in zip(_PARTS, np.split(change.up, 3), strict=True):
        if up.any() or is_untrained:  # `parts` leaves zeros for what it does not adapt
            adapters[f"{path}.{name}.weight"] = change._replace(up=up)


def _fuse_adapters(adapters: dict[str, LowRankChange], path: str) -> None:
    changes = []
    for index, name in enumerate(_PARTS):
        if change := adapters.pop(f"{path}.{name}.weight", None):
            rows = len(change.up)
            padded_up = np.pad(change.up, [(index * rows, (2 - index) * rows), (0, 0)])
            changes.append(change._replace(up=padded_up))
    if changes:
        adapters[f"{path}.weight"] = sum_of_changes(changes)
