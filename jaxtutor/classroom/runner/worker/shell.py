"""The IPython shell that runs a learner's notebook. It needs no Jupyter kernel around it."""

import ast
import inspect
import sys
import tempfile
from pathlib import Path
from types import CodeType

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from jaxtutor.classroom.runner.notebook_statements import NotebookStatement
from jaxtutor.system.jupyter_internals import remember_output


class NotebookShell(InteractiveShell):
    """A shell that acts like a notebook's kernel, but shows no plot and runs no shell command."""

    @classmethod
    def start(cls, folder: Path) -> "NotebookShell":
        """Makes the process's only shell, which keeps IPython's own files in `folder`."""
        config = Config({"HistoryManager": {"enabled": False}})
        return cls.instance(config=config, ipython_dir=str(folder))

    @classmethod
    def preload(cls) -> None:
        """Makes a shell and discards it, so that the next shell has nothing left to import."""
        main_module = sys.modules["__main__"]  # a shell replaces this with the notebook's module
        with tempfile.TemporaryDirectory() as folder:
            cls.start(Path(folder))
        cls.clear_instance()
        sys.modules["__main__"] = main_module

    def system(self, command: str) -> None:
        """Ignores a shell command, such as `!pip install x`."""

    def getoutput(self, command: str, split: bool = True, depth: int = 0) -> SList | str:
        """Ignores a shell command such as `files = !ls`, and returns empty output for it."""
        return SList() if split else ""

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        """Ignores `%matplotlib`. Plots stay with the backend that needs no screen."""
        return None, "agg"

    def begin_cell(self, source: str, notebook_folder: Path) -> None:
        """Fires the events that a kernel fires between two cells. `%autoreload` relies on them."""
        # Python remembers the files of a folder, and the previous cell may have written a module.
        sys.path_importer_cache.pop(str(notebook_folder), None)
        self.events.trigger("post_execute")
        info = ExecutionInfo(
            source, store_history=False, silent=False, shell_futures=True, cell_id=None
        )
        self.events.trigger("pre_run_cell", info)

    async def run_statement(self, statement: NotebookStatement) -> None:
        """Runs one statement with the notebook's variables. The statement may use `await`."""
        code = self._compile_statement(statement)
        with self.builtin_trap:  # this provides the built-in names `get_ipython` and `display`
            value = eval(code, self.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                value = await value
        if statement.output_number is not None and value is not None:
            remember_output(self, statement.output_number, value)

    def _compile_statement(self, statement: NotebookStatement) -> CodeType:
        node = statement.analysis.node
        with self.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            if isinstance(node, ast.Expr):  # in this mode, running it gives its value
                return self.compile(ast.Expression(node.value), statement.cell_file_name, "eval")
            return self.compile(ast.Module([node], []), statement.cell_file_name, "exec")
