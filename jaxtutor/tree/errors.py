"""Puts a layer's path on the errors that it raises.

A layer does not know its path. As an error rises, each layer that it passes looks for the
culprit among its own nodes, so the path grows by itself and a call that succeeds pays nothing.
"""

import dataclasses
from typing import Any

import jax

from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Address, Place, type_name


class LocatedError(Exception):
    """An error about one node. Its message starts with that node's path."""

    def __init__(self, culprit: Any, problem: str = "") -> None:
        super().__init__(f"{type_name(culprit)} {problem}" if problem else culprit)
        if problem:  # without one, this is a finished message being copied or unpickled
            self._trail = Trail(culprit, problem=problem)


class ShapeError(LocatedError, ValueError):
    """A layer was given an input that does not fit it."""


@dataclasses.dataclass
class Trail:
    """The way from `anchor`, the outermost node reached so far, down to the culprit."""

    anchor: Any
    address: Address = ()
    problem: str = ""
    note: str = ""


def trail_of(error: BaseException) -> Trail | None:
    return getattr(error, "_trail", None)


def _search(root: Place, node: Any) -> Place | None:
    alike = [place for place in root.walk() if type(place.node) is type(node)]
    for place in alike:
        if place.node is node:
            return place
    # `jit` and `scan` hand a copy to their function. Trust a likeness only if it is unique.
    structure: Any = jax.tree.structure(node)
    alike = [place for place in alike if structure == jax.tree.structure(place.node)]
    return alike[0] if len(alike) == 1 else None


def locate(error: Exception, layer: Any, args: tuple[Any, ...] = ()) -> None:
    """Rewrites an error that is leaving `layer`, to give the culprit's path from there."""
    trail = trail_of(error)
    if trail is None:
        inputs = ", ".join(map(shape_text, args))
        trail = vars(error)["_trail"] = Trail(layer, problem=f"called with ({inputs})")
    root = Place(layer)
    found = root if trail.anchor is layer else _search(root, trail.anchor)
    if found is None:
        return
    trail.anchor, trail.address = layer, found.address + trail.address
    culprit = root.at(trail.address)
    where = culprit.bare_path or type_name(culprit.node)
    if isinstance(error, LocatedError):
        error.args = (f"{where} {trail.problem}",)
    else:
        others = [note for note in getattr(error, "__notes__", ()) if note != trail.note]
        trail.note = f"In {where}, {trail.problem}."
        error.__notes__ = [*others, trail.note]
