"""Runs a call once, and keeps a few numbers and a small picture of each layer's output."""

import dataclasses
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.explorer.diagram.colouring.probed_call import CallSite, LayerCall, ProbedCall
from jaxtutor.explorer.diagram.colouring.thumbnails import shrink
from jaxtutor.tree.arrays import is_inexact

_CHUNK_SIZE = 2**18
_RECENT_ARRAYS = 4


@dataclasses.dataclass(frozen=True, slots=True)
class Moments:
    """Sums up some numbers. Adding two of these sums up the numbers of both.

    Only the three counts take NaN and inf into account.
    """

    count: int = 0
    nan_count: int = 0
    inf_count: int = 0
    total: float = 0.0
    absolute_total: float = 0.0
    norm: float = 0.0
    lowest: float = math.inf
    highest: float = -math.inf

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            count=self.count + other.count,
            nan_count=self.nan_count + other.nan_count,
            inf_count=self.inf_count + other.inf_count,
            total=self.total + other.total,
            absolute_total=self.absolute_total + other.absolute_total,
            norm=math.hypot(self.norm, other.norm),
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )

    @property
    def rms(self) -> float:
        """The root mean square. It is NaN or inf if one of the numbers is."""
        if self.nan_count or self.inf_count:
            return math.nan if self.nan_count else math.inf
        return self.norm / math.sqrt(self.count)


def moments_of(array: Any) -> Moments:
    """Sums up an array in float64. A complex number counts with its absolute value."""
    moments = Moments()
    for chunk in wide_chunks(np.asarray(array)):
        moments += _moments_of_chunk(np.abs(chunk) if np.iscomplexobj(chunk) else chunk)
    return moments


def wide_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields an array's numbers with 64 bits each, a part at a time to save memory."""
    flat = array.reshape(-1)
    dtype = np.complex128 if np.iscomplexobj(flat) else np.float64
    for start in range(0, flat.size, _CHUNK_SIZE):
        with np.errstate(invalid="ignore"):
            chunk = flat[start : start + _CHUNK_SIZE].astype(dtype)
        yield chunk


def norm_of(numbers: np.ndarray) -> float:
    """Returns the Euclidean norm of finite numbers, even if their squares would overflow."""
    sizes = np.abs(numbers)
    largest = float(sizes.max(initial=0))
    if not largest:
        return 0.0
    sizes /= largest
    return largest * math.sqrt(np.einsum("i,i", sizes, sizes))


def _moments_of_chunk(chunk: np.ndarray) -> Moments:
    is_finite = np.isfinite(chunk)
    finite = chunk if is_finite.all() else chunk[is_finite]
    nan_count = 0 if finite is chunk else int(np.isnan(chunk).sum())
    with np.errstate(over="ignore", invalid="ignore"):
        return Moments(
            count=chunk.size,
            nan_count=nan_count,
            inf_count=chunk.size - finite.size - nan_count,
            total=float(finite.sum()),
            absolute_total=float(np.abs(finite).sum()),
            norm=norm_of(finite),
            lowest=float(finite.min(initial=math.inf)),
            highest=float(finite.max(initial=-math.inf)),
        )


class MeasuredCall(NamedTuple):
    """What is kept of one call of a layer.

    Attributes:
        call: The call.
        inputs: Sums up each floating-point array that it was given.
        output: Sums up the floating-point arrays that it returned.
        sizes: The number of elements in each array that it returned, of any dtype.
    """

    call: LayerCall
    inputs: tuple[Moments, ...]
    output: Moments
    sizes: tuple[int, ...]


class FirstTrouble(NamedTuple):
    """The first call to be given a NaN or to return one, or the same for inf."""

    call: LayerCall
    is_in_input: bool


class Measurements:
    """Runs a call, and holds what was measured. It holds no activation.

    Args:
        probed: The call.
        axes: For the sites that need a thumbnail, the names of the last axes of their output.

    Attributes:
        calls: Every call that returned, in the order in which they did.
        by_site: The same calls, under their sites.
        pictures: For each site, its first output, made small.
        first_nan: Where NaN was first seen, if it was.
        first_inf: Where inf was first seen, if it was.
    """

    def __init__(self, probed: ProbedCall, axes: Mapping[CallSite, tuple[str, ...]]) -> None:
        self.probed = probed
        self.calls: list[MeasuredCall] = []
        self.by_site: dict[CallSite, list[MeasuredCall]] = defaultdict(list)
        self.pictures: dict[CallSite, np.ndarray] = {}
        self.first_nan: FirstTrouble | None = None
        self.first_inf: FirstTrouble | None = None

        recent = _RecentMoments()
        input_moments: dict[LayerCall, tuple[Moments, ...]] = {}
        for call, inputs, outputs, _ in probed.run():
            moments = recent.moments_of_floats(inputs if outputs is None else outputs)
            total = sum(moments, Moments())
            self._note_trouble(total, FirstTrouble(call, is_in_input=outputs is None))
            if outputs is None:
                input_moments[call] = moments
                continue
            sizes = tuple(np.size(array) for array in outputs)
            measured = MeasuredCall(call, input_moments.pop(call), total, sizes)
            self.calls.append(measured)
            self.by_site[call.site].append(measured)
            if outputs and call.site in axes and call.site not in self.pictures:
                self.pictures[call.site] = shrink(np.asarray(outputs[0]), axes[call.site])
        self.by_site = dict(self.by_site)

    def _note_trouble(self, moments: Moments, place: FirstTrouble) -> None:
        if moments.nan_count and not self.first_nan:
            self.first_nan = place
        if moments.inf_count and not self.first_inf and not self.first_nan:
            self.first_inf = place

    def output_at(self, site: CallSite) -> Moments | None:
        """Sums up a site's outputs from all its turns. Returns None if it never returned."""
        calls = self.by_site.get(site)
        return sum((measured.output for measured in calls), Moments()) if calls else None


class _RecentMoments:
    """Saves measuring an array again. One layer's output is often the next layer's input."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Any, Moments]] = deque(maxlen=_RECENT_ARRAYS)

    def moments_of_floats(self, arrays: Iterable[Any]) -> tuple[Moments, ...]:
        floats = (array for array in arrays if is_inexact(np.asarray(array).dtype))
        return tuple(self._moments_of(array) for array in floats)

    def _moments_of(self, array: Any) -> Moments:
        for known_array, moments in self._recent:
            if known_array is array:
                return moments
        moments = moments_of(array)
        self._recent.append((array, moments))
        return moments
