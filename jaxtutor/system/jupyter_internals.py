"""Holds every use of a private or undocumented member of IPython, ipywidgets or their helpers.

tests/system/test_jupyter_internals.py has a test for each assumption that is made here. Importing
this module imports none of those libraries.
"""

import weakref
from typing import Any, NamedTuple

# traitlets


def set_trait_by_identity(trait: Any, owner: Any, value: Any) -> None:
    """Validates and sets a trait, and tells its observers if it now holds a different object.

    traitlets itself would compare the old value and the new one with `==`.

    Args:
        trait: The trait's descriptor.
        owner: The object that has the trait.
        value: The new value.
    """
    old = owner._trait_values.get(trait.name)
    new = trait._validate(owner, value)
    owner._trait_values[trait.name] = new
    if new is not old:
        owner._notify_trait(trait.name, old, new)


def clear_traits(owner: Any, *names: str) -> None:
    """Sets some traits to None, without calling their validators or their observers."""
    for name in names:
        owner._trait_values[name] = None


# ipywidgets and anywidget


def let_widget_be_collected(widget: Any) -> None:
    """Makes the references that ipywidgets has to a widget weak.

    ipywidgets keeps every open widget alive, through its registry and through the widget's comm.
    """
    from ipywidgets.widgets.widget import _instances

    weak_handler = weakref.WeakMethod(widget._handle_msg)

    def on_message(message: dict[str, Any]) -> None:
        if handler := weak_handler():
            handler(message)

    widget.comm.on_msg(on_message)
    _instances[widget.model_id] = weakref.proxy(widget)
    weakref.finalize(widget, _instances.pop, widget.model_id, None)


def widget_output(widget: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the data and the metadata of an output that shows an anywidget.

    The output's plain text is empty, so a viewer that has no widgets shows nothing for it.
    """
    data, metadata = widget._repr_mimebundle_() or ({}, {})
    return {**data, "text/plain": ""}, metadata


# The request that the kernel is running


class CellIds(NamedTuple):
    """The id of the cell that is running, and the ids of cells deleted since the last run."""

    running: str | None
    deleted: list[str]


def cell_ids(shell: Any) -> CellIds:
    """Returns the ids that JupyterLab sent with the running cell. Other hosts may send none."""
    metadata = _running_request(shell).get("metadata", {})
    return CellIds(metadata.get("cellId"), list(metadata.get("deletedCells", ())))


def has_a_viewer(shell: Any) -> bool:
    """Returns whether a person may be watching the cell run.

    Tools such as nbclient and nbval say that they take no input. Under them, a widget would only
    leave its state behind in the notebook.
    """
    return _running_request(shell).get("content", {}).get("allow_stdin", True)


def running_request_id(shell: Any) -> str:
    """Returns the id of the message that asked for the running cell, or "" if there is none."""
    return _running_request(shell).get("header", {}).get("msg_id", "")


def is_shutting_down(shell: Any) -> bool:
    """Returns whether the kernel was told to shut down or to restart, while the cell still runs."""
    return getattr(shell, "exit_now", False)


def _running_request(shell: Any) -> dict[str, Any]:
    """Returns the message that asked for the running cell. Only a kernel's shell has one."""
    return getattr(shell, "parent_header", None) or {}


# IPython's shell


def is_in_a_kernel(shell: Any) -> bool:
    """Returns whether a shell serves a notebook, and not a terminal. The shell may be None."""
    return getattr(shell, "kernel", None) is not None


def output_number(shell: Any) -> int:
    """Returns the key under which the running cell's value will be kept in `Out`."""
    return shell.displayhook.prompt_count


def remember_output(shell: Any, number: int, value: object) -> None:
    """Keeps a value as IPython keeps a cell's: as `_`, as `_number`, and as `Out[number]`."""
    shell.user_ns.update({"_": value, f"_{number}": value})
    shell.history_manager.output_hist[number] = value


def forget_output(shell: Any, number: int, value: object) -> None:
    """Removes `Out[number]` and the variable `_number`, if they hold this very value."""
    outputs = shell.user_ns["Out"]
    if outputs.get(number) is value:
        del outputs[number]
        for namespace in (shell.user_ns, shell.user_ns_hidden):
            namespace.pop(f"_{number}", None)


def sources_of_run_cells(shell: Any) -> list[str]:
    """Returns the source of each cell that has been run, as it was typed."""
    return shell.history_manager.input_hist_raw


def is_registered(shell: Any, event: str, callback: object) -> bool:
    """Returns whether IPython already calls a function at an event, such as "pre_run_cell"."""
    return callback in shell.events.callbacks[event]


def display_hook_formatter(shell: Any) -> Any:
    """Returns the formatter that IPython tries first, and that may display a value by itself."""
    return shell.display_formatter.ipython_display_formatter


def set_display_hook_formatter(shell: Any, formatter: Any) -> None:
    """Replaces the formatter that IPython tries first."""
    shell.display_formatter.ipython_display_formatter = formatter
