"""Rebuilds a pytree from the records and tensors that `jt.load` reads.

The format is described in records.py. No constructor of a model's classes is run: each object is
made empty, and then gets its fields.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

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
from jaxtutor.surgery.results.storing import with_stored_origin
from jaxtutor.tree import attributes, registry
from jaxtutor.tree.by_path import InputPath


class UnloadableError(Exception):
    """An error for a file that is not damaged, but needs something that this process lacks.

    That may be a class, a function or a newer jaxtutor. The message follows "Can't load PATH: ".
    """


def deserialize(
    records: list[Record], read_tensor: Callable[[str], np.ndarray], functions: FunctionsByName
) -> Any:
    """Rebuilds the tree that `serialize` turned into these records.

    Args:
        records: The records, children first.
        read_tensor: Returns the tensor of a given name.
        functions: The user's own functions, under the names that the records use.
    """
    functions = allowed_names.allowed_functions(functions)
    # These come first, so that one error can list all that is missing before any tensor is read.
    classes = _find_classes(records)
    _check_functions(records, functions)

    nodes: list[Any] = []
    for record in records:
        kind = record["kind"]
        children = [nodes[index] for index in record.get("items", ())]
        if "tensor" in record:
            node = _rebuild_array(record, read_tensor(record["tensor"]))
        elif "class" in record:
            node = _rebuild_with_class(record, classes[kind, record["class"]], children)
        elif kind == RecordKind.FUNCTION:
            node = functions[record["name"]]
        elif "value" in record:
            node = _rebuild_plain_value(record)
        elif kind == RecordKind.BY_PATH:
            node = with_stored_origin(_rebuild_from_children(kind, children), record.get("origin"))
        else:
            node = _rebuild_from_children(kind, children)
        nodes.append(node)
    return nodes[-1]


def _find_classes(records: list[Record]) -> dict[tuple[RecordKind, str], type]:
    """Returns the classes that the records name, by the record's kind and the class's name."""
    wanted = {(record["kind"], record["class"]) for record in records if "class" in record}
    classes = {}
    missing = set()
    for kind, name in wanted:
        cls = allowed_names.find_class(name, kind)
        if cls is None:
            missing.add(name.replace(":", "."))
        else:
            classes[kind, name] = cls
    if missing:
        advice = "Define or import that first: loading imports nothing."
        if any(allowed_names.is_local_name(name) for name in missing):
            advice += " A class that a function makes must be made exactly once."
        raise UnloadableError(f"it needs the class {', '.join(sorted(missing))}. {advice}")
    return classes


def _check_functions(records: list[Record], functions: FunctionsByName) -> None:
    """Raises an UnloadableError if the records name a function that is not among `functions`."""
    wanted = {record["name"] for record in records if record["kind"] == RecordKind.FUNCTION}
    if missing := sorted(wanted - set(functions)):
        entries = ", ".join(f"{name!r}: ..." for name in missing)
        raise UnloadableError(
            f"it needs functions that only you can give: pass functions={{{entries}}}."
        )


def _rebuild_plain_value(record: Record) -> Any:
    value = record["value"]
    match record["kind"]:
        case RecordKind.VALUE:
            return value
        case RecordKind.FLOAT:
            return float(value)
        case RecordKind.COMPLEX:
            return complex(value)
        case RecordKind.INPUT_PATH:
            return InputPath(value)
        case RecordKind.DTYPE:
            dtype = jnp.dtype(value)
            forms = {"dtype": dtype, "numpy": dtype.type, "jax": vars(jnp).get(dtype.name)}
            return forms[record["as"]]
    raise _unknown_kind(record["kind"])


def _rebuild_from_children(kind: RecordKind, children: list[Any]) -> Any:
    """Rebuilds an object whose record holds only a kind and children, such as a list."""
    if kind in SEQUENCE_CLASSES:
        return SEQUENCE_CLASSES[kind](children)
    if kind in MAPPING_CLASSES:
        return MAPPING_CLASSES[kind](_key_value_pairs(children))
    match kind:
        case RecordKind.DEFAULTDICT:
            factory, *keys_and_values = children
            return collections.defaultdict(factory, _key_value_pairs(keys_and_values))
        case RecordKind.PARTIAL:
            function, args, keywords = children
            return functools.partial(function, *args, **keywords)
        case RecordKind.JAX_PARTIAL:
            function, args, keywords = children
            return jax.tree_util.Partial(function, *args, **keywords)
        case RecordKind.PARTITION_SPEC:
            return jax.sharding.PartitionSpec(*children)
        case RecordKind.SLICE:
            return slice(*children)
        case RecordKind.ELLIPSIS:
            return Ellipsis
        case RecordKind.MARKER:
            return object()
    raise _unknown_kind(kind)


def _key_value_pairs(keys_and_values: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(keys_and_values[::2], keys_and_values[1::2], strict=True)


def _unknown_kind(kind: str) -> ValueError:
    return ValueError(f"a record of the kind {kind!r} can't be read")


def _rebuild_array(record: Record, array: np.ndarray) -> Any:
    """Turns a stored tensor back into the array, key or bytes object that was saved."""
    if tensor_checksum(array) != record["crc32"]:
        raise ValueError(f"the tensor {record['tensor']} fails its checksum")
    if "dtype" in record:  # it was stored as raw bytes
        array = array.view(jnp.dtype(record["dtype"])).reshape(record["shape"])
    match record["kind"]:
        case RecordKind.JAX_ARRAY:
            return _to_jax_array(record, array)
        case RecordKind.PRNG_KEY:
            return jax.random.wrap_key_data(jnp.asarray(array), impl=record["impl"])
        case RecordKind.NUMPY_ARRAY:
            return array
        case RecordKind.NUMPY_SCALAR:
            return array[()]
        case RecordKind.BYTES:
            return array.tobytes()
    raise _unknown_kind(record["kind"])


def _to_jax_array(record: Record, array: np.ndarray) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise UnloadableError(f"{record['tensor']} is {array.dtype}. Turn on jax_enable_x64.")
    if record["weak"]:
        # JAX gives a weak type only to an array that starts from a Python number.
        python_zero = array.dtype.type().item()
        return jnp.full(array.shape, python_zero).at[...].set(array)
    return jnp.asarray(array)


def _rebuild_with_class(record: Record, cls: Any, children: list[Any]) -> Any:
    """Rebuilds the object of a record that names the class `cls`."""
    match record["kind"]:
        case RecordKind.OBJECT_WITH_FIELDS:
            return _build_from_fields(cls, dict(zip(record["fields"], children, strict=True)))
        case RecordKind.OBJECT_WITH_ATTRIBUTES:
            try:
                return attributes.build(cls, dict(zip(record["fields"], children, strict=True)))
            except AttributeError as error:
                raise _class_has_changed(cls, str(error)) from None
        case RecordKind.FROZEN_MAPPING:
            return cls(dict(_key_value_pairs(children)))
        case RecordKind.TRACE_STATE:
            return cls()
        case RecordKind.ENUM_MEMBER:
            if record["name"] not in cls.__members__:
                raise _class_has_changed(cls, f"it has no member {record['name']}")
            return cls.__members__[record["name"]]
        case RecordKind.CLASS:
            return cls
    raise _unknown_kind(record["kind"])


def _build_from_fields(cls: Any, values: dict[str, Any]) -> Any:
    """Makes a dataclass or a named tuple with these values in its fields."""
    is_named_tuple = issubclass(cls, tuple)
    if not is_named_tuple:
        values = _with_defaults(cls, values)
    names = allowed_names.field_names(cls)
    if mismatched := sorted(set(values).symmetric_difference(names)):
        raise _class_has_changed(cls, f"only one version has the fields {mismatched}")

    if is_named_tuple:
        return tuple.__new__(cls, [values[name] for name in names])
    node = object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(node, name, value)  # the dataclass may be frozen
    return node


def _with_defaults(cls: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Adds the default of each field that a dataclass has gained since the model was saved."""
    values = dict(values)
    for field in dataclasses.fields(cls):
        if field.name in values:
            continue
        if field.default is not dataclasses.MISSING:
            values[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            values[field.name] = field.default_factory()
    return values


def _class_has_changed(cls: type, how: str) -> UnloadableError:
    return UnloadableError(f"the class {registry.name_of(cls)} has changed since: {how}.")
