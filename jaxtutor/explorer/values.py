"""What the inspector shows of one array: statistics, a histogram and treescope's picture."""

import contextlib
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import treescope

BINS = 41


def describe(array: Any, axes: tuple[str, ...]) -> dict[str, Any]:
    """This is `Values` in extension/src/types.ts."""
    if reason := _unreadable(array):
        return {"note": reason}
    is_complex = jnp.issubdtype(array.dtype, jnp.complexfloating)
    return {
        "note": "Complex values are shown by magnitude." if is_complex else None,
        **statistics(_real(array)),
        "sliders": list(zip(_names(array, axes), array.shape, strict=True))[:-2],
    }


def _names(array: Any, axes: tuple[str, ...]) -> list[str]:
    unnamed = [f"axis {axis}" for axis in range(array.ndim - len(axes))]
    return [*unnamed, *axes[max(0, len(axes) - array.ndim) :]]


def _real(array: Any) -> Any:
    """The array in a form that both our statistics and treescope can read."""
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        array = abs(array)
    if not isinstance(array, jax.Array) or len(array.devices()) > 1:
        array = np.asarray(array)  # treescope can't slice an explicitly sharded array
    is_narrow = array.dtype.itemsize < 4 and array.dtype != bool
    return array.astype(np.float32) if is_narrow else array


def _unreadable(array: Any) -> str | None:
    if isinstance(array, jax.core.Tracer | jax.ShapeDtypeStruct):
        return "This has a shape and a dtype, but no values."
    if isinstance(array, jax.Array) and array.is_deleted():
        return "This array was deleted, or donated to a jitted function."
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return "A random key has no values to summarise."
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        return "This array does not hold numbers."
    return None if array.size else "This array is empty."


def _reduce(x: Any, xp: Any) -> dict[str, Any]:
    """Works on NumPy or JAX, so that an array is summarised where it lives."""
    x = x.astype(float).ravel()
    finite = xp.isfinite(x)
    count = finite.sum()
    low, high = xp.where(finite, x, xp.inf).min(), xp.where(finite, x, -xp.inf).max()
    scale = xp.maximum(xp.maximum(-low, high), xp.finfo(x.dtype).tiny)  # so no square overflows
    unit = xp.where(finite, x / scale, 0)
    mean = unit.sum() / count
    std = xp.sqrt((xp.where(finite, unit - mean, 0) ** 2).sum() / count)
    fraction = xp.nan_to_num((unit - low / scale) / (high / scale - low / scale), nan=0.5)
    bins = xp.where(finite, xp.clip(fraction * BINS, 0, BINS - 1).astype(int), BINS)
    length = {"length" if xp is jnp else "minlength": BINS + 1}
    return {
        "mean": mean * scale,
        "std": std * scale,
        "min": low,
        "max": high,
        "nan": xp.isnan(x).sum(),
        "inf": xp.isinf(x).sum(),
        "zeros": (x == 0).sum(),
        "histogram": xp.bincount(bins, **length)[:BINS],
    }


_reduce_on_device = jax.jit(lambda x: _reduce(x, jnp))


def statistics(array: Any) -> dict[str, Any]:
    """Statistics of the finite values, which are None if there are none, and counts of the rest."""
    with np.errstate(all="ignore"):
        found = _reduce_on_device(array) if isinstance(array, jax.Array) else _reduce(array, np)
    histogram = found.pop("histogram").tolist()
    numbers = {name: value.item() for name, value in found.items()}
    numbers = {name: value if math.isfinite(value) else None for name, value in numbers.items()}
    return {"statistics": {**numbers, "size": array.size}, "histogram": histogram}


def picture(array: Any, axes: tuple[str, ...], index: list[int]) -> str:
    """treescope's HTML for the last two axes, at this index along the others."""
    names, plane = _names(array, axes)[-2:], _real(array)[tuple(map(int, index))]
    labels: dict[Any, str] = {
        axis: f"{name}: {plane.shape[axis]}" for axis, name in enumerate(names)
    }
    plane = plane if plane.ndim else np.reshape(plane, 1)
    with contextlib.ExitStack() as settings:
        if hasattr(treescope, "theme"):  # from 0.1.11 on
            settings.enter_context(treescope.theme.set_scoped("auto"))
        return treescope.render_array(
            plane,
            columns=[plane.ndim - 1],
            rows=[0] if plane.ndim == 2 else [],
            axis_labels=labels,
            truncate=True,
            maximum_size=60_000,
            cutoff_size_per_axis=64,
            pixels_per_cell=4 if max(plane.shape) > 32 else 8,
        )._repr_html_()
