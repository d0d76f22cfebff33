"""Layers. Each is a frozen dataclass and a pytree, and passes plain arrays to the next."""

from jaxtutor.nn.attention import Attention
from jaxtutor.nn.basic import MLP, Dropout, LayerNorm, Linear, Softmax
from jaxtutor.nn.combinators import Residual, Sequential
from jaxtutor.nn.embedding import Embed, Unembed
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Lambda, Layer, Wrapper
from jaxtutor.tree.node import static

__all__ = [
    "MLP",
    "Attention",
    "Dropout",
    "Embed",
    "Identity",
    "Lambda",
    "Layer",
    "LayerNorm",
    "Linear",
    "Residual",
    "Sequential",
    "ShapeError",
    "Softmax",
    "Unembed",
    "Wrapper",
    "static",
]
