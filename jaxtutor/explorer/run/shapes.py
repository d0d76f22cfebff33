"""Finds the shapes that each layer takes and returns, and the layer in which a call fails."""

from collections.abc import Callable
from typing import Any

import jax

from jaxtutor import nn
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row, short_repr
from jaxtutor.explorer.protocol import RowFlag, RowRole, RunStatus
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.run.observed_layers import observe_every_layer
from jaxtutor.surgery.axes import output_axes
from jaxtutor.surgery.observe import Hook, Observer
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import type_name

ValueType = jax.ShapeDtypeStruct | str | tuple["ValueType", ...]
"""What is kept of a value: an array's shape and dtype, a few words, or a short tuple of those."""

_FAILED_ROW_ATTRIBUTE = "_failed_row"  # set on an exception as it leaves a layer
_MAX_ITEMS_SHOWN = 4


class LayerShapes:
    """Holds what every layer takes and returns in one call. The call is traced, if it can be.

    Attributes:
        error: The text of the error that the call raised, if it failed.
        failed_row: The row of the innermost layer that raised the error.
        note: A remark for the user about how the shapes were found.
    """

    def __init__(self, outline: Outline, model_input: ModelInput) -> None:
        self._inputs: dict[str, list[ValueType]] = {}  # by the id of the layer's row
        self._outputs: dict[str, ValueType] = {}
        self.error: str | None = None
        self.failed_row: Row | None = None
        self.note: str | None = None

        observed = observe_every_layer(outline, _recording_hook(self._inputs, self._outputs))
        call: Callable[[Any], Any] = model_input.trace
        error = _error_from(call, observed)
        if isinstance(error, NEEDS_VALUES):
            # The model may be broken, or may only branch on its values. A real call tells which.
            call = model_input.run
            error = _error_from(call, observed)
            if error is None:
                self.note = (
                    "This model needs values and can't be traced, so it was run for its shapes."
                )
        if error is None:
            return

        # Call the model once more without observers, to get a message that does not mention them.
        own_error = _error_from(call, outline.tree)
        if own_error is None:
            self.note = "Some shapes are missing: this model does not run with its layers watched."
            return
        self.error = error_text(own_error)
        self.failed_row = outline.rows[vars(error).get(_FAILED_ROW_ATTRIBUTE, outline.root.id)]
        self.failed_row.add_flag(RowFlag.FAILED)

    def status(self) -> RunStatus:
        """Returns how the call went."""
        failed_id = self.failed_row.id if self.failed_row else None
        return {"error": self.error, "failedRow": failed_id, "note": self.note}

    def input_text(self, row: Row) -> str | None:
        """Returns the shapes of a layer's positional arguments, or None if none were seen."""
        inputs = self._inputs.get(row.id)
        return ", ".join(_as_text(argument) for argument in inputs) if inputs else None

    def output_text(self, row: Row) -> str | None:
        """Returns the shape of a layer's output, or None if the layer did not return."""
        if row.id not in self._outputs:
            return None
        return _as_text(self._outputs[row.id], self.output_axes(row))

    def output_axes(self, row: Row) -> tuple[str, ...]:
        """Returns the names of the last axes of a layer's output, if they fit its shape."""
        output = self._outputs.get(row.id)
        while isinstance(output, tuple) and output and row.role == RowRole.HANDLER:
            output = output[0]  # a handler returns its body's output first
        if not isinstance(output, jax.ShapeDtypeStruct):
            return ()
        transformer = transformer_around(row)
        match self._inputs.get(transformer.id) if transformer else None:
            case [jax.ShapeDtypeStruct() as tokens, *_] if tokens.ndim:
                return fitting_axes(row, output.shape, token_count=tokens.shape[-1])
        return fitting_axes(row, output.shape, token_count=None)


def transformer_around(row: Row) -> Row | None:
    """Returns the row of the nearest Transformer that a row is in."""
    return next((above for above in row.ancestors() if isinstance(above.node, Transformer)), None)


def fitting_axes(row: Row, shape: tuple[int, ...], token_count: int | None) -> tuple[str, ...]:
    """Returns the names of the last axes of a layer's output, if they fit its shape.

    Args:
        row: The layer's row.
        shape: The shape of its output.
        token_count: The length of the text, if the layer is in a Transformer that ran.
    """
    place = row.outer_place
    layer = place.chain()[-1].node
    if isinstance(layer, Transformer):
        return ("seq", "vocab")
    transformer = transformer_around(row)
    if transformer is None or token_count is None:
        if place.parent and isinstance(place.parent.node, nn.Attention) and axis_names(place):
            return axis_names(place)[-len(shape) :] if shape else ()  # it always has these axes
        return layer.outputs if isinstance(layer, nn.Linear) else axis_names(place)[-1:]

    names = output_axes(place)
    if len(names) > len(shape):
        return ()
    known_sizes = {"seq": token_count, "width": transformer.node.config.width}
    named_sizes = zip(reversed(names), reversed(shape), strict=False)
    names_fit = all(known_sizes.get(name, size) == size for name, size in named_sizes)
    return names if names_fit else ()


def _recording_hook(inputs: dict[str, list[ValueType]], outputs: dict[str, ValueType]) -> Hook:
    """Returns a hook that fills in the two dicts.

    It is not a method, because JAX's caches keep the hook, and must not keep the rows alive.
    """

    def record(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        row_id = observer.label
        inputs[row_id] = [_type_of(argument) for argument in args]
        try:
            output = observer.body(*args, **kwargs)
        except Exception as error:
            vars(error).setdefault(_FAILED_ROW_ATTRIBUTE, row_id)  # the innermost layer is first
            raise
        outputs[row_id] = _type_of(output)
        return output

    return record


def _error_from(call: Callable[[Any], Any], model: Any) -> Exception | None:
    try:
        call(model)
    except Exception as error:
        return error
    return None


def _type_of(value: Any, levels_left: int = 3) -> ValueType:
    """Returns a description of a value that holds no tracer, and so can outlive the trace."""
    if type(value) is Observer:  # as in the model that a Stateful returns
        return type_name(value.body)
    if is_array(value):
        return jax.ShapeDtypeStruct(value.shape, value.dtype)
    if type(value) in (tuple, list) and levels_left and len(value) <= _MAX_ITEMS_SHOWN:
        return tuple(_type_of(item, levels_left - 1) for item in value)
    if type(value) in (dict, tuple, list):
        return f"{type_name(value)} of {len(value)}"
    return short_repr(value) if isinstance(value, int | float | None) else type_name(value)


def _as_text(value_type: ValueType, axes: tuple[str, ...] = ()) -> str:
    """Writes a type as text. In a tuple, the axis names are for the first item."""
    if isinstance(value_type, str):
        return value_type
    if not isinstance(value_type, tuple):
        return shape_text(value_type, axes)
    items = [_as_text(item, axes if index == 0 else ()) for index, item in enumerate(value_type)]
    return f"({', '.join(items)})"
