"""The shape that each layer takes and gives, and the layer where a run fails."""

from collections.abc import Callable
from typing import Any

import jax

from jaxtutor import nn
from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row, brief
from jaxtutor.explorer.run import Input, error_text, observe_layers
from jaxtutor.surgery.axes import output_axes
from jaxtutor.surgery.observe import Hook, Observer
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import type_name


def _blank(value: Any, depth: int = 3) -> Any:
    """A value's shapes, without any tracer."""
    if type(value) is Observer:  # as in the model that a Stateful returns
        return type_name(value.body)
    if is_array(value):
        return jax.ShapeDtypeStruct(value.shape, value.dtype)
    if type(value) in (tuple, list) and depth and len(value) <= 4:
        return tuple(_blank(it, depth - 1) for it in value)
    if type(value) in (dict, tuple, list):
        return f"{type_name(value)} of {len(value)}"
    return brief(value) if isinstance(value, int | float | None) else type_name(value)


def _written(blank: Any, axes: tuple[str, ...] = ()) -> str:
    if isinstance(blank, tuple):
        return f"({', '.join(_written(it, axes if n == 0 else ()) for n, it in enumerate(blank))})"
    return shape_text(blank, axes) if is_array(blank) else blank


class Shapes:
    """What every layer takes and gives in one call, found without computing anything."""

    def __init__(self, outline: Outline, given: Input) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}
        self.error: str | None = None
        self.failed: Row | None = None
        self.note: str | None = None
        model = outline.tree
        watched = observe_layers(outline, _recorder(self._inputs, self._outputs))
        run: Callable[[Any], Any] = given.trace
        error = _error_of(run, watched)
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            # Only a real call tells a model that branches on its values from one that is broken.
            run = given.to
            if not (error := _error_of(run, watched)):
                self.note = (
                    "This model needs values and can't be traced, so it was run for its shapes."
                )
        if error and (own := _error_of(run, model)):  # its message, without our probes in it
            self.error, self.failed = error_text(own), outline.rows[vars(error).get("_row", "")]
            self.failed.mark("failed")
        elif error:
            self.note = "Some shapes are missing: this model does not run with its layers watched."

    def ran(self, row: Row) -> bool:
        return row.id in self._outputs

    def takes(self, row: Row) -> str | None:
        blanks = self._inputs.get(row.id)
        return ", ".join(map(_written, blanks)) if blanks else None

    def gives(self, row: Row) -> str | None:
        return _written(self._outputs[row.id], self.axes(row)) if self.ran(row) else None

    def axes(self, row: Row) -> tuple[str, ...]:
        """The names of the last axes of a layer's output, as far as its shape bears them out."""
        output: Any = self._outputs.get(row.id)
        while isinstance(output, tuple) and output and row.role == "handler":
            output = output[0]
        if not is_array(output):
            return ()
        place, core = row.chain[0], row.chain[0].chain()[-1].node
        if isinstance(core, Transformer):
            return ("seq", "vocab")
        owner = next((up for up in row.ancestors() if isinstance(up.node, Transformer)), None)
        tokens: Any = owner and next(iter(self._inputs.get(owner.id, ())), None)
        if not (owner and is_array(tokens)):
            return core.outputs if isinstance(core, nn.Linear) else axis_names(place)[-1:]
        names = output_axes(place)
        sizes = {"seq": tokens.shape[-1], "width": owner.node.config.width}
        pairs = zip(names[::-1], output.shape[::-1], strict=False)
        fits = len(names) <= output.ndim and all(sizes.get(name, n) == n for name, n in pairs)
        return names if fits else ()


def _error_of(run: Callable[[Any], Any], model: Any) -> Exception | None:
    try:
        run(model)
    except Exception as error:
        return error
    return None


def _recorder(inputs: dict[str, Any], outputs: dict[str, Any]) -> Hook:
    def record(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        row = observer.label
        inputs[row] = [_blank(arg) for arg in args]
        try:
            output = observer.body(*args, **kwargs)
        except Exception as error:
            vars(error).setdefault("_row", row)  # the innermost layer sees it first
            raise
        outputs[row] = _blank(output)
        return output

    return record
