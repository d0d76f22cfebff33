"""A pytree as plain JSON and a dict of arrays, and back. The format is in docs/formats.md.

The JSON is a flat list of records, children first, so depth is no limit and an object that stands
at two paths is stored once. Decoding sets fields on blank instances, and runs no constructor.
"""

import collections
import dataclasses
import enum
import functools
import inspect
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree import attributes, registry
from jaxtutor.tree.by_path import ByPath, InputPath, OutputPath
from jaxtutor.tree.interop import saving
from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Place, path_step, type_name

Record = dict[str, Any]
Functions = Mapping[str, Callable[..., Any]]
Description = tuple[Record, list[tuple[str, Any]]]
"""A record, and its children by their keys."""

_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "OrderedDict": collections.OrderedDict, "ByPath": ByPath}
_NATIVE = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64"
_NAME_IT = "A file holds no code: pass functions={'some_name': it} to both jt.save and jt.load."

_FIRST_KINDS = {
    *_SEQUENCES,
    *("dict", "OrderedDict"),
    *("object", "array", "key", "numpy", "scalar", "bytes"),
    *("value", "float", "complex", "dtype", "function", "partial"),
}

# The kinds of record that name a class, and the classes that each may name.
_ALLOWED_CLASSES: dict[str, Callable[[type], bool]] = {
    "object": registry.is_record,
    "instance": registry.is_rebuildable,
    "mapping": saving.is_frozen_mapping,
    "trace": saving.is_trace_state,
    "enum": lambda cls: issubclass(cls, enum.Enum),
    "class": registry.is_label,
}


class Unsavable(TypeError):
    """A tree holds something that a file can't."""

    def __init__(self, message: str, node: Any = None) -> None:
        super().__init__(message)
        self.node = node


class Undefined(LookupError):
    """A saved model names a class or a function that this process does not have."""


def encode(
    tree: Any, functions: Functions, roots: Iterable[Place]
) -> tuple[list[Record], dict[str, np.ndarray]]:
    """The records, of which the last is the tree's, and the tensors that they name.

    The paths in errors and in the tensors' names start from `roots`, which are parts of the tree.
    """
    names = {id(it): name for name, it in _with_known(functions).items()}
    paths = {id(at.node): at.path for at in reversed([at for top in roots for at in top.walk()])}
    records: list[Record] = []
    tensors: dict[str, np.ndarray] = {}
    done: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not reused
    opened: set[int] = set()
    stack: list[tuple[Any, str, Any]] = [(tree, "", None)]
    while stack:
        node, path, pending = stack.pop()
        if id(node) in done:
            continue
        if pending is None:
            if id(node) in opened:
                raise ValueError(f"{path} contains itself, so it can't be saved.")
            opened.add(id(node))
            path = paths.get(id(node), path)
            pending = _describe(node, path or "model", names, tensors)
            stack.append((node, path, pending))
            stack.extend((kid, f"{path}.{key}".lstrip("."), None) for key, kid in pending[1][::-1])
        else:
            record, children = pending
            done[id(node)] = len(records), node
            items = [done[id(child)][0] for _, child in children]
            records.append(record | ({"items": items} if items else {}))
    return records, tensors


def has_only_first_kinds(records: list[Record]) -> bool:
    """Whether version 1 of the format can hold these records."""
    return all(record["kind"] in _FIRST_KINDS for record in records)


def _with_known(functions: Functions) -> Functions:
    return {**saving.layer_functions(), **registry.known_functions(), **functions}


def _describe(
    node: Any, path: str, functions: dict[int, str], tensors: dict[str, np.ndarray]
) -> Description:
    """A node's record, and the children that it needs."""
    kind = type(node)
    if kind is InputPath:
        return {"kind": "input", "value": node}, []
    if node is None or kind in (bool, int, str, OutputPath):
        return {"kind": "value", "value": node}, []
    if kind in (float, complex):  # as text, since JSON has no NaN or inf
        return {"kind": kind.__name__, "value": repr(node)}, []
    # An NNX variable would pass `isinstance(node, jax.Array)`.
    is_array = isinstance(node, jax.Array) and not jax.tree_util.is_tree_node(kind)
    if is_array or issubclass(kind, np.ndarray | np.generic | bytes):
        return _store(node, path, tensors), []
    if kind in _SEQUENCES.values():
        return {"kind": kind.__name__}, [(str(index), it) for index, it in enumerate(node)]
    if kind in _MAPPINGS.values():
        return {"kind": kind.__name__}, _keys_and_values(node)
    if id(node) in functions and not registry.is_record(kind):
        return {"kind": "function", "name": functions[id(node)]}, []
    if description := _describe_setting(node) or _describe_object(node, path):
        return description
    if isinstance(node, np.dtype | type(jnp.float32)) or _is_numpy_type(node):
        spelling = (
            "dtype" if isinstance(node, np.dtype) else "numpy" if _is_numpy_type(node) else "jax"
        )
        return {"kind": "dtype", "value": np.dtype(node).name, "as": spelling}, []
    if kind in (functools.partial, jax.tree_util.Partial):
        children = [("func", node.func), ("args", node.args), ("kw", node.keywords)]
        return {"kind": kind.__name__}, children
    if callable(node) and not isinstance(node, type) and jax.tree_util.all_leaves([node]):
        name = getattr(node, "__qualname__", "")
        if name.isidentifier() and inspect.isfunction(inspect.unwrap(node)):
            if name in functions.values():
                raise TypeError(f"{path} is a second function named {name}. {_NAME_IT}")
            functions[id(node)] = name
            return {"kind": "function", "name": name}, []
        raise Unsavable(f"{path} is a function with no name to load it by. {_NAME_IT}", node)
    raise Unsavable(
        f"{path} is a {type_name(node)}, which can't be saved. These can: layers and other pytree "
        "nodes, dataclasses of settings, named tuples, dicts, lists, tuples, enums, arrays, "
        "numbers, text and functions.",
        node,
    )


