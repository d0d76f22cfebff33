"""Frees a view's weights once its cell is run again, unless the user still holds the view.

Otherwise they would stay for ever, because IPython keeps the last value of every cell in `Out`.
"""

import gc
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxtutor.system import jupyter_internals
from jaxtutor.system.jupyter import current_shell

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class _ShownView(NamedTuple):
    view: object
    output_number: int  # the key in `Out` of the run that showed it


_views_by_cell: dict[str | None, list[_ShownView]] = defaultdict(list)


def keep_while_shown(view: object) -> None:
    """Keeps a view alive while the running cell shows it. With no cell id, until it is closed."""
    shell = current_shell()
    if shell and not jupyter_internals.is_registered(shell, "pre_run_cell", _before_cell):
        shell.events.register("pre_run_cell", _before_cell)
    cell_id = jupyter_internals.cell_ids(shell).running
    output_number = jupyter_internals.output_number(shell) if shell else 0
    _views_by_cell[cell_id].append(_ShownView(view, output_number))


def release(view: object) -> None:
    """Stops keeping a view alive."""
    for shown_views in _views_by_cell.values():
        shown_views[:] = [shown for shown in shown_views if shown.view is not view]


def _before_cell(_info: Any) -> None:
    shell = current_shell()
    running, deleted = jupyter_internals.cell_ids(shell)
    cells = [cell for cell in (running, *deleted) if cell and _views_by_cell.get(cell)]
    for cell in cells:
        _release_cell(shell, cell)
    if cells:
        gc.collect()  # a widget refers to itself, and the collector can't see how large it is


def _release_cell(shell: "InteractiveShell", cell_id: str) -> None:
    for view, output_number in _views_by_cell.pop(cell_id, ()):
        jupyter_internals.forget_output(shell, output_number, view)
