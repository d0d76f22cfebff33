"""Traces a call with a probe at each layer's input and output, and runs it layer by layer."""

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.diagram.watching import (
    LayerHook,
    WatchedLayer,
    watch_layers,
    watch_only_root,
)
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.model_input import FlatCall, ModelInput
from jaxtutor.explorer.values.chunks import why_unreadable
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tracing.fingerprint import fingerprint
from jaxtutor.tracing.jax_internals import probes
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES, Jaxpr, constants_of, without_values
from jaxtutor.tree.arrays import is_array, is_inexact, keys_as_integers
from jaxtutor.tree.walk import Place


class CallSite(NamedTuple):
    """A place in the trace where a layer is called. In a loop, one site runs many times.

    Attributes:
        layer: The layer.
        number: How many sites of the same layer come before this one.
    """

    layer: WatchedLayer
    number: int


@dataclasses.dataclass(eq=False, slots=True)
class LayerCall:
    """One call of a layer during a run.

    Attributes:
        site: Where it is in the trace.
        parent: The call that it is made in.
        turn: How many times its site has run before.
        weight_count: How many weights its operations read. It is known once the call returns.
        reads: Which of the trace's reads of weights are its own. That is known then too.
    """

    site: CallSite
    parent: "LayerCall | None"
    turn: int
    weight_count: int = 0
    reads: range = range(0)

    @property
    def layer(self) -> WatchedLayer:
        """The layer that is called."""
        return self.site.layer

    def ancestors(self) -> Iterator["LayerCall"]:
        """Yields the calls around this one, with the innermost first."""
        call = self.parent
        while call:
            yield call
            call = call.parent


class CallEvent(NamedTuple):
    """The start or the end of a call. At its start, `outputs` is None.

    At the end of the whole model, `output_paths` says where each array is in the result.
    """

    call: LayerCall
    inputs: list[Any]
    outputs: list[Any] | None
    output_paths: tuple[str, ...] = ()


class _ProbeLabel(NamedTuple):
    layer: WatchedLayer
    is_output: bool
    paths: tuple[str, ...] = ()


class ProbedCall:
    """Holds the trace of a call. If the call fails, the trace ends at the point of failure.

    Attributes:
        outline: The model's rows.
        error: The type of the error that ends the call early, or None.
        sites: Every site, in order.
        unreadable_sites: The sites that a run can't look into, as those in a `shard_map`.
        dtypes: The floating-point dtypes that the call computes with.
    """

    def __init__(
        self, outline: Outline, model_input: ModelInput, watches_layers: bool = True
    ) -> None:
        self.outline = outline
        first_watch = watch_layers if watches_layers else _watch_root
        call, self._jaxpr, self.error = _trace(outline, model_input, first_watch)
        if self.error:  # it may be only that the model asks for the type of a layer
            tries = (_trace(outline, model_input, watch) for watch in _WATCHING_LESS)
            working = next((trace for trace in tries if not trace.error), None)
            if working:
                call, self._jaxpr, self.error = working
        elif _refuses_its_integers(outline.tree, model_input):
            call, self._jaxpr, self.error = _trace(
                outline, model_input, first_watch, trace_input=False
            )

        values = [*constants_of(self._jaxpr), *call.arrays]
        # A NumPy array is copied, since it may be changed in place.
        self._values: list[Any] = [
            value if isinstance(value, jax.Array) else jnp.array(value) for value in values
        ]

        model_array_count = sum(place.address[0] == 0 for place in call.places)
        listing = probes.ProbeListing(self._jaxpr, model_array_count)
        self.dtypes = listing.dtypes
        self._reads = listing.reads
        self._probes = {listed.position: listed for listed in listing.probes}
        self._sites = _numbered_sites(listing.probes)
        self.sites = list(self._sites.values())
        self.unreadable_sites = {
            site for position, site in self._sites.items() if not self._probes[position].is_readable
        }

    def failure_note(self, subject: str = "The model") -> list[str]:
        """Returns a sentence for a legend if the call ends early, and otherwise nothing."""
        if self.error is None:
            return []
        if issubclass(self.error, NEEDS_VALUES):
            return [f"{subject} can't be traced to its end, so only its start was run."]
        return [f"{subject} fails part-way ({self.error.__name__}), so only its start was run."]

    def weights_read_by(self, call: LayerCall) -> dict[int, Any]:
        """Returns the arrays of the weights that a call has read, by their indices."""
        indices = sorted({self._reads[read] for read in call.reads})
        return {index: self._values[index] for index in indices}

    @functools.cached_property
    def program(self) -> Any:
        """A value that is equal for two calls only if they do the same operations."""
        return fingerprint(without_values(self._jaxpr))

    def is_same_as(self, other: "ProbedCall") -> bool:
        """Returns whether two calls do the same operations on the same numbers."""
        if self.program != other.program:
            return False
        pairs = zip(self._values, other._values, strict=True)
        return all(_is_same_array(first, second) for first, second in pairs)

    def with_rounding_errors(self, size: float) -> "ProbedCall":
        """Returns the call with each number in its weights and its input off by this fraction."""
        moved = copy.copy(self)
        first_array = len(constants_of(self._jaxpr))
        moved._values = [
            probes.LazyInput(functools.partial(_moved_up_or_down, value, size))
            if index >= first_array and is_inexact(value.dtype)
            else value
            for index, value in enumerate(self._values)
        ]
        return moved

    def run(self, on_equation: probes.EquationHook | None = None) -> Iterator[CallEvent]:
        """Runs the call, and yields the start and the end of each layer's call.

        It keeps no array longer than a plain call does. A run that fails sets `error` and ends.
        """
        try:
            yield from self._events(on_equation)
        except probes.TooManySteps:
            raise
        except Exception as error:  # as from a check that the model makes while it runs
            self.error = type(error)

    def _events(self, on_equation: probes.EquationHook | None) -> Iterator[CallEvent]:
        turns: Counter[CallSite] = Counter()
        running: list[tuple[CallEvent, probes.ListedProbe]] = []
        for position, label, arrays in probes.run_in_steps(self._jaxpr, self._values, on_equation):
            probe = self._probes[position]
            if not label.is_output:
                site = self._sites[position]
                parent = running[-1][0].call if running else None
                start = CallEvent(LayerCall(site, parent, turns[site]), arrays, None)
                turns[site] += 1
                running.append((start, probe))
                yield start
                continue
            start, first_probe = running.pop()
            while start.call.layer != label.layer:  # the model has caught the error of a layer
                start, first_probe = running.pop()
            start.call.weight_count = probe.weights_before - first_probe.weights_before
            start.call.reads = range(first_probe.reads_before, probe.reads_before)
            yield start._replace(outputs=arrays, output_paths=label.paths)


