"""Layers. Each is a frozen dataclass and a pytree, and passes plain arrays to the next."""

from jaxtutor.nn import named
from jaxtutor.nn.attention import QKV, Attention, RoPE, Window
from jaxtutor.nn.basic import MLP, Dropout, Linear, SoftCap, Softmax
from jaxtutor.nn.combinators import Branch, Checkpoint, Product, Residual, Sequential, Sum
from jaxtutor.nn.embedding import Embed, Unembed
from jaxtutor.nn.norms import LayerNorm, RMSNorm
from jaxtutor.nn.stack import Stack
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Lambda, Layer, Wrapper
from jaxtutor.tree.node import static

__all__ = [
    "MLP",
    "QKV",
    "Attention",
    "Branch",
    "Checkpoint",
    "Dropout",
    "Embed",
    "Identity",
    "Lambda",
    "Layer",
    "LayerNorm",
    "Linear",
    "Product",
    "RMSNorm",
    "Residual",
    "RoPE",
    "Sequential",
    "ShapeError",
    "SoftCap",
    "Softmax",
    "Stack",
    "Sum",
    "Unembed",
    "Window",
    "Wrapper",
    "named",
    "static",
]
