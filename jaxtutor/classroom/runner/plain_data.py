"""Converts plain data to JSON and back, so that it can pass between processes without pickle.

Plain data is None, numbers, text, arrays and random keys, and lists, tuples, sets and dicts of
plain data. Functions, layers and tracers are not plain data.
"""

import base64
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.checking.outcomes import has_numbers
from jaxtutor.tree.arrays import is_prng_key, is_tracer

_JSON_SCALARS = (bool, int, float, str)
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


class NotPlainData(BaseException):
    """The error for a value that is not plain data. Its text says what the value is.

    It is not an `Exception`, so that a rule with `except Exception` can't catch it by accident.
    """


def encode(value: Any, exact: bool = False) -> Any:
    """Converts plain data into a form that `json.dumps` can write. `decode` converts it back.

    Args:
        value: The data to convert.
        exact: Whether to refuse an instance of a subclass, such as a named tuple. Otherwise it is
            converted as an instance of its base class.

    Raises:
        NotPlainData: If the value, or anything inside it, is not plain data.
    """
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _encode_array(value)
    if value is None or any(_has_type(value, kind, exact) for kind in _JSON_SCALARS):
        return value
    if _has_type(value, complex, exact):
        return {"complex": [value.real, value.imag]}
    if _has_type(value, dict, exact):
        return {"dict": [encode(list(pair), exact) for pair in value.items()]}
    for name, kind in _COLLECTIONS.items():
        if _has_type(value, kind, exact):
            return {name: [encode(item, exact) for item in value]}
    raise NotPlainData(type(value).__name__)


def decode(data: Any) -> Any:
    """Converts the result of `encode` back into a value that equals the original."""
    match data:
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"dict": pairs}:
            return dict(map(decode, pairs))
        case {"key": integers}:
            return jax.random.wrap_key_data(decode(integers))
        case {"array": [kind, dtype, shape, text]}:
            return _decode_array(kind, dtype, shape, text)
        case dict():
            ((name, items),) = data.items()
            return _COLLECTIONS[name](map(decode, items))
    return data


def is_plain_data(value: object) -> bool:
    """Returns whether a value is plain data, with no instance of a subclass anywhere inside it."""
    try:
        encode(value, exact=True)
    except NotPlainData:
        return False
    return True


def _has_type(value: object, kind: type, exact: bool) -> bool:
    return type(value) is kind if exact else isinstance(value, kind)


def _encode_array(array: Any) -> dict[str, Any]:
    if is_tracer(array):
        raise NotPlainData("tracer")
    if is_prng_key(array):
        return {"key": _encode_array(jax.random.key_data(array))}
    if not has_numbers(array):
        raise NotPlainData(f"array of {array.dtype}")
    kind = "jax" if isinstance(array, jax.Array) else type(array).__name__
    text = base64.b64encode(np.asarray(array).tobytes()).decode()
    return {"array": [kind, array.dtype.name, array.shape, text]}


def _decode_array(kind: str, dtype: str, shape: list[int], text: str) -> Any:
    flat = np.frombuffer(base64.b64decode(text), jnp.dtype(dtype))
    array = flat.reshape(shape).copy()  # the buffer is read-only
    if kind == "jax":
        return jnp.asarray(array)
    if kind == "ndarray":
        return array
    return array[()]  # a NumPy scalar, such as np.float32(1)
