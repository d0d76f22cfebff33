"""Combines the norms of a model's parameters into one norm for each layer, for the live view."""

import math
from collections import defaultdict

from jaxtyping import Array, Float

from jaxtutor.training.display.status import LayerNorms
from jaxtutor.training.model_arrays import ModelArrays
from jaxtutor.tree import patterns

_MOST_LAYERS = 100  # more would not fit in the picture
_DEEPEST_LAYER = 3  # steps in its path, as in blocks.0.attention


class NormsByLayer:
    """Knows which layer each parameter of a model belongs to."""

    def __init__(self, arrays: ModelArrays) -> None:
        paths = [patterns.steps(arrays.places[path].bare_path) for path in arrays.params]
        for depth in range(_DEEPEST_LAYER, 0, -1):
            self._layer_of_param = [_layer_name(path, depth) for path in paths]
            if len(set(self._layer_of_param)) <= _MOST_LAYERS:
                break

    def of(self, gradient: Float[Array, " param"], update: Float[Array, " param"]) -> LayerNorms:
        """Returns each layer's norms, given the gradient norm and update norm of each parameter."""
        return LayerNorms(self._combine(gradient), self._combine(update))

    def _combine(self, norms: Float[Array, " param"]) -> dict[str, float]:
        norms_in_layer: dict[str, list[float]] = defaultdict(list)
        for layer, norm in zip(self._layer_of_param, norms.tolist(), strict=True):
            norms_in_layer[layer].append(norm)
        return {layer: math.hypot(*norms) for layer, norms in norms_in_layer.items()}


def _layer_name(path: list[str], depth: int) -> str:
    """Returns the first `depth` steps of the path of the layer that holds a parameter."""
    layer_path = path[:-1] if len(path) > 1 else path
    return ".".join(layer_path[:depth]) or "model"
