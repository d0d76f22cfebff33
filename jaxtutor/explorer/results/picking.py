"""Picks a head or a layer in the explorers of a model, when its cell in a grid is clicked."""

import re
from typing import Any

from jaxtutor.explorer.variables import name_in_running_code, registered_views

_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")


def pick_in_explorers(model: Any, path: str, head: int | None) -> str:
    """Picks a row and a head in each open explorer of a model, and says what came of it.

    Args:
        model: The model that a result came from, or None if it is not known or has been freed.
        path: The path of the layer.
        head: The number of the head, or None for the whole layer.

    Returns:
        A message for the user. Text between backticks is code.
    """
    if model is None:
        return (
            "The model that this came from is not known, or is no longer in memory. Keep it in a "
            "variable, compute the result from that, and open it with `jt.show`."
        )
    name = name_in_running_code(model)
    explorers = [explorer for explorer in registered_views() if _shows(explorer, model)]
    if not explorers:
        call = f"`jt.show({name})`" if name else "`jt.show` on the model that this came from"
        return f"To pick this in the explorer, run {call} in another cell, and click again."

    was_picked = [_pick(explorer, path, head) for explorer in explorers]
    where = f"the explorer of `{name}`" if name else "the model's explorer"
    if not any(was_picked):
        return f"There is no such layer in {where} now. An edit may have removed it."
    return f"Picked in {where}."


def _shows(explorer: Any, model: Any) -> bool:
    """Returns whether an explorer is open, and shows this very model or an edit of it."""
    session = explorer._session
    if session is None:
        return False
    trees = [session.history.original, *(applied.tree for applied in session.history.current)]
    return any(tree is model for tree in trees)


def _pick(explorer: Any, path: str, head: int | None) -> bool:
    """Picks a row of one explorer, and returns whether it has such a row."""
    # The lens and attribution number a Stack's layers, which share one row in the explorer.
    row_ids = [path, _LAYER_NUMBER.sub("each", path, count=1)]
    with explorer._lock:
        rows = explorer._session.inspection.outline.rows
        row_id = next((row_id for row_id in row_ids if row_id in rows), None)
        if row_id is None:
            return False
        with explorer.hold_sync(), explorer.hold_trait_notifications():
            explorer._picked = [row_id]
            explorer._picked_head = head
    return True