_Watched = tuple[Any, ModelInput]
_Watch = Callable[[Outline, ModelInput, LayerHook], _Watched]


class _ProbedTrace(NamedTuple):
    call: FlatCall
    jaxpr: Jaxpr
    error: type[Exception] | None  # the error itself would keep every frame alive


def _refuses_its_integers(model: Any, model_input: ModelInput) -> bool:
    """Returns whether a call fails on token ids or the like. Only a real call checks those."""
    arrays = Place((model_input.args, model_input.kwargs)).arrays()
    if all(is_inexact(place.node.dtype) for place in arrays):
        return False
    try:
        model_input.trace(model)
    except Exception as error:
        return not isinstance(error, NEEDS_VALUES)
    return False


def _watch_root(outline: Outline, model_input: ModelInput, hook: LayerHook) -> _Watched:
    return watch_only_root(outline.tree, hook), model_input


_WATCHING_LESS: tuple[_Watch, ...] = (
    functools.partial(watch_layers, inside_wrappers=False),
    _watch_root,
)


def _trace(
    outline: Outline,
    model_input: ModelInput,
    watch: _Watch,
    trace_input: bool = True,
) -> _ProbedTrace:
    model, watched_input = watch(outline, model_input, _call_between_probes)
    call = watched_input.as_function_of_arrays(model, trace_input=trace_input)
    for array in call.arrays:
        if array.size and (reason := why_unreadable(array)):
            raise ValueError(f"The model can't run, because of one of its arrays. {reason}")
    error_type = None

    def as_far_as_it_goes(*arrays: Any) -> None:
        nonlocal error_type
        try:
            call.function()(*arrays)
        except Exception as error:
            error_type = type(error)

    # By default a GPU multiplies with fewer bits, which would look like a difference.
    with probes.probing(), jax.default_matmul_precision("highest"), jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(as_far_as_it_goes)(*call.array_types)
    return _ProbedTrace(call, jaxpr, error_type)


def _call_between_probes(
    layer: WatchedLayer, call: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    probes.probe(_ProbeLabel(layer, is_output=False), activations_in((args, kwargs)))
    output = call(*args, **kwargs)
    places = _places_of_activations(jnp.asarray(output) if type(output) is float else output)
    paths = () if layer.path else tuple(place.path for place in places)
    probes.probe(_ProbeLabel(layer, is_output=True, paths=paths), [place.node for place in places])
    return output


def activations_in(value: Any) -> list[Any]:
    """Returns the arrays of numbers in a value, without those of a model that it holds."""
    return [place.node for place in _places_of_activations(value)]


def _places_of_activations(value: Any) -> list[Place]:
    places = []
    stack = [Place(value)]
    while stack:
        place = stack.pop()
        if is_array(place.node):
            places.append(place)
        elif not is_layer(place):
            stack.extend(reversed(place.children()))
    return [place for place in places if _holds_numbers(place.node)]


def _holds_numbers(array: Any) -> bool:
    is_number = jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool
    return is_number and array.size > 0 and not isinstance(array, jax.ShapeDtypeStruct)


def _numbered_sites(listed_probes: list[probes.ListedProbe]) -> dict[probes.Position, CallSite]:
    counts: Counter[WatchedLayer] = Counter()
    sites = {}
    for listed in listed_probes:
        layer, is_output, _ = listed.label
        if not is_output:
            sites[listed.position] = CallSite(layer, counts[layer])
            counts[layer] += 1
    return sites


@jax.jit
def _moved_up_or_down(array: jax.Array, fraction: float) -> jax.Array:
    """Moves each number by a fraction of itself. A hash of its index says in which direction."""
    hashes = jnp.arange(array.size, dtype=jnp.uint32).reshape(array.shape) * np.uint32(2654435761)
    goes_up = (hashes ^ (hashes >> 15)) * np.uint32(2246822519) >> 31 == 1
    return array + (jnp.where(goes_up, fraction, -fraction) * array).astype(array.dtype)


def _is_same_array(first: Any, second: Any) -> bool:
    if first is second:
        return True
    first_bytes = np.asarray(keys_as_integers(first)).tobytes()
    return first_bytes == np.asarray(keys_as_integers(second)).tobytes()
