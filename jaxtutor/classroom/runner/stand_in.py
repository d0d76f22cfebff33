"""Lets a secret rule test an answer from the grader's process, so that the worker never holds it.

The rule is given a stand-in. Each call of the stand-in is passed to the real answer as plain data.
"""

import builtins
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtutor.classroom.runner import plain
from jaxtutor.course.checking.probe import standard_settings
from jaxtutor.course.exercise import Test

Call = tuple[tuple[Any, ...], dict[str, Any]]
Reply = dict[str, Any]
Send = Callable[[Call | None], Reply]
"""Calls the real answer with these arguments. With None, it fetches an answer that is a value."""


def reply_to(call: Call | None, answer: Any) -> Reply:
    """In the answer's process: makes the call, and returns what happened as JSON."""
    try:
        if call is None:
            return {"result": plain.encode(answer)}
        args, kwargs = call
        with standard_settings():
            result = answer(*args, **kwargs)
        arguments = [*args, *kwargs.values()]
        same = [at for at, argument in enumerate(arguments) if argument is result]
        return {"result": plain.encode(result), "arguments": plain.encode(arguments), "same": same}
    except plain.NotPlain as error:
        return {"error": "TypeError", "message": f"the result holds a {error}, not plain data"}
    except Exception as error:
        kind = next(it for it in type(error).__mro__ if it.__module__ == "builtins")
        return {"error": kind.__name__, "message": str(error)}


class _StandIn:
    def __init__(self, send: Send) -> None:
        self._send = send

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = [*args, *kwargs.values()]
        plain.encode(arguments, exact=True)
        reply = self._send((args, kwargs))
        result = _result(reply)
        for ours, theirs in zip(arguments, plain.decode(reply["arguments"]), strict=True):
            _copy_changes(theirs, ours)
        return arguments[reply["same"][0]] if reply["same"] else result

    def __getattribute__(self, name: str) -> Any:
        if name == "_send":
            return object.__getattribute__(self, name)
        raise plain.NotPlain(f"attribute {name}")


def holds(rule: Test, is_function: bool, send: Send) -> bool:
    """Whether the rule holds. Raises NotPlain if it needs more of the answer than plain data."""
    try:
        with standard_settings():
            return bool(rule(_StandIn(send) if is_function else _result(send(None))))
    except Exception:
        return False


def is_faithful(rule: Test, is_function: bool, answers: list[Any]) -> bool:
    """Whether the rule says the same of these answers through a stand-in as it does directly."""
    for answer in answers:
        try:
            with standard_settings():
                direct = bool(rule(answer))
        except Exception:
            direct = False

        def send(call: Call | None, answer: Any = answer) -> Reply:
            return reply_to(copy.deepcopy(call), answer)

        try:
            if holds(rule, is_function, send) != direct:
                return False
        except plain.NotPlain:
            return False
    return True


def _result(reply: Reply) -> Any:
    if "error" in reply:
        kind = getattr(builtins, reply["error"], None)
        is_error = isinstance(kind, type) and issubclass(kind, Exception)
        raise (kind if is_error else Exception)(reply["message"])  # type: ignore[misc]
    return plain.decode(reply["result"])


def _copy_changes(source: Any, target: Any) -> None:
    """Repeats in an argument what the answer did to its copy of it."""
    if plain.encode(source) == plain.encode(target):
        return
    if isinstance(target, list | np.ndarray):
        target[:] = source
    elif isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif isinstance(target, tuple):
        for theirs, ours in zip(source, target, strict=True):
            _copy_changes(theirs, ours)
