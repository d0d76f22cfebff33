"""Read the image there.

`image` has shape `(batch, channels, height, width)`, and `grid` has shape
`(batch, rows, columns, 2)`. Return the image's values at the grid's points, with shape
`(batch, channels, rows, columns)`. `mode` is `"bilinear"` or `"nearest"`.

Get the positions from your `source_pixel`. After that, all three padding modes are alike: **each
pixel that is outside the image counts as 0**. Bilinear blends pixel `floor(x)` with the next one,
even when `x` is whole. The check also compares the gradients for `image` and for `grid`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

source_pixel = earlier("source_pixel")

exercise = Exercise(
    hints=[
        "`grid[..., 0]` is `x`, which goes with the width and picks a column. Write a helper "
        "`read(row, column)` that calls `pixels_at` and puts 0 wherever that pixel is outside.",
        "Nearest is one `read`, at the rounded position. Bilinear is four, at `floor` and "
        "`floor + 1` of each position. A mask or a weight needs `[:, None]`, for the channels.",
        "With `left = jnp.floor(x)`, the column `left + 1` has the weight `x - left`, and the "
        "column `left` has 1 minus that. Rows are alike. Sum each corner times its two weights.",
    ],
    explanation="Each corner is tested on its own, so the image fades to zero over one pixel. "
    "`floor` has no slope, so the grid's gradient comes wholly through the weights `x - left` and "
    "`y - top`, and nearest, which has no weights, gives it none. The image's gradient is the "
    "reverse of indexing: JAX adds each output's share back to the pixels that it read.",
    atol=1e-4,
)


@exercise.given
def pixels_at(image, row, column):
    """image[n, :, row[n], column[n]] for each n. It does not check that they are inside."""
    return jax.vmap(lambda one, i, j: one[:, i, j])(image, row.astype(int), column.astype(int))


@exercise.starter
def grid_sample(image, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    """The image's values at the grid's points: -> (batch, channels, rows, columns)."""
    raise NotImplementedError


@exercise.reference
def reference(image, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    height, width = image.shape[2:]
    x = source_pixel(grid[..., 0], width, padding_mode, align_corners)
    y = source_pixel(grid[..., 1], height, padding_mode, align_corners)

    def read(row, column):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        return jnp.where(inside[:, None], pixels_at(image, row, column), 0)

    if mode == "nearest":
        return read(jnp.round(y), jnp.round(x))
    top, left = jnp.floor(y), jnp.floor(x)
    down, right = (y - top)[:, None], (x - left)[:, None]
    upper = (1 - right) * read(top, left) + right * read(top, left + 1)
    lower = (1 - right) * read(top + 1, left) + right * read(top + 1, left + 1)
    return (1 - down) * upper + down * lower


def positions(image, grid, padding_mode, align_corners):
    """(y, x)"""
    sizes = zip((1, 0), image.shape[2:], strict=True)
    return [source_pixel(grid[..., i], size, padding_mode, align_corners) for i, size in sizes]


@exercise.alternative
def with_map_coordinates(image, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    points = positions(image, grid, padding_mode, align_corners)
    points = [jnp.round(point) for point in points] if mode == "nearest" else points
    plane = functools.partial(map_coordinates, order=1, mode="constant")
    return jax.vmap(jax.vmap(plane, (0, None)))(image, points)


def shares(x, size, mode, fault):
    """The weight of each of an axis's pixels, for each position: (..., size)."""
    if mode == "nearest":
        whole = {"ties up": lambda x: jnp.floor(x + 0.5), "ties away": jax.lax.round}
        taps = [(whole.get(fault, jnp.round)(x), 1.0)]
    else:
        low = jnp.trunc(x) if fault == "truncated" else jnp.floor(x)
        high = jnp.ceil(x) if fault == "ceil" else low + 1
        part = (1 - (x - low) if fault == "weights" else x - low)[..., None]
        taps = [(low, 1 - part), (high, part)]
    if fault == "wrapped":
        taps = [(jnp.where(at < 0, at + size, at), weight) for at, weight in taps]
    if fault in ("clamped", "wrapped"):
        taps = [(jnp.clip(at, 0, size - 1), weight) for at, weight in taps]
    total = sum(weight * (at[..., None] == jnp.arange(size)) for at, weight in taps)
    return total * ((x >= 0) & (x <= size - 1))[..., None] if fault == "cut" else total


