"""Splits a notebook into steps, and finds the lesson's demonstrations that can be skipped."""

import ast
import copy
import dataclasses
import functools
import hashlib
import re
from collections.abc import Iterator

from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.interactiveshell import InteractiveShell

from jaxtutor.classroom import names
from jaxtutor.classroom.runner.job import Job

# The body of these cell magics runs as any cell does, so its statements can be taken one by one.
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture|prun)[ \t]*(?=\n)")
_TIMEIT = re.compile(r"^([ \t]*%%?timeit)(?![ \t]*-)", re.MULTILINE)
_SETTING = re.compile(
    r"([\w.]*\b(config\.update|seed|manual_seed|path\.append|path\.insert|chdir)\()"
    r"|get_ipython\(\)\.run_\w+_magic\('(writefile|cd|env|set_env|load_ext)'"
)
_RUNS_TEXT = {"get_ipython", "eval", "exec", "globals", "locals", "vars"}
_FILE_NAME = re.compile(r"[\w ./-]+\.(txt|[ct]sv|jsonl?|np[yz]|pkl|pt|safetensors|onnx|py|db|png)")


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """One top-level statement of a notebook, or one name of an import."""

    index: int
    cell: int  # counted from 1, among the code cells
    file: str  # the name under which tracebacks find the cell's lines
    source: str  # the lines that it stands on
    statement: names.Statement
    is_lessons: bool  # whether the lesson supplied it, and the learner has not changed it
    may_be_lessons: bool  # whether it stands in a lesson's cell, in a version that is not known
    shown_as: int | None  # if it is the expression that ends a cell, its number in `Out`

    @property
    def place(self) -> str:
        """Says where it is, as in "code cell 3, line 2 (`while True:`)"."""
        first_line = self.source.partition("\n")[0].strip()
        return f"code cell {self.cell}, line {self.statement.node.lineno} (`{first_line:.80}`)"

    @functools.cached_property
    def texts(self) -> list[str]:
        constants = (it for it in ast.walk(self.statement.node) if isinstance(it, ast.Constant))
        return [it.value for it in constants if isinstance(it.value, str)]

    @functools.cached_property
    def reads_now(self) -> set[str]:
        """The names and files that it may read as it runs. A magic has its code in a string."""
        found = self.statement.now.reads | self.files
        if self.statement.reads & _RUNS_TEXT:
            found |= set(re.findall(r"\w+", " ".join(self.texts)))
        return found | {f"_{number}" for number in re.findall(r"\bOut\[(\d+)\]", self.source)}

    @property
    def output_names(self) -> set[str]:
        """The names under which IPython keeps the value that it shows."""
        return set() if self.shown_as is None else {"_", f"_{self.shown_as}"}

    @functools.cached_property
    def files(self) -> set[str]:
        return {text for text in self.texts if _FILE_NAME.fullmatch(text)}

    def may_check(self, exercise: str) -> bool:
        return "check(" in self.source and exercise in re.findall(r"\w+", " ".join(self.texts))


class Plan:
    """A notebook's steps, in the order in which they run."""

    def __init__(self, job: Job, shell: InteractiveShell) -> None:
        self.syntax_errors: dict[int, SyntaxError] = {}  # by the number of the cell
        every: list[Step] = []
        for number in range(1, len(job.cells) + 1):
            try:
                for step in _steps_of_cell(job, number, len(every), shell):
                    every.append(step)  # as in IPython, those above a misplaced `return` run
            except SyntaxError as error:
                self.syntax_errors[number] = error
            except (ValueError, RecursionError, MemoryError) as error:  # it is nested too deeply
                self.syntax_errors[number] = SyntaxError(str(error))

        effects = names.effects([step.statement for step in every])
        self._effects = dict(zip(every, effects, strict=True))
        self.steps = self._without_unneeded_demonstrations(every, job.exercises)

    def effects(self, step: Step) -> set[str]:
        """Returns the names that a step binds, or whose values it may change."""
        return self._effects[step]

    def dependencies(self, start: set[str]) -> set[str]:
        """Returns these names, and all from which their values may have been made."""
        found = set(start)
        waiting = list(start)
        while waiting:
            for step in self._makers.get(waiting.pop(), ()):
                new = (step.reads_now | step.statement.later.reads) - found
                found |= new
                waiting += new
        return found

    @functools.cached_property
    def _makers(self) -> dict[str, list[Step]]:
        makers: dict[str, list[Step]] = {}
        for step in self.steps:
            for name in self._effects[step]:
                makers.setdefault(name, []).append(step)
        return makers

    def _without_unneeded_demonstrations(
        self, every: list[Step], exercises: list[str]
    ) -> list[Step]:
        """Walks up the notebook, and keeps each demonstration that affects a name read below it."""
        always_run = {step for step in every if not _is_demonstration(step, exercises)}
        # A function may read its globals at any time. So may a cell that was run out of order.
        read_at_any_time: set[str] = set()
        while True:
            kept: list[Step] = []
            read_below: set[str] = set()
            read_in_functions: set[str] = set()
            for step in reversed(every):
                affected = self._effects[step] | step.files | step.output_names
                if step in always_run or affected & read_below or affected & read_at_any_time:
                    kept.append(step)
                    read_below -= _replaced_names(step.statement) | step.output_names
                    read_below |= step.reads_now
                    read_in_functions |= step.statement.later.reads
            unbound = {name for name in read_below if name.isidentifier() and name != "_"}
            if (read_in_functions | unbound) <= read_at_any_time:
                return kept[::-1]
            read_at_any_time |= read_in_functions | unbound


