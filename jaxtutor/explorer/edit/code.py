"""Writes the paths and the Python expressions with which code refers to nodes."""

import keyword
from collections.abc import Mapping, Sequence
from typing import Any

from jaxtutor import nn
from jaxtutor.explorer.edit.literals import literal
from jaxtutor.explorer.outline.groups import without_numbers
from jaxtutor.tree import patterns
from jaxtutor.tree.interop.pytorch import code_for_submodule, is_torch_module
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


def merge_paths(tree: Any, paths: Sequence[str]) -> list[str]:
    """Returns one pattern with wildcards, if it picks exactly these paths, or else the paths."""
    steps_of_each = [patterns.steps(path) for path in paths]
    have_same_length = len({len(steps) for steps in steps_of_each}) == 1
    if len(paths) < 2 or not have_same_length:
        return list(paths)
    pattern = _common_pattern(steps_of_each)
    return [pattern] if _picks_exactly(tree, pattern, set(paths)) else list(paths)


def _common_pattern(steps_of_each: list[list[str]]) -> str:
    """Returns a pattern that has a wildcard at each step where the paths differ."""
    pattern = ""
    for alternatives in zip(*steps_of_each, strict=True):
        step = alternatives[0]
        if len(set(alternatives)) > 1:
            step = without_numbers(step) or "*"
        needs_dot = pattern and not patterns.is_tag(step)
        pattern += f".{step}" if needs_dot else step
    return pattern


def _picks_exactly(tree: Any, pattern: str, paths: set[str]) -> bool:
    try:
        picked = select(tree, pattern, allow_empty=True)._places
    except ValueError:  # the paths differ in a type, and a type can't have a wildcard
        return False
    if len(picked) != len(paths):
        return False
    return all(paths & {place.path, place.typed_path, _untyped_path(place)} for place in picked)


def shortest_setting_path(tree: Any, setting: Place) -> str:
    """Returns `mask.size` in place of `mask@Window.size`, unless that would pick something else."""
    untyped = _untyped_path(setting)
    picked = patterns.find([Place(tree)], untyped, settings=True)
    picks_only_this = [place.address for place in picked] == [setting.address]
    return untyped if picks_only_this else setting.path


def _untyped_path(place: Place) -> str:
    """Returns a setting's path without its owner's type. Any other place keeps its path."""
    if not (place.parent and place.is_setting):
        return place.path
    return f"{place.parent.bare_path}.{place.step}".removeprefix(".")


def python_for(place: Place, variable: str) -> str:
    """Returns an expression whose value is the node at a place, such as `model.blocks[0].mlp`.

    Args:
        place: Any place.
        variable: The name of the variable that holds the whole tree.
    """
    accessors = ""
    child = place
    while child.parent:
        accessor = _accessor(child.parent.node, child.key, child.node)
        if accessor is None:
            return f"jt.select({variable}, {literal(place.path)}).get()"
        accessors = accessor + accessors
        child = child.parent
    return variable + accessors


def _accessor(parent: Any, key: Any, child: Any) -> str | None:
    """Returns the code that leads from a node to its child, such as `.mlp`, if there is any."""
    if isinstance(parent, nn.Sequential):
        return ""  # a Sequential is indexed like the list inside it
    if _is_attribute(parent, key, child):
        return f".{key}"
    if type(key) not in (int, str):
        return None
    try:
        return f"[{literal(key)}]" if parent[key] is child else None
    except Exception:  # it can't be indexed, or not with this key
        return code_for_submodule(literal(str(key))) if is_torch_module(parent) else None


def _is_attribute(parent: object, key: Any, child: object) -> bool:
    is_name = isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)
    if not is_name or isinstance(parent, Mapping):
        return False
    missing = object()
    return getattr(parent, key, missing) is child
