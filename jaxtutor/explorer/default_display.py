"""Makes IPython display models and trees of arrays with the explorer."""

from typing import Any

from IPython.core.formatters import IPythonDisplayFormatter

from jaxtutor.explorer.results.figure_session import drawable_result
from jaxtutor.explorer.show import show
from jaxtutor.system import jupyter_internals
from jaxtutor.system.jupyter import current_shell
from jaxtutor.tree.changes import Diff
from jaxtutor.tree.interop.contents import holds_arrays

MAX_SIZE_SHOWN_AS_TEXT = 32


class _ExplorerFormatter(IPythonDisplayFormatter):
    """Shows the explorer where that helps, and passes other values to the formatter it replaced."""

    replaced_formatter: Any

    def __call__(self, value: Any) -> bool | None:
        if not _is_worth_exploring(value):
            return self.replaced_formatter(value)
        show(value)._ipython_display_()
        return True


def _is_worth_exploring(value: object) -> bool:
    try:
        if isinstance(value, Diff) or holds_arrays(value, larger_than=MAX_SIZE_SHOWN_AS_TEXT):
            return True
        return drawable_result(value) is not None
    except Exception:  # an object that can't be flattened still gets its usual display
        return False


def show_by_default(on: bool = True) -> None:
    """Makes every cell that ends in a layer, a diff or a tree of arrays show the explorer.

    A sweep, an attribution or a lens is drawn as a grid. Numbers and small arrays are still
    shown as text.

    Args:
        on: Pass False to turn this off again.

    >>> from IPython import get_ipython
    >>> if get_ipython():  # as in a notebook, where a cell that ends in `model` now opens it
    ...     jt.show_by_default()
    """
    shell = current_shell()
    if shell is None:
        raise RuntimeError("show_by_default needs IPython or Jupyter. Elsewhere, use jt.to_html.")
    current = jupyter_internals.display_hook_formatter(shell)
    usual = getattr(current, "replaced_formatter", current)
    ours = _ExplorerFormatter(parent=shell.display_formatter)
    ours.replaced_formatter = usual
    jupyter_internals.set_display_hook_formatter(shell, ours if on else usual)
