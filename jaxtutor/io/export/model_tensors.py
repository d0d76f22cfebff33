"""Lays a model's weights out as a family's files have them. This is the reverse of `weights.py`."""

import math

import numpy as np

from jaxtutor import nn
from jaxtutor.io.export.safetensors_writer import TensorView
from jaxtutor.io.families import Family
from jaxtutor.io.stored_model import embedding_name
from jaxtutor.io.weights import UNEMBEDDING_NAME, tensor_names_for
from jaxtutor.nn.stack import stacks_above
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.walk import Place


def model_tensors(model: Transformer, family: Family) -> dict[str, TensorView]:
    """Returns the tensors of a model that fits a family, by their standard names."""
    tensors = {}
    for weight in Place(model).leaves():
        names = tensor_names_for(weight, family)
        arrays = list(weight.node) if stacks_above(weight) else [weight.node]  # one for each expert
        for name, array in zip(names, arrays, strict=True):
            tensors[name] = _as_stored(array, weight, family)
    return tensors


def untied_tensors(model: Transformer, family: Family) -> dict[str, TensorView]:
    """Returns what `model_tensors` does, with a tied table under both of its names."""
    tensors = model_tensors(model, family)
    tensors.setdefault(UNEMBEDDING_NAME, tensors[embedding_name(family)])
    return tensors


def full_name(name: str, family: Family) -> str:
    """Turns a tensor's standard name into the one that it has in transformers' model."""
    return name if name == UNEMBEDDING_NAME else family.tensor_prefix + name


def has_heads_first(weight: Place, family: Family) -> bool:
    """Returns whether a family stores this weight or bias as `[head, part, ...]`."""
    layer = weight.parent.node if weight.parent else None
    return family.heads_first and isinstance(layer, nn.Linear) and "part" in layer.outputs


def _as_stored(array: np.ndarray, weight: Place, family: Family) -> TensorView:
    layer = weight.parent.node if weight.parent else None
    if not isinstance(layer, nn.Linear):
        return TensorView.of(array)
    output_size = math.prod(array.shape[: len(layer.outputs)])
    if has_heads_first(weight, family):
        array = array.swapaxes(0, 1)
    if weight.key == "bias":
        return TensorView(array, (output_size,))
    if family.transposed and weight.path.startswith("blocks"):
        return TensorView.of(array.reshape(output_size, -1).T)
    return TensorView(array, (output_size, array.size // output_size))
