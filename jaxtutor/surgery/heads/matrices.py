"""Implements `jt.qk_matrices` and `jt.ov_matrices`, which say what each attention head computes.

A head's QK matrix decides where it looks, and its OV matrix what it writes when it looks there.
See "A Mathematical Framework for Transformer Circuits", by Elhage and others, 2021.
"""

import numbers
from typing import Any

from jaxtutor import nn
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.heads.factored_matrix import FactoredMatrix
from jaxtutor.surgery.heads.folding import FoldedAttention
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


def qk_matrices(
    model: Any, where: Where = "", *, distance: int | None = None, biases: bool = False
) -> dict[str, FactoredMatrix]:
    """Returns each head's QK matrix, which gives the score of a query token for a key token.

    Let `q` and `k` be the residual stream at the two tokens, each divided by the number that the
    attention's norm divides it by. Then the score is `q @ matrix @ k`, apart from biases, and
    before any soft cap. The matrix holds the norm's centring, scale and offset, the score
    multiplier, and the rotation of RoPE. If queries and keys have norms of their own, as in Qwen3,
    it holds their scales, and the score is still to be divided by their two divisors.

    Args:
        model: Any model with `nn.Attention` layers. The layers of a Stack get numbers.
        where: The attention layers, or layers that hold them, in any form that `jt.select` takes.
            By default it is all of them.
        distance: How many positions the key is before the query. A layer with RoPE needs it, and
            any other has the same matrix at every distance.
        biases: If true, a last row and a last column hold the biases of the norm, the queries and
            the keys. Append a 1 to `q` and to `k`, and the product is the whole score.

    Returns:
        `{path: matrices}`, under the path of each layer's `heads`. Each value is a
        `jt.FactoredMatrix` of shape `[head, width, width]`, in float32 or more.

    >>> jt.qk_matrices(model)["blocks.1.attention.heads"]
    FactoredMatrix(4 × 16 × 16, rank 4)
    """
    check_distance(distance)
    layers = map(FoldedAttention, _attention_layers(model, where))
    return ByPath((layer.heads_path, layer.qk(distance, biases)) for layer in layers)


def ov_matrices(
    model: Any, where: Where = "", *, biases: bool = False
) -> dict[str, FactoredMatrix]:
    """Returns each head's OV matrix, which gives what the head writes when it reads a token.

    Let `x` be the residual stream at that token, divided by the number that the attention's norm
    divides it by. A head that attends only there adds `x @ matrix` to the stream, apart from
    biases. The matrix holds the norm's centring, scale and offset. If the output has a norm too, as
    in Gemma 2, it holds that norm's centring and scale, and the result is still to be divided by
    that norm's divisor. The biases of `out` and of the output's norm belong to no head.

    Args:
        model: Any model with `nn.Attention` layers. The layers of a Stack get numbers.
        where: The attention layers, or layers that hold them, in any form that `jt.select` takes.
            By default it is all of them.
        biases: If true, a last row holds the biases of the norm and the values. Append a 1 to `x`,
            and the product is all that the head writes.

    Returns:
        `{path: matrices}`, under the path of each layer's `heads`. Each value is a
        `jt.FactoredMatrix` of shape `[head, width, width]`, in float32 or more.

    >>> ov = jt.ov_matrices(model)["blocks.1.attention.heads"][2]  # head 2
    >>> model.embedding @ ov @ model.embedding.T  # from each token to each token
    FactoredMatrix(65 × 65, rank 4)
    """
    layers = map(FoldedAttention, _attention_layers(model, where))
    return ByPath((layer.heads_path, layer.ov(biases)) for layer in layers)


def check_distance(distance: object) -> None:
    """Raises a TypeError unless a distance between two tokens is a whole number or None."""
    is_whole = isinstance(distance, numbers.Integral) and not isinstance(distance, bool)
    if distance is not None and not is_whole:
        raise TypeError(f"distance is a whole number of positions, not {distance!r}.")


def attention_layers_in(place: Place) -> list[Place]:
    """Returns the attention layers at or below a place, each inside its wrappers."""
    # `isinstance` would also accept a wrapper that passes for its body.
    return [below for below in place.walk() if issubclass(type(below.node), nn.Attention)]


def _attention_layers(model: Any, where: Where) -> list[Place]:
    """Returns the attention layers that the user chose, in the order of the model."""
    if isinstance(model, tuple):
        require_transformer(model)  # its error says that load_pretrained returns a pair
    model = unstacked(model)
    chosen = {}
    for place in select(model, where)._places:
        # A result's own path, which ends in `heads`, stands for the layer that it is a part of.
        around = [above for above in place.ancestors() if type(above.node) is nn.Attention]
        for layer in attention_layers_in(place) or around[:1]:
            chosen[layer.address] = layer
    if not chosen:
        owner = repr(where) if where else "The model"
        raise ValueError(f"{owner} holds no nn.Attention, so it has no QK or OV matrices.")
    return [chosen[address] for address in sorted(chosen)]
