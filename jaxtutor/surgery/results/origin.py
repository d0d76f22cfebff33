"""Records where a result came from: its tool, its axes, its model and its tokens.

A result is a `ByPath`, which is a dict. Its origin is an attribute that `jax.tree.map`, `jax.jit`,
`copy` and `pickle` carry along. result.py reads it.
"""

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.nn.attention import has_cross_attention
from jaxtutor.nn.stack import stack_axis_names
from jaxtutor.transformer.known_tokenizers import known_tokenizer
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.sharding import no_mesh
from jaxtutor.tree.walk import Place

LAYER = "layer"  # the layers of a Stack, which share one path
EXAMPLE = "example"
POSITION = "position"
HEAD = "head"
EXPERT = "expert"
VOCAB = "vocab"

_OTHER_NAMES_FOR_POSITION = ("seq", "query")
_SAMPLE_SIZE = 1024

_first_claims: dict[Hashable, int | None] = {}
"""The hash of what the results so far have said about each subject, or None if they disagree."""


class Tool(StrEnum):
    """The function that made a result."""

    SWEEP = "sweep"
    PATH_PATCH = "path_patch"
    ATTRIBUTION = "logit_attribution"
    LENS = "logit_lens"
    GRADIENTS = "activation_grads"
    ATTRIBUTION_PATCH = "attribution_patch"
    COMPOSITION = "composition_scores"
    STATISTICS = "activation_stats"


class NamedAxis(NamedTuple):
    """One axis of one of a result's arrays."""

    name: str
    size: int


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """Holds what a tool knew about its result. What JAX was tracing at the time is left out.

    Attributes:
        tool: The function that made the result.
        axes: The axes of each array. The paths are in the order of the model.
        samples: A few values of each array, which show whether the user has changed it since.
        model: A weak reference to the model, so that a result keeps no weights alive.
        tokenizer: The tokenizer that the model was loaded or shown with.
        tokens: The token ids that the model was called with, `[..., seq]`.
        padding_mask: True at the real ones among those tokens.
        targets: For an attribution, the target at each position, and any id that it is against.
        metric_name: For a sweep, the name of the metric's function.
        baseline: For a sweep, the metric with no patch.
        subject: A title that says what was measured, if the tool's name does not say it all.
        is_derived: Whether the user had changed the numbers before `samples` were taken, as in a
            result that was changed, saved and loaded.
    """

    tool: Tool
    axes: dict[str, tuple[NamedAxis, ...]]
    samples: dict[str, np.ndarray]
    model: Callable[[], Any] | None
    tokenizer: Any
    tokens: np.ndarray | None
    padding_mask: np.ndarray | None
    targets: tuple[np.ndarray, ...]
    metric_name: str | None
    baseline: float | None
    subject: str | None = None
    is_derived: bool = False

    def __getstate__(self) -> dict[str, Any]:
        # A weak reference can't be pickled, and a tokenizer takes megabytes.
        return {**vars(self), "model": None, "tokenizer": None}

    def __deepcopy__(self, _memo: object) -> "Origin":
        return self

    def is_unchanged(self, values: Mapping[str, Any]) -> bool:
        """Returns whether some arrays still have the shapes and the values that the tool gave."""
        if self.is_derived:
            return False
        for path, array in values.items():
            if path not in self.samples:
                return False
            if np.shape(array) != tuple(axis.size for axis in self.axes[path]):
                return False
            if not np.array_equal(sample_of(array), self.samples[path], equal_nan=True):
                return False
        return True

    def is_undisputed(self, subject: str) -> bool:
        """Returns whether all results like this one agree on "axes", "model" or "tokens".

        To `jax.jit`, two results with the same paths and shapes are alike, so it may hand one's
        origin to the other. That does no harm where they agree.
        """
        key, claim = self._claims()[subject]
        return _first_claims.get(key, claim) == claim

    def _claims(self) -> dict[str, tuple[Hashable, int]]:
        """Returns for each subject a key that all similar results share, and what this one says."""
        paths = hash(frozenset(map(str, self.axes)))
        shapes = tuple(tuple(axis.size for axis in axes) for axes in self.axes.values())
        tokens = None if self.tokens is None else self.tokens.tobytes()
        return {
            "axes": (("axes", paths, hash(shapes)), hash(tuple(self.axes.values()))),
            "model": (("model", paths), id(self.model and self.model())),
            "tokens": (("tokens", paths), hash(tokens)),
        }


