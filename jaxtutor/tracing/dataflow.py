"""Turns a trace into one flat list of operations, to find out what is computed from what."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from jaxtutor.tracing.jax_internals import control_flow, jaxprs
from jaxtutor.tracing.jax_internals.control_flow import CondEquation, ScanEquation
from jaxtutor.tracing.jax_internals.jaxprs import Atom, Equation, Jaxpr
from jaxtutor.tracing.jax_internals.primitive_names import (
    COND_OUTPUT,
    SCAN_INPUT,
    SCAN_OUTPUT,
    axes_run_along,
)


@dataclasses.dataclass(eq=False)
class Array:
    """An array in a trace. Only a constant has a `value`."""

    shape: tuple[Any, ...]
    dtype: Any
    value: Any = None


@dataclasses.dataclass(eq=False)
class Operation:
    """One step of a trace.

    Attributes:
        name: The name of one of JAX's primitives. It can also be "scan_input", "scan_output" or
            "cond_output", which mark where an array enters or leaves a scan or a cond.
        settings: The primitive's parameters, such as the axes of a sum.
        inputs: The arrays that it reads.
        outputs: The arrays that it makes.
        tracebacks: The call stack that made it, after those of the jits and scans around it.
    """

    name: str
    settings: dict[str, Any]
    inputs: list[Array]
    outputs: list[Array]
    tracebacks: tuple[Any, ...]

    def frames(self) -> list[Any]:
        """Returns the Python frames that made it. Each has a `file_name` and a `function_name`."""
        return [frame for traceback in self.tracebacks if traceback for frame in traceback.frames]


class Dataflow:
    """The operations of a trace, including those inside its calls, scans and conds.

    Attributes:
        inputs: The arrays that the trace takes.
        operations: All operations, in the order in which they run.
        outputs: The arrays that the trace returns.
    """

    def __init__(self, trace: Jaxpr) -> None:
        self.operations: list[Operation] = []
        self._open_tracebacks: list[Any] = []  # those of the equations that are being added
        self.inputs = [_array_like(variable) for variable in jaxprs.without_values(trace).invars]
        self.outputs = self._add_jaxpr(trace, self.inputs)

    def needed_for(self, results: Iterable[Array]) -> list[Operation]:
        """Returns the operations that some results depend on, in the order in which they run."""
        needed_arrays = set(results)
        needed_operations = []
        for operation in reversed(self.operations):
            if needed_arrays.intersection(operation.outputs):
                needed_arrays.update(operation.inputs)
                needed_operations.append(operation)
        return needed_operations[::-1]

    def sources(self, not_through: str = "") -> dict[Array, frozenset[Array]]:
        """Returns, for each input and each computed array, the trace's inputs that it depends on.

        Args:
            not_through: The name of an operation whose outputs count as depending on nothing.
        """
        sources = {array: frozenset([array]) for array in self.inputs}
        for operation in self.operations:
            if operation.name == not_through:
                continue
            found = _union([sources.get(array, frozenset()) for array in operation.inputs])
            for output in operation.outputs:
                sources[output] = found
        return sources

    def _add_jaxpr(self, trace: Jaxpr, arguments: Sequence[Array]) -> list[Array]:
        """Adds the operations of a jaxpr, and returns its outputs."""
        jaxpr = jaxprs.without_values(trace)
        arrays = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, jaxprs.constants_of(trace), strict=True):
            arrays[variable] = _array_like(variable, value)

        def read(atom: Atom) -> Array:
            if jaxprs.is_literal(atom):
                return _array_like(atom, jaxprs.literal_value(atom))
            return arrays[atom]

        for equation in jaxpr.eqns:
            self._open_tracebacks.append(jaxprs.traceback_of(equation))
            outputs = self._add_equation(equation, [read(atom) for atom in equation.invars])
            self._open_tracebacks.pop()
            arrays.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _add_equation(self, equation: Equation, inputs: list[Array]) -> list[Array]:
        body = control_flow.called_jaxpr(equation)
        if body is not None:
            return self._add_jaxpr(body, inputs)
        match control_flow.read_control_flow(equation):
            case ScanEquation() as scan:
                return self._add_scan(scan, inputs, equation.outvars)
            case CondEquation() as cond:
                return self._add_cond(cond, inputs, equation.outvars)
        name = jaxprs.primitive_name(equation)
        return self._add_operation(name, equation.params, inputs, equation.outvars)

    def _add_scan(
        self, scan: ScanEquation, inputs: list[Array], output_variables: Sequence[Atom]
    ) -> list[Array]:
        """Adds the body once. Every output also depends on all the carries, from earlier steps."""
        settings = {"length": scan.length, "reverse": scan.reverse}
        body_variables = jaxprs.without_values(scan.body).invars
        body_inputs = []
        for index, (array, variable) in enumerate(zip(inputs, body_variables, strict=True)):
            input_settings = {**settings, "index": index}
            body_inputs += self._add_operation(SCAN_INPUT, input_settings, [array], [variable])

        body_outputs = self._add_jaxpr(scan.body, body_inputs)
        carries = body_outputs[: scan.carry_count]
        outputs = []
        for array, variable in zip(body_outputs, output_variables, strict=True):
            outputs += self._add_operation(SCAN_OUTPUT, settings, [array, *carries], [variable])
        return outputs

    def _add_cond(
        self, cond: CondEquation, inputs: list[Array], output_variables: Sequence[Atom]
    ) -> list[Array]:
        """Adds all branches. An output depends on the index, and on that output of each branch."""
        index, *operands = inputs
        branch_outputs = [self._add_jaxpr(branch, operands) for branch in cond.branches]
        outputs = []
        for variable, *choices in zip(output_variables, *branch_outputs, strict=True):
            outputs += self._add_operation(COND_OUTPUT, {}, [index, *choices], [variable])
        return outputs

    def _add_operation(
        self,
        name: str,
        settings: dict[str, Any],
        inputs: list[Array],
        output_variables: Sequence[Atom],
    ) -> list[Array]:
        outputs = [_array_like(variable) for variable in output_variables]
        tracebacks = tuple(self._open_tracebacks)
        self.operations.append(Operation(name, settings, inputs, outputs, tracebacks))
        return outputs


def _union(sets: list[frozenset[Array]]) -> frozenset[Array]:
    """Returns the union. To save time, that is the largest set itself if it holds the others."""
    largest = max(sets, key=len, default=frozenset())
    others = [other for other in sets if other is not largest and not other <= largest]
    return largest.union(*others) if others else largest


def _array_like(atom: Atom, value: Any = None) -> Array:
    shape = getattr(atom.aval, "shape", ())
    dtype = getattr(atom.aval, "dtype", None)
    return Array(shape, dtype, value)


def runs_along(operation: Operation) -> tuple[int, ...]:
    """Returns the axes of its first input along which an operation moves or accumulates values."""
    return axes_run_along(operation.name, operation.settings)
