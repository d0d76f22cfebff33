"""Turns a pytree into the records and tensors that `jt.save` writes. See records.py."""

import collections
import enum
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.io import allowed_names
from jaxtutor.io.allowed_names import FunctionsByName
from jaxtutor.io.records import (
    MAPPING_CLASSES,
    SEQUENCE_CLASSES,
    Record,
    RecordKind,
    tensor_checksum,
)
from jaxtutor.surgery.results.storing import stored_origin
from jaxtutor.system.decoding import valid_unicode
from jaxtutor.tree import attributes, registry
from jaxtutor.tree.arrays import is_prng_key, keys_as_integers
from jaxtutor.tree.by_path import ByPath, InputPath, OutputPath
from jaxtutor.tree.interop import saving as libraries
from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Place, path_step, type_name

_SEQUENCE_KINDS = {cls: kind for kind, cls in SEQUENCE_CLASSES.items()}
_MAPPING_KINDS = {cls: kind for kind, cls in MAPPING_CLASSES.items()}

# An array of any other dtype is stored as raw bytes.
_SAFETENSORS_DTYPES = (
    "bool",
    *("uint8", "uint16", "uint32", "uint64"),
    *("int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
_RESERVED_TENSOR_NAME = "__metadata__"  # safetensors keeps its header under this name

_FUNCTION_ADVICE = (
    "A file holds no code: pass functions={'some_name': it} to both jt.save and jt.load."
)


class UnsavableError(TypeError):
    """An error for an object that a file can't hold. Its `node` attribute is that object."""

    def __init__(self, message: str, node: object) -> None:
        super().__init__(message)
        self.node = node


class _Description(NamedTuple):
    """An object's record, still without its "items", and the object's children with their keys."""

    record: Record
    children: Sequence[tuple[str, Any]] = ()


def serialize(
    tree: Any, functions: FunctionsByName, roots: Iterable[Place]
) -> tuple[list[Record], dict[str, np.ndarray]]:
    """Turns a tree into records and tensors.

    Args:
        tree: The pytree to save.
        functions: The user's own functions, under the names to store for them.
        roots: Subtrees. The tensors' names, and the paths in errors, are relative to these.

    Returns:
        The records, of which the last is the tree's own, and the tensors by name.
    """
    serializer = _Serializer(functions, roots)
    serializer.add_tree(tree)
    return serializer.records, serializer.tensors


class _Serializer:
    """Collects the records and the tensors of one tree."""

    def __init__(self, functions: FunctionsByName, roots: Iterable[Place]) -> None:
        self.records: list[Record] = []
        self.tensors: dict[str, np.ndarray] = {}

        # The three dicts below are keyed by `id(object)`. Python reuses the id of an object that is
        # freed, so the objects are also kept in this list.
        self._kept_alive: list[object] = []
        self._record_indices: dict[int, int] = {}
        self._function_names: dict[int, str] = {}
        for name, function in allowed_names.allowed_functions(functions).items():
            self._function_names[id(function)] = name
            self._kept_alive.append(function)
        self._paths: dict[int, str] = {}
        for root in roots:
            for place in root.walk():
                self._paths.setdefault(id(place.node), place.path)
                self._kept_alive.append(place.node)

    def add_tree(self, tree: Any) -> None:
        """Adds a record for each object in the tree, children first.

        It uses a stack and not recursion, so that the tree can have any depth. Each object is taken
        from the stack twice: once to describe it, and again after its children have their records.
        """
        stack: list[tuple[Any, str, _Description | None]] = [(tree, "", None)]
        described: set[int] = set()
        while stack:
            node, path, description = stack.pop()
            if id(node) in self._record_indices:
                continue
            if description is not None:
                self._add_record(node, description)
                continue
            if id(node) in described:
                raise ValueError(f"{path} contains itself, so it can't be saved.")
            described.add(id(node))

            path = self._paths.get(id(node), path)
            description = self._describe(node, path or "model")
            stack.append((node, path, description))
            for key, child in reversed(description.children):
                stack.append((child, f"{path}.{key}".lstrip("."), None))

    def _add_record(self, node: Any, description: _Description) -> None:
        record, children = description
        if children:
            record["items"] = [self._record_indices[id(child)] for _, child in children]
        self._record_indices[id(node)] = len(self.records)
        self._kept_alive.append(node)
        self.records.append(record)

    def _describe(self, node: Any, path: str) -> _Description:
        """Describes any object, or raises an error if it can't be saved."""
        cls = type(node)
        if description := _describe_plain_value(node):
            return description
        if _is_stored_as_tensor(node):
            return _Description(self._add_tensor(node, path))
        if description := _describe_container(node):
            return description
        if id(node) in self._function_names and not allowed_names.can_rebuild_from_fields(cls):
            return self._describe_function(node)
        if description := _describe_setting(node):
            return description
        if description := _describe_object(node, path):
            return description
        if description := _describe_dtype(node):
            return description
        if description := _describe_partial(node):
            return description
        if callable(node) and not isinstance(node, type) and jax.tree_util.all_leaves([node]):
            self._name_function(node, path)
            return self._describe_function(node)
        raise UnsavableError(
            f"{path} is a {type_name(node)}, which can't be saved. These can: layers and other "
            "pytree nodes, dataclasses of settings, named tuples, dicts, lists, tuples, enums, "
            "arrays, numbers, text and functions.",
            node,
        )

    def _describe_function(self, function: object) -> _Description:
        name = self._function_names[id(function)]
        return _Description({"kind": RecordKind.FUNCTION, "name": name})

    def _name_function(self, function: Callable[..., Any], path: str) -> None:
        """Stores a user's function under its own name. Only a top-level `def` has a usable one."""
        name = getattr(function, "__qualname__", "")
        if not name.isidentifier() or not inspect.isfunction(inspect.unwrap(function)):
            raise UnsavableError(
                f"{path} is a function with no name to load it by. {_FUNCTION_ADVICE}", function
            )
        if name in self._function_names.values():
            raise TypeError(f"{path} is a second function named {name}. {_FUNCTION_ADVICE}")
        self._function_names[id(function)] = name

    def _add_tensor(self, node: Any, path: str) -> Record:
        """Stores an array or a bytes object as a tensor named by its path. Returns its record."""
        record, array = _as_numpy(node)
        if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
            raise TypeError(f"{path} is an array of {array.dtype}, and only numbers can be saved.")
        if array.dtype.name not in _SAFETENSORS_DTYPES:
            record["dtype"] = array.dtype.name
            record["shape"] = array.shape
            array = array.reshape(-1).view(np.uint8)

        name = valid_unicode(path)  # a tensor's name must be valid UTF-8
        if name in self.tensors or name == _RESERVED_TENSOR_NAME:
            name = f"{name} #{len(self.tensors)}"
        self.tensors[name] = array
        record["tensor"] = name
        record["crc32"] = tensor_checksum(array)
        return record


def _is_stored_as_tensor(node: object) -> bool:
    cls = type(node)
    # An NNX variable passes `isinstance(node, jax.Array)` too, but it is a pytree node.
    is_jax_array = isinstance(node, jax.Array) and not jax.tree_util.is_tree_node(cls)
    return is_jax_array or issubclass(cls, np.ndarray | np.generic | bytes)


def _as_numpy(node: Any) -> tuple[Record, np.ndarray]:
    """Returns a record of what kind of array the node is, and its values as a NumPy array."""
    if isinstance(node, bytes):
        return {"kind": RecordKind.BYTES}, np.frombuffer(node, np.uint8)
    record: Record
    if isinstance(node, np.generic):
        record = {"kind": RecordKind.NUMPY_SCALAR}
    elif is_prng_key(node):
        record = {"kind": RecordKind.PRNG_KEY, "impl": str(jax.random.key_impl(node))}
    elif isinstance(node, jax.Array):
        record = {"kind": RecordKind.JAX_ARRAY, "weak": jax.typeof(node).weak_type}
    else:
        record = {"kind": RecordKind.NUMPY_ARRAY}
    # safetensors writes memory in the order that it lies in, which is wrong for a transposed view.
    return record, np.asarray(keys_as_integers(node), order="C")


def _describe_plain_value(node: Any) -> _Description | None:
    cls = type(node)
    if cls is InputPath:
        return _Description({"kind": RecordKind.INPUT_PATH, "value": node})
    if node is None or cls in (bool, int, str, OutputPath):
        return _Description({"kind": RecordKind.VALUE, "value": node})
    # These two are stored as text, since JSON has no NaN or infinity.
    if cls is float:
        return _Description({"kind": RecordKind.FLOAT, "value": repr(node)})
    if cls is complex:
        return _Description({"kind": RecordKind.COMPLEX, "value": repr(node)})
    return None


def _describe_container(node: Any) -> _Description | None:
    cls = type(node)
    if cls in _SEQUENCE_KINDS:
        return _Description({"kind": _SEQUENCE_KINDS[cls]}, _numbered(node))
    if cls is ByPath and (origin := stored_origin(node)):
        return _Description({"kind": RecordKind.BY_PATH, "origin": origin}, _keys_and_values(node))
    if cls in _MAPPING_KINDS:
        return _Description({"kind": _MAPPING_KINDS[cls]}, _keys_and_values(node))
    if cls is collections.defaultdict:
        children = [("factory", node.default_factory), *_keys_and_values(node)]
        return _Description({"kind": RecordKind.DEFAULTDICT}, children)
    return None


def _numbered(items: Iterable[Any]) -> list[tuple[str, Any]]:
    return [(str(index), item) for index, item in enumerate(items)]


def _keys_and_values(mapping: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    """Lists a mapping's keys and values in turn. A key is saved like any other child."""
    children = []
    for key, value in mapping.items():
        children.append((path_step(key), key))
        children.append((path_step(key), value))
    return children


def _describe_setting(node: Any) -> _Description | None:
    """Describes the less common values that layers keep among their settings."""
    cls = type(node)
    if node is Ellipsis:
        return _Description({"kind": RecordKind.ELLIPSIS})
    if cls is object:  # an Equinox StateIndex holds one. Only its identity matters.
        return _Description({"kind": RecordKind.MARKER})
    if cls is slice:
        children = [("start", node.start), ("stop", node.stop), ("step", node.step)]
        return _Description({"kind": RecordKind.SLICE}, children)
    if cls is jax.sharding.PartitionSpec and not (node.unreduced or node.reduced):
        return _Description({"kind": RecordKind.PARTITION_SPEC}, _numbered(node))
    if issubclass(cls, enum.Enum) and node.name in cls.__members__:
        class_name = registry.name_of(cls)
        return _Description(
            {"kind": RecordKind.ENUM_MEMBER, "class": class_name, "name": node.name}
        )
    if issubclass(cls, type) and allowed_names.can_be_a_setting(node):
        return _Description({"kind": RecordKind.CLASS, "class": registry.name_of(node)})
    return None


def _describe_object(node: Any, path: str) -> _Description | None:
    """Describes a layer, or any other object of a class that loading can rebuild."""
    cls = type(node)
    class_name = registry.name_of(cls)
    if libraries.is_trace_state(cls):
        return _Description({"kind": RecordKind.TRACE_STATE, "class": class_name})
    if libraries.is_frozen_mapping(cls):
        children = _keys_and_values(node)
        return _Description({"kind": RecordKind.FROZEN_MAPPING, "class": class_name}, children)

    if allowed_names.can_rebuild_from_fields(cls) and _holds_only_its_fields(node, path):
        kind = RecordKind.OBJECT_WITH_FIELDS
        values = {name: getattr(node, name) for name in allowed_names.field_names(cls)}
    elif allowed_names.can_rebuild_from_attributes(cls):
        kind = RecordKind.OBJECT_WITH_ATTRIBUTES
        values = attributes.read(node)
    else:
        return None
    record: Record = {"kind": kind, "class": class_name, "fields": list(values)}
    return _Description(record, list(values.items()))


def _holds_only_its_fields(node: object, path: str) -> bool:
    """Returns whether a dataclass or a named tuple has its fields, and no other attributes.

    An NNX list, for example, is a dataclass that holds more. For one of jaxtutor's own nodes, an
    extra attribute raises a TypeError, since `jax.jit` would lose that attribute too.
    """
    cls = type(node)
    if issubclass(cls, tuple):
        return True
    fields = allowed_names.field_names(cls)
    extra_names = [name for name in attributes.read(node) if name not in fields]
    if isinstance(node, Node):
        for name in extra_names:
            if not hasattr(cls, name):
                raise TypeError(f"{path} has the attribute {name}, which is no field. Declare it.")
        return True
    return not extra_names and all(hasattr(node, name) for name in fields)


def _describe_dtype(node: Any) -> _Description | None:
    """Describes `np.dtype("float32")`, `np.float32` or `jnp.float32`, which are three objects."""
    if isinstance(node, np.dtype):
        written_as = "dtype"
    elif isinstance(node, type) and issubclass(node, np.generic):
        written_as = "numpy"
    elif isinstance(node, type(jnp.float32)):
        written_as = "jax"
    else:
        return None
    return _Description({"kind": RecordKind.DTYPE, "value": np.dtype(node).name, "as": written_as})


def _describe_partial(node: Any) -> _Description | None:
    if type(node) is functools.partial:
        kind = RecordKind.PARTIAL
    elif type(node) is jax.tree_util.Partial:
        kind = RecordKind.JAX_PARTIAL
    else:
        return None
    children = [("func", node.func), ("args", node.args), ("kw", node.keywords)]
    return _Description({"kind": kind}, children)