def _steps_of_cell(job: Job, number: int, start: int, shell: InteractiveShell) -> Iterator[Step]:
    """Yields the steps of the code cell with this number. The first has the index `start`."""
    cell = job.cells[number - 1]
    source = _to_python(cell.source, shell)
    lines = source.split("\n")
    file = shell.compile.cache(source, number)
    nodes = list(_nodes(source))
    for index, node in enumerate(nodes, start):
        is_shown = node is nodes[-1] and isinstance(node, ast.Expr)
        yield Step(
            index,
            number,
            file,
            source="\n".join(lines[node.lineno - 1 : node.end_lineno]),
            statement=names.analyse(node),
            is_lessons=_fingerprint(node) in job.demonstrations,
            may_be_lessons=job.is_other_version and cell.is_from_lesson,
            shown_as=(cell.run_count or number) if is_shown else None,
        )


def fingerprints(cells: list[str]) -> frozenset[str]:
    """Returns a hash of each statement in a lesson's cells. Comments and layout don't count."""
    found: set[str] = set()
    for cell in set(cells):
        try:
            found.update(map(_fingerprint, _nodes(_to_python(cell, None))))
        except SyntaxError:  # a lesson may show one on purpose
            continue
    return frozenset(found)


def _fingerprint(node: ast.stmt) -> str:
    return hashlib.sha256(ast.dump(node).encode(errors="replace")).hexdigest()[:16]


def _to_python(cell: str, shell: InteractiveShell | None) -> str:
    """Turns magics and shell lines into calls, as IPython does."""
    cell = _WRAPPING_MAGIC.sub("pass", cell)
    cell = _TIMEIT.sub(r"\1 -n 1 -r 1", cell)  # one time, and not for several seconds
    try:
        source = TransformerManager().transform_cell(cell)
    except Exception as error:  # its tokenizer fails in many ways on a broken cell
        ast.parse(cell)  # Python's own complaint is the better one
        raise SyntaxError(str(error)) from error
    try:
        ast.parse(source)
    except SyntaxError:
        if shell is not None:  # it may be a magic without its %, as in `pip install x`
            return shell.transform_cell(cell)
    return source


def _nodes(source: str) -> Iterator[ast.stmt]:
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            yield node
            continue
        for name in node.names:  # so that one missing library does not cost the others
            single = copy.copy(node)
            single.names = [name]
            yield single


def _is_demonstration(step: Step, exercises: list[str]) -> bool:
    node = step.statement.node
    if not (step.is_lessons or step.may_be_lessons) or _is_setting(node):
        return False
    if isinstance(node, ast.ImportFrom):
        return node.module != "__future__" and node.names[0].name != "*"
    return not any(name in step.statement.now.binds or step.may_check(name) for name in exercises)


def _is_setting(node: ast.stmt) -> bool:
    """Whether a statement only sets something up for the whole process, as a seed does."""
    if isinstance(node, ast.With | ast.If):
        return all(map(_is_setting, node.body))
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]).startswith("os.environ[")
    return isinstance(node, ast.Expr) and _SETTING.match(ast.unparse(node)) is not None


def _replaced_names(statement: names.Statement) -> set[str]:
    """Returns the names of whose earlier values nothing is left, unlike after an `if`."""
    replacing = ast.Assign | ast.FunctionDef | ast.ClassDef | ast.ImportFrom
    return statement.now.binds if isinstance(statement.node, replacing) else set()
