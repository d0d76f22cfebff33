"""Defines the norm that Qwen3 and Gemma 3 apply to each head's queries and keys."""

from collections.abc import Mapping

from jaxtyping import Array, Float

from jaxtutor.tree.layer import Layer


class QKNorm(Layer):
    """A layer that normalises each head's query or key, and then rotates it.

    A score is the dot product of a query and a key, so this keeps the scores from growing large.
    It goes in an `Attention`'s `queries` and `keys`, where other models have only a `RoPE`.

    Attributes:
        norm: Is applied to the vector of each head. All heads share its weights.
        rope: A `RoPE`, or an `Identity` in a model that has none.

    >>> normed = nn.QKNorm(nn.RMSNorm.init(2, eps=0.0), nn.Identity())
    >>> normed(jnp.array([[[3.0, -3.0], [5.0, 5.0]]])).round(3).tolist()  # seq 1, head 2, dim 2
    [[[1.0, -1.0], [1.0, 1.0]]]
    """

    supports_kv_cache = True

    norm: Layer
    rope: Layer

    def __call__(
        self, x: Float[Array, "*batch seq head dim"]
    ) -> Float[Array, "*batch seq head dim"]:
        return self.rope(self.norm(x))

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {
            **dict.fromkeys(["norm", "rope"], ("seq", "head", "dim")),
            **dict.fromkeys(["norm.scale", "norm.bias"], ("dim",)),
        }
