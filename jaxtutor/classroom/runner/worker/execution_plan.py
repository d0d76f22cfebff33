"""Chooses which statements of a notebook to run.

Every statement that the learner wrote or changed is run. A *demonstration* is a statement that the
lesson supplied, such as one that trains a model or draws a plot. A demonstration is skipped unless
a statement that is run depends on it.
"""

import ast
import functools
import re

from IPython.core.interactiveshell import InteractiveShell

from jaxtutor.classroom.runner.notebook_statements import NotebookStatement, statements_of_cell
from jaxtutor.classroom.runner.pipe_messages import WorkerJob
from jaxtutor.classroom.source_analysis.affected_names import affected_names
from jaxtutor.classroom.source_analysis.name_usage import AnalysedStatement, applies_to_whole_module

# A call, or a magic, that changes a setting of the whole process.
_SETTING_CALL = re.compile(
    r"([\w.]*\b(config\.update|seed|manual_seed|path\.append|path\.insert|chdir)\()"
    r"|get_ipython\(\)\.run_\w+_magic\('(writefile|cd|env|set_env|load_ext)'"
)


class ExecutionPlan:
    """The statements of a notebook that the worker runs, and how they depend on each other.

    Attributes:
        statements: The statements to run, in the notebook's order.
        syntax_errors: The error of each cell that is not valid Python, by the cell's number.
    """

    def __init__(self, job: WorkerJob, shell: InteractiveShell) -> None:
        all_statements, self.syntax_errors = _split_notebook(job, shell)
        affected = affected_names([statement.analysis for statement in all_statements])
        self._affected_names = dict(zip(all_statements, affected, strict=True))
        self.statements = self._without_unneeded_demonstrations(all_statements, job.exercises)

    def names_affected_by(self, statement: NotebookStatement) -> set[str]:
        """Returns the names that a statement binds, or whose values it may change."""
        return self._affected_names[statement]

    def with_dependencies(self, names: set[str]) -> set[str]:
        """Returns these names, and every name that their values may depend on."""
        needed = set(names)
        unvisited = list(names)
        while unvisited:
            for statement in self._statements_affecting.get(unvisited.pop(), []):
                new = (statement.inputs | statement.analysis.when_called.reads) - needed
                needed |= new
                unvisited += new
        return needed

    @functools.cached_property
    def _statements_affecting(self) -> dict[str, list[NotebookStatement]]:
        """For each name, the statements to run that bind it or may change its value."""
        by_name: dict[str, list[NotebookStatement]] = {}
        for statement in self.statements:
            for name in self._affected_names[statement]:
                by_name.setdefault(name, []).append(statement)
        return by_name

    def _without_unneeded_demonstrations(
        self, statements: list[NotebookStatement], exercises: list[str]
    ) -> list[NotebookStatement]:
        """Returns the statements that are not demonstrations, and the demonstrations they need.

        Keeping one more statement can show that more names are needed. So this repeats its search
        until it finds no new names.
        """
        required = {statement for statement in statements if not _may_skip(statement, exercises)}
        needed_everywhere: set[str] = set()
        while True:
            kept, read_at_any_time = self._keep_needed(statements, required, needed_everywhere)
            if read_at_any_time <= needed_everywhere:
                return kept
            needed_everywhere |= read_at_any_time

    def _keep_needed(
        self,
        statements: list[NotebookStatement],
        required: set[NotebookStatement],
        needed_everywhere: set[str],
    ) -> tuple[list[NotebookStatement], set[str]]:
        """Walks up the notebook once, and keeps each statement that affects a name read below it.

        Args:
            statements: All the statements of the notebook.
            required: The statements to keep in any case.
            needed_everywhere: A statement that affects one of these names is kept, wherever it is.

        Returns:
            The statements that were kept, and the names that they may read at any time.
        """
        kept = []
        read_below: set[str] = set()
        read_in_functions: set[str] = set()
        for statement in reversed(statements):
            outputs = (
                self._affected_names[statement] | statement.file_names | statement.output_names
            )
            if statement in required or outputs & read_below or outputs & needed_everywhere:
                kept.append(statement)
                read_below -= _overwritten_names(statement.analysis) | statement.output_names
                read_below |= statement.inputs
                read_in_functions |= statement.analysis.when_called.reads
        kept.reverse()

        # A function reads its globals whenever it is called. And a name that is read before any
        # statement sets it may come from a lower cell, which the learner ran first.
        read_before_set = {name for name in read_below if name.isidentifier() and name != "_"}
        return kept, read_in_functions | read_before_set


def _split_notebook(
    job: WorkerJob, shell: InteractiveShell
) -> tuple[list[NotebookStatement], dict[int, SyntaxError]]:
    """Returns all the statements of the notebook, and its syntax errors by the cell's number."""
    statements: list[NotebookStatement] = []
    syntax_errors = {}
    for cell_number in range(1, len(job.cells) + 1):
        try:
            # One at a time, so that those above a misplaced `return` are run, as in IPython.
            for statement in statements_of_cell(job, cell_number, len(statements), shell):
                statements.append(statement)
        except SyntaxError as error:
            syntax_errors[cell_number] = error
        except (ValueError, RecursionError, MemoryError) as error:  # the code is nested too deeply
            syntax_errors[cell_number] = SyntaxError(str(error))
    return statements, syntax_errors


def _may_skip(statement: NotebookStatement, exercises: list[str]) -> bool:
    """Returns whether a statement is a demonstration, which need not run unless it is needed."""
    if not statement.is_from_lesson and not statement.may_be_from_lesson:
        return False
    node = statement.analysis.node
    if _changes_a_setting(node):
        return False
    if isinstance(node, ast.ImportFrom):
        return not applies_to_whole_module(node)
    bound = statement.analysis.when_run.binds
    return not any(name in bound or statement.may_check(name) for name in exercises)


def _changes_a_setting(node: ast.stmt) -> bool:
    """Returns whether a statement only sets something for the whole process, such as a seed."""
    if isinstance(node, ast.With | ast.If):
        return all(_changes_a_setting(inner) for inner in node.body)
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]).startswith("os.environ[")
    return isinstance(node, ast.Expr) and _SETTING_CALL.match(ast.unparse(node)) is not None


def _overwritten_names(statement: AnalysedStatement) -> set[str]:
    """Returns the names whose earlier values a statement always replaces. An `if` has none."""
    if isinstance(statement.node, ast.Assign | ast.FunctionDef | ast.ClassDef | ast.ImportFrom):
        return statement.when_run.binds
    return set()
