"""Plain data as JSON: numbers, text, arrays, and lists, tuples, sets and dicts of them."""

import base64
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.checking.outcomes import has_numbers

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


class NotPlain(BaseException):
    """A value is not plain data. It is no `Exception`, so that no rule catches it by accident."""


def encode(value: Any, exact: bool = False) -> Any:
    """Returns JSON from which `decode` makes an equal value.

    A subclass, such as a named tuple, becomes its base class. With `exact`, it is refused.
    """

    def is_a(kind: type) -> bool:
        return type(value) is kind if exact else isinstance(value, kind)

    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _encode_array(value)
    if value is None or any(map(is_a, (bool, int, float, str))):
        return value
    if is_a(complex):
        return {"complex": [value.real, value.imag]}
    if is_a(dict):
        return {"dict": [encode(list(item), exact) for item in value.items()]}
    for name, kind in _SEQUENCES.items():
        if is_a(kind):
            return {name: [encode(item, exact) for item in value]}
    raise NotPlain(type(value).__name__)


def is_plain(value: Any) -> bool:
    try:
        encode(value, exact=True)
    except NotPlain:
        return False
    return True


def _encode_array(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer):
        raise NotPlain("tracer")
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return {"key": _encode_array(jax.random.key_data(array))}
    if not has_numbers(array):
        raise NotPlain(f"array of {array.dtype}")
    library = "jax" if isinstance(array, jax.Array) else type(array).__name__
    data = base64.b64encode(np.asarray(array).tobytes()).decode()
    return {"array": [library, array.dtype.name, array.shape, data]}


def decode(data: Any) -> Any:
    """Returns the value that `encode` was given."""
    match data:
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"dict": items}:
            return dict(map(decode, items))
        case {"key": array}:
            return jax.random.wrap_key_data(decode(array))
        case {"array": [library, dtype, shape, text]}:
            array = np.frombuffer(base64.b64decode(text), jnp.dtype(dtype)).reshape(shape).copy()
            if library == "jax":
                return jnp.asarray(array)
            return array if library == "ndarray" else array[()]
        case dict():
            ((name, items),) = data.items()
            return _SEQUENCES[name](map(decode, items))
    return data
