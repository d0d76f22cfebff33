"""A linear layer.

Finish the class `Dense`. Its `weight` has shape `(out, in)`, and its `bias` has shape `(out,)`.

1. Calling it maps `x` of shape `(..., in)` to shape `(..., out)`. There may be any number of batch
   axes in front, or none. `@` allows that if `x` is on its left, and so does `...` in an einsum.
2. Make it a pytree with those two leaves, in plain JAX, so that `jax.grad` can take it. Use
   `register_pytree_node_class`, so that JAX notices each time that you edit the class.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are two jobs: the formula in `__call__`, and registering the class. That takes one "
        "more decorator, and the methods `tree_flatten` and `tree_unflatten`.",
        "`x @ m` contracts the last axis of `x` with the first axis of `m`. Which axis of the "
        "weight is `in`?",
        "Multiply `x` by the transposed weight, and add the bias. Put "
        "`@jax.tree_util.register_pytree_node_class` above the class. `tree_flatten` returns the "
        "two arrays and `None`, and the class method `tree_unflatten` calls `cls` with the arrays.",
    ],
    explanation="`@` contracts the last axis of `x` with the first axis of the matrix, so the "
    "`(out, in)` weight is transposed to put `in` first. Any batch axes of `x` pass through, and "
    "the bias broadcasts over them. Both arrays are children, and there is no static data. "
    "`register_dataclass` is shorter, but JAX may then take an edited class for the old one.",
    forbidden=[nn.Linear.__call__],
)


@exercise.starter
@dataclasses.dataclass(frozen=True)
class Starter:
    weight: jax.Array  # (out, in)
    bias: jax.Array  # (out,)

    def __call__(self, x):
        raise NotImplementedError


@exercise.reference
@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Reference:
    weight: jax.Array  # (out, in)
    bias: jax.Array  # (out,)

    def __call__(self, x):
        return x @ self.weight.T + self.bias

    def tree_flatten(self):
        return (self.weight, self.bias), None

    @classmethod
    def tree_unflatten(cls, static, children):
        weight, bias = children
        return cls(weight, bias)


def computing(formula):
    """A layer like the reference, whose output is `formula(weight, bias, x)`."""

    class Dense(nn.Layer):
        weight: jax.Array
        bias: jax.Array

        def __call__(self, x):
            return formula(self.weight, self.bias, x)

    return Dense


exercise.alternative(computing(lambda w, b, x: jnp.einsum("oi,...i->...o", w, x) + b))

exercise.mistake(
    "transposed weight",
    "You treat the weight as `(in, out)`. Here each row makes one output, so it is the weight's "
    "last axis that meets `x`.",
    sign=lambda answer: jnp.allclose(probe(answer), SQUARE[0]),
)(computing(lambda w, b, x: x @ w + b))

exercise.mistake(
    "no bias",
    "You leave out the bias, so an input of zeros can only ever give zeros.",
    sign=lambda answer: not answer(SQUARE, jnp.ones(3))(jnp.zeros(3)).any(),
)(computing(lambda w, b, x: x @ w.T))

unbatched = exercise.mistake(
    "batch axes not handled",
    "Your layer is right for some inputs, but not for every number of batch axes. The axis to "
    "contract is always the last one of `x`, however many come before it.",
    sign=lambda answer: (
        jnp.allclose(probe(answer), SQUARE[:, 0])
        and not fits(answer(jnp.ones((2, 3)), jnp.ones(2)), (4, 5, 3), (4, 5, 2))
    ),
)
unbatched(computing(lambda w, b, x: w @ x + b))
unbatched(computing(lambda w, b, x: jnp.einsum("oi,bi->bo", w, x) + b))
unbatched(computing(lambda w, b, x: (w @ x.T).T + b))

exercise.mistake(
    "elementwise product",
    "`*` multiplies entry by entry, and adds nothing up. Each output is a sum over all the inputs.",
)(computing(lambda w, b, x: x * w + b))


@exercise.mistake(
    "not a pytree",
    "Your formula is right, but JAX sees the layer as one opaque leaf, so `jax.grad` and `jax.jit` "
    "can't take it. Register the class.",
)
@dataclasses.dataclass(frozen=True)
class Unregistered:
    weight: jax.Array
    bias: jax.Array
    __call__ = Reference.__call__


SQUARE = jnp.arange(9.0).reshape(3, 3)


def probe(answer):
    """What the layer makes of the first basis vector: a column of its weight, if it is right."""
    return answer(SQUARE, jnp.zeros(3))(jnp.array([1.0, 0, 0]))


def fits(layer, given, expected):
    try:
        return layer(jnp.ones(given)).shape == expected
    except (TypeError, ValueError):
        return False


@exercise.rule("The layer must be a pytree whose leaves are its weight and its bias.")
def has_two_leaves(answer):
    leaves = jax.tree.leaves(answer(SQUARE, jnp.zeros(3)))
    return sorted(getattr(leaf, "shape", ()) for leaf in leaves) == [(3,), (3, 3)]


@exercise.rule("`tree_unflatten` must put the weight and the bias back in their own fields.")
def is_rebuilt(answer):
    layer = answer(SQUARE, jnp.zeros(3))
    rebuilt = jax.tree.map(lambda leaf: leaf, layer)
    before, after = jax.tree.leaves(layer), jax.tree.leaves(rebuilt)
    return type(rebuilt) is type(layer) and [*map(np.shape, before)] == [*map(np.shape, after)]


@exercise.cases
def cases(rng):
    for out, shape in [(2, (3,)), (3, (3,)), (2, (5, 3)), (2, (4, 5, 3))]:
        arrays = rng.normal(size=(out, 3)), rng.normal(size=out), rng.normal(size=shape)
        yield f"a weight of shape {(out, 3)} and x of shape {shape}", arrays


@exercise.observe
def output(answer, weight, bias, x):
    return answer(weight, bias)(x)
