"""Runs cells in an IPython shell, and keeps the outputs as a notebook would."""

import contextlib
import html
import re
import sys

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell


class _Outputs(DisplayPublisher):
    def __init__(self):
        super().__init__()
        self.by_id, self.update_count = {}, 0

    def publish(self, data, metadata=None, *, transient=None, update=False, **_):
        self.update_count += update
        if transient:
            self.by_id[transient["display_id"]] = data["text/html"]


class FakeNotebook:
    def __init__(self, shell):
        self.shell, self.variables = shell, shell.user_ns
        self.outputs = shell.display_pub = _Outputs()
        shell.kernel = object()

    def run(self, source):
        done = self.shell.run_cell(source, store_history=True)
        done.raise_error()
        return done.result

    def snapshot(self, view):
        return self.outputs.by_id[view._snapshot_class]

    def text(self, view):
        """Returns the words that a reader of the saved snapshot can see."""
        markup = re.sub(r"<style>.*?</style>", "", self.snapshot(view), flags=re.S)
        return html.unescape(re.sub(r"<[^>]*>", "", markup))


@contextlib.contextmanager
def fake_notebook(**variables):
    main = sys.modules["__main__"]
    notebook = FakeNotebook(InteractiveShell.instance())
    notebook.variables.update(variables)
    try:
        notebook.run("import jax.numpy as jnp, numpy as np, jaxtutor as jt")
        yield notebook
    finally:
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main
