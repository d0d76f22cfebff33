"""The IPython that runs a learner's notebook, with no kernel around it."""

import ast
import inspect
import sys
import tempfile
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config


class NotebookShell(InteractiveShell):
    """It behaves as a kernel does, except that it draws nothing and runs no shell command."""

    @classmethod
    def start(cls, folder: Path) -> "NotebookShell":
        """Makes the process's one shell, which keeps its own files in `folder`."""
        config = Config({"HistoryManager": {"enabled": False}})
        return cls.instance(config=config, ipython_dir=str(folder))

    @classmethod
    def preload(cls) -> None:
        """Makes a shell and drops it, so that the next one has nothing left to import."""
        main = sys.modules["__main__"]
        with tempfile.TemporaryDirectory() as folder:
            cls.start(Path(folder))
        cls.clear_instance()
        sys.modules["__main__"] = main

    def system(self, command: str) -> None:
        """Passes over a line such as `!pip install x`."""

    def getoutput(self, command: str, split: bool = True, depth: int = 0) -> Any:
        return SList() if split else ""

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        return None, "agg"

    def begin_cell(self, source: str, folder: Path) -> None:
        """Does what a kernel does before each cell, which `%autoreload` relies on."""
        sys.path_importer_cache.pop(str(folder), None)  # the last cell may have written a module
        self.events.trigger("post_execute")
        self.events.trigger("pre_run_cell", ExecutionInfo(source, False, False, True, None))

    async def run_statement(self, node: ast.stmt, file: str, shown_as: int | None) -> None:
        """Runs one statement among the notebook's names. It may use `await`.

        With `shown_as`, its value is kept as `_`, and under that number in `Out`.
        """
        with self.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            if isinstance(node, ast.Expr):
                code = self.compile(ast.Expression(node.value), file, "eval")
            else:
                code = self.compile(ast.Module([node], []), file, "exec")
        with self.builtin_trap:
            value = eval(code, self.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                value = await value
        if shown_as is not None and value is not None:
            self.user_ns.update({"_": value, f"_{shown_as}": value})
            self.user_ns.get("_oh", {})[shown_as] = value  # which is `Out`
