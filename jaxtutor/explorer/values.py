"""What the inspector shows of one array: statistics, a histogram and treescope's picture."""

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
    note = None
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        array, note = abs(array), "Complex values are shown by magnitude."
    if isinstance(array, jax.Array) and len(array.devices()) > 1:
        array = np.asarray(array)  # treescope can't slice an explicitly sharded array
    if array.dtype.itemsize < 4 and array.dtype != bool:
        array = array.astype(np.float32)
    return {"note": note, **statistics(array), "picture": _picture(array, axes)}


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


def _picture(array: Any, axes: tuple[str, ...]) -> str:
    array = array.reshape(array.shape or (1,))
    first = array.ndim - len(axes)
    labels: dict[Any, str] = {
        axis: f"{name} {array.shape[axis]}" for axis, name in enumerate(axes, first) if axis >= 0
    }
    figure = treescope.render_array(
        array if isinstance(array, jax.Array) else np.asarray(array),
        # The last two axes make a picture that fits the inspector. Sliders pick the rest.
        columns=[array.ndim - 1],
        rows=[array.ndim - 2] if array.ndim > 1 else [],
        sliders=list(range(array.ndim - 2)),
        axis_labels=labels,
        truncate=True,
        maximum_size=60_000,
        cutoff_size_per_axis=64,
        pixels_per_cell=4 if max(array.shape[-2:]) > 32 else 8,
    )
    return figure._repr_html_()
