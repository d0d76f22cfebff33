"""A chain of layers.

Finish the class `Chain`. `layers` is a list of one or more layers, and `activation` is a function
such as `jnp.tanh`.

1. Calling it runs the layers from first to last, with the activation between each layer and the
   next. So `Chain([f, g], act)(x)` is `g(act(f(x)))`.
2. Its leaves must be exactly the arrays of its layers. As it stands, they are not.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Loop over the layers, replacing `x` each time. One of them is treated differently.",
        "`self.layers[:-1]` is all but the last, and `self.layers[-1]` is the last. As for the "
        "leaves: which of the two fields holds no arrays?",
        "In the loop, `x = self.activation(layer(x))`. Afterwards apply the last layer alone. "
        "Declare the activation with `= nn.static()`.",
    ],
    explanation="The loop covers all but the last layer, so the output is free to take any value. "
    "`layers` stays an ordinary field, and JAX finds the arrays inside it. The activation is a "
    "function, which can be neither traced nor differentiated, so it is static.",
    forbidden=[nn.Sequential.__call__],
)


@exercise.starter
class Starter(nn.Layer):
    layers: list
    activation: Callable

    def __call__(self, x):
        raise NotImplementedError


@exercise.reference
class Reference(nn.Layer):
    layers: list
    activation: Callable = nn.static()

    def __call__(self, x):
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


@exercise.alternative
class ByIndex(nn.Layer):
    layers: list
    activation: Callable = nn.static()

    def __call__(self, x):
        for index, layer in enumerate(self.layers):
            x = layer(self.activation(x) if index else x)
        return x


def running(steps):
    """A chain that runs the functions in the list `steps(layers, activation)`."""

    class Chain(Reference):
        def __call__(self, x):
            for step in steps(self.layers, self.activation):
                x = step(x)
            return x

    return Chain


def after_each(layers, activation):
    return [step for layer in layers for step in (layer, activation)]


def behaves_like(steps):
    """A sign that looks at the output alone, and so sees past a fault in the fields."""

    def sign(answer):
        ours = running(steps)
        return jnp.allclose(*(kind(SQUARES, jnp.sin)(jnp.ones(3)) for kind in (answer, ours)))

    return sign


for name, why, steps in [
    (
        "reversed",
        "You run the last layer first. In `g(f(x))` it is `f`, the first in the list, that sees "
        "the input.",
        lambda layers, act: after_each(layers[::-1], act)[:-1],
    ),
    (
        "activation after the last layer",
        "You bend the final output too, which limits the answers that the network can give. The "
        "activation goes only between layers.",
        after_each,
    ),
    (
        "activation before the first layer",
        "You bend the input before any layer has seen it. The activation goes only between layers.",
        lambda layers, act: [act, *after_each(layers, act)[:-1]],
    ),
    (
        "no activation",
        "You run the layers with nothing between them, so the whole chain is one linear function.",
        lambda layers, act: layers,
    ),
    (
        "activation ignored",
        "You always use `tanh`. Use the function that the chain was given.",
        lambda layers, act: after_each(layers, jnp.tanh)[:-1],
    ),
    (
        "output not passed on",
        "Only the last layer has any effect. Each layer's output must become the next one's input.",
        lambda layers, act: layers[-1:],
    ),
]:
    exercise.mistake(name, why, sign=behaves_like(steps))(running(steps))


@exercise.mistake(
    "layers made static",
    "A static field is hidden from JAX, with all that it holds. Your layers' arrays are no longer "
    "leaves, so they would get no gradient.",
    sign=lambda answer: not any(isinstance(leaf, jax.Array) for leaf in leaves(answer)),
)
class AllStatic(Reference):
    layers: list = nn.static()


@exercise.mistake(
    "activation is a leaf",
    "Your output is right, but the function is one of the tree's leaves, so `jax.jit` and "
    "`jax.grad` will refuse the chain. It is a setting, and not data.",
)
class NoneStatic(nn.Layer):
    layers: list
    activation: Callable
    __call__ = Reference.__call__


@exercise.mistake(
    "last layer found by comparing",
    "Your chain is right until one layer appears in the list twice. Tell the last step by its "
    "position, and not by which layer it holds.",
)
class ByIdentity(Reference):
    def __call__(self, x):
        for layer in self.layers:
            x = layer(x) if layer is self.layers[-1] else self.activation(layer(x))
        return x


SQUARES = [nn.Linear(jnp.eye(3) * gain, jnp.ones(3)) for gain in (2, -3)]


def leaves(answer):
    return jax.tree.leaves(answer(SQUARES, jnp.tanh))


@exercise.rule("The arrays of the layers must be leaves of the chain.")
def arrays_are_leaves(answer):
    return sum(isinstance(leaf, jax.Array) for leaf in leaves(answer)) == 4


@exercise.rule("Every leaf of the chain must be an array.")
def leaves_are_arrays(answer):
    return all(isinstance(leaf, jax.Array) for leaf in leaves(answer))


@exercise.rule("A layer may appear in the list more than once.")
def allows_repeats(answer):
    first, second = SQUARES
    expected = first(jnp.sin(second(jnp.sin(first(jnp.ones(3))))))
    return jnp.allclose(answer([first, second, first], jnp.sin)(jnp.ones(3)), expected, atol=1e-2)


@exercise.cases
def cases(rng):
    for sizes, activation in [([3, 3, 3, 3], jnp.tanh), ([3, 3, 2], jnp.sin), ([3, 2], jnp.tanh)]:
        layers = [
            nn.Linear(rng.normal(size=(out, size)), rng.normal(size=out))
            for size, out in zip(sizes, sizes[1:], strict=False)
        ]
        label = f"sizes {' → '.join(map(str, sizes))} with {activation.__name__}"
        yield label, (layers, activation, rng.normal(size=3))


@exercise.observe
def output(answer, layers, activation, x):
    return answer(layers, activation)(x)
