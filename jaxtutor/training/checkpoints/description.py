"""Describes a run, so that a checkpoint is never resumed into a different one."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax

from jaxtutor.training.model_arrays import Parts
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import checksum
from jaxtutor.tree.walk import Place, type_name

Description = dict[str, Any]
"""JSON, for a checkpoint. Its keys are in docs/formats.md."""

FIXED_AT = " fixed at checksum "


def settings_of(parts: Parts, arguments: dict[str, Any]) -> Description:
    """The settings that decide whether a checkpoint belongs to this run.

    The "required" ones must all match. The "optional" ones are compared where both runs have them,
    since a later release may add a setting to a layer.
    """
    required = {name: _text(value) for name, value in arguments.items()}
    optional: dict[str, str] = {}
    for place in Place(parts.original).walk():
        name = f"model.{place.path}".rstrip(".")
        required[name] = shape_text(place.node) if is_array(place.node) else _text(place.node)
        for setting in place.settings():
            optional |= _fields(f"model.{setting.path}", setting.node)
    # A checkpoint leaves out the arrays that never change, so they must be the same ones.
    for path, array in parts.arrays(parts.fixed).items():
        required[f"model.{path}"] += f"{FIXED_AT}{checksum(array):08x}"
    return {"required": required, "optional": optional}


def changed_settings(saved: Description, now: Description) -> dict[str, str]:
    """A sentence for each setting that differs, by its name."""
    shared = [name for name in now["optional"] if name in saved["optional"]]
    then, new = (
        {name: it["optional"][name] for name in shared} | it["required"] for it in (saved, now)
    )
    return {
        name: f"{name} was {then.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
        for name in then | new
        if then.get(name) != new.get(name)
    }


def refuse_changes(changes: list[str], folder: Path) -> None:
    if changes:
        listed = "".join(f"\n  {change}" for change in changes[:5])
        more = f"\n  and {len(changes) - 5} more" * (len(changes) > 5)
        raise ValueError(
            f"The checkpoints in {folder} belong to a different run:{listed}{more}\n"
            "Undo the change to resume, or name another folder to start afresh. They are untouched."
        )


def _fields(name: str, value: Any) -> dict[str, str]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        return {f"{name}.{it.name}": _text(getattr(value, it.name, None)) for it in fields}
    return {name: _text(value)}


def _text(value: Any) -> str:
    """The same in any process, so with no addresses."""
    if isinstance(value, bool | int | float | str | None) or (is_array(value) and not value.shape):
        return str(value)
    if isinstance(value, tuple) and all(isinstance(it, int | float | str | None) for it in value):
        return str(value)
    if isinstance(value, functools.partial):
        named = (f"{name}={_text(it)}" for name, it in sorted(value.keywords.items()))
        return f"{_text(value.func)}({', '.join([*map(_text, value.args), *named])})"
    is_leaf = jax.tree_util.all_leaves([value])
    return getattr(value, "__name__", type_name(value)) if is_leaf else type_name(value)
