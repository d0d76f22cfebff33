"""The MLP.

`x` has shape `(seq, width)`. `params` is a dict of four arrays:

| key | shape |
|---|---|
| `"w_up"`, `"b_up"` | `(width, hidden)`, `(hidden,)` |
| `"w_down"`, `"b_down"` | `(hidden, width)`, `(width,)` |

Return the MLP's output, `(seq, width)`. Use `jax.nn.gelu` with its defaults, which is GPT-2's. The
norm and the addition to the stream are not part of this function.
"""

import functools

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Follow the shapes: `(seq, width)`, then `(seq, hidden)`, then `(seq, width)`.",
        "Each of the two steps is a matrix product with `@`, plus a bias. No transposes are "
        "needed.",
        'The hidden features are `jax.nn.gelu(x @ params["w_up"] + params["b_up"])`. The way down '
        "is alike, with no GELU.",
    ],
    explanation="`x @ w` treats each row of `x` alone, so one call serves every position and none "
    "sees another. The first bias goes inside the GELU, where it sets how strong a match must be "
    "to get through. There is no GELU at the end, so that the MLP can push the stream either way.",
)


@exercise.starter
def gpt_mlp(x, params):
    """Widens, bends and narrows each position's vector: (seq, width) -> (seq, width)."""
    raise NotImplementedError


@exercise.reference
def reference(x, params):
    hidden = jax.nn.gelu(x @ params["w_up"] + params["b_up"])
    return hidden @ params["w_down"] + params["b_down"]


@exercise.alternative
def with_gelu_spelled_out(x, params):
    h = jnp.einsum("sw,wh->sh", x, params["w_up"]) + params["b_up"]
    h = h / 2 * (1 + jnp.tanh((2 / jnp.pi) ** 0.5 * (h + 0.044715 * h**3)))
    return jnp.einsum("sh,hw->sw", h, params["w_down"]) + params["b_down"]


def bent_by(activation):
    return lambda x, p: activation(x @ p["w_up"] + p["b_up"]) @ p["w_down"] + p["b_down"]


def without(*biases):
    return lambda x, params: reference(x, params | dict.fromkeys(biases, 0))


wrong_activation = exercise.mistake(
    "wrong activation",
    "The layers are right, but the bend between them is not GELU. Another would train about as "
    "well, but weights only work with the one that they were trained with.",
)
for other in (jax.nn.relu, jax.nn.silu, jnp.tanh):
    wrong_activation(bent_by(other))

exercise.mistake(
    "the other GELU",
    "You use the exact GELU. GPT-2 uses an approximation by tanh, which is JAX's default.",
)(bent_by(functools.partial(jax.nn.gelu, approximate=False)))

exercise.mistake(
    "no activation", "With nothing between them, your two matrices can do no more than one."
)(bent_by(lambda hidden: hidden))

missing = exercise.mistake("bias missing", "Each of the two matrix products has a bias of its own.")
missing(without("b_up"))
missing(without("b_down"))
missing(without("b_up", "b_down"))

exercise.mistake(
    "bias outside the activation",
    "You add `b_up` after the GELU. It must come before, where it moves the place of the bend.",
)(lambda x, p: (jax.nn.gelu(x @ p["w_up"]) + p["b_up"]) @ p["w_down"] + p["b_down"])

at_the_end = exercise.mistake(
    "activation on the output",
    "GELU mutes negative numbers, so your MLP could hardly subtract from the stream. The only bend "
    "is between the two layers.",
)
at_the_end(lambda x, params: jax.nn.gelu(reference(x, params)))
at_the_end(lambda x, params: jax.nn.gelu(bent_by(lambda hidden: hidden)(x, params)))

exercise.mistake(
    "input added",
    "You add `x` to the result. The block will do that, so here it would be added twice.",
)(lambda x, params: x + reference(x, params))


@exercise.cases
def cases(rng):
    for seq, width, hidden in [(5, 3, 12), (4, 4, 4)]:
        shapes = {"w_up": (width, hidden), "b_up": hidden, "w_down": (hidden, width)}
        params = {
            name: rng.normal(size=shape) for name, shape in (shapes | {"b_down": width}).items()
        }
        x = rng.normal(size=(seq, width))
        yield f"{seq} positions of width {width}, with {hidden} hidden features", (x, params)
