"""Splits a notebook's cells into statements, and recognises the statements that a lesson supplied.

The worker runs one statement at a time. So an error or a hang costs only that statement, and not
the rest of its cell.
"""

import ast
import copy
import dataclasses
import functools
import hashlib
import re
from collections.abc import Iterator

from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.interactiveshell import InteractiveShell

from jaxtutor.classroom.runner.pipe_messages import WorkerJob
from jaxtutor.classroom.source_analysis.name_usage import AnalysedStatement, analyse

# The body of these cell magics runs as an ordinary cell does, so it can be split into statements.
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture|prun)[ \t]*(?=\n)")
_TIMEIT_WITHOUT_OPTIONS = re.compile(r"^([ \t]*%%?timeit)(?![ \t]*-)", re.MULTILINE)
# With these functions, code can use a name that is written in a string. A magic is such code, since
# IPython turns it into a call of `get_ipython()`.
_DYNAMIC_LOOKUPS = {"get_ipython", "eval", "exec", "globals", "locals", "vars"}
_FILE_NAME = re.compile(r"[\w ./-]+\.(txt|[ct]sv|jsonl?|np[yz]|pkl|pt|safetensors|onnx|py|db|png)")

_FINGERPRINT_DIGITS = 16
_MAX_QUOTED_CHARACTERS = 80


@dataclasses.dataclass(frozen=True, eq=False)
class NotebookStatement:
    """One top-level statement of a notebook. `import a, b` counts as two statements.

    Attributes:
        index: Its position among all the statements of the notebook, counted from 0.
        cell_number: The position of its cell among the code cells, counted from 1.
        cell_file_name: The file name under which a traceback finds the lines of its cell.
        source: The lines of the cell that the statement is on.
        analysis: Its syntax tree, and the names that it uses.
        is_from_lesson: Whether the lesson supplied it, and the learner has not changed it.
        may_be_from_lesson: Whether it is in one of the lesson's cells, in a notebook from another
            version of the course.
        output_number: If it is an expression that ends its cell, the key of its value in `Out`.
    """

    index: int
    cell_number: int
    cell_file_name: str
    source: str
    analysis: AnalysedStatement
    is_from_lesson: bool
    may_be_from_lesson: bool
    output_number: int | None

    @property
    def location(self) -> str:
        """Where the statement is, in words such as "code cell 3, line 2 (`while True:`)"."""
        first_line = self.source.partition("\n")[0].strip()
        quoted = first_line[:_MAX_QUOTED_CHARACTERS]
        return f"code cell {self.cell_number}, line {self.analysis.node.lineno} (`{quoted}`)"

    @functools.cached_property
    def inputs(self) -> set[str]:
        """The names and the files that the statement may read while it runs."""
        inputs = self.analysis.when_run.reads | self.file_names
        if self.analysis.reads & _DYNAMIC_LOOKUPS:
            inputs |= self._words_in_strings()
        for number in re.findall(r"\bOut\[(\d+)\]", self.source):
            inputs.add(f"_{number}")  # IPython's other name for the same value
        return inputs

    @property
    def output_names(self) -> set[str]:
        """The names under which IPython keeps the statement's value, if it shows that value."""
        if self.output_number is None:
            return set()
        return {"_", f"_{self.output_number}"}

    @functools.cached_property
    def file_names(self) -> set[str]:
        """The strings in the statement that look like file names, to read or to write."""
        return {text for text in self._strings if _FILE_NAME.fullmatch(text)}

    def may_check(self, exercise: str) -> bool:
        """Returns whether the statement looks like a call of `jt.check` for this exercise."""
        return "check(" in self.source and exercise in self._words_in_strings()

    @functools.cached_property
    def _strings(self) -> list[str]:
        nodes = ast.walk(self.analysis.node)
        constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        return [value for value in constants if isinstance(value, str)]

    def _words_in_strings(self) -> set[str]:
        return set(re.findall(r"\w+", " ".join(self._strings)))


def statements_of_cell(
    job: WorkerJob, cell_number: int, first_index: int, shell: InteractiveShell
) -> Iterator[NotebookStatement]:
    """Yields the statements of one code cell.

    Args:
        job: The job that holds the notebook.
        cell_number: The cell's position among the code cells, counted from 1.
        first_index: The index to give the cell's first statement.
        shell: The shell that will run the statements.

    Raises:
        SyntaxError: If the cell is not valid. Some errors, such as a `return` outside a function,
            are raised only after the statements above them have been yielded.
    """
    cell = job.cells[cell_number - 1]
    source = _to_python(cell.source, shell)
    lines = source.split("\n")
    cell_file_name = shell.compile.cache(source, cell_number)
    output_number = cell.run_count or cell_number
    nodes = list(_top_level_nodes(source))
    for index, node in enumerate(nodes, first_index):
        is_shown = node is nodes[-1] and isinstance(node, ast.Expr)
        yield NotebookStatement(
            index=index,
            cell_number=cell_number,
            cell_file_name=cell_file_name,
            source="\n".join(lines[node.lineno - 1 : node.end_lineno]),
            analysis=analyse(node),
            is_from_lesson=_fingerprint(node) in job.lesson_fingerprints,
            may_be_from_lesson=job.is_other_version and cell.is_from_lesson,
            output_number=output_number if is_shown else None,
        )


def fingerprints(cells: list[str]) -> frozenset[str]:
    """Returns a hash of each statement in a lesson's cells. It ignores comments and layout."""
    hashes: set[str] = set()
    for cell in set(cells):
        try:
            source = _to_python(cell, shell=None)
            hashes.update(_fingerprint(node) for node in _top_level_nodes(source))
        except SyntaxError:  # a lesson may show one on purpose
            continue
    return frozenset(hashes)


def _fingerprint(node: ast.stmt) -> str:
    syntax = ast.dump(node).encode(errors="replace")
    return hashlib.sha256(syntax).hexdigest()[:_FINGERPRINT_DIGITS]


def _to_python(cell: str, shell: InteractiveShell | None) -> str:
    """Turns a cell's magics and shell commands into Python calls, as IPython does.

    With a shell, this also recognises a magic that is written without its `%`, as `pip install x`.
    """
    cell = _WRAPPING_MAGIC.sub("pass", cell)
    cell = _TIMEIT_WITHOUT_OPTIONS.sub(r"\1 -n 1 -r 1", cell)  # once, and not for several seconds
    try:
        source = TransformerManager().transform_cell(cell)
    except Exception as error:  # IPython's tokenizer fails in many ways on a broken cell
        ast.parse(cell)  # if Python finds an error too, its message is the clearer one
        raise SyntaxError(str(error)) from error
    try:
        ast.parse(source)
    except SyntaxError:
        if shell is not None:
            return shell.transform_cell(cell)
    return source


def _top_level_nodes(source: str) -> Iterator[ast.stmt]:
    """Yields each top-level statement, and splits `import a, b` into `import a` and `import b`.

    So one library that is missing does not prevent the import of the others.
    """
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in node.names:
                single_import = copy.copy(node)
                single_import.names = [name]
                yield single_import
        else:
            yield node
