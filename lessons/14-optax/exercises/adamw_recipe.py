"""Clip, decay and schedule.

Return one optax optimiser, for any pytree of parameters, that does all of this:

- It clips the gradients to a global norm of 1, so that a spike can't get into Adam's averages.
- It is AdamW with `weight_decay=decay`, and optax's default betas and epsilon.
- It decays only the arrays that have two or more axes, as told by their `.ndim`.
- Its rate rises from 0 to `peak` over `warmup` steps, then falls along a cosine to 0 at `steps`.
"""

import functools

import jax
import jax.numpy as jnp
import optax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "It is an `optax.chain` of two parts. The schedule and the mask are both arguments of the "
        "second.",
        "The schedule goes where `optax.adamw` takes its rate. The mask is a function of the "
        "parameters, and `jax.tree.map` can make its tree of booleans.",
        "Chain `optax.clip_by_global_norm(1.0)` and then `optax.adamw(schedule, "
        "weight_decay=decay, mask=...)`. The mask maps `lambda leaf: leaf.ndim >= 2` over a tree.",
    ],
    explanation="Clipping comes first, so Adam's averages only ever see gradients of a sane size. "
    "AdamW adds the decay after Adam's division, so a weight's decay does not depend on the size "
    "of its gradients, and the schedule scales both. The mask is a function, so the same optimiser "
    "fits any model.",
    jit=False,
)


@exercise.starter
def adamw_recipe(peak, warmup, steps, decay):
    """An optax optimiser with clipping, weight decay on the matrices, and a schedule."""
    raise NotImplementedError


@exercise.reference
def reference(peak, warmup, steps, decay):
    def matrices(params):
        return jax.tree.map(lambda leaf: leaf.ndim >= 2, params)

    schedule = optax.warmup_cosine_decay_schedule(0.0, peak, warmup, steps)
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule, weight_decay=decay, mask=matrices),
    )


def where(test):
    return lambda params: jax.tree.map(lambda leaf: test(leaf.ndim), params)


MATRICES = where(lambda axes: axes > 1)
CLIP = optax.clip_by_global_norm(1.0)


@exercise.alternative
def from_its_parts(peak, warmup, steps, decay):
    rise = optax.linear_schedule(0, peak, warmup)
    fall = optax.cosine_decay_schedule(peak, steps - warmup)
    return optax.chain(
        CLIP,
        optax.scale_by_adam(),
        optax.add_decayed_weights(decay, MATRICES),
        optax.scale_by_learning_rate(optax.join_schedules([rise, fall], [warmup])),
    )


def flawed(peak, warmup, steps, decay, *, before=(CLIP,), after=(), mask=MATRICES):
    """The reference, with a place to put each mistake."""
    schedule = optax.warmup_cosine_decay_schedule(0.0, peak, warmup, steps)
    return optax.chain(*before, optax.adamw(schedule, weight_decay=decay, mask=mask), *after)


def clip_each_leaf(grads, params):
    return jax.tree.map(lambda grad: grad / jnp.maximum(1, jnp.sqrt((grad**2).sum())), grads)


per_leaf = exercise.mistake(
    "per-leaf clipping",
    "You clip each array, or each number, on its own, which turns the gradient in a new direction. "
    "One factor, from the norm of the whole tree, should shrink them all.",
)
for clip in [optax.clip(1.0), optax.clip_by_block_rms(1.0), optax.stateless(clip_each_leaf)]:
    per_leaf(functools.partial(flawed, before=[clip]))

exercise.mistake(
    "order of the chain",
    "You clip Adam's output, when the spike is already in its averages. Gradients pass through a "
    "chain from left to right.",
)(functools.partial(flawed, before=[], after=[CLIP]))

exercise.mistake(
    "no clipping", "Large gradients reach Adam as they are. Chain a second part with it."
)(functools.partial(flawed, before=[]))

biases = exercise.mistake(
    "biases decayed",
    "Arrays with one axis are decayed. `optax.adamw` decays everything unless it has a mask, in "
    "which `True` means decay.",
)
biases(functools.partial(flawed, mask=None))
biases(functools.partial(flawed, mask=where(lambda axes: axes < 2)))

exercise.mistake(
    "only two axes",
    "You leave out an array with three axes. An attention layer's weights can have that many.",
)(functools.partial(flawed, mask=where(lambda axes: axes == 2)))

exercise.mistake(
    "mask of one leaf",
    "Your mask expects a single array, but optax calls it once, with the whole tree of parameters. "
    "It must return a tree with a boolean for each leaf.",
)(functools.partial(flawed, mask=lambda leaf: leaf.ndim >= 2))


@exercise.mistake(
    "decay in the place of a beta",
    "The second argument of `optax.adamw` is `b1`. Pass the decay by name, as `weight_decay=`.",
)
def by_position(peak, warmup, steps, decay):
    schedule = optax.warmup_cosine_decay_schedule(0.0, peak, warmup, steps)
    return optax.chain(CLIP, optax.adamw(schedule, decay, mask=MATRICES))


exercise.mistake(
    "decay not passed",
    "You get optax's default decay of 0.0001, or none. Pass yours by name, as `weight_decay=`.",
)(lambda peak, warmup, steps, decay: flawed(peak, warmup, steps, 1e-4))
exercise.mistakes[-1](lambda peak, warmup, steps, decay: flawed(peak, warmup, steps, 0))


@exercise.mistake(
    "decay before Adam",
    "You add the decay to the gradient, so Adam rescales it with everything else. AdamW adds it "
    "after that rescaling.",
)
def coupled(peak, warmup, steps, decay):
    return flawed(peak, warmup, steps, 0, before=[CLIP, optax.add_decayed_weights(decay, MATRICES)])


@exercise.mistake(
    "schedule ends early",
    "Your rate reaches 0 too soon. `decay_steps` is the length of the whole run, with the warm-up.",
)
def short(peak, warmup, steps, decay):
    return flawed(peak, warmup, steps - warmup, decay)


@exercise.mistake(
    "no schedule", "Your rate is `peak` at every step. A schedule can stand where the rate does."
)
def constant(peak, warmup, steps, decay):
    return optax.chain(CLIP, optax.adamw(peak, weight_decay=decay, mask=MATRICES))


@exercise.cases
def cases(rng):
    def tree(size):
        shapes = {"vector": (3,), "matrix": (2, 3), "cube": (2, 2, 3)}
        return {name: size * rng.normal(size=shape) for name, shape in shapes.items()}

    grads = [tree(size) for size in (0.1, 0.05, 30, 0.1, 2, 0.1)]
    yield "six steps with a spike at step 2", (0.5, 2, 7, 0.3, tree(1), grads)


@exercise.observe
def updates_at_each_step(answer, peak, warmup, steps, decay, params, grads):
    optimizer = answer(peak, warmup, steps, decay)
    if not hasattr(optimizer, "init"):
        return None if optimizer is None else "something that is not an optax optimiser"
    state, updates, update = optimizer.init(params), {}, jax.jit(optimizer.update)
    for step, grad in enumerate(grads):
        updates[f"update {step}"], state = update(grad, state, params)
    return updates
