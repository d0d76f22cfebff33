"""Relates a `Transformer`'s weights to the modules of transformers that PEFT adapts."""

import numpy as np

from jaxtutor import nn
from jaxtutor.tree.walk import Place


def is_table(weight: Place) -> bool:
    """Returns whether a weight is the table of token vectors, or that of position vectors."""
    return weight.path in ("embedding", "embed.position_table")


def is_in_mixture(weight: Place) -> bool:
    """Returns whether a weight is a router's or an expert's. These are no layers of their own."""
    for ancestor in weight.ancestors():
        if isinstance(ancestor.node, nn.MixtureOfExperts):
            return not weight.path.startswith(f"{ancestor.bare_path}.norm.")
    return False


def why_no_adapter(weight: Place) -> str | None:
    """Returns why an adapter on a weight can't be exchanged with PEFT, or None if it can."""
    if is_in_mixture(weight):
        return "PEFT's form of an adapter on a router or on experts is not implemented."
    is_linear = weight.parent is not None and isinstance(weight.parent.node, nn.Linear)
    if not (is_table(weight) or (is_linear and weight.key == "weight")):
        return "that is no weight matrix."
    return None


def swap_heads_and_parts(up: np.ndarray, first_size: int, second_size: int) -> np.ndarray:
    """Reorders the rows of a fused projection's `up`, from `[first, second, dim]`.

    GPT-NeoX orders them as `[head, part, dim]`, and a `Transformer` as `[part, head, dim]`.
    """
    return up.reshape(first_size, second_size, -1).swapaxes(0, 1).reshape(up.shape)
