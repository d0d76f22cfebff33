"""Makes models with random wiring, and finds by experiment which layer depends on which."""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn

WIDTH = 3


class Step(NamedTuple):
    """Joins some earlier values, and gives the result to one part of a network."""

    part: int
    reads: tuple[int, ...]
    join: str
    call: str


class Affine(nn.Layer):
    weight: np.ndarray

    def __call__(self, x):
        return self.weight @ x + 0.3


class Network(nn.Layer):
    parts: list
    steps: tuple[Step, ...] = nn.static()
    returns: tuple[int, ...] = nn.static()

    def __call__(self, x):
        values = [x]
        for step in self.steps:
            joined = join(jnp, step.join, [values[index] for index in step.reads])
            values.append(call(step.call, self.parts[step.part], joined))
        return join(jnp, "add", [values[index] for index in self.returns])


def join(numpy, how, arrays):
    if how == "stack":
        return numpy.stack(arrays).mean(axis=0)
    result = arrays[0]
    for array in arrays[1:]:
        result = result + array if how == "add" else result * numpy.cos(array)
    return result


def call(how, layer, x):
    """Calls a layer once, in one of the ways that change how its trace looks."""
    if how == "vmap":
        return jax.vmap(layer)(x[None])[0]
    if how == "scan":
        return jax.lax.scan(lambda _, row: (None, layer(row)), None, x[None])[1][0]
    if how == "cond":
        return jax.lax.cond(jnp.array(True), layer, jnp.zeros_like, x)
    if how == "jit":
        return jax.jit(lambda x: layer(x))(x)
    if how == "checkpoint":
        return jax.checkpoint(lambda x: layer(x))(x)
    return layer(x)


def random_network(seed, depth=2):
    choices = random.Random(seed)
    parts = []
    steps = []
    for number in range(choices.randint(2, 7)):
        kind = choices.choice(["affine", "affine", "identity", "residual", "network"])
        weight = np.random.default_rng([seed, number]).normal(size=(WIDTH, WIDTH)) / 2
        layer = Affine(weight.astype(np.float32))
        if kind == "identity":
            layer = nn.Identity()
        elif kind == "residual":
            layer = nn.Residual(layer)
        elif kind == "network" and depth > 1:
            layer = random_network(choices.randrange(10**6), depth - 1)
        parts.append(layer)
        reads = choices.sample(range(number + 1), choices.randint(1, min(3, number + 1)))
        how = choices.choice(["plain"] * 5 + ["vmap", "scan", "cond", "jit", "checkpoint"])
        steps.append(Step(number, tuple(reads), choices.choice(["add", "gate", "stack"]), how))
    returns = {len(steps), choices.randrange(len(steps) + 1)}
    return Network(parts, tuple(steps), tuple(returns))


def run_in_numpy(layer, x, path, inputs, outputs):
    """Runs a network with a plain loop. A layer in `outputs` gives that, whatever its input."""
    if isinstance(layer, Network):
        values = [x]
        for step in layer.steps:
            joined = join(np, step.join, [values[index] for index in step.reads])
            part_path = f"{path}.parts.{step.part}".lstrip(".")
            values.append(run_in_numpy(layer.parts[step.part], joined, part_path, inputs, outputs))
        return join(np, "add", [values[index] for index in layer.returns])
    if isinstance(layer, nn.Residual):
        return x + run_in_numpy(layer.body, x, path, inputs, outputs)
    inputs[path] = x
    return outputs.setdefault(path, layer(x))


def true_arrows(network):
    """Returns the pairs in which a change of the first layer alone changes the second's input."""
    x = np.array([0.3, -0.7, 1.1])
    inputs, outputs = {}, {}
    run_in_numpy(network, x, "", inputs, outputs)
    pairs = set()
    for changed, output in outputs.items():
        new_inputs = {}
        run_in_numpy(network, x, "", new_inputs, outputs | {changed: output + 0.37})
        moved = [path for path in inputs if not np.array_equal(inputs[path], new_inputs[path])]
        pairs.update((changed, path) for path in moved)
    return list(outputs), pairs
