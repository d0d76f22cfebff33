"""Adds a layer's path to the errors that it raises.

A layer does not know its own path, so the path is built while the error rises. Each layer that the
error passes through looks for the failing node among its own nodes, and puts that part of the path
in front. This happens only in Python, so it costs nothing in compiled code.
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

_ADVICE = " Run jt.show(model, input) to see every shape."


class LocatedError(Exception):
    """An error about one node of a model. Its message starts with that node's path."""

    def __init__(self, culprit: Any, problem: str = "") -> None:
        if not problem:  # Python is copying or unpickling an error, and passes its whole message
            super().__init__(culprit)
            return
        super().__init__(f"{type_name(culprit)} {problem}")
        self._location = ErrorLocation(culprit, problem=problem)


class ShapeError(LocatedError, ValueError):
    """The error for an input that does not fit a layer. Its message starts with the layer's path.

    You can raise it in a layer of your own.

    Args:
        culprit: The layer, which is usually `self`.
        problem: The rest of the sentence that starts with the layer's path.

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
    """What is known so far about the node that raised an error, which is called the culprit.

    Attributes:
        anchor: The outermost node that the error has reached.
        address: The way down from the anchor to the culprit.
        problem: What went wrong, as the rest of a sentence that starts with the culprit's path.
        text: The message or the note that was last written on the error, without any advice.
        input_shape: The shape and the dtype of the culprit's first input.
        input_axes: The names found so far for the last axes of that input.
        producer: The layer that returned that input, until it is found below the anchor.
        producer_address: The way down from the anchor to that layer, once it is found.
    """

    anchor: Any
    address: Address = ()
    problem: str = ""
    text: str = ""
    input_shape: jax.ShapeDtypeStruct | None = None
    input_axes: tuple[str, ...] = ()
    producer: Any = None
    producer_address: Address | None = None

    def move_up(self, layer: Any, address_of_anchor: Address) -> None:
        """Makes `layer` the anchor. The old anchor is at the given address inside `layer`."""
        self.anchor = layer
        self.address = address_of_anchor + self.address
        if self.producer_address is not None:
            self.producer_address = address_of_anchor + self.producer_address


def location_of(error: BaseException) -> ErrorLocation | None:
    """Returns an error's location, or None if the error has not passed through any layer."""
    return getattr(error, "_location", None)


def message_without_advice(error: BaseException) -> str:
    """Returns an error's message, without the advice to open the explorer."""
    location = location_of(error)
    if isinstance(error, ShapeError) and location and location.text:
        return location.text
    return str(error)


def locate(error: Exception, layer: Any, args: tuple[Any, ...] = (), producer: Any = None) -> None:
    """Updates an error that is leaving a layer, so that it gives the culprit's path from there.

    Args:
        error: The error. One of ours gets a new message, and any other gets a note.
        layer: The layer whose call raised it.
        args: The arguments of that call.
        producer: The layer that returned the first argument, if that is known.
    """
    location = location_of(error)
    if location is None:
        inputs = ", ".join(shape_text(argument) for argument in args)
        location = ErrorLocation(layer, problem=f"called with ({inputs}).")
        vars(error)["_location"] = location

    is_culprit = location.anchor is layer and not location.address
    if is_culprit and args and is_array(args[0]):
        location.input_shape = jax.ShapeDtypeStruct(args[0].shape, args[0].dtype)
        location.producer = producer

    root = Place(layer)
    old_anchor = _find_node(root, location.anchor, accept_copy=True)
    if old_anchor is None:
        return
    location.move_up(layer, old_anchor.address)
    _find_producer(location, root)

    # A layer's names for its axes say nothing about an input that the layer itself has refused.
    has_refused_input = isinstance(error, ShapeError) and not location.address
    if args and not has_refused_input:
        _name_axes_from_annotation(location, layer, args[0])
    if not isinstance(error, ShapeError):
        _name_axes_from_parent(location, root)
    _write_path(error, location, root)


def point_at(error: Exception, layer: Any, address: Address) -> None:
    """Records that `layer` was calling its node at this address when the error was raised.

    A layer that holds the same node twice calls this, because a search could find the wrong one.
    """
    location = location_of(error)
    if location and location.anchor is Place(layer).at(address).node:
        location.move_up(layer, address)


