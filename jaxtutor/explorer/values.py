"""What the inspector shows of one array: statistics, a histogram, and tiles of a heatmap."""

import base64
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.pieces import is_key, pieces, placement, real, take, why_unreadable
from jaxtutor.tree.sharding import no_mesh

BINS = 41
TILE = 128


def number(value: Any) -> float | None:
    """A float that JSON can hold."""
    return float(value) if math.isfinite(value) else None


def encoded(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


@dataclasses.dataclass(frozen=True, eq=False)
class Shown:
    """An array, the names of its last axes, and a label for each position of some of them."""

    array: Any
    axes: tuple[str, ...] = ()
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @no_mesh()
    def describe(self) -> dict[str, Any]:
        """This is `Values` in extension/src/types.ts."""
        if reason := why_unreadable(self.array):
            return {"note": reason}
        array, note = self._numbers(), None
        if is_key(self.array):
            note = "A typed random key, shown by the words that it holds."
        elif "complex" in str(array.dtype):
            note = "Complex values are shown by magnitude."
        names = [f"axis{axis}" for axis in range(array.ndim)]
        given = (*self.axes, "word") if is_key(self.array) else self.axes
        names[max(array.ndim - len(given), 0) :] = given[max(len(given) - array.ndim, 0) :]
        axes = [
            {"name": name, "size": size, "labels": labels if len(labels) == size else None}
            for name, size in zip(names, array.shape, strict=True)
            for labels in [self.labels.get(name, [])]
        ]
        return {"note": note, "axes": axes, "shards": placement(array), **statistics(array)}

    @no_mesh()
    def tile(self, index: Sequence[int], down: int, across: int, stride: Sequence[int]) -> Any:
        """Up to TILE by TILE values, from `index` on along two axes. -1 stands for no axis."""
        if reason := why_unreadable(self.array):
            raise ValueError(reason)
        array = self._numbers()
        starts, sizes = [int(start) for start in index], array.shape
        if len(starts) != len(sizes) or not all(
            0 <= i < n for i, n in zip(starts, sizes, strict=True)
        ):
            raise IndexError(f"{starts} is not an index into an array of shape {tuple(sizes)}.")
        picks = [np.array([start]) for start in starts]
        for axis, step in zip((down, across), stride, strict=True):
            if axis >= 0:
                stop = min(starts[axis] + TILE * step, sizes[axis])
                picks[axis] = np.arange(starts[axis], stop, step)
        shape = [len(picks[axis]) if axis >= 0 else 1 for axis in (down, across)]
        values = take(array, picks)
        values = values.reshape(shape[::-1]).T if down > across else values.reshape(shape)
        is_wide = array.dtype.itemsize > 4 or "int" in str(array.dtype)  # float32 would round them
        data = encoded(values.astype("<f8" if is_wide else "<f4"))
        return {"height": shape[0], "width": shape[1], "isFloat64": is_wide, "data": data}

    def _numbers(self) -> Any:
        return jax.random.key_data(self.array) if is_key(self.array) else self.array


def _floats(piece: Any, xp: Any) -> tuple[Any, Any]:
    x = real(piece).astype(float).ravel()
    return x, xp.isfinite(x)


def _scale(low: Any, high: Any, xp: Any, dtype: Any) -> Any:
    """A unit in which no square overflows. XLA multiplies by its inverse, which must exist."""
    tiny = xp.finfo(dtype).tiny
    return xp.clip(xp.maximum(-low, high), tiny, 1 / tiny)


def _moments(piece: Any, xp: Any) -> dict[str, Any]:
    """Works on NumPy or JAX, so that an array is summarised where it lives."""
    x, finite = _floats(piece, xp)
    count = finite.sum()
    low, high = xp.where(finite, x, xp.inf).min(), xp.where(finite, x, -xp.inf).max()
    scale = _scale(low, high, xp, x.dtype)
    unit = xp.where(finite, x / scale, 0)
    mean = unit.sum() / xp.maximum(count, 1)
    std = xp.sqrt((xp.where(finite, unit - mean, 0) ** 2).sum() / xp.maximum(count, 1))
    counts = {"nan": xp.isnan(x).sum(), "inf": xp.isinf(x).sum(), "zeros": (x == 0).sum()}
    spread = {"mean": mean * scale, "std": std * scale, "min": low, "max": high}
    return {"finite": count, **counts, **spread}


def _histogram(piece: Any, low: Any, high: Any, xp: Any) -> Any:
    x, finite = _floats(piece, xp)
    scale = _scale(low, high, xp, x.dtype)
    fraction = xp.nan_to_num((x / scale - low / scale) / (high / scale - low / scale), nan=0.5)
    bins = xp.where(finite, xp.clip(fraction * BINS, 0, BINS - 1).astype(int), BINS)
    length = {"length" if xp is jnp else "minlength": BINS + 1}
    return xp.bincount(bins, **length)[:BINS]


_ON_DEVICE = {it: jax.jit(it, static_argnames="xp") for it in (_moments, _histogram)}


def _over_pieces(function: Any, array: Any, *args: Any) -> list[Any]:
    if isinstance(array, jax.Array):
        return [jax.device_get(_ON_DEVICE[function](it, *args, xp=jnp)) for it in pieces(array)]
    return [function(it, *args, xp=np) for it in pieces(array)]


@np.errstate(all="ignore")
def statistics(array: Any) -> dict[str, Any]:
    """Statistics of the finite values, which are None if there are none, and counts of the rest."""
    found = _over_pieces(_moments, array)
    each = {name: np.array([part[name] for part in found], float) for name in found[0]}
    low, high, shares = each["min"].min(), each["max"].max(), each["finite"] / each["finite"].sum()
    scale = _scale(low, high, np, float)
    mean = shares @ each["mean"]
    variance = shares @ ((each["std"] / scale) ** 2 + (each["mean"] / scale - mean / scale) ** 2)
    spread = {"mean": mean, "std": np.sqrt(variance) * scale, "min": low, "max": high}
    counts = {name: int(each[name].sum()) for name in ("nan", "inf", "zeros")}
    histogram = np.sum(_over_pieces(_histogram, array, float(low), float(high)), axis=0, dtype=int)
    numbers = {name: number(value) for name, value in spread.items()}
    size = math.prod(array.shape)
    return {"statistics": {**numbers, **counts, "size": size}, "histogram": histogram.tolist()}
