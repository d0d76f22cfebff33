"""Runs the model to get the outputs of some of its layers."""

from typing import Any, NamedTuple

import numpy as np

from jaxtutor.effects import Emit, Maybe, Refused
from jaxtutor.effects.standalone import RunsOnCopy
from jaxtutor.explorer.outline.row import Row, with_layer_axes
from jaxtutor.explorer.run.faithfulness import is_changed_by, only_call
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.nn.stack import stack_axis_names
from jaxtutor.surgery.capture import Capture
from jaxtutor.surgery.observe import Observer, Packed, observe
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.copies import isolated_copy
from jaxtutor.tree.errors import location_of
from jaxtutor.tree.walk import Place

_CHANNEL = "explorer"


class OutputArray(NamedTuple):
    """One array in a layer's output, with a label for it and the names of its last axes."""

    label: str
    array: Any
    axes: tuple[str, ...]


def activation_of(
    row: Row, model: Any, model_input: ModelInput, axes: tuple[str, ...]
) -> list[OutputArray]:
    """Runs the model, and returns the arrays in the output of one layer.

    Args:
        row: The layer's row. The root stands for the whole model.
        model: The model.
        model_input: What to call it with.
        axes: The names of the last axes of the layer's output.
    """
    place = row.outer_place
    if row.parent is None:
        outputs = [model_input.run(model)]
    else:
        outputs = layer_outputs(model, [place], model_input).get(place.path, [])
    return arrays_in_outputs(outputs, axes, stack_axis_names(place))


def layer_outputs(model: Any, layers: list[Place], model_input: ModelInput) -> dict[str, list[Any]]:
    """Runs the model, and returns, by each layer's path, its output from each of its calls."""
    paths = {layer: layer.path for layer in layers}
    if is_changed_by(lambda: (observe(model, paths, only_call), model_input), model, model_input):
        raise ValueError(
            "This model computes something else when that layer is watched, so its output can't "
            "be shown. Does the model test the layer with `type` or `is`? Use `isinstance`."
        )
    observed = observe(model, paths, _emit_output, Emit(_CHANNEL))
    capturing = Capture(RunsOnCopy(observed, isolated_copy), _CHANNEL)
    copy = model_input.with_copied_arrays()
    try:
        _, captured = capturing(*copy.args, **copy.kwargs)
    except Refused as error:
        if not _is_about_observer(error):
            raise
        raise ValueError(
            "No output can leave a while loop, an ODE solve or a custom derivative."
        ) from None

    outputs = {}
    for path, emitted in captured.items():
        calls = emitted if isinstance(emitted, list) else [emitted]
        outputs[path] = [_unpack(call) for call in calls if _has_run(call)]
    return outputs


def _emit_output(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    output = observer.body(*args, **kwargs)
    emit = observer.requests
    emit(Packed.pack(output))
    return output


def _is_about_observer(error: Refused) -> bool:
    """Returns whether the refused request is an observer's, and not one of the model's own."""
    location = location_of(error)
    if location is None:
        return False
    request = Place(location.anchor).at(location.address)
    return request.parent is not None and type(request.parent.node) is Observer


def _has_run(call: Packed | Maybe) -> bool:
    """Returns false for a call in a branch of a `cond` that was not taken. That emits zeros."""
    return not isinstance(call, Maybe) or bool(call.taken.any())


def _unpack(call: Packed | Maybe) -> Any:
    if not isinstance(call, Maybe):
        return call.unpack()
    if call.taken.all():
        return call.value.unpack()
    # Under a scan or a vmap, the branch may be taken for only some of the stacked values.
    return {"zeros_unless_taken": call.value.unpack(), "taken": call.taken}


def arrays_in_outputs(
    outputs: list[Any], axes: tuple[str, ...] = (), stack_names: tuple[str, ...] = ()
) -> list[OutputArray]:
    """Returns the arrays and the numbers in a layer's outputs.

    Args:
        outputs: The output of each call of the layer.
        axes: The names of the last axes of the first array in each output.
        stack_names: The names of the leading axes, one for each Stack that the layer is in.
    """
    arrays = []
    for call_number, output in enumerate(outputs, start=1):
        for place in Place(output).walk():
            array = np.asarray(place.node) if isinstance(place.node, int | float) else place.node
            if not is_array(array):
                continue
            label = f"call {call_number} {place.path}".strip() if len(outputs) > 1 else place.path
            is_first = all(index == 0 for index in place.address)
            names = with_layer_axes(axes if is_first else (), array.ndim, stack_names)
            arrays.append(OutputArray(label, array, names))
    return arrays