@contextlib.contextmanager
def locating_errors_in(copy: Any, layer: Any) -> Iterator[None]:
    """Reports an error from an edited copy of a layer as an error from the layer itself.

    Without this, the layers further out would search for the copy's nodes, and not find them.
    """
    try:
        yield
    except Exception as error:
        if location := location_of(error):
            locate(error, copy)
            if location.anchor is copy:
                location.anchor = layer
        raise


# An error says which layer its input came from. So each thread remembers the latest output.
_latest = threading.local()


def remember_producer(output: Any, layer: Any) -> None:
    """Remembers that a layer has just returned this output, and keeps neither of them alive."""
    with contextlib.suppress(TypeError):  # a tuple or a number takes no weak reference
        _latest.references = weakref.ref(output), weakref.ref(layer)


def producer_of(value: Any) -> Any:
    """Returns the layer that has just returned this value, or None if no layer has."""
    if value is None or not hasattr(_latest, "references"):
        return None
    output, layer = _latest.references
    return layer() if output() is value else None


def _find_node(root: Place, node: Any, *, accept_copy: bool) -> Place | None:
    """Searches a tree for a node, level by level.

    If one object is at two places, this finds the one nearer to the root, which the root calls.
    """
    same_type = []
    queue = deque([root])
    while queue:
        place = queue.popleft()
        if place.node is node:
            return place
        if type(place.node) is type(node):
            same_type.append(place)
        queue.extend(place.children())
    if not (accept_copy and same_type):
        return None

    # `jit` and `scan` pass a copy to their function. Trust a similar node only if it is unique.
    structure: Any = jax.tree.structure(node)
    similar = [place for place in same_type if structure == jax.tree.structure(place.node)]
    return similar[0] if len(similar) == 1 else None


def _find_producer(location: ErrorLocation, root: Place) -> None:
    if location.producer is None:
        return
    if found := _find_node(root, location.producer, accept_copy=False):
        location.producer = None
        location.producer_address = found.address


def _name_axes_from_annotation(location: ErrorLocation, layer: Any, layer_input: Any) -> None:
    """Names the axes of the culprit's input, from the type annotation of a layer around it.

    The names apply only if the two inputs have the same shape, apart from the last axis.
    """
    if location.input_shape is None or not is_array(layer_input):
        return
    shape = location.input_shape.shape
    names = input_axes(layer)
    has_more_names = len(location.input_axes) < len(names) <= layer_input.ndim
    if layer_input.shape[:-1] != shape[:-1] or not has_more_names:
        return
    if location.input_axes:
        last_name = location.input_axes[-1]
    elif layer_input.shape == shape:
        last_name = names[-1]
    else:
        last_name = ""
    location.input_axes = (*names[:-1], last_name)


def _name_axes_from_parent(location: ErrorLocation, root: Place) -> None:
    """Names the axes of the culprit's input from a parent's `axes` method, such as Attention's."""
    if location.input_shape is None or any(location.input_axes):
        return
    address = location.address if location.producer_address is None else location.producer_address
    names = axis_names(root.at(address).outermost())
    if 0 < len(names) <= location.input_shape.ndim:
        location.input_axes = names


def _write_path(error: Exception, location: ErrorLocation, root: Place) -> None:
    """Puts the culprit's path in the message of one of our errors, or in a note on any other."""
    culprit = root.at(location.address)
    name = culprit.bare_path or type_name(culprit.node)
    problem = location.problem
    if location.input_axes:
        plain_shape = shape_text(location.input_shape)
        named_shape = shape_text(location.input_shape, location.input_axes)
        problem = problem.replace(plain_shape, named_shape)

    origin = ""
    if location.producer_address is not None:
        producer_path = root.at(location.producer_address).bare_path
        if producer_path != culprit.bare_path:
            origin = f"\nIts input comes from {producer_path}."

    if isinstance(error, ShapeError):
        location.text = f"{name} {problem}{origin}"
        error.args = (location.text + _ADVICE if origin else location.text,)
    elif isinstance(error, LocatedError):
        error.args = (f"{name} {problem}",)
    else:
        other_notes = [note for note in getattr(error, "__notes__", ()) if note != location.text]
        location.text = f"In {name}, {problem}{origin}"
        error.__notes__ = [*other_notes, location.text]
