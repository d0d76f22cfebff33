"""Folds the norms, the biases and RoPE of one attention layer into the factors of its matrices.

A norm divides a vector by its size, and that size differs from token to token. So the division is
in no matrix. All the rest of a norm is affine, and is folded in.

A projection is kept as `[head, width + 1, dim]`. Its last row is its bias, so the projection of a
vector is that vector, with a 1 appended, times this array.
"""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.nn.fused_attention import FusedAttention
from jaxtutor.surgery.ablation import Ablate
from jaxtutor.surgery.heads.factored_matrix import FactoredMatrix
from jaxtutor.surgery.heads.plain_steps import (
    changes_nothing,
    child_of,
    is_exactly,
    not_foldable,
    plain_steps,
    with_plain_weights,
)
from jaxtutor.tree.diff import diff
from jaxtutor.tree.walk import Place

Role = Literal["query", "key", "value"]
Projection = Float[Array, "head width_and_bias dim"]

_NORMS = (nn.LayerNorm, nn.RMSNorm)
_ROLES: tuple[Role, ...] = ("query", "key", "value")
_FIELD_AFTER_PROJECTION = {"query": "queries", "key": "keys", "value": "values"}


class FoldedAttention:
    """Reads the matrices of one attention layer.

    Args:
        place: The place of an `nn.Attention`, inside any wrappers.

    Attributes:
        heads_path: The path of the layer's `heads`, under which results are reported.
    """

    def __init__(self, place: Place) -> None:
        if not is_exactly(place.node, (nn.Attention, FusedAttention)):
            raise not_foldable(place)
        self._place = with_plain_weights(_with_wrappers_inside_residual(place)).chain()[-1]
        self.heads_path = child_of(place, "heads").bare_path
        self._steps("cache", ())

    @property
    def head_count(self) -> int:
        """The number of query heads."""
        return _only_linear(child_of(self._place, "out")).weight.shape[-2]

    @property
    def centres_its_input(self) -> bool:
        """Whether the layer subtracts the mean of each vector that it reads."""
        return isinstance(self._norm_in("norm"), nn.LayerNorm)

    def qk(self, distance: int | None, biases: bool) -> FactoredMatrix:
        """Returns each head's QK matrix. The arguments are those of `jt.qk_matrices`."""
        self._steps("scores", (nn.SoftCap,))
        self._steps("pattern", (nn.Softmax,))
        queries, query_rope = self._projection("query")
        keys, key_rope = self._projection("key")

        if query_rope is not None or key_rope is not None:
            self._check_depends_on_distance(query_rope, key_rope, distance)
            queries = _rotated(queries, query_rope, position=distance or 0)
            keys = _rotated(keys, key_rope, position=0)  # a RoPE may also scale its output
        keys = self._one_for_each_head(keys, head_count=len(queries))

        multiplier = self._place.node.multiplier
        if multiplier is None:
            multiplier = queries.shape[-1] ** -0.5
        if not biases:
            queries = queries[:, :-1]
            keys = keys[:, :-1]
        return FactoredMatrix(queries * multiplier, keys.mT)

    def ov(self, biases: bool) -> FactoredMatrix:
        """Returns each head's OV matrix. The argument is that of `jt.ov_matrices`."""
        self._steps("dropout", ())
        values, _ = self._projection("value")

        out = _only_linear(child_of(self._place, "out"))
        writing = jnp.moveaxis(out.weight, 0, -1)  # [head, dim, width]
        writing = _normed_without_division(writing, self._norm_in("out_norm"))
        for ablation in self._steps("heads", (Ablate,)):
            writing = writing.at[jnp.array(ablation.node.zeroed, int)].set(0)

        values = self._one_for_each_head(values, head_count=len(writing))
        return FactoredMatrix(values if biases else values[:, :-1], writing)

    def _steps(self, field: str, allowed: tuple[type, ...]) -> list[Place]:
        return plain_steps(child_of(self._place, field), allowed)

    def _norm_in(self, field: str) -> nn.LayerNorm | nn.RMSNorm | None:
        norms = self._steps(field, _NORMS)
        if len(norms) > 1:
            raise not_foldable(norms[1])
        return norms[0].node if norms else None

    def _projection(self, role: Role) -> tuple[Projection, nn.RoPE | None]:
        """Returns the map from the layer's input to one role's vectors, and any RoPE after it."""
        weight, bias = self._weight_and_bias(role)
        reads_a_source = self._place.node.cross and role != "query"  # which passes no norm
        norm = None if reads_a_source else self._norm_in("norm")
        projection = _with_input_norm(weight, bias, norm)

        allowed = _NORMS if role == "value" else (*_NORMS, nn.RoPE)
        steps = self._steps(_FIELD_AFTER_PROJECTION[role], allowed)
        rope = steps.pop().node if steps and isinstance(steps[-1].node, nn.RoPE) else None
        for step in steps:
            # This norm's bias would be added after a division that the matrix leaves out.
            if isinstance(step.node, nn.RoPE) or getattr(step.node, "bias", None) is not None:
                raise not_foldable(step)
            projection = _normed_without_division(projection, step.node)
        return projection, rope

    def _weight_and_bias(self, role: Role) -> tuple[Array, Array]:
        """Returns one role's weight, `[head, dim, width]`, and its bias, `[head, dim]`."""
        qkv = child_of(self._place, "qkv")
        steps = plain_steps(qkv, (nn.QKV, nn.Linear))
        is_separate = len(steps) == 1 and isinstance(steps[0].node, nn.QKV)
        linear = _only_linear(child_of(steps[0], role) if is_separate else qkv)

        weight = linear.weight
        bias = jnp.zeros(weight.shape[:-1], weight.dtype) if linear.bias is None else linear.bias
        if is_separate:
            return weight, bias
        return weight[_ROLES.index(role)], bias[_ROLES.index(role)]

    def _one_for_each_head(self, shared: Projection, head_count: int) -> Projection:
        """Repeats the heads of the keys or the values, as the layer does."""
        if head_count % len(shared):
            problem = f"can't share {len(shared)} key and value heads among {head_count}."
            raise ValueError(f"{self._place.bare_path} {problem}")
        return jnp.repeat(shared, head_count // len(shared), axis=0)

    def _check_depends_on_distance(
        self, query_rope: nn.RoPE | None, key_rope: nn.RoPE | None, distance: int | None
    ) -> None:
        path = self._place.bare_path
        if diff(query_rope, key_rope):
            raise ValueError(
                f"{path} does not rotate its queries and its keys alike. Its scores then depend "
                "on where both tokens are, so it has no QK matrix for a distance."
            )
        if distance is None:
            raise ValueError(
                f"{path} has RoPE, so its QK matrix depends on how far the key is before the "
                "query. Give distance=, such as 0 for the same token or 1 for the previous one."
            )


def _with_wrappers_inside_residual(attention: Place) -> Place:
    """Returns the outermost wrapper of a layer inside its Residual, and checks those wrappers.

    A wrapper outside the Residual edits the residual stream, which is no part of the matrices.
    """
    place = attention
    while place.parent and place.is_wrapped and not isinstance(place.parent.node, nn.Residual):
        place = place.parent
        if not changes_nothing(place) and not isinstance(place.node, fx.Handler):
            raise not_foldable(place)
    return place


def _only_linear(part: Place) -> nn.Linear:
    steps = plain_steps(part, (nn.Linear,))
    if len(steps) != 1:
        raise not_foldable(part)
    return steps[0].node


def _scale_of(norm: nn.LayerNorm | nn.RMSNorm) -> Array:
    return norm.scale + norm.offset if isinstance(norm, nn.RMSNorm) else norm.scale


def _with_input_norm(
    weight: Float[Array, "head dim width"],
    bias: Float[Array, "head dim"],
    norm: nn.LayerNorm | nn.RMSNorm | None,
) -> Projection:
    """Returns a projection that does what a norm and then a linear layer do, but for dividing."""
    if isinstance(norm, nn.LayerNorm) and norm.bias is not None:
        bias = bias + weight @ norm.bias
    if norm is not None:
        weight = weight * _scale_of(norm)
    if isinstance(norm, nn.LayerNorm):
        # Centring the input has the same effect as centring the weights that multiply it.
        weight = weight - weight.mean(axis=-1, keepdims=True)
    return jnp.concatenate([weight, bias[..., None]], axis=-1).mT


def _normed_without_division(vectors: Array, norm: nn.LayerNorm | nn.RMSNorm | None) -> Array:
    """Centres and scales vectors as a norm does. It does not divide them, and adds no bias."""
    if isinstance(norm, nn.LayerNorm):
        vectors = vectors - vectors.mean(axis=-1, keepdims=True)
    return vectors if norm is None else vectors * _scale_of(norm)


def _rotated(projection: Projection, rope: nn.RoPE | None, position: int) -> Projection:
    """Returns a projection followed by the rotation for one position. RoPE itself computes it."""
    if rope is None:
        return projection
    rows = projection.swapaxes(0, 1)  # [row, head, dim], and RoPE takes each row for a token
    positions = jnp.full(len(rows), position)
    rotated = fx.Provide(rope, {rope.positions.name: positions})(rows)
    return rotated.swapaxes(0, 1)
