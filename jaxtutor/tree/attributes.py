"""Takes an object apart into its attributes, and puts it together without running its code."""

import collections
import contextlib
import functools
import types
from typing import Any

CONTENTS = "<contents>"
"""The name for the items of an object whose class extends dict, list or tuple."""

_CONTAINERS = (collections.OrderedDict, dict, list, tuple)
_IS_PYTHON_CLASS = 1 << 9  # the flag of a class that was made while the program ran
_IS_IMMUTABLE_CLASS = 1 << 8  # the flag of a class from compiled code


def is_made_of_attributes(cls: type) -> bool:
    """Whether a class keeps no state in compiled code, and does nothing when it is deleted."""
    is_plain = all(
        base in (object, types.SimpleNamespace, *_CONTAINERS)
        or base.__module__ == "typing"
        or (base.__flags__ & _IS_PYTHON_CLASS and not base.__flags__ & _IS_IMMUTABLE_CLASS)
        for base in cls.__mro__
    )
    return is_plain and not hasattr(cls, "__del__")


def read(node: Any) -> dict[str, Any]:
    """An object's attributes by name, less those that only cache a result."""
    cls = type(node)
    found = {
        name: value
        for name, value in _dictionary(node).items()
        if not isinstance(getattr(cls, name, None), functools.cached_property)
    }
    found.pop("__orig_class__", None)  # a generic class's type arguments
    for name, slot in _slots(cls).items():
        with contextlib.suppress(AttributeError):  # a slot may be empty
            found[name] = slot.__get__(node)
    if container := _container_of(cls):
        found[CONTENTS] = container(node)
    return found


def build(cls: type, attributes: dict[str, Any]) -> Any:
    """An object with these attributes. Raises AttributeError if its class has no place for one."""
    attributes = dict(attributes)
    node = _blank(cls, attributes.pop(CONTENTS, ()))
    slots = _slots(cls)
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(node, value)
        elif cls.__dictoffset__:
            _dictionary(node)[name] = value
        else:
            raise AttributeError(f"it has no place for the attribute {name}")
    return node


def _blank(cls: Any, contents: Any) -> Any:
    container = _container_of(cls)
    if container is None:
        base: Any = types.SimpleNamespace if issubclass(cls, types.SimpleNamespace) else object
        return base.__new__(cls)
    if container is tuple:
        return tuple.__new__(cls, contents)
    node = container.__new__(cls)
    if container is list:
        list.extend(node, contents)
    else:
        for key, value in dict(contents).items():
            container.__setitem__(node, key, value)
    return node


def _container_of(cls: type) -> Any:
    return next((container for container in _CONTAINERS if issubclass(cls, container)), None)


def _dictionary(node: Any) -> dict[str, Any]:
    # `vars` would not do: an NNX variable has no dictionary, and hands out that of its array.
    return object.__getattribute__(node, "__dict__") if type(node).__dictoffset__ else {}


def _slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }
