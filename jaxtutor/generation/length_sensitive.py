"""Finds the layers that could tell a KV cache, or filler, from a call on the text alone.

Our own layers learn of positions only through the Transformer's Asks. A layer of the user's may
count them, average over them or pick the last one, and must then see the text exactly as it is.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.effects import Ask, Provide
from jaxtutor.effects.handlers import handler_of, requests_in
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.generation.positionwise import is_positionwise
from jaxtutor.surgery.derivatives import Linearized
from jaxtutor.surgery.observe import Observer, observe
from jaxtutor.surgery.patching import Patch
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.dataflow import Dataflow
from jaxtutor.transformer.model import Transformer, require_transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.node import Node, has_original_call
from jaxtutor.tree.partition import Skeleton, partition
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place

Axes = tuple[tuple[int, ...], ...]
"""For each of some arrays, the axes that are as long as the text."""

LENGTH = "length of the text"
"""The name of the Ask through which an `AtLength` learns how much of its input is not filler."""

_ANSWER_AXES = {"mask": (-2, -1), "positions": (-1,), "slots": (-1,)}


@dataclasses.dataclass(frozen=True)
class SensitiveLayer:
    """A layer that must see the text at its true length. Its axes are None if they are unknown."""

    place: Place
    input_axes: Axes | None = None
    output_axes: Axes | None = None
    can_be_traced: bool = True


def may_be_sensitive(model: Any) -> bool:
    """A quick look, which traces nothing."""
    return any(_suspects(Place(model), require_transformer(model)))


def sensitive_layers(model: Any, prompt: Any, mask: Any) -> list[SensitiveLayer]:
    """The outermost layers not known to treat all positions alike. The model holds no Stack."""
    transformer = require_transformer(model)
    suspects = list(_suspects(Place(model), transformer))
    attention = [place for place in Place(model).walk() if type(place.node) is nn.Attention]
    longer = min(prompt.shape[-1] + 1, transformer.config.context)
    try:
        short, _ = _calls(model, suspects + attention, prompt, mask, longer - 1)
        long, trace = _calls(model, suspects, prompt, mask, longer)
        _, second_trace = _calls(model, suspects, prompt, mask, longer)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # it needs the values
        return [SensitiveLayer(place, can_be_traced=False) for place in suspects]
    except Exception:  # it runs at one length only, and a plain call will say why
        return [SensitiveLayer(place) for place in suspects]
    if _constants_of(trace) != _constants_of(second_trace):
        raise ValueError(
            "A function or layer of yours computes something else each time that it is called, as "
            "it does if it draws from np.random or counts its calls. Generation compiles it, and "
            "would repeat one of those calls. For noise, use fx.Random. For anything else, call "
            "the model in a loop of your own."
        )
    # A cache has room for one call of each attention layer.
    repeated = [place for place in attention if len(short[place]) != 1]
    above_repeated = {above.address for place in repeated for above in place.ancestors()}
    found: list[SensitiveLayer] = []
    for place in suspects:
        if any(above is layer.place for layer in found for above in place.ancestors()):
            continue
        layer = _measured(place, short[place], long[place], longer)
        if place.address in above_repeated or not _is_harmless(layer, short[place]):
            found.append(layer)
    return found


def _suspects(top: Place, transformer: Transformer) -> Iterator[Place]:
    """The layers to examine, parents first. Each is examined without any Attention in it."""
    stack = [(top, False)]
    while stack:
        place, is_covered = stack.pop()
        if type(place.node) is nn.Attention:
            is_covered = False
        elif not is_covered and _is_suspect(place.node, transformer):
            is_covered = True
            yield place
        stack.extend((child, is_covered) for child in reversed(place.children()))


def _is_suspect(node: Any, transformer: Transformer) -> bool:
    if type(node) is nn.Lambda:
        usual = (transformer.config.activation, jax.nn.gelu, jax.nn.relu, jax.nn.silu)
        return not (node.function in usual and runs_only_our_code(node))
    return is_callable(node) and (_goes_by_length(node) or not _declares_kv_cache(node))


def _declares_kv_cache(node: Any) -> bool:
    kind = type(node)
    return issubclass(kind, Node) and kind.supports_kv_cache and has_original_call(kind)


def _goes_by_length(node: Any) -> bool:
    """Whether this is one of our own edits that is tied to the length of the text."""
    if isinstance(node, Provide):
        return any(name in node.values for name in _ANSWER_AXES)
    if not isinstance(node, Patch):
        return isinstance(node, Linearized)
    if node.slots is None:  # outside the Transformer, it can't tell where a token is
        return True
    if not is_array(value := node.patch):
        return not callable(value)
    if node.names[-1:] != ("key",) or (node.has_rows and value.shape[-1] == value.shape[-2]):
        return False
    # Anything but zeros would be spread over the slots that the cache has yet to fill.
    is_zero = not isinstance(value, jax.core.Tracer) and not np.asarray(value).any()
    return not (is_zero and value.shape[-1:] in ((), (1,)))


@dataclasses.dataclass(frozen=True)
class _Call:
    """The shapes that a layer took and gave."""

    arguments: Skeleton
    inputs: list[jax.ShapeDtypeStruct]
    outputs: list[jax.ShapeDtypeStruct]


def _blanks(arrays: list[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]


def _calls(
    model: Any, places: list[Place], prompt: Any, mask: Any, length: int
) -> tuple[dict[Place, list[_Call]], Any]:
    """Traces the model on a text of this length, and returns each layer's calls and the trace."""
    calls: dict[Place, list[_Call]] = {place: [] for place in places}

    def record(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        output = observer.body(*args, **kwargs)
        inputs, arguments = partition((args, kwargs))
        outputs, _ = partition(output)
        calls[observer.label].append(_Call(arguments, _blanks(inputs), _blanks(outputs)))
        return output

    observed = observe(model, {place: place for place in places}, record)
    watched = with_effects_handled(observed, jax.random.key(0))
    shape = (*prompt.shape[:-1], length)
    inputs = [jax.ShapeDtypeStruct(shape, it.dtype) for it in (prompt, mask) if it is not None]
    return calls, jax.make_jaxpr(lambda *inputs: watched(*inputs))(*inputs)


def _constants_of(trace: Any) -> list[bytes]:
    """The numbers that Python or NumPy put into a trace's result. JAX's arrays are left out."""
    flow = Dataflow(trace)
    values = [array.value for step in flow.needed_for(flow.outputs) for array in step.inputs]
    numbers = [value for value in values if not isinstance(value, jax.Array | jax.Ref | None)]
    return [np.asarray(number).tobytes() for number in numbers]


def _measured(place: Place, short: list[_Call], long: list[_Call], length: int) -> SensitiveLayer:
    """Finds a layer's axes of positions, from its calls at `length - 1` and at `length`."""
    if len(short) != 1 or len(long) != 1 or short[0].arguments != long[0].arguments:
        return SensitiveLayer(place)
    input_axes = _growing_axes(short[0].inputs, long[0].inputs, length)
    output_axes = _growing_axes(short[0].outputs, long[0].outputs, length)
    if input_axes is None or output_axes is None:
        return SensitiveLayer(place)
    return SensitiveLayer(place, input_axes, output_axes)


def _growing_axes(short: list[Any], long: list[Any], length: int) -> Axes | None:
    """None if the arrays differ in any other way than by one position."""
    if [array.ndim for array in short] != [array.ndim for array in long]:
        return None
    found = []
    for before, after in zip(short, long, strict=True):
        axes = tuple(axis for axis in range(after.ndim) if before.shape[axis] != after.shape[axis])
        if any((before.shape[axis], after.shape[axis]) != (length - 1, length) for axis in axes):
            return None
        found.append(axes)
    return tuple(found)


def _is_harmless(layer: SensitiveLayer, calls: list[_Call]) -> bool:
    input_axes, place = layer.input_axes, layer.place
    if input_axes is None or any(_goes_by_length(below.node) for below in place.walk()):
        return False
    if any(len(axes) > 1 for axes in input_axes):  # as an attention pattern has
        return False
    [call] = calls
    # Our attention suits a cache. What is in it is examined on its own.
    attention = select(place.node, lambda node: type(node) is nn.Attention, allow_empty=True)
    without_attention = attention.set(nn.Identity())

    def run(*arrays: Any) -> list[Any]:
        args, kwargs = call.arguments.combine(arrays)
        return partition(without_attention(*args, **kwargs))[0]

    def blanks(length: Any) -> list[Any]:
        shapes = [
            [length if axis in axes else size for axis, size in enumerate(blank.shape)]
            for blank, axes in zip(call.inputs, input_axes, strict=True)
        ]
        dtypes = [blank.dtype for blank in call.inputs]
        return list(map(jax.ShapeDtypeStruct, map(tuple, shapes), dtypes))

    return is_positionwise(run, blanks)


class AtLength(nn.Wrapper):
    """Runs its body on the text without its filler, and then puts filler back.

    It holds a copy of the body's code for each of `lengths`, so one program serves them all.
    """

    length: Ask
    asks: dict[str, Ask]  # what the body asks the Transformer about positions
    lengths: tuple[int, ...] = nn.static()
    input_axes: Axes = nn.static()
    output_axes: Axes = nn.static()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs, arguments = partition((args, kwargs))
        answers = {name: ask() for name, ask in self.asks.items()}
        skeletons = []

        def run_at(length: int) -> list[Any]:
            pairs = zip(inputs, self.input_axes, strict=True)
            args, kwargs = arguments.combine([_cut(array, axes, length) for array, axes in pairs])
            told = {name: _cut(answers[name], _ANSWER_AXES[name], length) for name in answers}
            body = Provide(self.body, told) if told else self.body
            outputs, skeleton = partition(body(*args, **kwargs))
            skeletons.append(skeleton)
            pairs = zip(outputs, self.output_axes, strict=True)
            return [self._with_filler(array, axes, length) for array, axes in pairs]

        branches = [lambda length=length: run_at(length) for length in self.lengths]
        outputs = jax.lax.switch(self.length() - self.lengths[0], branches)
        return skeletons[0].combine(outputs)

    def _with_filler(self, array: Any, axes: tuple[int, ...], length: int) -> Any:
        missing = self.lengths[-1] - length
        widths = [(0, missing if axis in axes else 0) for axis in range(array.ndim)]
        # Filler keys must get no attention. Elsewhere zeros could give NaN, so a row is repeated.
        holds_rows = len(axes) == 1 and {len(axes) for axes in self.input_axes} == {1}
        return jnp.pad(array, widths, mode="edge" if holds_rows else "constant")


def _cut(array: Any, axes: tuple[int, ...], length: int) -> Any:
    for axis in axes:
        array = jax.lax.slice_in_dim(array, 0, length, axis=axis)
    return array


def at_lengths(model: Any, layers: list[SensitiveLayer], lengths: range) -> Any:
    """The model for a text of any of these lengths, filled up to the longest. Provide `LENGTH`."""
    by_place = {layer.place: layer for layer in layers}

    def wrap(place: Place, body: Any) -> AtLength:
        layer = by_place[place]
        assert layer.input_axes is not None and layer.output_axes is not None
        asks = {name: Ask(name) for name in _asked_from_outside(place)}
        return AtLength(body, Ask(LENGTH), asks, (*lengths,), layer.input_axes, layer.output_axes)

    return rewrite(model, by_place, wrap)


def _asked_from_outside(layer: Place) -> Iterator[str]:
    for request in requests_in(layer):
        if isinstance(request.node, Ask) and request.node.name in _ANSWER_AXES:
            handler = handler_of(request)
            if handler and len(handler.address) < len(layer.address):
                yield request.node.name
