"""Rematerialisation: recomputes a layer's activations for the gradient, and does not store them."""

from typing import Any

from jaxtutor import nn
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


def layers_to_recompute(remat: bool | Where, model: Any) -> Where | None:
    """Returns the layers that the `remat` argument of `jt.train` stands for, or None if none."""
    if remat is False:
        return None
    if remat is True:
        return _pattern_of_blocks(model)
    return remat


def with_remat(model: Any, layers: Where) -> Any:
    """Returns a model in which these layers are recomputed for the gradient."""
    return select(model, layers).apply(nn.Checkpoint)


def _pattern_of_blocks(model: Any) -> str:
    """Returns a pattern for the layers of the model's outermost Sequential or Stack."""
    layer_lists = [
        place for place in Place(model).walk() if isinstance(place.node, nn.Sequential | nn.Stack)
    ]
    if not layer_lists:
        raise ValueError(
            "remat=True looks for an nn.Sequential or nn.Stack of blocks, and the model has none. "
            "Name the layers to recompute, as in remat='layers.*'."
        )
    outermost = min(layer_lists, key=lambda place: len(place.address))
    return f"{outermost.bare_path}.*" if outermost.bare_path else "*"
