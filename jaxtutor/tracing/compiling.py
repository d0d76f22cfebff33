"""Compiles the tools' steps so that they are never stale, and are not compiled twice.

`jax.jit` traces a function once, and trusts that trace for as long as the arguments look alike. It
misses a variable that a hook reads, and a class that was defined again. So a model that holds any
of the user's code is traced again for each job, and only the compiled code is shared.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxtutor.tracing.fingerprint import fingerprint, has_own_derivative_rule
from jaxtutor.tree import registry
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node, has_original_call
from jaxtutor.tree.partition import partition

_MOST_PROGRAMS = 64  # beyond this, the one that was used longest ago is dropped


def compiled_for(model: Any, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> Any:
    """Compiles one of our own functions for one job, in which it is given `model`.

    Tracing GPT-2 takes a second, so a model that can't go stale skips it.
    """
    if runs_only_our_code(model):
        return _jitted(function, donate)
    return Retraced(function, donate)


@functools.cache
def _jitted(function: Callable[..., Any], donate: tuple[int, ...]) -> Any:
    return jax.jit(function, donate_argnums=donate)


def runs_only_our_code(tree: Any) -> bool:
    """Whether a tree's structure and arrays decide all that it computes."""
    known_functions = {id(function) for function in registry.known_functions().values()}
    stack = [tree]
    while stack:
        value = stack.pop()
        kind = type(value)
        if is_array(value) or value is None or kind in (bool, int, float, str):
            continue
        if kind in (list, tuple):
            stack.extend(value)
        elif kind is dict:
            stack.extend(value.values())
        elif dataclasses.is_dataclass(kind) and _is_our_unchanged_class(kind):
            stack.extend(vars(value).values())
        elif id(value) not in known_functions:
            return False
    return True


def _is_our_unchanged_class(kind: type) -> bool:
    """Returns whether jaxtutor defines a class, and nobody has replaced its `__call__`."""
    if not registry.is_ours(kind):
        return False
    return has_original_call(kind) if issubclass(kind, Node) else True


class Retraced:
    """Like `jax.jit(function)` made afresh, but it reuses the compiled code of an equal trace.

    Make one for each job. It traces at its first call, and again for arguments of other shapes.
    Leaves that are not arrays stay as they are, both in the arguments and in the result.
    """

    def __init__(self, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> None:
        self._function = function
        self._donate = donate
        self._traces: list[tuple[Any, Callable[..., Any]]] = []

    def __call__(self, *args: Any) -> Any:
        if jax.config.jax_disable_jit:
            return self._function(*args)
        arrays, skeleton = partition(args)
        signature = skeleton, [jax.typeof(array) for array in arrays]
        for known, run in self._traces:
            if known == signature:
                return run(arrays)
        run = self._trace(args)
        self._traces.append((signature, run))
        return run(arrays)

    def _trace(self, args: tuple[Any, ...]) -> Callable[[list[Any]], Any]:
        arrays, skeleton = partition(args)
        result_skeletons = []

        def on_arrays(*arrays: Any) -> list[Any]:
            results, result_skeleton = partition(self._function(*skeleton.combine(arrays)))
            result_skeletons.append(result_skeleton)
            return results

        name = on_arrays.__name__ = getattr(self._function, "__name__", "program")
        trace = jax.make_jaxpr(on_arrays)(*arrays)
        constants = list(trace.consts)
        is_traced = any(isinstance(value, jax.core.Tracer) for value in [*constants, *arrays])
        if is_traced and (trace.effects or has_own_derivative_rule(trace.jaxpr)):
            # The transformation outside may need what no fingerprint covers.
            program = _program(trace, name, donated=())
        else:
            donated = () if is_traced else self._donated(args, first=len(constants))
            program = _shared_program(trace, name, donated)
        return lambda arrays: result_skeletons[0].combine(program(*constants, *arrays))

    def _donated(self, args: tuple[Any, ...], first: int) -> tuple[int, ...]:
        """The positions of the donated arguments' arrays, counting from `first`."""
        owners = [
            index
            for index, argument in enumerate(args)
            for leaf in jax.tree.leaves(argument)
            if is_array(leaf)
        ]
        return tuple(first + at for at, owner in enumerate(owners) if owner in self._donate)


_programs: dict[Hashable, Callable[..., Any]] = {}  # the one that was used last comes last


def _shared_program(trace: Any, name: str, donated: tuple[int, ...]) -> Callable[..., Any]:
    key = fingerprint(trace.jaxpr), has_own_derivative_rule(trace.jaxpr), donated
    program = _programs.pop(key, None) or _program(_without_constants(trace), name, donated)
    _programs[key] = program
    if len(_programs) > _MOST_PROGRAMS:
        del _programs[next(iter(_programs))]
    return program


def _evaluator(trace: Any) -> Callable[..., list[Any]]:
    """A function of a trace's constants and then of its arguments."""
    count = len(trace.consts)
    return lambda *values: jax.core.eval_jaxpr(trace.jaxpr, values[:count], *values[count:])


def _without_constants(trace: Any) -> Any:
    """The trace with its constants as its first arguments, so that a cache does not keep them."""
    types = [variable.aval for variable in [*trace.jaxpr.constvars, *trace.jaxpr.invars]]
    return jax.make_jaxpr(_evaluator(trace))(*types)


def _program(trace: Any, name: str, donated: tuple[int, ...]) -> Callable[..., Any]:
    evaluate = _evaluator(trace)
    evaluate.__name__ = name
    return jax.jit(evaluate, donate_argnums=donated)
