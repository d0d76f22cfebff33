"""Calls a model on the explorer's input: for shapes alone, or for one layer's values."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor import nn
from jaxtutor.effects import Emit, Maybe, Refused
from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row, brief
from jaxtutor.models.capture import Capture, Parcel, is_layer
from jaxtutor.models.patching import output_axes
from jaxtutor.models.transformer import Transformer
from jaxtutor.nn.stack import stacks_above
from jaxtutor.tree.copies import detached
from jaxtutor.tree.layer import Observer
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Place, edited, is_array, rewrite, type_name


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    """What a model is called with."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def to(self, model: Any) -> Any:
        """The result of a call that can't change the model or the input."""
        return self.spare().inside_trace(model)

    def inside_trace(self, model: Any) -> Any:
        model, args, kwargs = detached((model, self.args, self.kwargs))
        return model(*args, **kwargs)

    def spare(self, kinds: Any = (jax.Array, np.ndarray)) -> "Input":
        """With copies of its arrays, for a function that donates them or writes into them."""
        both = self.args, self.kwargs
        arrays = [at for at in Place(both).walk() if isinstance(at.node, kinds)]
        return Input(*edited(both, arrays, lambda _, array: array.copy()))

    def trace(self, model: Any) -> None:
        """Goes through a call without computing anything."""
        staged = self.spare(np.ndarray).staged(model, inputs_too=False)
        jax.eval_shape(staged.function(), *staged.blanks)

    def staged(self, model: Any, *, inputs_too: bool) -> "Staged":
        """Without `inputs_too` the input stays concrete, so that a model can check token ids."""
        whole = {"model": model, "args": self.args, "kwargs": self.kwargs}
        places = [
            at
            for top in Place(whole).children()
            for at in top.walk()
            if is_array(at.node)
            if inputs_too or top.key == "model" or isinstance(at.node, jax.ShapeDtypeStruct)
        ]
        return Staged(whole, places)


@dataclasses.dataclass(frozen=True, eq=False)
class Staged:
    """A call as a function of its arrays, so that no weight becomes a constant in a jaxpr."""

    whole: dict[str, Any]
    places: list[Place]

    @property
    def arrays(self) -> list[Any]:
        return [at.node for at in self.places]

    @property
    def blanks(self) -> list[Any]:
        """Shapes in place of the arrays, which also serve for one that has been donated."""
        return [_stand_in(array) for array in self.arrays]

    def function(self) -> Callable[..., list[Any]]:
        def model(*arrays: Any) -> list[Any]:
            given = dict(zip(self.places, arrays, strict=True))
            whole = rewrite(self.whole, given, lambda at, _: given[at])
            output = Input(whole["args"], whole["kwargs"]).inside_trace(whole["model"])
            return [at.node for at in Place(output).walk() if is_array(at.node)]

        return model


def _stand_in(array: Any) -> jax.ShapeDtypeStruct:
    sharding = None if isinstance(array, jax.core.Tracer) else getattr(array, "sharding", None)
    return jax.ShapeDtypeStruct(
        array.shape,
        jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True),
        sharding=sharding if isinstance(sharding, jax.NamedSharding) else None,
        weak_type=getattr(array, "weak_type", False),
    )


def layer_rows(outline: Outline) -> list[Row]:
    """The rows whose calls can be watched."""
    return [
        row
        for row in outline.rows.values()
        if not row.is_array and is_layer(row.chain[0]) and not inspect.isclass(row.node)
        if not (row.parent and row.parent.is_read_only) and "static" not in row.marks
    ]


