"""Puts a plain explanation under a cell's error."""

from typing import Any

from jaxtutor.course.explanations import explanation
from jaxtutor.course.messages import Message
from jaxtutor.system.jupyter import current_shell


def _after_cell(result: Any) -> None:
    from IPython.display import display

    error = getattr(result, "error_in_exec", None)
    if error is not None and (words := explanation(error)):
        display(Message(f"What this error means\n{words}"))


def explain_errors(on: bool = True) -> None:
    """From now on, a common JAX error in a cell has an explanation under its traceback.

    Every lesson calls this. Outside IPython and Jupyter it does nothing.

    >>> jt.explain_errors(False)  # turns it off again
    """
    shell = current_shell()
    if shell and on != (_after_cell in shell.events.callbacks["post_run_cell"]):
        (shell.events.register if on else shell.events.unregister)("post_run_cell", _after_cell)
