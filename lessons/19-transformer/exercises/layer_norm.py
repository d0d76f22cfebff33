"""LayerNorm.

`x` has shape `(..., width)`, with any number of axes in front. `scale` and `bias` are `(width,)`,
and `eps` is a number. Normalise each vector along the **last** axis as in the formula, and return
an array shaped like `x`. Don't use `nn.LayerNorm` or `jax.nn.standardize`.
"""

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Each vector has a mean and a variance of its own. For `x` of shape `(3, 8)`, that is "
        "three of each.",
        "Reduce with `axis=-1, keepdims=True`, so that the results broadcast against `x`. "
        "`x.var` already divides by `n`.",
        "Subtract the mean, divide by `jnp.sqrt(variance + eps)`, multiply by `scale`, and add "
        "`bias` last.",
    ],
    explanation="Reducing over the last axis alone keeps the positions apart, so nothing leaks "
    "from one to another. `keepdims=True` leaves an axis of size 1, which broadcasts back over the "
    "features whatever axes come in front. With `eps` inside the root, both the value and the "
    "gradient stay finite when the variance is 0.",
    forbidden=[jax.nn.standardize, nn.LayerNorm.__call__],
)


@exercise.starter
def layer_norm(x, scale, bias, eps):
    """Standardises each vector along the last axis, then scales and shifts it."""
    raise NotImplementedError


@exercise.reference
def reference(x, scale, bias, eps):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) / jnp.sqrt(variance + eps) * scale + bias


@exercise.alternative
def from_sums(x, scale, bias, eps):
    n = x.shape[-1]
    centred = x - x.sum(-1)[..., None] / n
    variance = jnp.einsum("...i,...i->...", centred, centred) / n
    return bias + scale * centred * jax.lax.rsqrt(variance + eps)[..., None]


def variant(
    axis=-1,
    keepdims=True,
    ddof=0,
    centre=True,
    spread=lambda variance, eps: jnp.sqrt(variance + eps),
    affine=lambda y, scale, bias: y * scale + bias,
):
    """The right answer, with one step replaced."""

    def answer(x, scale, bias, eps):
        x = x - x.mean(axis, keepdims=keepdims) if centre else x
        variance = (x * x).mean(axis, keepdims=keepdims) * x.shape[-1] / (x.shape[-1] - ddof)
        return affine(x / spread(variance, eps), scale, bias)

    return answer


exercise.mistake(
    "unbiased variance",
    "Your result is what dividing the variance by n - 1 gives. LayerNorm describes this vector; it "
    "does not estimate a population.",
)(variant(ddof=1))

exercise.mistake(
    "eps outside the root",
    "You add `eps` to the standard deviation. It belongs with the variance. The gap is tiny for a "
    "small `eps`, but a pretrained model's weights expect exactly this formula.",
)(variant(spread=lambda variance, eps: jnp.sqrt(variance) + eps))

ignored = exercise.mistake(
    "eps ignored",
    "Your result does not depend on the `eps` that is passed in. Models differ in theirs, and "
    "without any, a vector of equal numbers gives 0 / 0.",
)
ignored(variant(spread=lambda variance, eps: jnp.sqrt(variance)))
ignored(variant(spread=lambda variance, eps: jnp.sqrt(variance + 1e-5)))

exercise.mistake(
    "no square root",
    "You divide by the variance. That is in the square of the units of `x`, so the result still "
    "depends on the vector's size.",
)(variant(spread=lambda variance, eps: variance + eps))

exercise.mistake(
    "root taken twice",
    "You take the root of the standard deviation, which is already the root of the variance.",
)(variant(spread=lambda variance, eps: jnp.sqrt(jnp.sqrt(variance) + eps)))

no_affine = exercise.mistake(
    "scale or bias left out",
    "Your vectors are standardised correctly, but both of the learned arrays must then be applied.",
)
no_affine(variant(affine=lambda y, scale, bias: y))
no_affine(variant(affine=lambda y, scale, bias: y * scale))
no_affine(variant(affine=lambda y, scale, bias: y + bias))

exercise.mistake(
    "bias added before scaling", "Your `scale` multiplies the bias too. The bias comes last."
)(variant(affine=lambda y, scale, bias: (y + bias) * scale))


def mixes_vectors(answer):
    x, ones = jnp.arange(16.0).reshape(4, 4) ** 2, jnp.ones(4)
    before, after = (answer(inputs, ones, ones, 0.1) for inputs in (x, x.at[3, 0].set(0)))
    return not jnp.allclose(before[0], after[0])


def fits_only_one_vector(answer):
    x, ones = jnp.arange(4.0), jnp.ones(4)
    try:
        answer(jnp.ones((3, 4)), ones, ones, 0.1)
    except (TypeError, ValueError):
        return jnp.allclose(answer(x, ones, ones, 0.1), reference(x, ones, ones, 0.1))
    return False


dropped = exercise.mistake(
    "reduced axis dropped",
    "Your means or variances have lost the last axis, so broadcasting lines them up with the "
    "features and not with the vectors. Keep that axis, with a size of 1.",
    sign=fits_only_one_vector,
)
dropped(variant(keepdims=False))
dropped(lambda x, scale, bias, eps: (x - x.mean(-1)) / jnp.sqrt(x.var(-1) + eps) * scale + bias)

wrong_axis = exercise.mistake(
    "wrong axis",
    "Your statistics mix different vectors, so one position would affect another. Each vector is "
    "normalised by itself, along the last axis, however many axes come before it.",
    sign=mixes_vectors,
)
wrong_axis(variant(axis=0))
wrong_axis(variant(axis=1))
wrong_axis(variant(axis=None))

not_centred = exercise.mistake(
    "mean not subtracted",
    "You rescale each vector without centring it. Some models do much the same, and call it "
    "RMSNorm, but LayerNorm's vectors have a mean of 0 before the scale and bias.",
)
not_centred(variant(centre=False))
not_centred(lambda x, scale, bias, eps: x / jnp.sqrt(x.var(-1)[..., None] + eps) * scale + bias)


@exercise.cases
def cases(rng):
    scale, bias = rng.normal(size=(2, 4))
    for shape, eps in [((3, 4), 1e-5), ((4, 4), 0.5), ((2, 3, 4), 0.1)]:
        x = 2 * rng.normal(size=shape) + 1
        yield f"x of shape {shape} and eps {eps}", (x, scale, bias, eps)
    yield "vectors of equal numbers", (jnp.full((3, 4), 2.0), scale, bias, 1e-3)
