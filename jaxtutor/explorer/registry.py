"""Lists the functions that the browser may call."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""Every operation, by its name."""


def operation(function: Function) -> Function:
    """Lets the browser call a function by its name."""
    OPERATIONS[function.__name__] = function
    return function