def variant(image, grid, mode, padding_mode, align_corners, fault):
    grid = {"swapped": lambda grid: grid[..., ::-1], "stopped": jax.lax.stop_gradient}.get(
        fault, lambda grid: grid
    )(grid)
    y, x = positions(image, grid, padding_mode, align_corners or fault == "aligned")
    rows, columns = shares(y, image.shape[2], mode, fault), shares(x, image.shape[3], mode, fault)
    return jnp.einsum("nchw,nijh,nijw->ncij", image, rows, columns)


def mistake(name, why, *faults, sign=None):
    named = exercise.mistake(name, why, sign)
    for fault in faults:
        named(functools.partial(variant, fault=fault))


def of_ones(answer, x):
    """What an image of ones gives at `x`, under zero padding. Its last centre is at 1."""
    grid = jnp.zeros(GRID).at[..., 0].set(x)
    return answer(jnp.ones(IMAGE), grid, "bilinear", "zeros", True)


IMAGE, GRID = (2, 3, 4, 5), (2, 6, 7, 2)

mistake(
    "x and y swapped",
    "A grid's point is `(x, y)`, but an image is indexed by row and then column, which is `y` and "
    "then `x`.",
    "swapped",
)
mistake(
    "half-pixel shift",
    "You read as if `align_corners` were always true, which is off by up to half a pixel when it "
    "is not. Pass it on to `source_pixel`.",
    "aligned",
)
mistake(
    "clamping for zero padding",
    "A pixel outside the image gives you the value of one inside. JAX raises no error for such an "
    "index: it clamps a large one, and counts a negative one from the end. Mask those pixels.",
    "clamped",
    "wrapped",
    sign=lambda answer: any(np.allclose(of_ones(answer, x), 1) for x in (-1.75, 1.75)),
)
mistake(
    "no fade at the edge",
    "You zero a point as soon as it passes the last centre. It still has neighbours inside, which "
    "keep their weights. Test each corner, and not the point.",
    "cut",
)
mistake(
    "no gradient to the grid",
    "Your values are right, but the grid's gradient is zero, so nothing could learn where to look. "
    "It has to flow through the weights. Keep `stop_gradient` and rounding away from them.",
    "stopped",
)
mistake(
    "ties rounded outwards",
    "Nearest is wrong exactly halfway between two pixels. PyTorch takes the even one.",
    "ties up",
    "ties away",
)
mistake(
    "truncated, not floored",
    "A cast to `int` rounds toward zero, so at -0.3 you blend pixels 0 and 1. The neighbours there "
    "are -1 and 0.",
    "truncated",
)
mistake(
    "no slope on a centre",
    "Your values are right, but at a whole position `floor` and `ceil` are the same pixel, so the "
    "slope is 0. The second neighbour is always the one after the first.",
    "ceil",
)
mistake(
    "weights swapped",
    "The further pixel gets the larger weight. At a position of 2.1, pixel 2 should get 0.9.",
    "weights",
)


@exercise.cases
def cases(rng):
    for mode, padding, align in [
        ("bilinear", "zeros", False),
        ("nearest", "zeros", True),
        ("bilinear", "border", True),
        ("bilinear", "reflection", False),
        ("nearest", "reflection", False),
    ]:
        # Multiples of 1/64 are exact in float32, so rounding can't move a tie or a centre.
        grid = rng.integers(-100, 100, GRID) / 64
        grid[0, :3, :, 0] = np.arange(-10, 11).reshape(3, 7) / 8
        grid[0, :3, :, 1] = 0.25
        arguments = rng.normal(size=IMAGE), grid, mode, padding, align
        yield f"{mode!r}, {padding!r} and align_corners={align}", arguments


@exercise.observe
def result_and_slopes(answer, image, grid, mode, padding_mode, align_corners):
    result, pull_back = jax.vjp(
        lambda image, grid: answer(image, grid, mode, padding_mode, align_corners), image, grid
    )
    if not isinstance(result, jax.Array):
        return result
    weights = np.cos(np.arange(result.size, dtype=np.float32)).reshape(result.shape)
    of_image, of_grid = pull_back(jnp.asarray(weights, result.dtype))
    return {"result": result, "slope for grid": of_grid, "slope for image": of_image}
