"""A trace as one flat list of operations, to ask what is computed from what."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

# These only call the jaxpr that they hold, so its operations can stand in their place.
_CALLS = {"jit", "closed_call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call"}


@dataclasses.dataclass(eq=False)
class Array:
    """An array in a trace. Only a constant has a `value`."""

    shape: tuple[Any, ...]
    dtype: Any
    value: Any = None


@dataclasses.dataclass(eq=False)
class Operation:
    """One of JAX's primitives, or one of "scan_input", "scan_output" and "cond_output"."""

    name: str
    settings: dict[str, Any]
    inputs: list[Array]
    outputs: list[Array]
    tracebacks: tuple[Any, ...]  # its own, and those of the calls around it

    def frames(self) -> list[Any]:
        """The Python frames that asked for it, each with a `file_name` and a `function_name`."""
        return [frame for traceback in self.tracebacks if traceback for frame in traceback.frames]


class Dataflow:
    """The operations of a trace in order, with those inside calls, scans and conds among them."""

    def __init__(self, trace: Any) -> None:
        self.operations: list[Operation] = []
        self._tracebacks: list[Any] = []
        self.inputs = [_like(variable) for variable in getattr(trace, "jaxpr", trace).invars]
        self.outputs = self._add(trace, self.inputs)

    def needed_for(self, results: Iterable[Array]) -> list[Operation]:
        """The operations that some results depend on, in order."""
        needed, operations = set(results), []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                operations.append(operation)
        return operations[::-1]

    def sources(self, not_through: str = "") -> dict[Array, frozenset[Array]]:
        """For each input and each computed array, the inputs that it depends on.

        `not_through` names an operation to stop at.
        """
        sources = {array: frozenset([array]) for array in self.inputs}
        for operation in self.operations:
            if operation.name == not_through:
                continue
            found = _union([sources.get(array, frozenset()) for array in operation.inputs])
            sources |= dict.fromkeys(operation.outputs, found)
        return sources

    def _add(self, trace: Any, arguments: Sequence[Array]) -> list[Array]:
        jaxpr = getattr(trace, "jaxpr", trace)
        arrays = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(trace, "consts", ()), strict=True):
            arrays[variable] = _like(variable, value)

        def read(atom: Any) -> Array:
            is_literal = hasattr(atom, "val")
            return _like(atom, atom.val) if is_literal else arrays[atom]

        for equation in jaxpr.eqns:
            self._tracebacks.append(equation.source_info.traceback)
            results = self._add_equation(equation, [read(atom) for atom in equation.invars])
            self._tracebacks.pop()
            arrays.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _add_equation(self, equation: Any, inputs: list[Array]) -> list[Array]:
        name, settings = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._add(
                settings["call_jaxpr" if "call_jaxpr" in settings else "jaxpr"], inputs
            )
        if name == "scan":
            return self._add_scan(equation, inputs)
        if name == "cond":
            index, *operands = inputs
            branches = [self._add(branch, operands) for branch in settings["branches"]]
            return [
                self._join("cond_output", {}, [index, *choices], variable)
                for variable, *choices in zip(equation.outvars, *branches, strict=True)
            ]
        outputs = [_like(variable) for variable in equation.outvars]
        self.operations.append(Operation(name, settings, inputs, outputs, (*self._tracebacks,)))
        return outputs

    def _add_scan(self, equation: Any, inputs: list[Array]) -> list[Array]:
        """Adds the body once. Each result also depends on all that the steps carry."""
        body = equation.params["jaxpr"]
        loop = {name: equation.params[name] for name in ("length", "reverse")}
        arguments = [
            self._join("scan_input", {**loop, "index": index}, [array], variable)
            for index, (array, variable) in enumerate(zip(inputs, body.jaxpr.invars, strict=True))
        ]
        results = list(zip(self._add(body, arguments), equation.outvars, strict=True))
        carried = [array for array, variable in results if len(array.shape) == variable.aval.ndim]
        return [
            self._join("scan_output", loop, [array, *carried], variable)
            for array, variable in results
        ]

    def _join(self, name: str, settings: dict[str, Any], inputs: list[Array], like: Any) -> Array:
        output = _like(like)
        self.operations.append(Operation(name, settings, inputs, [output], (*self._tracebacks,)))
        return output


def _union(sets: list[frozenset[Array]]) -> frozenset[Array]:
    """The largest set itself if it holds the others, so that most operations make no new one."""
    largest = max(sets, key=len, default=frozenset())
    others = [other for other in sets if other is not largest and not other <= largest]
    return largest.union(*others) if others else largest


def _like(atom: Any, value: Any = None) -> Array:
    return Array(getattr(atom.aval, "shape", ()), getattr(atom.aval, "dtype", None), value)


def runs_along(operation: Operation) -> tuple[int, ...]:
    """The axes of its first input whose elements an operation reorders, or sums as it goes."""
    settings = operation.settings
    if operation.name.startswith("cum"):
        return (settings["axis"],)
    match operation.name:
        case "rev":
            return tuple(settings["dimensions"])
        case "sort":
            return (settings["dimension"],)
        case "top_k":
            return (settings["axis"],)
        case "gather":
            numbers = settings["dimension_numbers"]
            return (*numbers.start_index_map, *numbers.collapsed_slice_dims)
        case name if name.startswith("scatter"):
            numbers = settings["dimension_numbers"]
            return (*numbers.scatter_dims_to_operand_dims, *numbers.inserted_window_dims)
    return ()
