"""Refuses a capture of a model that computes something else once its layers are wrapped.

`type(layer)`, `is`, `hasattr` and a lookup in a set all see a wrapper in the place of its layer.
To find out whether that matters, the call is traced with and without the wrappers. That runs the
user's code again, so it is done only if the code around a wrapper holds one of those tests.
"""

import contextlib
import dis
import functools
import inspect
import io
import itertools
import site
import sysconfig
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import jax

from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.tracing.operation_counts import OperationCounts, operations_in
from jaxtutor.tree.registry import is_ours
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place

_NAMES_THAT_SEE_WRAPPERS = {"type", "hasattr", "getattr", "id", "vars", "get", "__class__"}
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages())


def refuse_if_noticed(
    model: Any, wrappers: Sequence[Place], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Raises a ValueError if some wrappers change the operations of a call.

    Args:
        model: The model, with the wrappers in it.
        wrappers: The places of the wrappers. They must compute nothing themselves.
        args: The arguments of the call.
        kwargs: Its keyword arguments.
    """
    classes = {type(above.node) for wrapper in wrappers for above in wrapper.ancestors()}
    suspects = sorted(cls.__name__ for cls in classes if _may_notice_wrappers(cls))
    if not suspects:
        return

    def operations_of(version: Any) -> OperationCounts:
        runnable = with_effects_handled(version)

        def call() -> None:
            runnable(*args, **kwargs)

        with jax.disable_jit(False), contextlib.redirect_stdout(io.StringIO()):
            return operations_in(jax.make_jaxpr(call)())

    plain_model = rewrite(model, wrappers, lambda _, wrapper: wrapper.body)
    try:
        plain = operations_of(plain_model)
        # A model may choose its operations at random, or count its calls.
        is_noticed = plain != operations_of(model) and plain == operations_of(plain_model)
    except Exception:  # the real call meets this error too, or needs values that a trace lacks
        return
    if is_noticed:
        raise ValueError(
            f"{' or '.join(suspects)} computes something else when jt.capture wraps its layers. "
            "`type`, `is`, `hasattr` and a lookup in a set or a dict all see the wrapper. Choose "
            "with `isinstance`, or with `==` for a function, or capture a layer further out."
        )


def _may_notice_wrappers(cls: type) -> bool:
    """Returns whether the user's methods of a class, or the functions that they name, may."""
    waiting = [member for base in cls.__mro__ if not is_ours(base) for member in _methods_of(base)]
    seen = set()
    while waiting:
        function = _function_inside(waiting.pop())
        if function is None or function in seen or not _is_users(function):
            continue
        seen.add(function)
        for code in _with_inner_code(function.__code__):
            if _tests_identity(code):
                return True
            waiting.extend(function.__globals__.get(name) for name in code.co_names)
    return False


def _methods_of(cls: type) -> Iterator[Any]:
    """Yields the members of a class that a call of the model may run."""
    for name, member in vars(cls).items():
        if name == "__call__" or not name.startswith("__"):
            yield member.fget if isinstance(member, property) else member


def _function_inside(member: Any) -> FunctionType | None:
    """Returns the function inside any decorators, or None if the member is something else."""
    function = inspect.unwrap(member) if callable(member) else None
    return function if isinstance(function, FunctionType) else None


def _is_users(function: FunctionType) -> bool:
    is_installed = function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
    return not is_installed and not str(function.__module__).startswith("jaxtutor.")


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yields a function's code, and that of the lambdas and functions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


@functools.lru_cache(maxsize=1024)
def _tests_identity(code: CodeType) -> bool:
    """Returns whether code uses one of those names, or `in` or `is` with a variable."""
    if _NAMES_THAT_SEE_WRAPPERS.intersection(code.co_names):
        return True
    for previous, instruction in itertools.pairwise(dis.get_instructions(code)):
        is_test = instruction.opname in ("IS_OP", "CONTAINS_OP")
        if is_test and previous.opname != "LOAD_CONST":
            return True
    return False
