"""Records in a trace where each call of a layer is, and what it returns.

Each call runs in a named scope, which JAX notes on every equation. A marker is an equation that
returns its input. Markers show a call's results, and reveal a layer that computes nothing.
"""

import dataclasses
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import jax
import numpy as np

from jaxtutor.effects import Emit, Random, State
from jaxtutor.explorer.diagram.watching import WatchedLayer
from jaxtutor.tracing.jax_internals.jaxprs import Equation
from jaxtutor.tracing.jax_internals.markers import mark, marker_label
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.partition import partition

MAX_CALLS = 100_000

_SCOPE_PREFIX = "jaxtutor_call_"
_MARKER_PREFIX = "jaxtutor_marker_"


class Marker(StrEnum):
    """What a marker says about its array."""

    RESULT = "result"
    """It is all that the call returns."""
    PART_OF_RESULT = "part"
    ARGUMENT = "argument"
    """A request sends it, or a call that failed was given it."""
    NO_RESULT = "nothing"
    STOP = "stop"
    """The call failed here. What follows in the trace means nothing."""


@dataclasses.dataclass
class MarkedCall:
    """One call of a layer, with shapes as the layer saw them, so without the axes of any vmap."""

    layer: WatchedLayer
    argument_shape: tuple[int, ...] | None
    result_shape: tuple[int, ...] | None = None
    operation: str = ""
    """For a State, whether this use is a "get" or a "set"."""


class TooManyCalls(ValueError):
    """The model calls more layers than a diagram can hold."""


class CallMarker:
    """Marks calls. Its `hook` is for `watch_layers`.

    Args:
        goes_on_unhandled: Whether a Random or an Emit that has no handler gets a made-up reply.
        keeps_failed_trace: Whether to hide an error, so that JAX keeps the equations before it.

    Attributes:
        calls: The calls so far. A call's index is the number in the name of its scope.
        error: The error that was hidden, if there was one.
    """

    def __init__(self, *, goes_on_unhandled: bool, keeps_failed_trace: bool) -> None:
        self.goes_on_unhandled = goes_on_unhandled
        self._keeps_failed_trace = keeps_failed_trace
        self.calls: list[MarkedCall] = []
        self.error: Exception | None = None

    def hook(self, layer: WatchedLayer, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Makes one call inside a scope of its own."""
        if self.error is not None:
            raise RuntimeError("The call has failed already.")
        if len(self.calls) == MAX_CALLS:
            raise TooManyCalls(f"This model calls layers over {MAX_CALLS:,} times. Show a part.")
        marked = MarkedCall(layer, _shape_of(args[0]) if args else None)
        if layer.is_request and layer.effect == State.effect:
            marked.operation = kwargs["operation"]
        self.calls.append(marked)

        with jax.named_scope(f"{_SCOPE_PREFIX}{len(self.calls) - 1}"):
            try:
                result = self._call(layer, call, args, kwargs)
            except Exception as error:
                if not self._keeps_failed_trace:
                    raise
                self._mark_failure(error, (args, kwargs))
            if self.error is not None:
                # A scan or a handler around this layer keeps its trace only if it can end well.
                # The first argument is the best guess at a result that it accepts.
                return args[0] if args else None
            marked.result_shape = _shape_of(result)
            return _marked_result(layer, result)

    def _call(self, layer: WatchedLayer, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not layer.is_request:
            return call(*args, **kwargs)
        args = _with_markers(args, Marker.ARGUMENT)
        if self.goes_on_unhandled and layer.handler_path is None:
            if layer.effect == Random.effect:
                return jax.random.key(0)
            if layer.effect == Emit.effect:
                return None
        return call(*args, **kwargs)

    def _mark_failure(self, error: Exception, arguments: Any) -> None:
        # The layers further out mark it too, in case the trace that holds this marker is lost.
        self.error = self.error or error
        _with_markers(jax.tree.leaves(arguments), Marker.ARGUMENT)
        _mark_point(Marker.STOP)


def _shape_of(value: Any) -> tuple[int, ...] | None:
    return getattr(value, "shape", None) if is_tracer(value) else None


def _marked_result(layer: WatchedLayer, result: Any) -> Any:
    if is_tracer(result):
        return mark(result, _MARKER_PREFIX + Marker.RESULT)
    _mark_point(Marker.NO_RESULT)
    if layer.effect:
        return _with_markers(result, Marker.PART_OF_RESULT)
    # The result may hold a mutable object of another library, which must not be built again.
    _with_markers(jax.tree.leaves(result), Marker.PART_OF_RESULT)
    return result


def _with_markers(tree: Any, marker: Marker) -> Any:
    tracers, skeleton = partition(tree, is_tracer)
    return skeleton.combine([mark(tracer, _MARKER_PREFIX + marker) for tracer in tracers])


def _mark_point(marker: Marker) -> None:
    mark(np.zeros((), bool), _MARKER_PREFIX + marker)


def marker_of(equation: Equation) -> Marker | None:
    """Returns the marker that an equation is, or None if it is part of the model."""
    label = marker_label(equation)
    if label and label.startswith(_MARKER_PREFIX):
        return Marker(label.removeprefix(_MARKER_PREFIX))
    return None


def call_number_of(scope_name: str) -> int | None:
    """Returns the index of the call that opened a scope, or None if the model opened it."""
    number = scope_name.removeprefix(_SCOPE_PREFIX)
    return int(number) if number != scope_name else None
