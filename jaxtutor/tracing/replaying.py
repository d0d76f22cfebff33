"""Speeds up a call that the user repeats without `jax.jit`, and changes no bit of its result.

The first call traces the function, and runs the trace one operation at a time. Later calls with the
same shapes reuse that trace. The trace is compiled once the time saved has paid for that, so a
single call, or a loop over many shapes, is no slower than it would be with nothing kept.

A large model's call with new shapes is compiled at once. One operation at a time, JAX would have to
compile each operation for those shapes, and that takes longer.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tracing.jax_internals import control_flow, jaxprs, products
from jaxtutor.tracing.jax_internals.jaxprs import Atom, Equation, Jaxpr
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.partition import Skeleton, partition

_MAX_TRACES = 128

# Compiling takes about as long as tracing four times, plus a fixed time. In that time, JAX could
# trace about 2000 equations.
_TRACES_PER_COMPILATION = 4
_FIXED_COST_IN_EQUATIONS = 2000
_MOST_SPARE_TRACES = 5
_BYTES_OF_A_LARGE_MODEL = 2**27


class Replayer:
    """Runs one of jaxtutor's own functions, and keeps its recent traces.

    Args:
        function: A pure function. Its arguments must hold none of the user's code, because that
            code would not run again. See `runs_only_our_code`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._recordings: dict[tuple[Skeleton, Hashable], _Recording] = {}  # latest last
        self._lock = threading.Lock()
        # Each call of compiled code saves a trace. A few of those savings are kept, and let the
        # next repeated call compile early. The first compilation gets them in advance.
        self._spare_traces = _MOST_SPARE_TRACES

    def prepare(self, *args: Any) -> Callable[[], Any] | None:
        """Traces the function if it must, and returns a function that computes its result.

        It returns None if an array is traced, or is split over several devices.
        """
        arrays, skeleton = partition(args)
        if not all(_is_in_one_place(array) for array in arrays):
            return None
        types = tuple((array.shape, array.dtype) for array in arrays)
        recording = self._recording_for(skeleton, types)
        if recording.is_compiled:
            self._spare_traces = min(self._spare_traces + 1, _MOST_SPARE_TRACES)
        else:
            equation_count = len(recording.trace(arrays).jaxpr.eqns)
            is_new = recording.call_count == 0 and self._count_recordings(types) == 1
            if is_new and _is_cheaper_as_a_whole(arrays, equation_count):
                recording.is_compiled = True
            else:
                self._compile_if_paid_for(recording, equation_count)
            recording.call_count += 1
        return functools.partial(recording.run, arrays)

    def _compile_if_paid_for(self, recording: "_Recording", equation_count: int) -> None:
        price = _TRACES_PER_COMPILATION + _FIXED_COST_IN_EQUATIONS // (equation_count + 1)
        missing = max(price - recording.call_count, 0)  # each repeated call has saved one trace
        if recording.call_count > 0 and missing <= self._spare_traces:
            self._spare_traces -= missing
            recording.is_compiled = True

    def _count_recordings(self, types: Hashable) -> int:
        """Returns how many of the kept recordings are for arrays of these shapes and dtypes."""
        with self._lock:
            return sum(types == known_types for _, known_types in self._recordings)

    def _recording_for(self, skeleton: Skeleton, types: Hashable) -> "_Recording":
        key = skeleton, types
        with self._lock:
            recording = self._recordings.pop(key, None) or _Recording(self._function, skeleton)
            self._recordings[key] = recording
            if len(self._recordings) > _MAX_TRACES:
                del self._recordings[next(iter(self._recordings))]
        return recording


def _is_cheaper_as_a_whole(arrays: list[Any], equation_count: int) -> bool:
    """Returns whether a model is large, but has so few operations that it compiles quickly."""
    is_large = sum(array.nbytes for array in arrays) >= _BYTES_OF_A_LARGE_MODEL
    return is_large and equation_count <= _FIXED_COST_IN_EQUATIONS


def _is_in_one_place(array: Any) -> bool:
    if is_tracer(array) or isinstance(array, jax.ShapeDtypeStruct):
        return False
    return not isinstance(array, jax.Array) or array.sharding.num_devices == 1


class _Recording:
    """The trace and the compiled code for one structure of arguments, without their arrays.

    JAX's own caches store both, so they follow its settings, such as the precision of products.

    Attributes:
        trace: Takes the arguments' arrays, and returns the function's trace.
        call_count: The number of calls before the trace was compiled.
        is_compiled: Whether calls use compiled code.
    """

    def __init__(self, function: Callable[..., Any], skeleton: Skeleton) -> None:
        trace = jax.jit(lambda arrays: function(*skeleton.combine(arrays))).trace

        def replay(arrays: list[Any]) -> _DistinctOutputs:
            # The barriers keep XLA from fusing operations, which would round them differently. A
            # result would then depend on how many calls had come before it.
            return _evaluate(trace(arrays), arrays, jax.lax.optimization_barrier)

        self.trace = trace
        self.call_count = 0
        self.is_compiled = False
        self._compiled = jax.jit(replay)

    def run(self, arrays: list[Any]) -> Any:
        """Returns the function's result for arguments that hold these arrays."""
        if self.is_compiled:
            return self._compiled(arrays).tree()
        return _evaluate(self.trace(arrays), arrays, lambda value: value).tree()


@functools.partial(jax.tree_util.register_dataclass, data_fields=["arrays"], meta_fields=["layout"])
@dataclasses.dataclass
class _DistinctOutputs:
    """A result in which each array is stored once. Compiled code would copy one that is repeated.

    Attributes:
        arrays: The distinct arrays.
        layout: The result's structure, and the index in `arrays` of each of its leaves.
    """

    arrays: list[Any]
    layout: tuple[Any, tuple[int, ...]]

    def tree(self) -> Any:
        """Returns the result as the function returned it."""
        structure, indices = self.layout
        return structure.unflatten([self.arrays[index] for index in indices])


def _evaluate(
    traced: Any, arrays: Sequence[Any], separate: Callable[[Any], Any]
) -> _DistinctOutputs:
    """Runs a trace on some arrays. Every value between two operations goes through `separate`."""
    jaxpr: Jaxpr = jaxprs.without_values(traced.jaxpr)
    constants = [separate(constant) for constant in jaxprs.constants_of(traced.jaxpr)]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arrays], strict=True))

    def read(atom: Atom) -> Any:
        return separate(jaxprs.literal_value(atom)) if jaxprs.is_literal(atom) else values[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        with jaxprs.context_of(equation):
            outputs = separate(_apply(equation, operands))
        values.update(zip(equation.outvars, outputs, strict=True))

    distinct = {id(atom): atom for atom in jaxpr.outvars}  # by id, as a literal can't be hashed
    index_of = {atom_id: index for index, atom_id in enumerate(distinct)}
    indices = tuple(index_of[id(atom)] for atom in jaxpr.outvars)
    results = [jnp.asarray(read(atom)) for atom in distinct.values()]
    return _DistinctOutputs(results, (jax.tree.structure(traced.out_info), indices))


def _apply(equation: Equation, operands: list[Any]) -> list[Any]:
    if products.copies_its_weight(equation):
        return products.apply_with_merged_axes(equation, operands)
    if control_flow.is_compiled_for_each_jaxpr(equation) and jaxprs.is_eager():
        # `Retraced` shares the compiled code of an equal loop in another trace.
        return list(Retraced(functools.partial(jaxprs.apply_equation, equation))(operands))
    return jaxprs.apply_equation(equation, operands)
