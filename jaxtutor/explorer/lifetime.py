"""Frees a view's weights once its cell has been rerun, unless the user still holds the view.

Left alone, ipywidgets keeps every widget for ever, and IPython keeps every cell's last value.
"""

import gc
import weakref
from collections import defaultdict
from typing import Any

from ipywidgets.widgets import widget as registry

from jaxtutor.system.jupyter import current_shell

_on_show: dict[str | None, list[tuple[Any, int]]] = defaultdict(list)
"""By cell id: the views in its output, each with the number of the run that showed it."""


def hold_weakly(view: Any) -> None:
    handle = weakref.WeakMethod(view._handle_msg)
    view.comm.on_msg(lambda message: (method := handle()) and method(message))
    registry._instances[view.model_id] = weakref.proxy(view)
    weakref.finalize(view, registry._instances.pop, view.model_id, None)


def hold_for_cell(view: Any) -> None:
    """Keeps a view alive while an output shows it. With no cell id, that is until it is closed."""
    shell = current_shell()
    if shell and _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)
    _on_show[_request_metadata(shell).get("cellId")].append((view, _run_number(shell)))


def release(view: Any) -> None:
    for views in _on_show.values():
        views[:] = [entry for entry in views if entry[0] is not view]


def _request_metadata(shell: Any) -> dict[str, Any]:
    return shell.get_parent().get("metadata", {}) if hasattr(shell, "get_parent") else {}


def _run_number(shell: Any) -> int:
    return shell.displayhook.prompt_count if shell else 0


def _before_cell(_info: Any) -> None:
    shell = current_shell()
    metadata = _request_metadata(shell)
    cells = [metadata.get("cellId"), *metadata.get("deletedCells", ())]
    gone = [entry for cell in cells if cell for entry in _on_show.pop(cell, ())]
    for view, number in gone:
        _forget_output(shell, view, number)
    if gone:
        del gone, view
        gc.collect()  # a widget refers to itself, and the collector can't see how large it is


def _forget_output(shell: Any, view: Any, number: int) -> None:
    """Drops `Out[number]`, if it is the view."""
    if shell.user_ns["Out"].get(number) is view:
        del shell.user_ns["Out"][number]
        for names in (shell.user_ns, shell.user_ns_hidden):
            names.pop(f"_{number}", None)
