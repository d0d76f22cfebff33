"""Marks arrays in a trace, and runs the trace in steps to read them.

A probe is an equation that takes some arrays and does nothing. `run_in_steps` goes through the
equations one by one, and stops at each probe. It runs a `scan` or a `cond` as a Python loop or an
`if`, so it reaches the probes in those too. It drops each array after its last use.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxtutor.tracing.jax_internals import control_flow, costs, jaxprs
from jaxtutor.tracing.jax_internals.jaxprs import Atom, Equation, Jaxpr
from jaxtutor.tracing.jax_internals.new_primitive import side_effects

MAX_STEPS = 1_000_000
"""The most equations that one run may go through. Each turn of a loop counts anew."""

Position = tuple[int, ...]
"""Where an equation is. It has an equation's index and then a body's index, for each level."""

_probe = core.Primitive("probe")
_probe.multiple_results = True
_is_probing = jax.make_user_context(False)


def probe(label: Hashable, arrays: Sequence[Any]) -> None:
    """Marks some arrays in the current trace. Under a vmap, they get its axis as their first."""
    _probe.bind(*arrays, label=label)


def probing() -> contextlib.AbstractContextManager[Any]:
    """Returns a context to trace in, so that JAX reuses no earlier trace that has no probes."""
    return _is_probing(True)


def _probe_all_lanes(arrays: Any, axes: Any, *, label: Hashable) -> tuple[list[Any], list[Any]]:
    pairs = zip(arrays, axes, strict=True)
    probe(label, [array if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in pairs])
    return [], []


def _probe_primals(primals: Any, _tangents: Any, *, label: Hashable) -> tuple[list[Any], list[Any]]:
    probe(label, primals)
    return [], []


_probe.def_effectful_abstract_eval(lambda *_, label: ([], side_effects()))
_probe.def_impl(lambda *_, label: [])
mlir.register_lowering(_probe, lambda *_, label: [])
batching.primitive_batchers[_probe] = _probe_all_lanes
ad.primitive_jvps[_probe] = _probe_primals


class ListedProbe(NamedTuple):
    """A probe as it stands in a jaxpr.

    Attributes:
        position: Where it is.
        label: What `probe` was given.
        is_readable: False if `run_in_steps` can't reach it, as inside a `shard_map`.
        weights_before: How many weights the equations before it read, with each read counted.
        reads_before: How many items of `ProbeListing.reads` are from those equations.
    """

    position: Position
    label: Any
    is_readable: bool
    weights_before: int
    reads_before: int


_WeightSources = dict[Atom, set[int]]
"""For each variable that only rearranges weights, the indices of those weights."""


class ProbeListing:
    """Lists the probes of a jaxpr in order, without running it.

    Args:
        jaxpr: The jaxpr.
        weight_count: How many of its first inputs are weights. Its constants count as weights too.

    Attributes:
        probes: The probes.
        dtypes: The dtype of each floating-point array that an equation reads.
        reads: For each read of a weight, its index among the jaxpr's constants and inputs.
    """

    def __init__(self, jaxpr: Jaxpr, weight_count: int) -> None:
        self.probes: list[ListedProbe] = []
        self.dtypes: set[Any] = set()
        self.reads: list[int] = []
        self._weights_read = 0
        jaxpr = jaxprs.without_values(jaxpr)
        variables = [*jaxpr.constvars, *jaxpr.invars[:weight_count]]
        weights: _WeightSources = {atom: {index} for index, atom in enumerate(variables)}
        self._add(jaxpr, weights, (), is_readable=True)

    def _add(
        self, jaxpr: Jaxpr, weights: _WeightSources, start: Position, is_readable: bool
    ) -> None:
        for index, equation in enumerate(jaxpr.eqns):
            position = (*start, index)
            if equation.primitive is _probe:
                label = equation.params["label"]
                counts = self._weights_read, len(self.reads)
                self.probes.append(ListedProbe(position, label, is_readable, *counts))
                continue
            sources = [
                set() if jaxprs.is_literal(atom) else weights.get(atom, set())
                for atom in equation.invars
            ]
            bodies = _bodies(equation)
            for number, body in enumerate(bodies):
                # A body's inputs are the equation's last ones. A `cond` has its index before them.
                pairs = zip(reversed(body.invars), reversed(sources), strict=False)
                inner_weights = {variable: source for variable, source in pairs if source}
                can_enter = is_readable and _can_enter(equation)
                self._add(body, inner_weights, (*position, number), can_enter)
            if costs.is_free(equation) and any(sources):
                weights.update(dict.fromkeys(equation.outvars, set().union(*sources)))
            elif not bodies:
                self._count_reads(equation, sources)

    def _count_reads(self, equation: Equation, sources: list[set[int]]) -> None:
        for atom, source in zip(equation.invars, sources, strict=True):
            aval: Any = atom.aval
            if hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jnp.inexact):
                self.dtypes.add(aval.dtype)
                self._weights_read += aval.size if source else 0
                self.reads += source


def _bodies(equation: Equation) -> list[Jaxpr]:
    match control_flow.read_control_flow(equation):
        case control_flow.WhileEquation() as loop:
            return [jaxprs.without_values(loop.condition), jaxprs.without_values(loop.body)]
    return costs.bodies_of(equation)


def _can_enter(equation: Equation) -> bool:
    """Returns whether Python can do what an equation does with its bodies."""
    match control_flow.read_control_flow(equation):
        case control_flow.WhileEquation() as loop:
            return not loop.has_mapped_condition
        case control_flow.ScanEquation() as scan:
            return scan.length > 0
        case control_flow.CondEquation():
            return True
    return control_flow.called_jaxpr(equation) is not None


class ReachedProbe(NamedTuple):
    """A probe that a run has come to, with its arrays."""

    position: Position
    label: Any
    arrays: list[Any]


class TooManySteps(ValueError):
    """Raised for a run that would go through more than `MAX_STEPS` equations."""

    def __init__(self) -> None:
        super().__init__(
            f"This call does more than {MAX_STEPS:,} operations, which is too many to watch. "
            "Give a shorter input, or show a part of the model."
        )


EquationHook = Callable[[Equation, list[Any]], None]
"""A function that is given an equation and its outputs."""

_Steps = Generator[ReachedProbe, None, list[Any]]


class LazyInput(NamedTuple):
    """An input that is made each time that it is read, so that it takes memory only then."""

    make: Callable[[], Any]


def run_in_steps(
    jaxpr: Jaxpr, inputs: Sequence[Any], on_equation: EquationHook | None = None
) -> Iterator[ReachedProbe]:
    """Runs a jaxpr, and yields each probe when the run comes to it.

    Args:
        jaxpr: The jaxpr.
        inputs: The values of its constants, and then of its inputs. None of them is donated.
        on_equation: It is called after each equation that has no probe in it.
    """
    run = _SteppedRun(on_equation)
    jaxpr = jaxprs.without_values(jaxpr)
    if run.least_steps(jaxpr) > MAX_STEPS:
        raise TooManySteps
    yield from run.jaxpr(jaxpr, inputs, ())


class _SteppedRun:
    """Holds what one run has found out about its jaxprs. Its generators return the outputs."""

    def __init__(self, on_equation: EquationHook | None) -> None:
        self._on_equation = on_equation
        self._step_count = 0
        self._has_probes = functools.cache(self._find_probes)
        self._last_reads = functools.cache(_last_reads)

    def least_steps(self, jaxpr: Jaxpr) -> int:
        """Returns the number of equations that a run is sure to go through."""
        total = len(jaxpr.eqns)
        for equation in jaxpr.eqns:
            if self._should_enter(equation):
                steps_of_body = min(self.least_steps(body) for body in _bodies(equation))
                total += costs.runs_of_body(equation) * steps_of_body
        return total

    def jaxpr(self, jaxpr: Jaxpr, inputs: Sequence[Any], start: Position) -> _Steps:
        """Runs a jaxpr."""
        variables = [*jaxpr.constvars, *jaxpr.invars]
        values = dict(zip(variables, inputs, strict=True))
        last_reads = self._last_reads(jaxpr)

        def read(atom: Atom) -> Any:
            value = jaxprs.literal_value(atom) if jaxprs.is_literal(atom) else values[atom]
            return value.make() if isinstance(value, LazyInput) else value

        for index, equation in enumerate(jaxpr.eqns):
            operands = [read(atom) for atom in equation.invars]
            outputs = yield from self._equation(equation, operands, (*start, index))
            values.update(zip(equation.outvars, outputs, strict=True))
            for atom in (*equation.invars, *equation.outvars):
                if not jaxprs.is_literal(atom) and last_reads.get(atom, index) == index:
                    values.pop(atom, None)
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Equation, inputs: list[Any], position: Position) -> _Steps:
        self._step_count += 1
        if self._step_count > MAX_STEPS:
            raise TooManySteps
        if equation.primitive is _probe:
            yield ReachedProbe(position, equation.params["label"], inputs)
            return []
        if not self._should_enter(equation):
            with jaxprs.context_of(equation):
                outputs = jaxprs.apply_equation(equation, inputs)
            if self._on_equation:
                self._on_equation(equation, outputs)
            return outputs

        match control_flow.read_control_flow(equation):
            case control_flow.ScanEquation() as scan:
                return (yield from self._scan(scan, inputs, position))
            case control_flow.WhileEquation() as loop:
                return (yield from self._while(loop, inputs, position))
            case control_flow.CondEquation(branches):
                number = min(max(int(inputs[0]), 0), len(branches) - 1)
                return (yield from self._body(branches[number], inputs[1:], (*position, number)))
        return (yield from self._body(control_flow.called_jaxpr(equation), inputs, (*position, 0)))

    def _body(self, body: Jaxpr, inputs: list[Any], start: Position) -> _Steps:
        return self.jaxpr(jaxprs.without_values(body), [*jaxprs.constants_of(body), *inputs], start)

    def _scan(self, scan: control_flow.ScanEquation, inputs: list[Any], at: Position) -> _Steps:
        constants, carry, scanned = scan.split_inputs(inputs)
        turns = range(scan.length)
        outputs_by_turn = {}
        for turn in reversed(turns) if scan.reverse else turns:
            slices = [_slice_at(array, turn) for array in scanned]
            outputs = yield from self._body(scan.body, [*constants, *carry, *slices], (*at, 0))
            carry = outputs[: scan.carry_count]
            outputs_by_turn[turn] = outputs[scan.carry_count :]
        to_stack = zip(*(outputs_by_turn[turn] for turn in turns), strict=True)
        return [*carry, *(jnp.stack(arrays) for arrays in to_stack)]

    def _while(self, loop: control_flow.WhileEquation, inputs: list[Any], at: Position) -> _Steps:
        condition_constants, body_constants, carry = loop.split_inputs(inputs)
        while True:
            condition_inputs = [*condition_constants, *carry]
            [goes_on] = yield from self._body(loop.condition, condition_inputs, (*at, 0))
            if not goes_on:
                return carry
            carry = yield from self._body(loop.body, [*body_constants, *carry], (*at, 1))

    def _should_enter(self, equation: Equation) -> bool:
        """Returns whether to run an equation's bodies in steps, which is slower."""
        call = control_flow.read_control_flow(equation)
        if isinstance(call, control_flow.JitEquation) and call.donated_inputs:
            return True
        return _can_enter(equation) and any(self._has_probes(body) for body in _bodies(equation))

    def _find_probes(self, jaxpr: Jaxpr) -> bool:
        return any(
            equation.primitive is _probe
            or any(self._has_probes(body) for body in _bodies(equation))
            for equation in jaxpr.eqns
        )


@jax.jit
def _slice_at(array: jax.Array, index: int) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False)


def _last_reads(jaxpr: Jaxpr) -> dict[Atom, int]:
    """Returns for each variable the index of the last equation that reads it."""
    readers = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
    return {
        atom: index
        for index, atoms in enumerate(readers)
        for atom in atoms
        if not jaxprs.is_literal(atom)
    }
