"""Checks the arguments that users pass to jaxtutor's functions."""

import numbers


def check_count(name: str, value: object, least: int = 1) -> None:
    """Raises a ValueError unless the argument `name` is a whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
