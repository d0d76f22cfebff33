"""Will it fit?

Return the bytes that **one device** holds between steps: its block of each weight, and of Adam's
two running averages, which have that weight's shape, dtype and spec.

`weights` and `specs` are dicts with the same keys. Use only a weight's `.size` and
`.dtype.itemsize`, since it may be a shape with no values. `mesh_shape` is a dict such as
`{"data": 2, "model": 4}`. You can loop over a spec: each entry is `None` or one of those names. The
sizes always divide.
"""

import math

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Take one weight at a time. Into how many different blocks does its spec cut it?",
        "Each name in a spec divides the weight by that axis's size, and an axis of the mesh that "
        "it does not name only makes copies.",
        "The blocks number `math.prod(mesh_shape[name] for name in spec if name)`. A number takes "
        "`weight.dtype.itemsize` bytes, and there are three arrays for each weight.",
    ],
    explanation="Only the axes that a spec names make an array smaller on a device. Adam triples "
    "the bill, to 12 bytes for each float32 weight. During a step the gradient comes on top of "
    "that, and so do the activations, which grow with the batch.",
    jit=False,
)


@exercise.starter
def training_bytes(weights, specs, mesh_shape):
    """The bytes of weights and of Adam's averages on one device, as an integer."""
    raise NotImplementedError


@exercise.reference
def reference(weights, specs, mesh_shape):
    total = 0
    for path, weight in weights.items():
        blocks = math.prod(mesh_shape[name] for name in specs[path] if name is not None)
        total += weight.size // blocks * weight.dtype.itemsize
    return 3 * total


@exercise.alternative
def by_asking_jax(weights, specs, mesh_shape):
    mesh = AbstractMesh(tuple(mesh_shape.values()), tuple(mesh_shape))
    return sum(
        3.0
        * leaf.dtype.itemsize
        * math.prod(NamedSharding(mesh, specs[path]).shard_shape(leaf.shape))
        for path, leaf in weights.items()
    )


def counting(copies=3, itemsize=None, names=lambda spec, mesh: spec, whole_copies=0):
    def count(weights, specs, mesh):
        total = 0
        for path, weight in weights.items():
            blocks = math.prod(mesh.get(name, 1) for name in names(specs[path], mesh))
            size = weight.size * (itemsize or weight.dtype.itemsize)
            total += copies * size // blocks + whole_copies * size
        return total

    return count


forgotten = exercise.mistake(
    "optimiser state forgotten",
    "Adam keeps two more arrays for each weight, and they take most of the room.",
)
forgotten(counting(copies=1))
forgotten(counting(copies=2))

exercise.mistake(
    "gradient counted", "A gradient does take room, but only during a step. Leave it out here."
)(counting(copies=4))

exercise.mistake(
    "averages left whole", "Adam's averages are cut in the same way as the weight they belong to."
)(counting(copies=1, whole_copies=2))

everyone = exercise.mistake(
    "divided among all devices",
    "You divide a weight by the size of the whole mesh. Along an axis that its spec does not "
    "name, each device holds a copy.",
)
everyone(counting(names=lambda spec, mesh: mesh))
everyone(counting(names=lambda spec, mesh: mesh if any(spec) else ()))

exercise.mistake("specs ignored", "That is the size of the whole model, not of one device's part.")(
    counting(names=lambda spec, mesh: ())
)

sizes = exercise.mistake(
    "dtype ignored", "A float32 takes 4 bytes, and a bfloat16 takes 2. Ask each weight's dtype."
)
sizes(counting(itemsize=1))
sizes(counting(itemsize=4))


@exercise.cases
def cases(rng):
    def weights(dtype):
        shapes = {"up": (48, 16), "down": (16, 48), "scale": (16,)}
        return {path: jax.ShapeDtypeStruct(shape, dtype) for path, shape in shapes.items()}

    whole = {"up": P(), "down": P(None, None), "scale": P()}
    cut = {"up": P("model"), "down": P("data", "model"), "scale": P()}
    mesh_shape = {"data": 2, "model": 4}
    yield "weights that are all replicated", (weights(jnp.float32), whole, mesh_shape)
    yield "weights cut in none, one and two ways", (weights(jnp.float32), cut, mesh_shape)
    yield "bfloat16 weights", (weights(jnp.bfloat16), cut, {"data": 8, "model": 3})


@exercise.observe
def size(answer, weights, specs, mesh_shape):
    found = answer(weights, specs, mesh_shape)
    return None if found is None else {"bytes": round(float(found))}
