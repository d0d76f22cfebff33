"""Describes a run in each of its checkpoints, so that a different run can't resume from them."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, TypedDict

import jax
import numpy as np

from jaxtutor.data.batches import TextBatches, TrainingBatches
from jaxtutor.surgery.lora_base import ModelSource
from jaxtutor.training.model_arrays import ModelArrays
from jaxtutor.training.objective import LossFunction
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import checksum
from jaxtutor.tree.walk import Place, type_name

_BEFORE_CHECKSUM = " fixed at checksum "  # in the stored setting of an array that is not trained
_FINGERPRINT_DIGITS = 12
_MOST_CHANGES_LISTED = 5

BatchShapes = list[tuple[list[int], str]]
"""The shape of each array in a batch, and the name of its dtype."""


class ProgramDigests(TypedDict, total=False):
    """Digests of what the loss and the optimiser compute. See trace_digests.py."""

    libraries: str  # the versions under which they were traced
    batch: BatchShapes  # on which the loss was traced
    loss: str  # only if the loss or the model holds code of the user's
    optimizer: str  # only if the user gave an optimiser


class StartingValues(TypedDict, total=False):
    """Numbers that were computed before a run's first step. See starting_values.py."""

    checksum: str  # of the first parameters
    sketch: list[list[float]]  # of the same parameters, in a form that rounding hardly changes
    conditions: str  # the other things that the first loss depends on
    loss: list[float]  # only if the loss or the model holds code of the user's
    optimizer: list[float] | None  # only if the user gave an optimiser


@dataclasses.dataclass
class RunDescription:
    """The facts that decide whether a checkpoint belongs to a run. The field names are stored.

    Attributes:
        required: Settings that the two runs must both have, with the same values. These are the
            arguments of `jt.train` and the structure of the model, as text.
        optional: Settings that are compared only if both runs have them. These are the layers'
            static fields, to which a later release may add.
        programs: Digests of the loss and of the optimiser. Format 1 has none.
        start: Numbers from before the first step.
    """

    required: dict[str, str]
    optional: dict[str, str]
    programs: ProgramDigests = dataclasses.field(default_factory=lambda: ProgramDigests())
    start: StartingValues = dataclasses.field(default_factory=lambda: StartingValues())

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RunDescription":
        """Reads the "description" of a checkpoint's record."""
        programs = stored.get("programs", {})
        return cls(stored["required"], stored["optional"], programs, stored["start"])

    def forget_checksums_of(self, paths: list[str]) -> None:
        """Stops requiring that the model's arrays at these paths have the same values."""
        for path in paths:
            name = f"model.{path}"
            if name in self.required:
                self.required[name] = self.required[name].partition(_BEFORE_CHECKSUM)[0]


def arguments_to_compare(
    seed: int,
    loss: LossFunction | None,
    peak_rate: float | None,
    steps: int,
    chosen_dtype: np.dtype | None,
    batches: TrainingBatches,
) -> dict[str, object]:
    """Returns the arguments of `jt.train` that may not change when a run is resumed.

    Args:
        seed: The run's seed.
        loss: The user's loss function, or None for the default.
        peak_rate: The default optimiser's peak learning rate, or None for the user's optimiser.
        steps: The length of the run.
        chosen_dtype: The precision that the user asked for, or None if the device decides.
        batches: The training data.

    Returns:
        The values by name. The names are stored, and they appear in the error for a changed run.
    """
    arguments: dict[str, object] = {"seed": seed, "loss": loss, "the learning rate": peak_rate}
    if peak_rate is not None:
        arguments["steps, which the default schedule spans,"] = steps
    if chosen_dtype is not None:
        arguments["precision"] = str(chosen_dtype)
    if isinstance(batches, TextBatches):
        arguments["batch"] = batches.batch_size
        arguments["context"] = batches.context
        arguments["the text's fingerprint"] = batches.data.fingerprint[:_FINGERPRINT_DIGITS]
    return arguments


def describe_settings(arrays: ModelArrays, arguments: dict[str, object]) -> RunDescription:
    """Describes a run's arguments and its model. `programs` and `start` are left empty."""
    required = {name: _stable_text(value) for name, value in arguments.items()}
    optional: dict[str, str] = {}
    for place in Place(arrays.original).walk():
        name = f"model.{place.path}".rstrip(".")
        node = place.node
        required[name] = shape_text(node) if is_array(node) else _stable_text(node)
        for setting in place.settings():
            optional |= _setting_as_text(f"model.{setting.path}", setting.node)
    # A checkpoint leaves out the arrays that never change, so the model must supply the same ones.
    for path, array in arrays.get(arrays.fixed).items():
        required[f"model.{path}"] += f"{_BEFORE_CHECKSUM}{checksum(array):08x}"
    return RunDescription(required, optional)


def changed_settings(saved: RunDescription, current: RunDescription) -> dict[str, str]:
    """Returns a sentence about each setting that differs between two runs, by its name."""
    in_both = [name for name in current.optional if name in saved.optional]
    old = {name: saved.optional[name] for name in in_both} | saved.required
    new = {name: current.optional[name] for name in in_both} | current.required
    # A later release may give a layer a new sublayer. While that is None, nothing has changed.
    old = {name: "None" for name in new if name.startswith("model.") and new[name] == "None"} | old
    return {
        name: f"{name} was {old.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
        for name in old | new
        if old.get(name) != new.get(name)
    }


def refuse_changes(changes: list[str], folder: Path) -> None:
    """Raises an error that lists how a run differs from the saved one, if it differs at all."""
    if not changes:
        return
    listed = changes[:_MOST_CHANGES_LISTED]
    if len(changes) > len(listed):
        listed.append(f"and {len(changes) - len(listed)} more")
    lines = "".join(f"  {change}\n" for change in listed)
    raise ValueError(
        f"The checkpoints in {folder} belong to a different run:\n{lines}"
        "Undo the change to resume, or name another folder to start afresh. They are untouched."
    )


def _setting_as_text(name: str, value: object) -> dict[str, str]:
    """Returns one entry for a setting, or one for each field if it is a dataclass."""
    if isinstance(value, ModelSource):  # a base model that has moved is still the same model
        return {}
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {name: _stable_text(value)}
    return {
        f"{name}.{field.name}": _stable_text(getattr(value, field.name, None))
        for field in dataclasses.fields(value)
    }


def _stable_text(value: Any) -> str:
    """Returns text for a value that is the same in every process, so it has no memory address."""
    is_scalar_array = is_array(value) and value.shape == ()
    is_plain_tuple = isinstance(value, tuple) and all(map(_is_plain, value))
    if _is_plain(value) or is_scalar_array or is_plain_tuple:
        return str(value)
    if isinstance(value, functools.partial):
        positional = [_stable_text(argument) for argument in value.args]
        named = [f"{name}={_stable_text(value.keywords[name])}" for name in sorted(value.keywords)]
        return f"{_stable_text(value.func)}({', '.join(positional + named)})"
    is_leaf = jax.tree_util.all_leaves([value])
    return getattr(value, "__name__", type_name(value)) if is_leaf else type_name(value)


def _is_plain(value: object) -> bool:
    return isinstance(value, bool | int | float | str | None)
