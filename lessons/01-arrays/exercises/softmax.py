"""A softmax that never overflows.

Return the softmax of `x` over its **last axis**. `x` can have any number of axes: each row along
the last one is a separate set of logits, and may be huge or hugely negative. Build it from
`jnp.exp` and reductions, without `jax.nn.softmax`.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are three steps: shift, `exp`, divide. What shift makes a row's largest logit 0?",
        "Each row needs its own maximum and its own total. Reduce over `axis=-1`, and keep that "
        "axis so that the result broadcasts back over the row.",
        "Start with `x - x.max(axis=-1, keepdims=True)`. Take `jnp.exp` of that, and divide it by "
        "a sum that has the same two arguments.",
    ],
    explanation="Subtracting a row's maximum leaves its softmax as it was, and makes its largest "
    "weight exactly 1. So `exp` can't overflow, and the total can't be 0. `keepdims=True` leaves "
    "an axis of size 1, which broadcasts each row's maximum and total back over that row.",
    forbidden=[jax.nn.softmax, jax.nn.log_softmax],
)


@exercise.starter
def softmax(x):
    """Probabilities that sum to 1 along the last axis."""
    raise NotImplementedError


@exercise.reference
def reference(x):
    weights = jnp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@exercise.alternative
def in_log_space(x):
    return jnp.exp(x - jax.scipy.special.logsumexp(x, axis=-1)[..., None])


def sums_to_one(answer, shape, axis):
    x = jnp.sin(jnp.arange(60.0))[: jnp.zeros(shape).size].reshape(shape)
    return jnp.allclose(answer(x).sum(axis), 1, atol=1e-4)


wrong_axis = exercise.mistake(
    "wrong axis",
    "Your probabilities sum to 1 along some other axis, so separate rows compete with each other. "
    "The last axis is `-1`, however many axes there are.",
    sign=lambda answer: sums_to_one(answer, (3, 5), 0) or sums_to_one(answer, (2, 3, 5), 1),
)
wrong_axis(lambda x: jax.nn.softmax(x, axis=0))
wrong_axis(lambda x: jax.nn.softmax(x, axis=1))


@exercise.mistake(
    "one total for all rows",
    "Your whole array sums to 1, when each row should. Without an axis, `sum` adds up everything.",
    sign=lambda answer: sums_to_one(answer, (3, 5), None),
)
def one_total(x):
    weights = jnp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum()


@exercise.mistake(
    "no max shift",
    "Your formula is right, but `exp` of a large logit is `inf`, and of a very negative one is 0. "
    "Both lead to `nan`. Move the logits into the safe range first.",
)
def unshifted(x):
    return jnp.exp(x) / jnp.exp(x).sum(axis=-1, keepdims=True)


@exercise.mistake(
    "one global max",
    "You shift every row by the maximum of the whole array. A row that lies far below it turns "
    "into zeros, and 0 / 0 is `nan`. Each row needs a shift of its own.",
)
def global_max(x):
    weights = jnp.exp(x - x.max())
    return weights / weights.sum(axis=-1, keepdims=True)


wrong_shift = exercise.mistake(
    "shifted by the wrong amount",
    "Your shift leaves some logits far above 0, where `exp` overflows. Only one choice is safe for "
    "every row.",
)
wrong_shift(lambda x: (w := jnp.exp(x - x.mean(-1, keepdims=True))) / w.sum(-1, keepdims=True))
wrong_shift(lambda x: (w := jnp.exp(x - x.min(-1, keepdims=True))) / w.sum(-1, keepdims=True))

axis_dropped = exercise.mistake(
    "reduced axis dropped",
    "Reducing `(3, 5)` over its last axis gives `(3,)`, which broadcasting lines up with the "
    "columns, not the rows. That fails, or on a square array is silently wrong. Keep the axis.",
)
axis_dropped(lambda x: (w := jnp.exp(x - x.max(-1))) / w.sum(-1))
axis_dropped(lambda x: (w := jnp.exp(x - x.max(-1))) / w.sum(-1, keepdims=True))
axis_dropped(lambda x: (w := jnp.exp(x - x.max(-1, keepdims=True))) / w.sum(-1))


@exercise.cases
def cases(rng):
    for shape in [(3, 5), (6,), (2, 3, 5), (4, 4)]:
        yield f"logits of shape {shape}", (2 * rng.normal(size=shape),)
    yield "logits near 200", (200 + rng.normal(size=(3, 5)),)
    yield "rows near -200, 0 and 200", (rng.normal(size=(3, 5)) + [[-200], [0], [200]],)
    yield "one row from -200 to 200, with a tie", (jnp.array([-200.0, 0.0, 200.0, 200.0]),)