def _keys_and_values(mapping: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    return [(path_step(key), part) for key, value in mapping.items() for part in (key, value)]


def _describe_setting(node: Any) -> Description | None:
    """Describes the rarer values that layers keep among their settings."""
    kind = type(node)
    if node is Ellipsis:
        return {"kind": "ellipsis"}, []
    if kind is object:  # as an Equinox StateIndex holds. All that it has is its identity.
        return {"kind": "marker"}, []
    if kind is slice:
        return {"kind": "slice"}, [("start", node.start), ("stop", node.stop), ("step", node.step)]
    if kind is jax.sharding.PartitionSpec and not (node.unreduced or node.reduced):
        return {"kind": "PartitionSpec"}, [(str(index), axes) for index, axes in enumerate(node)]
    if issubclass(kind, enum.Enum) and node.name in kind.__members__:
        return {"kind": "enum", "class": registry.name_of(kind), "name": node.name}, []
    if issubclass(kind, type) and registry.is_label(node):
        return {"kind": "class", "class": registry.name_of(node)}, []
    return None


def _describe_object(node: Any, path: str) -> Description | None:
    """Describes a layer, or any other object of a class that loading can rebuild."""
    kind = type(node)
    if kind is collections.defaultdict:
        return {"kind": "defaultdict"}, [("factory", node.default_factory), *_keys_and_values(node)]
    name = registry.name_of(kind)
    if saving.is_trace_state(kind):
        return {"kind": "trace", "class": name}, []
    if saving.is_frozen_mapping(kind):
        return {"kind": "mapping", "class": name}, _keys_and_values(node)
    if registry.is_record(kind) and _is_only_its_fields(node, path):
        fields = _field_names(kind)
        children = [(field, getattr(node, field)) for field in fields]
        return {"kind": "object", "class": name, "fields": fields}, children
    if registry.is_rebuildable(kind):
        found = attributes.read(node)
        return {"kind": "instance", "class": name, "fields": [*found]}, [*found.items()]
    return None


def _is_only_its_fields(node: Any, path: str) -> bool:
    """Whether a dataclass or a named tuple holds nothing else. An NNX list holds much more."""
    kind = type(node)
    if issubclass(kind, tuple):
        return True
    fields = _field_names(kind)
    others = [name for name in attributes.read(node) if name not in fields]
    if isinstance(node, Node):  # `jax.jit` would lose such an attribute too
        for name in others:
            if not hasattr(kind, name):
                raise TypeError(f"{path} has the attribute {name}, which is no field. Declare it.")
        return True
    return not others and all(hasattr(node, field) for field in fields)


def _is_numpy_type(node: Any) -> bool:
    return isinstance(node, type) and issubclass(node, np.generic)


def _field_names(cls: Any) -> list[str]:
    return [*cls._fields] if issubclass(cls, tuple) else [it.name for it in dataclasses.fields(cls)]


def _store(node: Any, path: str, tensors: dict[str, np.ndarray]) -> Record:
    record: Record = {"kind": "numpy"}
    if isinstance(node, bytes):
        record, node = {"kind": "bytes"}, np.frombuffer(node, np.uint8)
    elif isinstance(node, np.generic):
        record = {"kind": "scalar"}
    elif isinstance(node, jax.Array):
        record = {"kind": "array", "weak": jax.typeof(node).weak_type}
        if jnp.issubdtype(node.dtype, jax.dtypes.prng_key):
            record = {"kind": "key", "impl": str(jax.random.key_impl(node))}
            node = jax.random.key_data(node)
    array = np.asarray(node, order="C")  # safetensors would write a view's memory as it lies
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"{path} is an array of {array.dtype}, and only numbers can be saved.")
    if array.dtype.name not in _NATIVE.split():
        record |= {"dtype": array.dtype.name, "shape": array.shape}
        array = array.reshape(-1).view(np.uint8)
    name = path.encode(errors="replace").decode()
    name = f"{name} #{len(tensors)}" if name in tensors or name == "__metadata__" else name
    tensors[name] = array
    return record | {"tensor": name, "crc32": _checksum(array)}


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def decode(records: list[Record], tensor: Callable[[str], np.ndarray], functions: Functions) -> Any:
    """The tree that `encode` gave these records for. `tensor` reads an array by its name."""
    functions = _with_known(functions)
    classes = _find_classes(records)
    _check_functions(records, functions)
    nodes: list[Any] = []
    for record in records:
        kind, items = record["kind"], [nodes[index] for index in record.get("items", ())]
        if "tensor" in record:
            node = _restore(record, tensor(record["tensor"]))
        elif kind in _SEQUENCES:
            node = _SEQUENCES[kind](items)
        elif kind in _MAPPINGS:
            node = _MAPPINGS[kind](zip(items[::2], items[1::2], strict=True))
        elif kind in _ALLOWED_CLASSES:
            node = _rebuild(record, classes[kind, record["class"]], items)
        elif kind == "function":
            node = functions[record["name"]]
        elif kind == "partial":
            node = functools.partial(items[0], *items[1], **items[2])
        elif kind == "Partial":
            node = jax.tree_util.Partial(items[0], *items[1], **items[2])
        elif kind == "defaultdict":
            node = collections.defaultdict(items[0], zip(items[1::2], items[2::2], strict=True))
        elif kind == "PartitionSpec":
            node = jax.sharding.PartitionSpec(*items)
        elif kind == "slice":
            node = slice(*items)
        elif kind == "ellipsis":
            node = Ellipsis
        elif kind == "marker":
            node = object()
        elif kind == "dtype":
            dtype = jnp.dtype(record["value"])
            spellings = {"dtype": dtype, "numpy": dtype.type, "jax": vars(jnp).get(dtype.name)}
            node = spellings[record["as"]]
        else:
            read: Any = {"value": lambda it: it, "float": float, "complex": complex}
            read["input"] = InputPath
            node = read[kind](record["value"])
        nodes.append(node)
    return nodes[-1]


