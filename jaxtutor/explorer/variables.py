"""Finds the notebook's variables that hold a tree, for a view's title and for Copy Python."""

import secrets
import sys
import weakref
from types import FrameType
from typing import Any

from jaxtutor.explorer.edit.code import python_for
from jaxtutor.tree.walk import Place

# Python shares such values, so an unrelated variable may hold the very same object.
_PLAIN_TYPES = (bool, int, float, complex, str, bytes, type(None))

_views_by_id: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def new_view_id() -> str:
    """Returns an id for a view. It is random, so code from before a restart finds no other view."""
    while (view_id := secrets.token_hex(4)) in _views_by_id:
        pass
    return view_id


def register_view(view_id: str, view: object) -> None:
    """Lets `find_view` find a view, without keeping it alive."""
    _views_by_id[view_id] = view


def registered_views() -> list[Any]:
    """Returns the views that are still in memory. Some of them may be closed."""
    return list(_views_by_id.values())


def find_view(view_id: str) -> Any:
    """Returns an open explorer by its id. Copy Python uses this if no variable holds the view.

    Args:
        view_id: The id that Copy Python wrote, which is `view.id`.

    Returns:
        The view that `jt.show` returned.

    >>> view = jt.show(model)
    >>> jt.find_view(view.id).tree is model
    True
    """
    view = _views_by_id.get(view_id)
    if view is None or view.comm is None:
        raise LookupError(
            f"No open explorer has the id {view_id!r}. A view goes when its cell is run again, "
            "or the kernel restarts. To keep one, name it, as in `view = jt.show(model)`."
        )
    return view


def name_in_running_code(value: object) -> str | None:
    """Returns a variable that holds this very object. One in the running statement is preferred."""
    names = _variables_holding(value)
    mentioned = _names_in_running_code()
    names.sort(key=lambda name: name not in mentioned)
    return names[0] if names else None


def python_reaching(place: Place, view_id: str, preferred_name: str | None) -> str:
    """Returns an expression whose value is the node at a place, with the variables as they are now.

    Args:
        place: A place in the view's current tree.
        view_id: The view's id.
        preferred_name: The variable to use, if it still holds the tree.
    """
    way_down = [place, *place.ancestors()][::-1]
    if names := _variables_holding(way_down[0].node):
        return python_for(place, preferred_name if preferred_name in names else names[0])
    if names := _variables_holding(_views_by_id.get(view_id)):
        return python_for(place, f"{names[0]}.tree")
    for depth, ancestor in enumerate(way_down):
        names = _variables_holding(ancestor.node)
        if names and (inner_place := _place_within(ancestor, way_down[depth + 1 :])):
            return python_for(inner_place, names[0])
    packages = _variables_holding(sys.modules["jaxtutor"]) or ['__import__("jaxtutor")']
    return python_for(place, f'{packages[0]}.find_view("{view_id}").tree')


def _place_within(top: Place, way_down: list[Place]) -> Place | None:
    """Returns the end of a way down, as a place in the smaller tree that has `top` as its root."""
    place = Place(top.node)
    for step in way_down:
        matches = [
            child for child in place.children() if child.key == step.key and child.node is step.node
        ]
        if not matches:  # it is a setting, or is inside an object that is not a pytree
            return None
        place = matches[0]
    return place


def _notebook_variables() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _variables_holding(value: object) -> list[str]:
    """Returns the notebook's public variables that hold this very object, from the oldest on."""
    if type(value) in _PLAIN_TYPES:
        return []
    variables = list(_notebook_variables().items())
    return [name for name, held in variables if held is value and not name.startswith("_")]


def _names_in_running_code() -> set[str]:
    """Returns the names in the notebook's running code. IPython compiles each statement alone."""
    names: set[str] = set()
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is _notebook_variables():
            names.update(frame.f_code.co_names)
        frame = frame.f_back
    return names
