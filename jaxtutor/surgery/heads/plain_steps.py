"""Looks through the wrappers in an attention layer, to find the plain layers that it runs.

Only layers whose effect is known exactly are accepted. Any other is refused by its path, because a
matrix that left it out would describe another model.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.surgery.capture import Tap
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.layer import After, Before
from jaxtutor.tree.node import has_original_call
from jaxtutor.tree.quantized import QuantizedArray, dequantized
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place

_WRAPPERS_THAT_CHANGE_NOTHING = (Frozen, Tap, nn.Checkpoint)
_LAYERS_THAT_CHANGE_NOTHING = (nn.Identity, nn.Dropout)  # the matrices are those of inference


def is_exactly(node: object, classes: tuple[type, ...]) -> bool:
    """Returns whether a node has one of these classes. A subclass may compute something else."""
    return type(node) in classes and has_original_call(type(node))  # type: ignore[arg-type]


def changes_nothing(wrapper: Place) -> bool:
    """Returns whether a wrapper always gives the same output as its body."""
    return is_exactly(wrapper.node, _WRAPPERS_THAT_CHANGE_NOTHING)


def child_of(place: Place, field: str) -> Place:
    """Returns the place of one field of a layer."""
    [child] = [child for child in place.children() if child.key == field]
    return child


def not_foldable(place: Place) -> ValueError:
    """Returns the error for a layer whose effect no matrix holds."""
    return ValueError(
        f"{place.typed_path} can't be folded into a matrix: what it does there is not known to be "
        "linear and the same at every position. Use the model without that layer or edit."
    )


def with_plain_weights(layer: Place) -> Place:
    """Returns a place with the same path, whose layer has plain weights in float32 or more."""

    def widen(leaf: Any) -> Any:
        is_float = is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return at_least_float32(leaf) if is_float else leaf

    node = jax.tree.map(widen, layer.node)
    node = jax.tree.map(dequantized, node, is_leaf=lambda part: isinstance(part, QuantizedArray))
    node = select(node, LoRA, allow_empty=True).apply(LoRA.merged)
    return Place(node, layer.parent, layer.key, layer.address, layer.bare_path, layer.step)


def plain_steps(part: Place, allowed: tuple[type, ...]) -> list[Place]:
    """Returns the layers that a part runs, in order, without those that change nothing.

    Args:
        part: A field of an attention layer.
        allowed: The classes of layer that the caller can fold. Any other raises a ValueError.
    """
    node = part.node
    if node is None or is_exactly(node, _LAYERS_THAT_CHANGE_NOTHING):
        return []
    if is_exactly(node, allowed):
        if part.wraps:  # it acts on the output of its body
            return [*plain_steps(child_of(part, "body"), allowed), part]
        return [part]

    if changes_nothing(part):
        inner = [child_of(part, "body")]
    elif is_exactly(node, (nn.Sequential,)):
        inner = child_of(part, "layers").children()
    elif is_exactly(node, (Before,)):
        inner = [child_of(part, "layer"), child_of(part, "body")]
    elif is_exactly(node, (nn.QKNorm,)):
        inner = [child_of(part, "norm"), child_of(part, "rope")]
    elif is_exactly(node, (After,)):
        inner = [child_of(part, "body"), child_of(part, "layer")]
    else:
        raise not_foldable(part)
    return [step for place in inner for step in plain_steps(place, allowed)]
