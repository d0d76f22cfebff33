"""Prepares a transformer for the tools that read its residual stream: the lens and attribution."""

from typing import Any

from jaxtutor import nn
from jaxtutor.effects.standalone import with_effects_handled, without_side_results
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import unstacked
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


def as_plain_logit_model(model: Any) -> nn.Wrapper:
    """Returns a version of a transformer that has numbered blocks and returns only its logits."""
    model = without_side_results(model)
    model = unstacked(model)
    model = without_unseeded_dropout(model)
    return with_effects_handled(model)


def blocks_of(model: Any) -> list[Place]:
    """Returns a transformer's blocks in order, even if they are grouped in nested Sequentials."""
    blocks = []
    waiting = list(select(model, "blocks")._places)
    while waiting:
        place = waiting.pop()
        innermost = place.chain()[-1]  # for a Sequential, this is its list of layers
        if isinstance(innermost.node, list):
            waiting.extend(reversed(innermost.children()))
        else:
            blocks.append(place)
    return blocks
