"""Reads an object's attributes, and builds an object from them without running its class's code.

Saved models use this for classes that are not plain dataclasses, such as Flax NNX's modules.
"""

import collections
import contextlib
import functools
import types
from typing import Any

CONTENTS = "<contents>"
"""The attribute name that stands for the items of an object that extends dict, list or tuple."""

# OrderedDict comes before dict, because it is a dict too.
_CONTAINERS = (collections.OrderedDict, dict, list, tuple)

# Two of CPython's flags in `type.__flags__`.
_HEAP_TYPE_FLAG = 1 << 9  # the class was made while the program ran
_IMMUTABLE_TYPE_FLAG = 1 << 8  # the class comes from compiled code


def is_made_of_attributes(cls: type) -> bool:
    """Returns whether an object of this class is fully described by its attributes.

    It is not if a base class keeps state in compiled code, or if deleting the object runs code.
    """
    if hasattr(cls, "__del__"):
        return False
    return all(_has_no_hidden_state(base) for base in cls.__mro__)


def _has_no_hidden_state(cls: type) -> bool:
    if cls in (object, types.SimpleNamespace, *_CONTAINERS) or cls.__module__ == "typing":
        return True
    return bool(cls.__flags__ & _HEAP_TYPE_FLAG) and not cls.__flags__ & _IMMUTABLE_TYPE_FLAG


def read(instance: object) -> dict[str, Any]:
    """Returns an object's attributes and slots by name, except the values of cached properties."""
    cls = type(instance)
    attributes = {
        name: value
        for name, value in _instance_dict(instance).items()
        if not isinstance(getattr(cls, name, None), functools.cached_property)
    }
    attributes.pop("__orig_class__", None)  # it only records a generic class's type arguments
    for name, slot in _slots(cls).items():
        with contextlib.suppress(AttributeError):  # a slot may be empty
            attributes[name] = slot.__get__(instance)
    if container := _container_base(cls):
        attributes[CONTENTS] = container(instance)
    return attributes


def build(cls: type, attributes: dict[str, Any]) -> Any:
    """Returns an object of this class with the attributes that `read` gave.

    Raises:
        AttributeError: The class has neither a slot nor a `__dict__` for one of the attributes.
    """
    attributes = dict(attributes)
    instance = _new_instance(cls, contents=attributes.pop(CONTENTS, ()))
    slots = _slots(cls)
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(instance, value)
        elif _has_instance_dict(cls):
            _instance_dict(instance)[name] = value
        else:
            raise AttributeError(f"it has no place for the attribute {name}")
    return instance


def _new_instance(cls: type, contents: Any) -> Any:
    """Makes an object that has no attributes yet. A container gets `contents` as its items.

    Only the methods of built-in classes are called, and never those that `cls` overrides.
    """
    container = _container_base(cls)
    if container is None:
        if issubclass(cls, types.SimpleNamespace):
            return types.SimpleNamespace.__new__(cls)
        return object.__new__(cls)
    if container is tuple:
        return tuple.__new__(cls, contents)
    instance = container.__new__(cls)
    if container is list:
        list.extend(instance, contents)
    else:
        for key, value in dict(contents).items():
            container.__setitem__(instance, key, value)
    return instance


def _container_base(cls: type) -> Any:
    """Returns the built-in container that a class extends, or None."""
    for container in _CONTAINERS:
        if issubclass(cls, container):
            return container
    return None


def _has_instance_dict(cls: type) -> bool:
    return cls.__dictoffset__ != 0


def _instance_dict(instance: object) -> dict[str, Any]:
    """Returns the object's own `__dict__`, or an empty dict if it has none.

    `vars` would be wrong here: an NNX variable has no `__dict__`, and answers with its array's.
    """
    if not _has_instance_dict(type(instance)):
        return {}
    return object.__getattribute__(instance, "__dict__")


def _slots(cls: type) -> dict[str, types.MemberDescriptorType]:
    """Returns the descriptor of each slot that a class or one of its bases declares."""
    slots = {}
    for base in reversed(cls.__mro__):
        if "__slots__" not in vars(base):
            continue
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType):
                slots[name] = member
    return slots
