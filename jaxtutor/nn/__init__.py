"""Holds the layers from which models are built.

Each layer is a frozen dataclass and a pytree. It takes plain arrays, and returns plain arrays.
"""

from jaxtutor.nn import named
from jaxtutor.nn.activations import SoftCap, Softmax
from jaxtutor.nn.attention import QKV, Attention, Window
from jaxtutor.nn.balance import BalanceLoss
from jaxtutor.nn.combinators import Branch, Checkpoint, Product, Residual, Sequential, Sum
from jaxtutor.nn.dropout import Dropout
from jaxtutor.nn.embedding import Embed, Unembed
from jaxtutor.nn.experts import MixtureOfExperts
from jaxtutor.nn.linear import Linear
from jaxtutor.nn.mlp import MLP
from jaxtutor.nn.norms import LayerNorm, RMSNorm
from jaxtutor.nn.qk_norm import QKNorm
from jaxtutor.nn.rope import RoPE, YaRN
from jaxtutor.nn.stack import Stack
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Lambda, Layer, Wrapper
from jaxtutor.tree.node import static

__all__ = [
    "MLP",
    "QKV",
    "Attention",
    "BalanceLoss",
    "Branch",
    "Checkpoint",
    "Dropout",
    "Embed",
    "Identity",
    "Lambda",
    "Layer",
    "LayerNorm",
    "Linear",
    "MixtureOfExperts",
    "Product",
    "QKNorm",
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
    "YaRN",
    "named",
    "static",
]
