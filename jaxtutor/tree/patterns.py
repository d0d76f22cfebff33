"""Finds the places that a dotted path names. The syntax is in docs/selecting.md."""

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


def steps(pattern: str) -> list[str]:
    """Splits `blocks.*@Tap.emit` into `blocks`, `*`, `@Tap` and `emit`."""
    if not _PATH.fullmatch(pattern):
        raise ValueError(
            f"{pattern!r} is not a path. Join keys with single dots, and put a key that holds "
            "dots or spaces in double quotes, as in 'params.\"layer 1.w\"'."
        )
    return [
        path_step(json.loads(step, strict=False)) if step.startswith('"') else step
        for step in _STEP.findall(pattern)
    ]


def is_wildcard(step: str) -> bool:
    return "*" in step and step[0] not in '"<'


def _needs_no_quotes(key: Any) -> bool:
    """Whether a key such as `conv-1` can stand in a path as it is, and mean nothing else."""
    if not (isinstance(key, str) and key):
        return False
    return key[0] not in '"<' and not key.lstrip("-").isdigit()


class Index:
    """Lists each place's children once, so that finding many paths among many siblings is linear.

    Use one for a single search. It does not notice a tree that changes.
    """

    def __init__(self) -> None:
        self._children: dict[Place, list[Place]] = {}
        self._by_step: dict[Place, dict[str, Place]] = {}

    def children(self, place: Place) -> list[Place]:
        if place not in self._children:
            self._children[place] = place.children()
        return self._children[place]

    def chain(self, place: Place) -> list[Place]:
        """As `Place.chain`, but with the same places each time."""
        chain = [place]
        while chain[-1].wraps:
            chain.append(next(child for child in self.children(chain[-1]) if child.is_wrapped))
        return chain

    def at(self, place: Place, address: Address) -> Place:
        for position in address:
            place = self.children(place)[position]
        return place

    def matching(self, place: Place, step: str) -> list[Place]:
        """The children that one step of a path names."""
        children = self.children(place)
        if is_wildcard(step):
            glob = step.replace("[", "[[]")
            return [child for child in children if fnmatch.fnmatchcase(str(child.key), glob)]
        if place not in self._by_step:
            unquoted = {child.key: child for child in children if _needs_no_quotes(child.key)}
            self._by_step[place] = unquoted | {child.step: child for child in children}
        found = self._by_step[place].get(step)
        return [found] if found else []


def _take(place: Place, step: str, after_tag: bool, index: Index) -> list[Place]:
    if step == "**":
        return [below for below in place.walk() if below is place or not below.is_wrapped]
    if step.startswith("@"):
        return [link for link in index.chain(place) if link.tag == step[1:]]
    if after_tag and place.wraps:
        own = [child for child in index.matching(place, step) if not child.is_wrapped]
        if own:
            return own
    core = index.chain(place)[-1]
    if type(core.node) in (list, tuple) and re.fullmatch(r"-[0-9]+", step):
        step = str(len(core.node) + int(step))
    return index.matching(core, step)


def _take_setting(place: Place, step: str, after_tag: bool) -> list[Place]:
    for link in place.chain() if after_tag else reversed(place.chain()):
        if found := [field for field in link.settings() if field.step == step]:
            return found
    return []


def in_order(places: Iterable[Place]) -> list[Place]:
    """Each place once, parents first."""
    unique = {place.address: place for place in places}
    return [unique[address] for address in sorted(unique)]


def find(
    roots: Iterable[Place], pattern: str, *, settings: bool = False, index: Index | None = None
) -> list[Place]:
    """The places that the pattern names from each root, with or without static fields."""
    places, after_tag, parts = list(roots), False, steps(pattern)
    index = index or Index()
    for step in parts:
        places = in_order(
            found
            for place in places
            for found in _take(place, step, after_tag, index)
            or (_take_setting(place, step, after_tag) if settings else [])
        )
        after_tag = step.startswith("@")
    if any(map(is_wildcard, parts)):  # `**.bias` means the biases that exist
        return [place for place in places if place.node is not None]
    return places


def nearest(roots: Iterable[Place], pattern: str) -> list[str]:
    """The paths that look most like a pattern that found nothing."""
    paths = [at.path for root in roots for at in root.walk() if at.path and at.node is not None]
    return difflib.get_close_matches(pattern, paths, n=3, cutoff=0)


def hint(roots: Iterable[Place], pattern: str) -> str:
    """Why a path leads nowhere, if the last node on the way can tell. Starts with a space."""
    places, after_tag = list(roots), False
    for step in steps(pattern):
        below = [found for place in places for found in _take(place, step, after_tag, Index())]
        if places and not below:
            node = places[0].chain()[-1].node
            if isinstance(node, Node):
                return node._why_no_child(step)
            if step in getattr(node, "__dict__", ()):
                return (
                    f" {step} is a static attribute of {type_name(node)}, and only a dataclass's "
                    "can be set. Build a new one with .apply."
                )
        places, after_tag = below, step.startswith("@")
    return ""
