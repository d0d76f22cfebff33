"""Shows a plain explanation under the traceback of a notebook's cell."""

from typing import TYPE_CHECKING

from jaxtutor.course.explanations import explain
from jaxtutor.course.messages import Message
from jaxtutor.system.jupyter import current_shell
from jaxtutor.system.jupyter_internals import is_registered

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionResult

_AFTER_EACH_CELL = "post_run_cell"  # the name of IPython's event


def explain_errors(on: bool = True) -> None:
    """Makes the notebook show an explanation under the traceback of each common JAX error.

    Every lesson calls this function. Outside IPython and Jupyter, it does nothing.

    Args:
        on: Whether to turn the explanations on or off.

    >>> jt.explain_errors(False)  # turns it off again
    """
    shell = current_shell()
    if shell is None:
        return
    is_already_on = is_registered(shell, _AFTER_EACH_CELL, _explain_error_of_cell)
    if on and not is_already_on:
        shell.events.register(_AFTER_EACH_CELL, _explain_error_of_cell)
    elif is_already_on and not on:
        shell.events.unregister(_AFTER_EACH_CELL, _explain_error_of_cell)


def _explain_error_of_cell(result: "ExecutionResult | None") -> None:
    from IPython.display import display

    if result is None or result.error_in_exec is None:
        return
    if explanation := explain(result.error_in_exec):
        display(Message(f"What this error means\n{explanation}"))
