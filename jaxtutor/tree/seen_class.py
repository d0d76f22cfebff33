"""Decides when `isinstance` and `==` look through a wrapper, at the layer inside it.

A user's model may ask `isinstance(layer, nn.Linear)` to choose what to compute. The answer must not
change when a tool freezes, patches or watches that layer. But code that walks a tree must see the
wrapper and its body as two nodes. So the answer depends on whose code asks.
"""

import sys
from enum import Enum, auto
from types import FrameType
from typing import Any

import jax

from jaxtutor.tree.node import Node


class Hidden(Enum):
    """Says from which code a wrapper is hidden. That code sees the class of the wrapper's body."""

    NEVER = auto()
    """The wrapper is a part of the model, as a `Residual` is."""
    FROM_LAYERS = auto()
    """It is an edit. The user's layers don't see it, but the user's other code does."""
    FROM_USERS = auto()
    """It lasts only while a tool runs, so none of the user's code sees it."""


def class_seen_by(asker: FrameType | None, wrapper: Any) -> type:
    """Returns the class that a wrapper has for the code that runs in a frame."""
    layer = layer_seen_by(asker, wrapper)
    return type(layer) if issubclass(type(layer), Node) else type(wrapper)


def layer_seen_by(asker: FrameType | None, layer: Any) -> Any:
    """Returns a layer without the wrappers that are hidden from the code that runs in a frame."""
    while asker and _package_of(asker) == "abc":  # which only passes `isinstance` on
        asker = asker.f_back
    if asker is None or not _is_users(asker):
        return layer
    while _is_hidden(layer, asker):
        layer = layer.body
    return layer


def _is_hidden(layer: Any, asker: FrameType) -> bool:
    hidden = getattr(type(layer), "_hidden", Hidden.NEVER)
    return hidden is Hidden.FROM_USERS or (hidden is Hidden.FROM_LAYERS and _is_in_layer(asker))


def _is_in_layer(frame: FrameType | None) -> bool:
    """Returns whether a frame runs a layer's method, or was called by one and not through us."""
    while frame and _package_of(frame) != "jaxtutor":
        owner = frame.f_locals.get("self")
        if callable(owner) and jax.tree_util.is_tree_node(type(owner)):
            return True
        frame = frame.f_back
    return False


def _is_users(frame: FrameType) -> bool:
    """Returns False for our code, and for Python's own, such as `dataclasses.replace`."""
    package = _package_of(frame)
    return package != "jaxtutor" and package not in sys.stdlib_module_names


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
