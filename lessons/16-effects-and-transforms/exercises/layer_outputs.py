"""Keep every layer's output.

`stack` is an `nn.Stack`, and `x` has shape `(batch, width)`. Run the layers in order, each on the
output of the one before, with a `jax.lax.scan` over `stack.each`. Return all of their outputs as
one array, `(layer, batch, width)`. The input itself is not among them.
"""

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "This time the layers are the `xs` of the scan. What is the carry?",
        "The step takes `(x, layer)`. What the layer makes is needed twice: by the next layer, "
        "and by you.",
        "With `y = layer(x)`, the step returns `y, y`. Keep the second thing that scan returns.",
    ],
    explanation="The activation is the carry, and scan slices one layer out of `each` for every "
    "step. Returning the new activation as the output too makes scan stack it, with the layer "
    "axis first. The step is traced once, however deep the stack is.",
)


@exercise.starter
def layer_outputs(stack, x):
    """What each layer of the stack returns: (layer, batch, width)."""
    raise NotImplementedError


@exercise.reference
def reference(stack, x):
    def step(x, layer):
        y = layer(x)
        return y, y

    _, outputs = jax.lax.scan(step, x, stack.each)
    return outputs


@exercise.alternative
def tapped(stack, x):
    _, log = fx.Collect(jt.select(stack, "each").apply(jt.Tap))(x)
    return jax.tree.leaves(log)[0]


last = exercise.mistake(
    "only the last kept",
    "Each step overwrites the carry, so only the last layer's output survives there. Scan stacks "
    "the second thing that a step returns, and gives that as its own second result.",
)
last(lambda stack, x: stack(x))
last(lambda stack, x: jax.lax.scan(lambda x, layer: (layer(x), None), x, stack.each)[1])

whole = exercise.mistake(
    "the Stack itself scanned",
    "A slice of the Stack still claims to hold all of its layers. Scan over its field `each`.",
)
whole(lambda stack, x: jax.lax.scan(lambda x, layer: (layer(x),) * 2, x, stack)[1])

wrong_axis = exercise.mistake(
    "stacked on the wrong axis", "The layer axis goes first, which is where scan puts it."
)
wrong_axis(lambda stack, x: reference(stack, x).swapaxes(0, 1))
wrong_axis(lambda stack, x: jnp.moveaxis(reference(stack, x), 0, -1))


@exercise.mistake(
    "inputs kept", "You keep what goes into each layer, so the last layer's output is missing."
)
def inputs(stack, x):
    return jax.lax.scan(lambda x, layer: (layer(x), x), x, stack.each)[1]


@exercise.mistake(
    "carry not updated",
    "Every layer gets the original `x`. A layer's output must become the next one's input.",
)
def side_by_side(stack, x):
    return jax.lax.scan(lambda x, layer: (x, layer(x)), x, stack.each)[1]


@exercise.mistake(
    "both results returned", "Scan returns the last carry and the outputs. Return only the outputs."
)
def both(stack, x):
    return stack(x), reference(stack, x)


LOOP = "Your values are right, but the traced program grows with the number of layers. Use scan."


@exercise.mistake("python loop", LOOP)
def looped(stack, x):
    return jnp.stack([x := layer(x) for layer in stack])


def stack_of(weights):
    return nn.Stack(nn.Sequential([nn.Linear(weights), jnp.tanh]), len(weights))


@exercise.cases
def cases(rng):
    for depth in [3, 5]:
        stack = stack_of(rng.normal(size=(depth, 4, 4)) / 2)
        yield f"{depth} layers and 5 examples of width 4", (stack, rng.normal(size=(5, 4)))


@exercise.rule(LOOP)
def is_scanned(answer):
    traced = jax.make_jaxpr(answer)(stack_of(jnp.ones((5, 4, 4))), jnp.ones((5, 4)))
    return str(traced).count("tanh") < 5
