"""The values that layers give in a run."""

from typing import Any, NamedTuple

import numpy as np

from jaxtutor.effects import Emit, Maybe, Refused
from jaxtutor.effects.standalone import RunsOnCopy
from jaxtutor.explorer.row import Row, with_layer_axes
from jaxtutor.explorer.run import Input
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.capture import Capture
from jaxtutor.surgery.observe import Observer, Packed, observe
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.copies import isolated_copy
from jaxtutor.tree.walk import Place


def _emit_output(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    output = observer.body(*args, **kwargs)
    emit = observer.requests
    emit(Packed.pack(output))
    return output


def outputs(model: Any, layers: list[Place], given: Input) -> dict[str, list[Any]]:
    """What each layer returns, by its path, each time that it runs."""
    channel = "explorer"
    watched = observe(model, {layer: layer.path for layer in layers}, _emit_output, Emit(channel))
    spare = given.spare()
    try:
        _, found = Capture(RunsOnCopy(watched, isolated_copy), channel)(*spare.args, **spare.kwargs)
    except Refused as error:
        if "@Observer.requests" not in str(error):
            raise
        raise ValueError(
            "No output can leave a while loop, an ODE solve or a custom derivative."
        ) from None
    calls = {path: it if isinstance(it, list) else [it] for path, it in found.items()}
    return {path: [output for it in calls[path] for output in _if_taken(it)] for path in calls}


def _if_taken(call: Any) -> list[Any]:
    """A branch of a cond that did not run leaves zeros, which must not pass for its output."""
    if not isinstance(call, Maybe):
        return [call.unpack()]
    if call.taken.all():
        return [call.value.unpack()]
    if call.taken.any():
        return [{"zeros_unless_taken": call.value.unpack(), "taken": call.taken}]
    return []


class Part(NamedTuple):
    """One array in an output."""

    label: str
    array: Any
    axes: tuple[str, ...]


def parts_of(calls: list[Any], axes: tuple[str, ...] = (), stacks: int = 0) -> list[Part]:
    """The arrays in some outputs. `axes` are for the first of each."""
    parts = []
    for number, output in enumerate(calls, 1):
        for at in Place(output).walk():
            array = np.asarray(at.node) if isinstance(at.node, int | float) else at.node
            if is_array(array):
                label = " ".join(filter(None, [f"call {number}" * (len(calls) > 1), at.path]))
                names = () if any(at.address) else axes
                parts.append(Part(label, array, with_layer_axes(names, array.ndim, stacks)))
    return parts


def activation(row: Row, model: Any, given: Input, axes: tuple[str, ...]) -> list[Part]:
    place = row.chain[0]
    calls = outputs(model, [place], given).get(place.path, []) if row.parent else [given.to(model)]
    return parts_of(calls, axes, len(stacks_above(place)))
