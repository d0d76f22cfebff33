"""Ways to point at rows: by a pattern, by their twins, and in Python."""

import keyword
from collections.abc import Mapping, Sequence
from typing import Any

from jaxtutor import nn
from jaxtutor.explorer.groups import stem
from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row
from jaxtutor.tree import patterns
from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place

MAX_TWINS = 2000


def literal(value: Any) -> str:
    """Code for a plain value. A string gets double quotes where that is just as short."""
    is_simple = type(value) is str and value.isprintable() and not {*value} & {'"', "\\"}
    return f'"{value}"' if is_simple else repr(value)


def twins(outline: Outline, row: Row) -> tuple[list[Row], str]:
    """The rows like this one under each numbered sibling, and a plural noun for those siblings."""
    for member in reversed([row, *row.ancestors()]):
        if not member.parent or not (common := stem(member.label)):
            continue
        rest = row.id.removeprefix(member.id)
        siblings = (it for it in member.parent.children if stem(it.label) == common)
        found = (outline.rows.get(sibling.id + rest) for sibling in siblings)
        alike = [it for it in found if it and _kind(it) is _kind(row)]
        if 1 < len(alike) <= MAX_TWINS:
            noun = member.parent.label
            return alike, noun if noun.endswith("s") and noun.isalpha() else "places"
    return [], ""


def _kind(row: Row) -> type | None:
    return None if row.is_array else type(row.chain[0].chain()[-1].node)


def compressed(tree: Any, paths: Sequence[str]) -> list[str]:
    """One pattern for all the paths, if a wildcard picks exactly them. Otherwise the paths."""
    split = [patterns.steps(path) for path in paths]
    if len(paths) < 2 or len({len(steps) for steps in split}) > 1:
        return list(paths)
    pattern = ""
    for column in zip(*split, strict=True):
        step = column[0] if len({*column}) == 1 else stem(column[0]) or "*"
        pattern += step if step.startswith("@") or not pattern else f".{step}"

    try:
        found = select(tree, pattern, allow_empty=True)._places
    except ValueError:  # the paths differ in a type, where no wildcard can stand
        return list(paths)
    wanted = set(paths)
    is_exact = len(found) == len(wanted) and all(
        wanted & {at.path, at.typed_path, short_path(at)} for at in found
    )
    return [pattern] if is_exact else list(paths)


def short_path(place: Place) -> str:
    """For a setting of a wrapper, `mask.size` in place of `mask@Window.size`."""
    is_setting = place.parent and place.address[-1] < 0
    above = place.parent.bare_path if place.parent else ""
    return f"{above}.{place.step}".removeprefix(".") if is_setting else place.path


def python_for(place: Place, name: str) -> str:
    """An expression that reaches a place from the variable `name`."""
    steps = [_step(at) for at in (place, *place.ancestors()) if at.parent]
    if None in steps:
        return f"jt.select({name}, {literal(place.path)}).get()"
    return name + "".join(map(str, reversed(steps)))


def _step(place: Place) -> str | None:
    holder: Any = place.parent and place.parent.node
    key = place.key
    if isinstance(holder, nn.Sequential):
        return ""  # it is indexed like its list
    if isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key):
        is_field = not isinstance(holder, Mapping) and getattr(holder, key, place) is place.node
        if is_field:
            return f".{key}"
    if type(key) not in (int, str):
        return None
    try:
        return f"[{literal(key)}]" if holder[key] is place.node else None
    except Exception:  # it can't be indexed, or not by this key
        return f".get_submodule({literal(str(key))})" if is_torch_module(holder) else None
