"""One gradient from many.

This runs on each device, along the axis `"chips"`. `grads` is a pytree: the gradient of the
**mean** loss over this device's examples, and `count` is how many examples that was. The counts
differ, since rows hold padding, and one may be 0.

Return the gradient of the mean loss over all the devices' examples, the same on every device.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "One device has averaged 9 examples, and another only 1. How much should each mean count?",
        "A mean times its count is a sum, and sums can be added over devices.",
        'Get the total with `jax.lax.psum(count, "chips")`. Then, with `jax.tree.map`, scale each '
        "leaf by this device's share of that total, and `psum` it.",
    ],
    explanation="The gradient of a mean is the mean of the examples' gradients. So each device's "
    "part counts by its share of the examples, and the parts add up. With equal counts that is "
    "`jax.lax.pmean`. With unequal ones, `pmean` would make an example count for more when it "
    "happens to sit among padding, and the result would depend on the number of devices.",
)


@exercise.starter
def combine_gradients(grads, count):
    """The gradient of the mean over every device's examples."""
    raise NotImplementedError


@exercise.reference
def reference(grads, count):
    share = count / jax.lax.psum(count, "chips")
    return jax.tree.map(lambda grad: jax.lax.psum(share * grad, "chips"), grads)


@exercise.alternative
def as_a_ratio_of_means(grads, count):
    sums, count = jax.lax.pmean(
        (jax.tree.map(lambda gradient: gradient * count, grads), count), "chips"
    )
    return jax.tree.map(lambda gradient: gradient / count, sums)


def leafwise(combine):
    return lambda grads, count: jax.tree.map(lambda grad: combine(grad, count), grads)


def total(value):
    return jax.lax.psum(value, "chips")


alone = exercise.mistake(
    "no reduction",
    "Each device keeps a gradient of its own rows. Their copies of the weights would drift apart.",
)
alone(leafwise(lambda grad, count: grad))
alone(leafwise(lambda grad, count: grad * count / total(count)))

scale = exercise.mistake(
    "off by the device count",
    "With equal counts, your gradient is too large or too small by the number of devices. A sum "
    "of means needs dividing, and exactly once.",
)
scale(leafwise(lambda grad, count: total(grad)))
scale(leafwise(lambda grad, count: jax.lax.pmean(grad * count / total(count), "chips")))

exercise.mistake(
    "mean of means",
    "Every device gets an equal say, however few examples it had. That is right only when the "
    "counts are equal.",
)(leafwise(lambda grad, count: jax.lax.pmean(grad, "chips")))

exercise.mistake(
    "divided twice",
    "`grads` is a mean already, and you divide it by a count again. Turn it back into a sum first.",
)(leafwise(lambda grad, count: total(grad) / total(count)))

exercise.mistake(
    "a sum, not a mean", "That is the gradient of the total loss. It grows with the batch."
)(leafwise(lambda grad, count: total(grad * count)))


@exercise.cases
def cases(rng):
    for counts in [[5, 5, 5, 5], [9, 1, 4, 2], [3, 0, 8, 1], [7, 2]]:
        shapes = {"weight": (len(counts), 3, 2), "bias": (len(counts), 3)}
        grads = {name: rng.uniform(1, 2, shape) for name, shape in shapes.items()}
        grads["bias"][np.equal(counts, 0)] = grads["weight"][np.equal(counts, 0)] = 0
        yield f"devices with {counts} examples", (grads, np.array(counts))


@exercise.observe
def on_each_device(answer, grads, counts):
    return jax.vmap(answer, axis_name="chips")(grads, counts)


@exercise.rule(
    "The numbers are right, but `jax.shard_map` can't tell that every device has the same ones. It "
    "knows that of a `psum`, which also sends less than a gather."
)
def is_known_to_be_replicated(answer):
    mesh = AbstractMesh((4,), ("chips",), (AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=P("chips"), out_specs=P())
    def mapped(grads, counts):
        return answer(grads, counts[0])

    try:
        jax.eval_shape(mapped, {"weight": jnp.ones((12, 2)), "bias": jnp.ones(12)}, jnp.arange(4))
    except ValueError:
        return False
    return True
