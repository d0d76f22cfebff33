"""From a coordinate to a pixel position.

`coord` is an array of coordinates along an axis of `size` pixels. Return their positions in pixels,
as floats, where pixel `i` has its centre at `i`. The coordinates -1 and 1 are at positions 0 and
`size - 1` with `align_corners`, and at -0.5 and `size - 0.5` without. Map the rest in proportion,
and then pad:

- `"zeros"`: change nothing.
- `"border"`: clip to between 0 and `size - 1`.
- `"reflection"`: `bounce` between the positions of -1 and 1, and then clip.

Wherever you clip, a position **on** either limit has no gradient, like one beyond it. `size` may
be 1.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Let `low` and `high` be the positions of -1 and 1. Only they depend on `align_corners`.",
        "`(coord + 1) / 2` is the share of the way from `low` to `high`. The same two are the "
        "mirrors for `bounce`. Choose among the modes with a Python `if`.",
        "Clip with one `jnp.where` for each limit. The first is `jnp.where(pixel <= 0, 0, pixel)`.",
    ],
    explanation="`low` and `high` hold all that differs between the conventions. "
    "`bounce` is a triangle wave, whose slope is -1 in each mirrored copy. Without `align_corners` "
    "the mirrors stand half a pixel beyond the outer centres, so reflection needs the clip too. "
    "`jnp.where` passes a gradient only to the side that it picks, so `<=` and `>=` decide "
    "what happens on a limit.",
)


@exercise.given
def bounce(x, low, high):
    """Reflects x between two mirrors, as often as it takes to land between them."""
    span = high - low
    return high - abs((x - low) % (2 * span) - span) if span else jnp.full_like(x, low)


@exercise.starter
def source_pixel(coord, size, padding_mode, align_corners):
    """The position, in pixels, that each coordinate reads along an axis of `size` pixels."""
    raise NotImplementedError


@exercise.reference
def reference(coord, size, padding_mode, align_corners):
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
    pixel = low + (coord + 1) / 2 * (high - low)
    if padding_mode == "zeros":
        return pixel
    if padding_mode == "reflection":
        pixel = bounce(pixel, low, high)
    return jnp.where(pixel <= 0, 0, jnp.where(pixel >= size - 1, size - 1, pixel))


@exercise.alternative
def variant(coord, size, padding_mode, align_corners, fault=None):
    last = size - 1.0
    aligned = {"aligned": True, "unaligned": False}.get(fault, align_corners)
    x = (coord + 1) * last / 2 if aligned else ((coord + 1) * size - 1) / 2
    x = x + 0.5 if fault == "edges" and not aligned else x
    if padding_mode == "reflection":
        margin = 0.0 if aligned or fault == "centres" else 0.5
        x = bounce(x, -1, 1) if fault == "units" else bounce(x, -margin, last + margin)
    if (padding_mode, fault) == ("reflection", "unclipped"):
        return x
    if padding_mode == "zeros" and fault != "clamped":
        return x
    if fault == "clip":
        return jnp.clip(x, 0, last)
    if fault == "loose":
        return jnp.where(x < 0, 0, jnp.where(x > last, last, x))
    return jnp.where((x > 0) & (x < last), x, jax.lax.stop_gradient(jnp.clip(x, 0, last)))


def mistake(name, why, *faults, sign=None):
    named = exercise.mistake(name, why, sign)
    for fault in faults:
        named(functools.partial(variant, fault=fault))


def everywhere(answer, test, modes=("zeros", "border", "reflection")):
    """Whether `test(yours, right)` holds of the positions alone, under both conventions."""
    return all(
        test(answer(COORDS, 5, mode, align), reference(COORDS, 5, mode, align))
        for mode in modes
        for align in (False, True)
    )


COORDS = np.arange(-39, 40, 2, dtype=np.float32) / 8
agree = functools.partial(np.allclose, atol=1e-4)

mistake(
    "half-pixel shift",
    "Your positions are off by up to half a pixel, before any padding. With `align_corners`, -1 is "
    "the centre of pixel 0. Without it, -1 is that pixel's outer edge, half a pixel before.",
    "edges",
    "aligned",
    "unaligned",
    sign=lambda answer: (
        all(
            np.allclose(answer(jnp.array([-1.0, 1.0]), 5, "zeros", align), ends, atol=0.51)
            for align, ends in [(True, [0, 4]), (False, [-0.5, 4.5])]
        )
        and not agree(answer(jnp.array([-1.0]), 5, "zeros", False), -0.5)
    ),
)
mistake(
    "clamping for zero padding",
    'You clip under `"zeros"` too. That mode must leave a position outside, or the sampler could '
    "not tell that it should read a zero there.",
    "clamped",
    sign=lambda answer: agree(answer(jnp.array([-3.0, 3.0]), 5, "zeros", True), [0, 4]),
)
mistake(
    "gradient on the edge",
    "Your positions are right, but one that lies exactly on a limit still has a gradient. "
    "`jnp.clip` gives it half, and PyTorch gives it none.",
    "clip",
    "loose",
    sign=lambda answer: (
        everywhere(answer, agree)
        and jax.grad(lambda x: answer(x, 5, "border", True).sum())(jnp.array([-1.0, 1.0])).any()
    ),
)
mistake(
    "mirrors in the wrong place",
    "You always reflect about the outer pixels' centres. The mirrors stand at -1 and 1, and "
    "without `align_corners` those are half a pixel further out.",
    "centres",
)
mistake(
    "mirrors in the wrong units",
    "You bounce a position in pixels between -1 and 1, which are coordinates. Use their positions.",
    "units",
)
mistake(
    "reflection not clipped",
    "Without `align_corners`, a reflected point can still lie half a pixel beyond an outer centre, "
    "where it would be blended with a zero.",
    "unclipped",
)


@exercise.cases
def cases(rng):
    # Multiples of 1/64 are exact in float32, so no rounding can move a point across a limit.
    def coords():
        return np.append([-1, 1, -0.75, 0.75, -31 / 32, -4.25, 5.5], rng.integers(-99, 99, 5) / 64)

    for mode in ("zeros", "border", "reflection"):
        for size, align in [(4, False), (5, True)]:
            yield (
                f"{size} pixels, {mode!r} and align_corners={align}",
                (coords(), size, mode, align),
            )
    yield "1 pixel, 'reflection' and align_corners=True", (coords(), 1, "reflection", True)


@exercise.observe
def positions_and_slopes(answer, coord, size, padding_mode, align_corners):
    pixel, pull_back = jax.vjp(
        lambda coordinate: answer(coordinate, size, padding_mode, align_corners), coord
    )
    if not isinstance(pixel, jax.Array) or not jnp.issubdtype(pixel.dtype, jnp.floating):
        return pixel if pixel is None else {"position": pixel, "slope": jnp.zeros_like(coord)}
    return {"position": pixel, "slope": pull_back(jnp.ones_like(pixel))[0]}
