"""Register a layer.

This layer has two arrays, `weight` and `bias`, and one setting: `activation` is the string
`"none"`, `"relu"` or `"tanh"`, and names a function to apply to the output. Write the two methods
that make it a pytree. Its leaves must be just the two arrays, and flattening it and then
unflattening it must give back the same layer.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Sort the three fields into two piles. Which of them would it make sense to double?",
        "`tree_flatten` returns a pair: a tuple of the two arrays, and then the setting.",
        "In `tree_unflatten`, unpack `children` in the order that you packed them, and call `cls` "
        "with those two and `static`.",
    ],
    explanation="The arrays are children, so `map` reaches them, and so will gradients. The "
    "activation is static, so it travels in the structure, and nothing tries to do arithmetic on a "
    "string. `tree_unflatten` unpacks in the order that `tree_flatten` packed.",
    jit=False,
)


@exercise.starter
@jax.tree_util.register_pytree_node_class
class Projection:
    def __init__(self, weight, bias, activation):
        self.weight, self.bias, self.activation = weight, bias, activation

    def __call__(self, x):
        functions = {"none": lambda y: y, "relu": jax.nn.relu, "tanh": jnp.tanh}
        return functions[self.activation](x @ self.weight + self.bias)

    def tree_flatten(self):
        raise NotImplementedError

    @classmethod
    def tree_unflatten(cls, static, children):
        raise NotImplementedError


@exercise.reference
@jax.tree_util.register_pytree_node_class
class Reference:
    def __init__(self, weight, bias, activation):
        self.weight, self.bias, self.activation = weight, bias, activation

    def __call__(self, x):
        functions = {"none": lambda y: y, "relu": jax.nn.relu, "tanh": jnp.tanh}
        return functions[self.activation](x @ self.weight + self.bias)

    def tree_flatten(self):
        return (self.weight, self.bias), self.activation

    @classmethod
    def tree_unflatten(cls, static, children):
        weight, bias = children
        return cls(weight, bias, static)


@exercise.alternative
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class AsDataclass:
    weight: jax.Array
    bias: jax.Array
    activation: str = dataclasses.field(metadata={"static": True})


def registered(flatten, unflatten):
    """A layer that is taken apart and rebuilt by these two functions."""

    class Layer(Reference):
        pass

    jax.tree_util.register_pytree_node(Layer, flatten, lambda *parts: Layer(*unflatten(*parts)))
    return Layer


def example(answer):
    return answer(jnp.ones((3, 4)), jnp.zeros(4), "relu")


def leaves(answer):
    return jax.tree.leaves(example(answer))


def rebuilt(answer):
    return jax.tree.map(lambda leaf: leaf, example(answer))


def well_flattened(layer):
    return (layer.weight, layer.bias), layer.activation


@exercise.mistake(
    "piles swapped",
    "`tree_flatten` must return the children first, and the static data second. It is only "
    "`tree_unflatten` that takes them the other way round.",
    sign=lambda answer: jax.tree.leaves(example(answer).tree_flatten()[0]) == ["relu"],
)
@jax.tree_util.register_pytree_node_class
class StaticFirst(Reference):
    def tree_flatten(self):
        return well_flattened(self)[::-1]


exercise.mistake(
    "setting as a leaf",
    "The activation's name is among your leaves, so `map` would try to do arithmetic on a string. "
    "It belongs in the static data.",
    sign=lambda answer: any(isinstance(leaf, str) for leaf in leaves(answer)),
)(
    registered(
        lambda layer: ((layer.weight, layer.bias, layer.activation), None), lambda _, fields: fields
    )
)


@exercise.mistake(
    "not registered",
    "JAX sees your whole layer as one leaf. Keep the `register_pytree_node_class` line above the "
    "class.",
    sign=lambda answer: isinstance(leaves(answer)[0], answer),
)
class Unregistered(Reference):
    pass


exercise.mistake(
    "array as static",
    "One of the arrays is not among your children, so it would never be counted or trained.",
    sign=lambda answer: len(leaves(answer)) < 2,
)(
    registered(
        lambda layer: ((layer.weight,), (layer.bias, layer.activation)),
        lambda rest, kids: (*kids, *rest),
    )
)

swapped = exercise.mistake(
    "fields swapped on unflatten",
    "The leaves are right, but they come back in the wrong fields. Children return in the order "
    "that `tree_flatten` gave them, and `cls` takes the weight, the bias and then the activation.",
    sign=lambda answer: np.shape(rebuilt(answer).weight) != (3, 4),
)
swapped(registered(well_flattened, lambda static, children: (*children[::-1], static)))
swapped(registered(well_flattened, lambda static, children: (static, *children)))

exercise.mistake(
    "setting lost",
    "The rebuilt layer does not have the activation that went in. `static` is exactly what "
    "`tree_flatten` returned, so if you wrapped it in a tuple, unwrap it.",
    sign=lambda answer: rebuilt(answer).activation != "relu",
)(registered(well_flattened, lambda static, children: (*children, "none")))


@exercise.cases
def cases(rng):
    for activation in ["relu", "tanh"]:
        yield f"a {activation} layer", (rng.normal(size=(3, 4)), rng.normal(size=4), activation)


@exercise.observe
def doubled(answer, weight, bias, activation):
    layer = answer(weight, bias, activation)
    after = jax.tree.map(lambda leaf: 2 * leaf if isinstance(leaf, jax.Array) else leaf, layer)
    return {
        "number of leaves": len(jax.tree.leaves(layer)),
        "with its arrays doubled": {
            "weight": after.weight,
            "bias": after.bias,
            "activation": after.activation,
        },
    }
