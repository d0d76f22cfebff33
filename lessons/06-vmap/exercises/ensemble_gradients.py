"""Every member's gradient on every example.

`loss(params, x, y)` returns a scalar, for one model and one example. `ensemble` is a struct of
arrays, with the members along the first axis. `xs` and `ys` hold the examples, along theirs.

Return the gradients with respect to the parameters, as a pytree like `ensemble` in which each leaf
has shape `(members, examples, ...)`. Entry `[m, i]` is member `m`'s gradient on `xs[i]` and
`ys[i]`. Use no Python loop.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Build it from the inside out: one member on one example, then one member on all examples, "
        "then all members.",
        "`jax.grad(loss)` takes the same three arguments as `loss`. Over the examples, `x` and `y` "
        "move together and the parameters stay. Over the members, it is the other way round.",
        "The inner `vmap` has `in_axes=(None, 0, 0)`. The outer one maps only the first argument.",
    ],
    explanation="`grad` is innermost, where the loss is still a scalar. The first `vmap` runs over "
    "the examples with one member held still, and the second over the members with all of the "
    "data shared. The outer axis comes first, which gives `(members, examples, ...)`.",
)


@exercise.starter
def ensemble_gradients(loss, ensemble, xs, ys):
    """A pytree like `ensemble`, whose leaves have shape (members, examples, ...)."""
    raise NotImplementedError


@exercise.reference
def reference(loss, ensemble, xs, ys):
    each_example = jax.vmap(jax.grad(loss), in_axes=(None, 0, 0))
    return jax.vmap(each_example, in_axes=(0, None, None))(ensemble, xs, ys)


@exercise.alternative
def as_a_jacobian(loss, ensemble, xs, ys):
    def losses(params):
        return jax.vmap(lambda x, y: loss(params, x, y))(xs, ys)

    return jax.vmap(jax.jacrev(losses))(ensemble)


def tiny_loss(params, x, y):
    return (jnp.sum(params["w"] * x) + params["b"] - y) ** 2


def operations(answer, members, examples):
    ensemble = {"w": jnp.ones((members, 2)), "b": jnp.ones(members)}
    data = jnp.ones((examples, 2)), jnp.ones(examples)
    jaxpr = jax.make_jaxpr(lambda *args: answer(tiny_loss, *args))(ensemble, *data)
    return str(jaxpr).count(" = ")  # the text includes the jaxprs that are nested in it


def stays_small(answer):
    return operations(answer, 5, 6) <= operations(answer, 3, 4)


exercise.rule("The jaxpr grows with the members or the examples. Let `jax.vmap` do both loops.")(
    stays_small
)


pooled = exercise.mistake(
    "gradient of the mean",
    "You pool the examples, by a mean or a sum, so each member gets just one gradient. "
    "Differentiate the loss of a single example, and map that.",
)
for pool in (jnp.mean, jnp.sum):
    pooled(lambda *args, pool=pool: jax.tree.map(lambda g: pool(g, axis=1), reference(*args)))


@exercise.mistake(
    "examples first",
    "Your leaves have shape `(examples, members, ...)`. The outermost `vmap` gives the first axis.",
)
def transposed(loss, ensemble, xs, ys):
    return jax.tree.map(lambda g: g.swapaxes(0, 1), reference(loss, ensemble, xs, ys))


@exercise.mistake(
    "one example for each member",
    "A single `vmap` pairs member `i` with example `i` alone. Every member must meet every "
    "example, which takes two.",
)
def zipped(loss, ensemble, xs, ys):
    return jax.vmap(jax.grad(loss))(ensemble, xs, ys)


@exercise.mistake(
    "grad outside vmap",
    "The mapped loss returns many numbers, and `grad` needs one. Apply `grad` first.",
)
def outside(loss, ensemble, xs, ys):
    each_example = jax.vmap(loss, (None, 0, 0))
    return jax.vmap(jax.grad(each_example), (0, None, None))(ensemble, xs, ys)


@exercise.mistake("no gradient", "Those are the losses. Map their gradient instead.")
def losses(loss, ensemble, xs, ys):
    return jax.vmap(jax.vmap(loss, (None, 0, 0)), (0, None, None))(ensemble, xs, ys)


@exercise.mistake(
    "a Python loop",
    "Your loop is recorded turn by turn, so the jaxpr grows with the work. Use one `vmap` for the "
    "examples, and another for the members.",
    sign=lambda answer: not stays_small(answer),
)
def looped(loss, ensemble, xs, ys):
    each_member = jax.vmap(jax.grad(loss), (0, None, None))
    grads = [each_member(ensemble, x, y) for x, y in zip(xs, ys, strict=True)]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves, axis=1), *grads)


@exercise.cases
def cases(rng):
    for members, examples, dim in [(3, 5, 2), (4, 4, 4)]:
        ensemble = {"w": rng.normal(size=(members, dim)), "b": rng.normal(size=members)}
        data = rng.normal(size=(examples, dim)), rng.normal(size=examples)
        yield f"{members} members and {examples} examples", (tiny_loss, ensemble, *data)
