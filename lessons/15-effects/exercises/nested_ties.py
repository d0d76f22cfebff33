"""Two ties, one name.

Build a deeper autoencoder from the layers `down` and `up`, which both ask for `"weight"`. It runs
**down, down, up, up**. The first and last layers use the matrix `outer`, and the middle two use
`inner`. Return the model, with each matrix stored just once, so that training keeps both ties.

You may put the same layer in two places. When you pass, look at your wires with
`jt.show(nested_ties(down, up, weight, weight[:2]))`.
"""

import jax
import jax.numpy as jnp

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "You need one handler for each matrix. Which layers must be in the body of each?",
        "Build the middle first: it is the lesson's `tied`, with `inner`. That is a layer, so it "
        "can stand between two others in an `nn.Sequential`.",
        'Wrap `nn.Sequential([down, middle, up])` in a Provide of `{"weight": outer}`.',
    ],
    explanation="The inner Provide wraps only the middle pair, so it shadows the outer one there "
    "and nowhere else. The first and last layers are outside its body, and reach the outer "
    "Provide. Each matrix is a single leaf, so no update can make two copies disagree.",
)


@exercise.starter
def nested_ties(down, up, outer, inner):
    """A model that runs down (outer), down (inner), up (inner), up (outer)."""
    raise NotImplementedError


@exercise.reference
def reference(down, up, outer, inner):
    middle = fx.Provide(nn.Sequential([down, up]), {"weight": inner})
    return fx.Provide(nn.Sequential([down, middle, up]), {"weight": outer})


def given(weight, *layers):
    return fx.Provide(nn.Sequential(layers), {"weight": weight})


@exercise.alternative
def by_two_names(down, up, outer, inner):
    middle = [type(layer)(fx.Ask("middle")) for layer in (down, up)]
    return fx.Provide(nn.Sequential([down, *middle, up]), {"weight": outer, "middle": inner})


def example(answer):
    return answer(*LAYERS, jnp.eye(3), 2 * jnp.eye(3))


def a_handler_is_idle(answer):
    model = example(answer)
    return len(jax.tree.leaves(model)) == 2 and len(set(fx.wiring(model).values()) - {None}) == 1


shadowed = exercise.mistake(
    "outer handler shadowed",
    "Both handlers wrap all four layers, so the nearer one answers every request and the other "
    "matrix is never used. The inner handler's body should hold only the layers that it is for.",
    sign=a_handler_is_idle,
)
shadowed(lambda down, up, outer, inner: given(outer, given(inner, down, down, up, up)))
shadowed(lambda down, up, outer, inner: given(inner, given(outer, down, down, up, up)))

copied = exercise.mistake(
    "tie copied",
    "A matrix is stored in more than one handler. Those are separate leaves with separate "
    "gradients, so they drift apart at the first step. One handler must be above both uses.",
    sign=lambda answer: len(jax.tree.leaves(example(answer))) > 2,
)


@copied
def one_each(down, up, outer, inner):
    return nn.Sequential([given(outer, down), given(inner, down, up), given(outer, up)])


@exercise.mistake(
    "matrices swapped", "The first and last layers get `inner`, and the middle two get `outer`."
)
def swapped(down, up, outer, inner):
    return reference(down, up, inner, outer)


@exercise.mistake(
    "side by side",
    "You run down, up, down, up: one autoencoder after the other. The second belongs inside the "
    "first.",
)
def in_a_row(down, up, outer, inner):
    return nn.Sequential([given(outer, down, up), given(inner, down, up)])


class Down(nn.Layer):
    weight: fx.Ask

    def __call__(self, x):
        return jnp.tanh(x @ self.weight())


class Up(nn.Layer):
    weight: fx.Ask

    def __call__(self, x):
        return x @ self.weight().T


LAYERS = Down(fx.Ask("weight")), Up(fx.Ask("weight"))


@exercise.cases
def cases(rng):
    yield "3 × 3 matrices", tuple(rng.normal(size=(3, 3, 3)))
    shapes = [(4, 3), (3, 2), (3, 4)]
    yield "widths 4, 3 and 2", tuple(rng.normal(size=shape) for shape in shapes)


@exercise.observe
def output_and_leaves(answer, outer, inner, x):
    model = answer(*LAYERS, outer, inner)
    if not isinstance(model, nn.Layer):
        return model
    return {"output": model(x), "matrices stored": len(jax.tree.leaves(model))}
