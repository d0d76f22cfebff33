"""Finds the places that a pattern such as `blocks.*.mlp` names. See docs/selecting.md.

A pattern is a path that may hold wildcards. Each of its steps is a key, or a type tag like `@MLP`.
"""

import difflib
import fnmatch
import json
import re
from collections.abc import Iterable
from typing import Any

from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Address, Place, path_step, type_name

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_KEY = rf'(?:{_QUOTED}|<{_QUOTED}>|[^.@"<>\s]+)'
_TAG = r"@\w+(?::\d+)?"
_PATH = re.compile(rf"(?:(?:{_KEY}|{_TAG})(?:\.{_KEY}|{_TAG})*)?")
_STEP = re.compile(rf"{_TAG}|{_KEY}")
_NEGATIVE_INDEX = re.compile(r"-[0-9]+")


def steps(pattern: str) -> list[str]:
    """Splits a pattern into steps: `blocks.*@Tap.emit` gives `blocks`, `*`, `@Tap` and `emit`."""
    if not _PATH.fullmatch(pattern):
        raise ValueError(
            f"{pattern!r} is not a path. Join keys with single dots, and put a key that holds "
            "dots or spaces in double quotes, as in 'params.\"layer 1.w\"'."
        )
    return [_in_standard_form(step) for step in _STEP.findall(pattern)]


def _in_standard_form(step: str) -> str:
    """Writes a quoted key as `path_step` does, since one key can be quoted in several ways."""
    return path_step(json.loads(step, strict=False)) if step.startswith('"') else step


def is_wildcard(step: str) -> bool:
    """Returns whether a step holds a `*` that is not inside quotes."""
    return "*" in step and step[0] not in '"<'


def is_tag(step: str) -> bool:
    """Returns whether a step picks a node by its type, as `@MLP` does."""
    return step.startswith("@")


class ChildCache:
    """Remembers the children of each place, so that many patterns can be matched quickly.

    Use a new one for each search, because it does not notice when a tree changes.
    """

    def __init__(self) -> None:
        self._children: dict[Place, list[Place]] = {}
        self._children_by_step: dict[Place, dict[str, Place]] = {}

    def children(self, place: Place) -> list[Place]:
        """Returns `place.children()`, with the same objects each time."""
        if place not in self._children:
            self._children[place] = place.children()
        return self._children[place]

    def chain(self, place: Place) -> list[Place]:
        """Returns `place.chain()`, with the same objects each time."""
        chain = [place]
        while chain[-1].wraps:
            body = next(child for child in self.children(chain[-1]) if child.is_wrapped)
            chain.append(body)
        return chain

    def at(self, place: Place, address: Address) -> Place:
        """Returns `place.at(address)`, with the same object each time."""
        for index in address:
            place = self.children(place)[index]
        return place

    def matching(self, place: Place, step: str) -> list[Place]:
        """Returns the children that one step of a pattern names."""
        children = self.children(place)
        if is_wildcard(step):
            glob = step.replace("[", "[[]")  # a bracket in a key stands for itself
            return [child for child in children if fnmatch.fnmatchcase(str(child.key), glob)]
        if place not in self._children_by_step:
            by_key = {child.key: child for child in children if _needs_no_quotes(child.key)}
            by_step = {child.step: child for child in children}
            self._children_by_step[place] = by_key | by_step
        found = self._children_by_step[place].get(step)
        return [found] if found else []


def _needs_no_quotes(key: Any) -> bool:
    """Returns whether a key such as `conv-1` can be written without quotes, and still be clear."""
    if not (isinstance(key, str) and key):
        return False
    looks_like_index = key.lstrip("-").isdigit()
    return key[0] not in '"<' and not looks_like_index


def find(
    roots: Iterable[Place], pattern: str, *, settings: bool = False, cache: ChildCache | None = None
) -> list[Place]:
    """Returns the places that a pattern names.

    Args:
        roots: The places from which the pattern starts.
        pattern: A path, which may hold wildcards.
        settings: Whether a step may name a static field, where it names no child.
        cache: One cache for several calls on the same tree, to make them faster.
    """
    cache = cache or ChildCache()
    pattern_steps = steps(pattern)
    places = list(roots)
    follows_tag = False
    for step in pattern_steps:
        reached = []
        for place in places:
            found = _follow_step(place, step, follows_tag, cache)
            if settings and not found:
                found = _follow_step_to_setting(place, step, follows_tag)
            reached += found
        places = in_order(reached)
        follows_tag = is_tag(step)
    if any(map(is_wildcard, pattern_steps)):  # `**.bias` means the biases that exist
        return [place for place in places if place.node is not None]
    return places


def _follow_step(place: Place, step: str, follows_tag: bool, cache: ChildCache) -> list[Place]:
    """Returns the places that one step leads to."""
    if step == "**":
        return [below for below in place.walk() if below is place or not below.is_wrapped]
    if is_tag(step):
        return [link for link in cache.chain(place) if link.tag == step.removeprefix("@")]
    if follows_tag and place.wraps:  # as in `@Seed.key`, which names the wrapper's own field
        own_fields = [child for child in cache.matching(place, step) if not child.is_wrapped]
        if own_fields:
            return own_fields
    innermost = cache.chain(place)[-1]
    if type(innermost.node) in (list, tuple) and _NEGATIVE_INDEX.fullmatch(step):
        step = str(len(innermost.node) + int(step))
    return cache.matching(innermost, step)


def _follow_step_to_setting(place: Place, step: str, follows_tag: bool) -> list[Place]:
    """Returns the static field that one step names. The body's comes before a wrapper's."""
    links = place.chain() if follows_tag else place.chain()[::-1]
    for link in links:
        if found := [field for field in link.settings() if field.step == step]:
            return found
    return []


def in_order(places: Iterable[Place]) -> list[Place]:
    """Sorts places into the order of a walk, and drops the repeats."""
    by_address = {place.address: place for place in places}
    return [by_address[address] for address in sorted(by_address)]


def similar_paths(roots: Iterable[Place], pattern: str) -> list[str]:
    """Returns the three paths that look most like a pattern, to suggest when it finds nothing."""
    places = [place for root in roots for place in root.walk()]
    paths = [place.path for place in places if place.path and place.node is not None]
    return difflib.get_close_matches(pattern, paths, n=3, cutoff=0)


def why_nothing_is_found(roots: Iterable[Place], pattern: str) -> str:
    """Returns any advice from the last node that a pattern reaches, with a space in front."""
    places = list(roots)
    follows_tag = False
    cache = ChildCache()
    for step in steps(pattern):
        reached = [
            found for place in places for found in _follow_step(place, step, follows_tag, cache)
        ]
        if places and not reached:
            return _why_no_child(places[0].chain()[-1].node, step)
        places = reached
        follows_tag = is_tag(step)
    return ""


def _why_no_child(node: object, step: str) -> str:
    if isinstance(node, Node):
        return node._why_no_child(step)
    if step in getattr(node, "__dict__", ()):
        return (
            f" {step} is a static attribute of {type_name(node)}, and only a dataclass's "
            "can be set. Build a new one with .apply."
        )
    return ""