def with_origin(
    result: ByPath,
    tool: Tool,
    axes: Mapping[str, tuple[str, ...]],
    model: Any,
    *,
    tokens: Any = None,
    padding_mask: Any = None,
    targets: Sequence[Any] = (),
    metric: Any = None,
    baseline: Any = None,
    subject: str | None = None,
) -> ByPath:
    """Gives a result its origin, and returns the result.

    Args:
        result: What the tool is about to return.
        tool: Which tool that is.
        axes: The names of each array's axes, with the paths in the order of the model. Any axes
            that have no name are examples of a batch. They come after those named `LAYER`.
        model: The very object that the user passed to the tool.
        tokens: The model's first argument. It is ignored unless it is an array of integers.
        padding_mask: True at real tokens.
        targets: See `Origin`.
        metric: The function that a sweep measures with.
        baseline: What that function gives with no patch.
        subject: See `Origin`.
    """
    if has_cross_attention(model):  # a layer's positions may be those of another text
        tokens = padding_mask = None
    axes = _with_expert_axes(axes, model)
    arrays = {path: result[path] for path in axes if is_array(result.get(path))}
    is_sampled = tool != Tool.GRADIENTS and not _is_traced(arrays)  # gradients are never drawn raw
    metric_name = getattr(metric, "__name__", "")
    origin = Origin(
        tool=tool,
        axes={path: _named_axes(array.shape, axes[path]) for path, array in arrays.items()},
        samples={path: sample_of(array) for path, array in arrays.items() if is_sampled},
        model=_weak_reference(model),
        tokenizer=known_tokenizer(model),
        tokens=_known_array(tokens, kinds="iu"),
        padding_mask=_known_array(padding_mask, kinds="biu"),
        targets=() if _is_traced(targets) else tuple(np.array(ids) for ids in targets),
        metric_name=metric_name if metric_name.isidentifier() else None,
        baseline=None if baseline is None or not is_sampled else float(np.real(baseline)),
        subject=subject,
    )
    register_claims(origin)
    result.origin = origin
    return result


def register_claims(origin: Origin) -> None:
    """Notes what a new origin says, so that `Origin.is_undisputed` can compare others with it."""
    for key, claim in origin._claims().values():
        if _first_claims.setdefault(key, claim) != claim:
            _first_claims[key] = None


def _with_expert_axes(
    axes: Mapping[str, tuple[str, ...]], model: Any
) -> dict[str, tuple[str, ...]]:
    """Renames each `LAYER` axis that counts the experts of a mixture, which are stacked alike."""
    renamed = dict(axes)
    for place in Place(model).walk():
        if place.key == "each" and EXPERT in (stack_names := stack_axis_names(place)):
            count = len(stack_names)
            for path, names in axes.items():
                is_inside = path.startswith(place.bare_path)
                if is_inside and names[:count] == (LAYER,) * count:
                    renamed[path] = stack_names + names[count:]
    return renamed


def _named_axes(shape: tuple[int, ...], names: tuple[str, ...]) -> tuple[NamedAxis, ...]:
    layers = list(itertools.takewhile(lambda name: name in (LAYER, EXPERT), names))
    last_names = list(names[len(layers) :])
    last_names = [POSITION if name in _OTHER_NAMES_FOR_POSITION else name for name in last_names]
    example_count = len(shape) - len(names)
    if example_count < 0:  # the layer does not have the axes that were assumed for it
        return tuple(NamedAxis("", size) for size in shape)
    all_names = [*layers, *[EXAMPLE] * example_count, *last_names]
    return tuple(NamedAxis(name, size) for name, size in zip(all_names, shape, strict=True))


def sample_of(array: Any) -> np.ndarray:
    """Returns evenly spaced values of an array, or all of them if it is small."""
    is_on_one_device = isinstance(array, jax.Array) and len(array.devices()) == 1
    if array.size <= _SAMPLE_SIZE or not is_on_one_device:
        array = np.asarray(array)  # JAX may refuse to flatten a sharded array
    with no_mesh():
        sample = array.reshape(-1)[:: max(array.size // _SAMPLE_SIZE, 1)]
    return np.asarray(sample).real.astype(np.float64)


def _is_traced(tree: Any) -> bool:
    """Returns whether any array in a tree can't be read here and now."""
    return any(
        is_tracer(leaf) or not getattr(leaf, "is_fully_addressable", True)
        for leaf in jax.tree.leaves(tree)
    )


def _known_array(value: Any, kinds: str) -> np.ndarray | None:
    """Returns a copy of an array or a list, if its values are known and of one of these kinds."""
    if is_array(value):
        if getattr(value.dtype, "kind", "?") not in kinds:
            return None
    elif not isinstance(value, list | tuple):
        return None
    if _is_traced(value):
        return None
    try:
        array = np.array(value)
    except (ValueError, TypeError):  # a list of arrays of different shapes, or of other things
        return None
    return array if array.dtype.kind in kinds and array.ndim and array.size else None


def _weak_reference(model: Any) -> Callable[[], Any] | None:
    try:
        return weakref.ref(model)
    except TypeError:  # a named tuple has no weak references
        return None
