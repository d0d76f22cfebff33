"""The JSON record in each checkpoint, whose keys are explained in docs/formats.md."""

import json
import zlib
from typing import Any, NotRequired, TypedDict

from jaxtutor.data.batches import DataPosition

FORMAT_VERSION = 2

StepsAndValues = list[tuple[int, float]]
"""A dict by step, written as pairs because the keys of a JSON object can only be strings."""


class StoredNorms(TypedDict):
    """The gradient and update norms of some steps. Each has a row a step, and a column a layer."""

    layers: list[str]
    steps: list[int]
    gradient: list[list[float]]
    update: list[list[float]]


class RunHistory(TypedDict):
    """The part of a record that holds what a run has measured. Older ones lack the last three."""

    losses: list[float]
    validation_losses: StepsAndValues
    metrics: dict[str, list[float]]
    validation_metrics: dict[str, StepsAndValues]
    norms: NotRequired[StoredNorms]
    prompt: NotRequired[str]
    samples: NotRequired[list[tuple[int, str]]]


class RunProgress(RunHistory):
    """The part of a record that says which run it belongs to, and how far that run has come."""

    description: dict[str, Any]  # a RunDescription, as JSON
    position: DataPosition


class CheckpointRecord(RunProgress):
    """A whole record. One of format 1 has no checksums."""

    version: int
    step: int
    arrays: list[str]  # the name of each stored array, in the order of their numbers
    checksums: NotRequired[list[int]]  # of each array
    checksum: NotRequired[int]  # of the rest of the record


def record_checksum(record: CheckpointRecord) -> int:
    """Returns the CRC-32 of everything in a record except its own "checksum"."""
    content = {key: value for key, value in record.items() if key != "checksum"}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def array_name(group: str, path: str) -> str:
    """Returns the name under which a record lists an array of the group "params" or "state"."""
    return f"[{group!r}][{path!r}]"
