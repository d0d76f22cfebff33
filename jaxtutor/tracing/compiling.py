"""Compiles the functions that the tools run, so that none is out of date or compiled twice.

`jax.jit` traces a function once, and reuses that trace while the arguments keep their shapes. So it
does not notice when a variable that a hook reads has changed, or a class has been defined again.
If a model holds any of the user's code, we therefore trace it again for each job, such as one call
of `jt.generate`. Tracing is much faster than compiling, and equal traces share their compiled code.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxtutor.tracing.fingerprint import fingerprint
from jaxtutor.tracing.jax_internals.jaxprs import Jaxpr, has_own_derivative_rule
from jaxtutor.tree import registry
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.node import Node, has_original_call
from jaxtutor.tree.partition import partition

_MAX_SHARED_PROGRAMS = 64

# The compiled code of recent traces, by their fingerprints. The least recently used comes first.
_shared_programs: dict[Hashable, Callable[..., Any]] = {}


def compiled_for(
    model: Any, function: Callable[..., Any], donate: tuple[int, ...] = ()
) -> Callable[..., Any]:
    """Compiles one of jaxtutor's own functions, for one job.

    Args:
        model: The model that the function will be given during the job.
        function: The function.
        donate: The positions of the arguments whose memory the function may reuse.

    Returns:
        The compiled function. It is a plain `jax.jit` if the model holds none of the user's code.
        That saves tracing it again, which takes a second for GPT-2.
    """
    if runs_only_our_code(model):
        return _jitted(function, donate)
    return Retraced(function, donate)


@functools.cache
def _jitted(function: Callable[..., Any], donate: tuple[int, ...]) -> Callable[..., Any]:
    return jax.jit(function, donate_argnums=donate)


def runs_only_our_code(tree: Any) -> bool:
    """Returns whether a tree holds only data, jaxtutor's own classes and known pure functions.

    What such a tree computes depends only on its structure and its arrays.
    """
    known_function_ids = {id(function) for function in registry.known_functions().values()}
    stack = [tree]
    while stack:
        value = stack.pop()
        value_class = type(value)
        if value is None or value_class in (bool, int, float, str):
            continue
        if value_class in (list, tuple):
            stack.extend(value)
        elif value_class is dict:
            stack.extend(value.values())
        elif dataclasses.is_dataclass(value_class) and _is_our_unchanged_class(value_class):
            stack.extend(vars(value).values())
        elif not is_array(value) and id(value) not in known_function_ids:
            return False
    return True


def _is_our_unchanged_class(cls: type) -> bool:
    """Returns whether jaxtutor defines a class, and nobody has replaced its `__call__`."""
    if not registry.is_ours(cls):
        return False
    return has_original_call(cls) if issubclass(cls, Node) else True


class Retraced:
    """Works like a new `jax.jit(function)`, but reuses the compiled code of any equal trace.

    Make one for each job. It traces the function at its first call, and again for arguments of
    other shapes. Leaves that are not arrays stay as they are, in the arguments and in the result.

    Args:
        function: The function to compile.
        donate: The positions of the arguments whose memory the function may reuse.
    """

    def __init__(self, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> None:
        self._function = function
        self._donate = donate
        self._compiled_by_signature: list[tuple[Any, Callable[[list[Any]], Any]]] = []

    def __call__(self, *args: Any) -> Any:
        if jax.config.jax_disable_jit:
            return self._function(*args)
        arrays, skeleton = partition(args)
        signature = skeleton, [jax.typeof(array) for array in arrays]
        for known_signature, compiled in self._compiled_by_signature:
            if known_signature == signature:
                return compiled(arrays)
        compiled = self._trace_and_compile(args)
        self._compiled_by_signature.append((signature, compiled))
        return compiled(arrays)

    def _trace_and_compile(self, args: tuple[Any, ...]) -> Callable[[list[Any]], Any]:
        """Returns a function that takes the arrays of such arguments, and gives the result."""
        arrays, skeleton = partition(args)
        result_skeleton: Any = None

        def on_arrays(*arrays: Any) -> list[Any]:
            nonlocal result_skeleton
            result = self._function(*skeleton.combine(arrays))
            result_arrays, result_skeleton = partition(result)
            return result_arrays

        name = getattr(self._function, "__name__", "program")
        on_arrays.__name__ = name
        trace = jax.make_jaxpr(on_arrays)(*arrays)
        constants = list(trace.consts)

        is_transformed = any(is_tracer(value) for value in [*constants, *arrays])
        if not is_transformed:
            donated = self._donated_positions(args, offset=len(constants))
            program = _shared_program(trace, name, donated)
        elif trace.effects or has_own_derivative_rule(trace.jaxpr):
            # The transformation around this call may need something that no fingerprint covers.
            program = _new_program(trace, name, donated=())
        else:
            program = _shared_program(trace, name, donated=())
        return lambda arrays: result_skeleton.combine(program(*constants, *arrays))

    def _donated_positions(self, args: tuple[Any, ...], offset: int) -> tuple[int, ...]:
        """Returns where the donated arrays are in the flat list of arrays, plus an offset."""
        positions: list[int] = []
        start = offset
        for index, argument in enumerate(args):
            arrays, _ = partition(argument)
            if index in self._donate:
                positions.extend(range(start, start + len(arrays)))
            start += len(arrays)
        return tuple(positions)


def _shared_program(trace: Jaxpr, name: str, donated: tuple[int, ...]) -> Callable[..., Any]:
    """Does what `_new_program` does, but reuses the program of an equal trace if there is one."""
    key = fingerprint(trace.jaxpr), has_own_derivative_rule(trace.jaxpr), donated
    program = _shared_programs.pop(key, None)
    if program is None:
        program = _new_program(_constants_as_inputs(trace), name, donated)
    _shared_programs[key] = program
    if len(_shared_programs) > _MAX_SHARED_PROGRAMS:
        least_recently_used = next(iter(_shared_programs))
        del _shared_programs[least_recently_used]
    return program


def _new_program(trace: Jaxpr, name: str, donated: tuple[int, ...]) -> Callable[..., Any]:
    """Returns a jitted function that takes a trace's constants and inputs, and runs the trace."""
    evaluate = _as_function(trace)
    evaluate.__name__ = name
    return jax.jit(evaluate, donate_argnums=donated)


def _constants_as_inputs(trace: Jaxpr) -> Jaxpr:
    """Returns the trace with its constants as its first inputs, so that no cache keeps them."""
    variables = [*trace.jaxpr.constvars, *trace.jaxpr.invars]
    return jax.make_jaxpr(_as_function(trace))(*[variable.aval for variable in variables])


def _as_function(trace: Jaxpr) -> Callable[..., list[Any]]:
    """Returns a function that takes a trace's constants and inputs, and runs the trace."""
    constant_count = len(trace.consts)

    def evaluate(*values: Any) -> list[Any]:
        constants = values[:constant_count]
        inputs = values[constant_count:]
        return jax.core.eval_jaxpr(trace.jaxpr, constants, *inputs)

    return evaluate
