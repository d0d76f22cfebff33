"""Tests a secret rule in the grader's process, although the answer is in the worker's.

A rule is a function that takes the answer. Here the rule is given a proxy in place of the answer.
The proxy sends each call to the worker, and returns the real answer's result. So the worker never
holds the rule. This works only if the arguments and the results are plain data.
"""

import builtins
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtutor.classroom.runner import plain_data
from jaxtutor.classroom.runner.pipe_messages import (
    AnswerRaised,
    AnswerReturned,
    CallAnswer,
    WorkerMessage,
)
from jaxtutor.classroom.runner.plain_data import NotPlainData
from jaxtutor.course.checking.jax_settings import standard_settings
from jaxtutor.course.exercise import Test

SendCall = Callable[[CallAnswer], WorkerMessage]
"""A function that sends a call to the process that holds the answer, and returns the reply."""


def rule_holds(rule: Test, is_function: bool, send: SendCall) -> bool:
    """Returns whether a rule holds for an answer that is in another process.

    Args:
        rule: The rule. If it raises an exception, it does not hold.
        is_function: Whether the answer is something to call. Otherwise the rule is given a copy of
            the answer, and no proxy.
        send: Reaches the answer.

    Raises:
        NotPlainData: If the rule does more with the answer than call it with plain data.
    """
    try:
        with standard_settings():
            if is_function:
                return bool(rule(_AnswerProxy(send)))
            reply = _raise_if_failed(send(CallAnswer(None)))
            return bool(rule(plain_data.decode(reply.result)))
    except Exception:
        return False


def works_through_proxy(rule: Test, is_function: bool, answers: list[object]) -> bool:
    """Returns whether a proxy leaves the rule's verdict unchanged, for each of these answers."""
    for answer in answers:
        direct_verdict = _rule_holds_directly(rule, answer)
        send = functools.partial(_call_in_this_process, answer)
        try:
            if rule_holds(rule, is_function, send) != direct_verdict:
                return False
        except NotPlainData:
            return False
    return True


def call_answer(answer: Any, request: CallAnswer) -> AnswerReturned | AnswerRaised:
    """Calls the real answer as a proxy has asked, and returns the reply. The worker runs this."""
    try:
        if request.arguments is None:
            return AnswerReturned(plain_data.encode(answer))
        args, kwargs = request.arguments
        with standard_settings():
            result = answer(*args, **kwargs)
        arguments = [*args, *kwargs.values()]
        return AnswerReturned(
            result=plain_data.encode(result),
            arguments_after=plain_data.encode(arguments),
            returned_argument=_index_of_same_object(result, arguments),
        )
    except NotPlainData as error:
        return AnswerRaised("TypeError", f"the result holds a {error}, not plain data")
    except Exception as error:
        built_in_classes = [base for base in type(error).__mro__ if base.__module__ == "builtins"]
        return AnswerRaised(built_in_classes[0].__name__, str(error))


class _AnswerProxy:
    """An object that passes each call on to the real answer. It has none of its attributes."""

    def __init__(self, send: SendCall) -> None:
        self._send = send

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = [*args, *kwargs.values()]
        plain_data.encode(arguments, exact=True)  # only to raise NotPlainData before they are sent
        reply = _raise_if_failed(self._send(CallAnswer((args, kwargs))))
        result = plain_data.decode(reply.result)

        # A rule may test whether the answer changes an argument, or returns that same object.
        arguments_after = plain_data.decode(reply.arguments_after)
        for argument, changed_copy in zip(arguments, arguments_after, strict=True):
            _update_in_place(argument, changed_copy)
        if reply.returned_argument is not None:
            return arguments[reply.returned_argument]
        return result

    def __getattribute__(self, name: str) -> Any:
        if name == "_send":
            return object.__getattribute__(self, name)
        raise NotPlainData(f"attribute {name}")


def _rule_holds_directly(rule: Test, answer: object) -> bool:
    try:
        with standard_settings():
            return bool(rule(answer))
    except Exception:
        return False


def _call_in_this_process(answer: object, request: CallAnswer) -> WorkerMessage:
    """Does what a worker would do. The arguments are copied, as the pipe would copy them."""
    return call_answer(answer, copy.deepcopy(request))


def _raise_if_failed(reply: WorkerMessage) -> AnswerReturned:
    """Returns the reply to a call that succeeded. Otherwise, raises what the answer raised."""
    if isinstance(reply, AnswerReturned):
        return reply
    if not isinstance(reply, AnswerRaised):
        raise TypeError(f"the worker replied to a call with {type(reply).__name__}")
    # The worker chose this name, so it must not be able to pick `exec` or `SystemExit`.
    error_class = getattr(builtins, reply.error_class, None)
    if isinstance(error_class, type) and issubclass(error_class, Exception):
        raise error_class(reply.text)
    raise Exception(reply.text)


def _index_of_same_object(wanted: object, values: list[object]) -> int | None:
    for index, value in enumerate(values):
        if value is wanted:
            return index
    return None


def _update_in_place(argument: Any, changed_copy: Any) -> None:
    """Makes the same changes to an argument that the answer made to its copy of that argument."""
    if plain_data.encode(changed_copy) == plain_data.encode(argument):
        return
    if isinstance(argument, list | np.ndarray):
        argument[:] = changed_copy
    elif isinstance(argument, dict | set):
        argument.clear()
        argument.update(changed_copy)
    elif isinstance(argument, tuple):
        for item, changed_item in zip(argument, changed_copy, strict=True):
            _update_in_place(item, changed_item)