class Probe(Observer):
    """Runs its body through `around`, while the model is traced."""

    around: Callable[..., Any] = nn.static(repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.around(lambda: self.body(*args, **kwargs), args)


def probed(outline: Outline, around: Callable[[str], Callable[..., Any]]) -> Any:
    """The model with a Probe on every layer. JAX's caches keep those, so they get only an id."""
    ids = {row.chain[0]: row.id for row in layer_rows(outline)}
    return rewrite(outline.root.chain[0].node, ids, lambda at, it: Probe(it, around(ids[at])))


def _blank(value: Any, depth: int = 3) -> Any:
    """A value's shapes, without any tracer."""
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


def error_text(error: BaseException) -> str:
    notes = [it for it in getattr(error, "__notes__", ()) if "For simplicity, JAX" not in it]
    text = "\n".join([f"{type(error).__name__}: {error}", *notes])
    return text.replace(" Run jt.show(model, input) to see every shape.", "")[:2000]


class Shapes:
    """What every layer takes and gives in one call, found without computing anything."""

    def __init__(self, outline: Outline, given: Input) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}
        self.error: str | None = None
        self.failed: Row | None = None
        self.note: str | None = None
        model = outline.root.chain[0].node
        watched = probed(outline, _recorder(self._inputs, self._outputs))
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
        names, sizes = (
            output_axes(place),
            {"seq": tokens.shape[-1], "width": owner.node.config.width},
        )
        pairs = zip(names[::-1], output.shape[::-1], strict=False)
        fits = len(names) <= output.ndim and all(sizes.get(name, n) == n for name, n in pairs)
        return names if fits else ()


def _error_of(run: Callable[[Any], Any], model: Any) -> Exception | None:
    try:
        run(model)
    except Exception as error:
        return error
    return None


def _recorder(inputs: dict[str, Any], outputs: dict[str, Any]) -> Callable[[str], Any]:
    def around(row: str) -> Callable[..., Any]:
        def record(call: Callable[[], Any], args: tuple[Any, ...]) -> Any:
            inputs[row] = [_blank(arg) for arg in args]
            try:
                output = call()
            except Exception as error:
                vars(error).setdefault("_row", row)  # the innermost layer sees it first
                raise
            outputs[row] = _blank(output)
            return output

        return record

    return around


class Report(Observer):
    """Emits its body's output, even if that holds more than arrays."""

    emit: Emit
    label: str = nn.static(default="output")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = self.body(*args, **kwargs)
        self.emit(Parcel.of(output))
        return output


class Copied(nn.Wrapper):
    """Runs a copy that is made inside the trace, which is the only place NNX lets it change."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Input(args, kwargs).inside_trace(self.body)


def outputs(model: Any, layers: list[Place], given: Input) -> dict[str, list[Any]]:
    """What each layer returns, by its path, each time that it runs."""
    channel = "explorer"
    watched = rewrite(model, layers, lambda at, it: Report(it, Emit(channel), at.path))
    spare = given.spare()
    try:
        _, found = Capture(Copied(watched), channel)(*spare.args, **spare.kwargs)
    except Refused as error:
        if "@Report.emit" not in str(error):
            raise
        raise ValueError(
            "No output can leave a while loop, an ODE solve or a custom derivative."
        ) from None
    calls = {path: it if isinstance(it, list) else [it] for path, it in found.items()}
    return {path: [output for it in calls[path] for output in _if_taken(it)] for path in calls}


def _if_taken(call: Any) -> list[Any]:
    """A branch of a cond that did not run leaves zeros, which must not pass for its output."""
    if not isinstance(call, Maybe):
        return [call.values()]
    if call.taken.all():
        return [call.value.values()]
    return [{"zeros_unless_taken": call.value.values(), "taken": call.taken}] * bool(
        call.taken.any()
    )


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
                names = ("layer",) * stacks * (array.ndim == len(names) + stacks) + names
                parts.append(Part(label, array, names))
    return parts


def activation(row: Row, model: Any, given: Input, axes: tuple[str, ...]) -> list[Part]:
    place = row.chain[0]
    calls = outputs(model, [place], given).get(place.path, []) if row.parent else [given.to(model)]
    return parts_of(calls, axes, len(stacks_above(place)))
