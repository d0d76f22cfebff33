"""Makes the explorer the way that IPython displays models and trees of arrays."""

from typing import Any

from IPython.core.formatters import IPythonDisplayFormatter

from jaxtutor.explorer.show import show
from jaxtutor.system.jupyter import current_shell
from jaxtutor.tree.diff import Diff
from jaxtutor.tree.interop.pytorch import holds_arrays

READABLE = 32
"""Arrays no larger than this read well as text."""


class _Formatter(IPythonDisplayFormatter):
    usual: Any

    def __call__(self, value: Any) -> bool | None:
        if not _is_worth_exploring(value):
            return self.usual(value)
        show(value)._ipython_display_()
        return True


def _is_worth_exploring(value: Any) -> bool:
    try:
        return isinstance(value, Diff) or holds_arrays(value, larger_than=READABLE)
    except Exception:  # an object that can't be flattened still has its usual display
        return False


def show_by_default(on: bool = True) -> None:
    """From now on, a cell that ends in a layer, a diff or a tree of arrays shows the explorer.

    Numbers and small arrays stay text. `jt.show_by_default(False)` turns it off again.

    >>> from IPython import get_ipython
    >>> if get_ipython():  # as in a notebook, where a cell that ends in `model` now opens it
    ...     jt.show_by_default()
    """
    if (shell := current_shell()) is None:
        raise RuntimeError("show_by_default needs IPython or Jupyter. Elsewhere, use jt.to_html.")
    formatters = shell.display_formatter
    current = formatters.ipython_display_formatter
    usual = getattr(current, "usual", current)
    ours = _Formatter(parent=formatters)
    ours.usual = usual
    formatters.ipython_display_formatter = ours if on else usual
