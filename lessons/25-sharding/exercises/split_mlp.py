"""An MLP across devices.

On one device, the layer is `jax.nn.gelu(x @ up.T + up_bias) @ down.T + down_bias`.

Your function runs on each device, along the axis `"chips"`. It gets all of `x`, which is
`[rows, width]`, and of `down_bias`. But it gets only this device's hidden units: its rows of `up`,
which is `[hidden, width]`, its part of `up_bias`, and its columns of `down`, which is
`[width, hidden]`. Return the whole layer's output on every device, with **one** collective.
"""

import re

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Which numbers can a device finish by itself, and which are only its part of a sum?",
        "A device's hidden units are complete. Its product with `down` has the output's shape, but "
        "lacks the other devices' units.",
        '`jax.lax.psum(..., "chips")` that product. Every device has a copy of `down_bias`, so '
        "think about which side of the `psum` it belongs on.",
    ],
    explanation="`up` is cut along its outputs, so each hidden unit is whole on one device, and "
    "can go through the activation there. `down` is cut along its inputs, so each device gets a "
    "part of a sum, and one `psum` completes it. The bias comes after that, once. No weight ever "
    "leaves its device.",
    atol=1e-4,
)


@exercise.starter
def split_mlp(x, up, up_bias, down, down_bias):
    """The whole layer's output, from this device's hidden units."""
    raise NotImplementedError


@exercise.reference
def reference(x, up, up_bias, down, down_bias):
    hidden = jax.nn.gelu(x @ up.T + up_bias)
    return jax.lax.psum(hidden @ down.T, "chips") + down_bias


@exercise.alternative
def with_a_share_of_the_bias(x, up, up_bias, down, down_bias):
    hidden = jax.nn.gelu(jnp.einsum("rw,hw->rh", x, up) + up_bias)
    part = jnp.einsum("rh,wh->rw", hidden, down) + down_bias / jax.lax.axis_size("chips")
    return jax.lax.psum(part, "chips")


def total(value):
    return jax.lax.psum(value, "chips")


def finishing(finish, inside=lambda leaf: leaf):
    return lambda x, up, up_bias, down, down_bias: finish(
        jax.nn.gelu(inside(x @ up.T + up_bias)) @ down.T, down_bias
    )


exercise.mistake(
    "bias added per shard",
    "Every device has a copy of `down_bias`, and you add up the copies. Biases start at 0, so this "
    "would pass a test on a new model.",
)(finishing(lambda part, bias: total(part + bias)))

exercise.mistake(
    "no reduction", "Each device returns what its own hidden units add, and never hears the rest."
)(finishing(lambda part, bias: part + bias))

mean = exercise.mistake(
    "mean for sum", "A matrix product adds up over the hidden units. It does not average them."
)
mean(finishing(lambda part, bias: jax.lax.pmean(part, "chips") + bias))
mean(finishing(lambda part, bias: jax.lax.pmean(part + bias, "chips")))

early = exercise.mistake(
    "summed too early",
    "The devices hold different hidden units, not parts of the same ones. Nothing needs adding "
    "up before the activation.",
)
early(finishing(lambda part, bias: part + bias, inside=total))
early(finishing(lambda part, bias: total(part) + bias, inside=total))

exercise.mistake(
    "four devices assumed",
    "You give each device a quarter of `down_bias`, which is right only if there are four.",
)(finishing(lambda part, bias: total(part + bias / 4)))

exercise.mistake("bias left out", "The output lacks `down_bias`.")(
    finishing(lambda part, bias: total(part))
)


@exercise.mistake(
    "needless gather",
    "The numbers are right, but you collect whole arrays on every device, which is what cutting "
    "them was meant to avoid. Only the output has to travel.",
)
def gathering(x, up, up_bias, down, down_bias):
    hidden = jax.lax.all_gather(jax.nn.gelu(x @ up.T + up_bias), "chips", axis=1, tiled=True)
    return hidden @ jax.lax.all_gather(down, "chips", axis=1, tiled=True).T + down_bias


def layer(rng, devices):
    shapes = [(2, 6), (devices, 5, 6), (devices, 5), (devices, 6, 5), (6,)]
    return tuple(rng.normal(size=shape) for shape in shapes)


@exercise.cases
def cases(rng):
    for devices in (3, 4):
        yield f"{devices} devices with 5 hidden units each", layer(rng, devices)


@exercise.observe
def on_each_device(answer, x, up, up_bias, down, down_bias):
    mapped = jax.vmap(answer, (None, 0, 0, 0, None), axis_name="chips")
    return mapped(x, up, up_bias, down, down_bias)


def collectives(answer):
    """The names of those that the answer runs, from a trace on a mesh with no devices."""
    mesh = AbstractMesh((3,), ("chips",), (AxisType.Auto,))
    specs = (P(), P("chips"), P("chips"), P(None, "chips"), P())
    mapped = jax.shard_map(answer, mesh=mesh, in_specs=specs, out_specs=P("chips"))
    shapes = [(2, 6), (15, 6), (15,), (6, 15), (6,)]
    program = jax.make_jaxpr(mapped)(
        *(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    )
    return re.findall(r"= (psum|all_gather|all_to_all|ppermute|reduce_scatter)", str(program))


@exercise.rule(
    "The numbers are right, but the devices talk more than they need: one sum is enough."
)
def has_one_sum(answer):
    return collectives(answer) == ["psum"]
