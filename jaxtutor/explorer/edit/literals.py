"""Reads plain values from the text that a user types, and writes them as Python code.

A plain value is a finite number, a string, True, False, None, or a tuple of plain values.
"""

import ast
import math
from typing import Any

# By the type of a setting, the types that may replace it. None may replace any setting.
_ALLOWED_REPLACEMENTS: dict[type, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (int, float),
    tuple: (tuple,),
}


def is_plain(value: object) -> bool:
    """Returns whether a value is plain, in which case its `repr` is code that rebuilds it."""
    if type(value) is tuple:
        return all(is_plain(item) for item in value)
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def literal(value: object) -> str:
    """Returns the code for a plain value. A string gets double quotes if it needs no escapes."""
    if type(value) is str and value.isprintable() and '"' not in value and "\\" not in value:
        return f'"{value}"'
    return repr(value)


def parse_plain_value(text: str, replacing: object = None) -> Any:
    """Reads a plain value from text. The text is never run as code.

    Args:
        text: What the user typed.
        replacing: The old value, if the new one must have the same type. If it is a string, the
            text is taken as it is, and needs no quotes.

    Returns:
        The value.
    """
    if not isinstance(text, str):
        raise TypeError(f"A value comes as text, not as {text!r}.")
    if isinstance(replacing, str):
        return text

    not_plain = f"{text!r} is not a number, True, False, None, a quoted string or a tuple."
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        raise ValueError(not_plain) from None
    if not is_plain(value):
        raise ValueError(not_plain)
    if value is None:
        return None

    allowed_types = _ALLOWED_REPLACEMENTS.get(type(replacing))
    if allowed_types and type(value) not in allowed_types:
        raise TypeError(
            f"This holds {replacing!r}, so it can't be {value!r}, which is of another type."
        )
    return float(value) if type(replacing) is float else value