def _find_classes(records: list[Record]) -> dict[tuple[str, str], Any]:
    """The class that each record names, by the record's kind and that name."""
    wanted = {(record["kind"], record["class"]) for record in records if "class" in record}
    classes = {
        (kind, name): registry.find_class(name, _ALLOWED_CLASSES[kind]) for kind, name in wanted
    }
    missing = {name.replace(":", ".") for (_, name), cls in classes.items() if cls is None}
    if missing:
        advice = "Define or import that first: loading imports nothing."
        if any("<locals>" in name for name in missing):
            advice += " A class that a function makes must be made exactly once."
        raise Undefined(f"it needs the class {', '.join(sorted(missing))}. {advice}")
    return classes


def _check_functions(records: list[Record], functions: Functions) -> None:
    if missing := sorted({it["name"] for it in records if it["kind"] == "function"} - {*functions}):
        pairs = ", ".join(f"{name!r}: ..." for name in missing)
        raise Undefined(f"it needs functions that only you can give: pass functions={{{pairs}}}.")


def _restore(record: Record, array: Any) -> Any:
    if _checksum(array) != record["crc32"]:
        raise ValueError(f"the tensor {record['tensor']} fails its checksum")
    if "dtype" in record:
        array = array.view(jnp.dtype(record["dtype"])).reshape(record["shape"])
    match record["kind"]:
        case "bytes":
            return array.tobytes()
        case "scalar":
            return array[()]
        case "key":
            return jax.random.wrap_key_data(array, impl=record["impl"])
        case "array":
            if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
                raise Undefined(f"{record['tensor']} is {array.dtype}. Turn on jax_enable_x64.")
            if record["weak"]:  # only an array that began as a Python number is weak
                return jnp.full(array.shape, array.dtype.type().item()).at[...].set(array)
            return jnp.asarray(array)
    return array


def _rebuild(record: Record, cls: Any, items: list[Any]) -> Any:
    """The value of a record that names a class."""
    match record["kind"]:
        case "class":
            return cls
        case "trace":
            return cls()
        case "mapping":
            return cls(dict(zip(items[::2], items[1::2], strict=True)))
        case "enum":
            if record["name"] not in cls.__members__:
                raise _changed(cls, f"it has no member {record['name']}")
            return cls.__members__[record["name"]]
    fields = dict(zip(record["fields"], items, strict=True))
    if record["kind"] == "object":
        return _from_fields(cls, fields)
    try:
        return attributes.build(cls, fields)
    except AttributeError as error:
        raise _changed(cls, str(error)) from None


def _changed(cls: type, how: str) -> Undefined:
    return Undefined(f"the class {registry.name_of(cls)} has changed since: {how}.")


def _from_fields(cls: Any, fields: dict[str, Any]) -> Any:
    if not issubclass(cls, tuple):  # a field added since the model was saved takes its default
        for field in dataclasses.fields(cls):
            if field.name not in fields and field.default is not dataclasses.MISSING:
                fields[field.name] = field.default
            elif field.name not in fields and field.default_factory is not dataclasses.MISSING:
                fields[field.name] = field.default_factory()
    names = _field_names(cls)
    if odd := sorted({*fields} ^ {*names}):
        raise _changed(cls, f"only one version has the fields {odd}")
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [fields[name] for name in names])
    node = object.__new__(cls)
    for key, value in fields.items():
        object.__setattr__(node, key, value)
    return node
