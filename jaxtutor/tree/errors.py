"""Puts a layer's path on the errors that it raises.

A layer does not know its path. As an error rises, each layer that it passes looks for the
culprit among its own nodes, so the path grows by itself. None of this is in compiled code.
"""

import contextlib
import dataclasses
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import jax

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import axis_names, input_axes, shape_text
from jaxtutor.tree.walk import Address, Place, type_name


class LocatedError(Exception):
    """An error about one node. Its message starts with that node's path."""

    def __init__(self, culprit: Any, problem: str = "") -> None:
        super().__init__(f"{type_name(culprit)} {problem}" if problem else culprit)
        if problem:  # without one, this is a finished message being copied or unpickled
            self._trail = ErrorLocation(culprit, problem=problem)


class ShapeError(LocatedError, ValueError):
    """A layer was given an input that does not fit it. The message starts with the layer's path.

    Raise it in a layer of your own, with the layer and the rest of a sentence.

    >>> class Pairs(nn.Layer):
    ...     def __call__(self, x):
    ...         raise nn.ShapeError(self, f"takes an even length, not {len(x)}.")
    >>> try:
    ...     jt.select(model, "norm").set(Pairs())([3, 1, 4])
    ... except nn.ShapeError as error:
    ...     print(str(error).splitlines()[0])
    norm takes an even length, not 3.
    """


@dataclasses.dataclass
class ErrorLocation:
    """The way from `anchor`, the outermost node reached so far, down to the culprit."""

    anchor: Any
    address: Address = ()
    problem: str = ""
    note: str = ""
    seen: Any = None  # the shape of the culprit's input
    axes: tuple[str, ...] = ()  # the names found so far for its last axes
    source: Any = None  # the layer that made that input, until it is found below the anchor
    source_address: Address | None = None


def location_of(error: BaseException) -> ErrorLocation | None:
    return getattr(error, "_trail", None)


_latest = threading.local()


def made(output: Any, layer: Any) -> Any:
    """Notes which layer returned last, without keeping it or its output alive."""
    with contextlib.suppress(TypeError):  # a tuple or a number takes no weak reference
        _latest.made = weakref.ref(output), weakref.ref(layer)
    return output


def maker_of(value: Any) -> Any:
    output, layer = getattr(_latest, "made", (None, None))
    return layer() if output and layer and value is not None and output() is value else None


def _search(root: Place, node: Any, *, or_copy: bool = True) -> Place | None:
    alike, queue = [], deque([root])
    while queue:  # level by level: of two uses of one object, the nearer is the one called here
        place = queue.popleft()
        if place.node is node:
            return place
        if or_copy and type(place.node) is type(node):
            alike.append(place)
        queue.extend(place.children())
    # `jit` and `scan` hand a copy to their function. Trust a likeness only if it is unique.
    structure: Any = jax.tree.structure(node) if alike else None
    alike = [place for place in alike if structure == jax.tree.structure(place.node)]
    return alike[0] if len(alike) == 1 else None


def point_at(error: Exception, layer: Any, address: Address) -> None:
    """Says which of its nodes `layer` was calling, where it holds the same one twice."""
    if (trail := location_of(error)) and trail.anchor is Place(layer).at(address).node:
        _climb(trail, layer, address)


@contextlib.contextmanager
def locating_errors_in(copy: Any, layer: Any) -> Iterator[None]:
    """While an edited copy runs in a layer's place, finds culprits in the copy."""
    try:
        yield
    except Exception as error:
        if trail := location_of(error):
            locate(error, copy)
            if trail.anchor is copy:
                trail.anchor = layer
        raise


def _climb(trail: ErrorLocation, layer: Any, address: Address) -> None:
    trail.anchor, trail.address = layer, address + trail.address
    if trail.source_address is not None:
        trail.source_address = address + trail.source_address


def _name_axes(trail: ErrorLocation, layer: Any, x: Any) -> None:
    """Borrows names from a layer at or above the culprit, if its input is laid out the same."""
    names, shape = input_axes(layer), trail.seen.shape
    if not is_array(x) or x.shape[:-1] != shape[:-1] or not len(trail.axes) < len(names) <= x.ndim:
        return
    last = trail.axes[-1:] or (names[-1] if x.shape == shape else "",)
    trail.axes = (*names[:-1], *last)


def locate(error: Exception, layer: Any, args: tuple[Any, ...] = (), source: Any = None) -> None:
    """Rewrites an error that is leaving `layer`, to give the culprit's path from there."""
    trail = location_of(error)
    if trail is None:
        inputs = ", ".join(map(shape_text, args))
        trail = vars(error)["_trail"] = ErrorLocation(layer, problem=f"called with ({inputs}).")
    if trail.anchor is layer and not trail.address and args and is_array(args[0]):
        trail.seen, trail.source = jax.ShapeDtypeStruct(args[0].shape, args[0].dtype), source
    root = Place(layer)
    found = _search(root, trail.anchor)
    if found is None:
        return
    _climb(trail, layer, found.address)
    if trail.source is not None and (maker := _search(root, trail.source, or_copy=False)):
        trail.source, trail.source_address = None, maker.address
    refused_it = isinstance(error, ShapeError) and not trail.address  # so its names don't apply
    if trail.seen is not None and args and not refused_it:
        _name_axes(trail, layer, args[0])

    culprit = root.at(trail.address)
    if trail.seen is not None and not any(trail.axes) and not isinstance(error, ShapeError):
        # The layer above may name what passes through the culprit, as Attention does.
        maker = None if trail.source_address is None else root.at(trail.source_address)
        names = axis_names((maker or culprit).outermost())
        trail.axes = names if 0 < len(names) <= trail.seen.ndim else trail.axes
    where, text = culprit.bare_path or type_name(culprit.node), trail.problem
    if trail.axes:
        text = text.replace(shape_text(trail.seen), shape_text(trail.seen, trail.axes))
    origin = ""
    if trail.source_address is not None:
        maker_path = root.at(trail.source_address).bare_path
        origin = f"\nIts input comes from {maker_path}." if maker_path != culprit.bare_path else ""
    if isinstance(error, LocatedError):
        advice = origin and f"{origin} Run jt.show(model, input) to see every shape."
        error.args = (f"{where} {text}{advice * isinstance(error, ShapeError)}",)
    else:
        others = [note for note in getattr(error, "__notes__", ()) if note != trail.note]
        trail.note = f"In {where}, {text}{origin}"
        error.__notes__ = [*others, trail.note]
