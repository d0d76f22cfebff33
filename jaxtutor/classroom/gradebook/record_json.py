"""Saves a ledger's records as JSON files, and reads them back as dataclasses."""

import dataclasses
import enum
import functools
import json
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

from jaxtutor.classroom.gradebook.records import GradingHistory, LedgerIndex
from jaxtutor.system.files import write_bytes_atomically

FORMAT = 2  # a grading folder of format 1 has no ledger

Record = TypeVar("Record", LedgerIndex, GradingHistory)

_field_types = functools.cache(typing.get_type_hints)


class LedgerError(OSError):
    """A ledger's file can't be used, and was left unchanged. The message says why."""


def write_record(path: Path, record: Record, *, durable: bool = False) -> None:
    """Saves a record with the format's version. With `durable`, it also survives a power cut."""
    text = json.dumps({"format": FORMAT, **_fields(record)}, default=_fields)
    write_bytes_atomically(path, text.encode(), durable=durable)


def read_record(path: Path, record_type: type[Record]) -> Record:
    """Reads a record. Raises LedgerError if the file is damaged or has a newer format."""
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format")
        if version != FORMAT:
            raise LedgerError(f"{path} is from a newer jaxtutor (format {version}). Upgrade.")
        return _from_json(record_type, content)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise LedgerError(
            f"{path} is damaged ({error}). Restore it from a backup. Or move it away, and "
            "grade each download again: what grades.csv shows is then carried over."
        ) from error


def _fields(record: Any) -> dict[str, object]:
    """Returns the fields of any dataclass, by name."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _from_json(annotation: Any, data: Any) -> Any:
    """Builds a value of the annotated type, such as `list[Grading]`, from its parsed JSON."""
    container = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if container is types.UnionType:  # the records' only unions have the form `X | None`
        return None if data is None else _from_json(arguments[0], data)
    if container in (list, tuple):
        return container(_from_json(arguments[0], item) for item in data)
    if container is dict:
        return {key: _from_json(arguments[1], item) for key, item in data.items()}
    if isinstance(annotation, enum.EnumType):
        return annotation(data)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        field_types = _field_types(annotation)
        values = {name: _from_json(field_types[name], item) for name, item in data.items()}
        return annotation(**values)
    return data
