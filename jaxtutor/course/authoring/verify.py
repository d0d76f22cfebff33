"""Proves that a lesson's exercises are sound."""

import builtins
import json
import keyword
import re
import symtable
import traceback
from collections.abc import Iterator

from jaxtutor.course import catalog, materials
from jaxtutor.course.authoring import demonstrations, notebook
from jaxtutor.course.checking import judging
from jaxtutor.course.checking.answer_key import key_of
from jaxtutor.course.checking.probe import Probe, probe
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.messages import Result
from jaxtutor.course.settings import CourseError

MARGIN = 10
"""A wrong answer must miss by this many tolerances, so that no other hardware lets it through."""


def _exercise_problems(exercise: Exercise, seed: int) -> Iterator[str]:
    if missing := {"starter", "reference", "alternative"} - set(exercise.answers):
        yield f"it has no {' and no '.join(sorted(missing))}"
        return
    if not exercise.task:
        yield "it has no docstring to set the task"
    if not exercise.explanation:
        yield "it has no explanation to go with its worked solution"
    if len(set(exercise.hints)) != 3:
        yield f"it needs three different hints, and has {len(set(exercise.hints))}"
    if len({mistake.name for mistake in exercise.mistakes if mistake.examples}) < 2:
        yield "it needs at least two named wrong answers"
    key = key_of(exercise, seed)
    if not key.labels and not exercise.rules:
        yield "it has no cases and no rules"
        return

    def judged(ask: Probe) -> Result:
        return judging.judge(exercise, ask, seed).as_result(exercise.id)

    if judged(probe(exercise, exercise.answers["starter"], seed)).answered:
        yield "the starter is not reported as unanswered"
    for role in ("reference", "alternative"):
        if not (result := judged(probe(exercise, exercise.answers[role], seed))):
            yield f"the {role} fails:\n{result.message}"

    for mistake in exercise.mistakes:
        if not mistake.examples:
            yield f"{mistake.name!r} has no example"
        for wrong in mistake.examples:
            ask = probe(exercise, wrong, seed)  # a second run, which must agree with the key's
            result = judged(ask)
            misses = (it.miss for it in judging.mismatches(exercise, ask, key) if it)
            if result.passed:
                yield f"an example of {mistake.name!r} passes"
            elif result.mistake != mistake.name:
                yield f"an example of {mistake.name!r} is diagnosed as {result.mistake!r}"
            elif max(misses, default=MARGIN) < MARGIN:
                yield f"an example of {mistake.name!r} misses by under {MARGIN} tolerances"


def _file_problems(lesson: catalog.Lesson, name: str, seed: int) -> Iterator[str]:
    try:
        exercise = lesson.exercise(name)
        yield from _exercise_problems(exercise, seed)
    except Exception as error:
        lines = traceback.extract_tb(error.__traceback__)
        own = [f"line {it.lineno}" for it in lines if it.filename == str(lesson.file(name))]
        yield f"{own[-1] if own else 'it'} raises {type(error).__name__}: {error}"
        return
    if lesson.outline(name)[1] != exercise.hints:  # the panel reads them without running the file
        yield 'its hints must be written out, as in `hints=["…", "…", "…"]`'


def _globals(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from (it for it in table.get_symbols() if it.is_global())
    for inner in table.get_children():
        yield from _globals(inner)


def _missing_names(lesson: catalog.Lesson) -> Iterator[str]:
    """A reference runs among its file's names, but as the worked solution, among the notebook's."""
    known = set(dir(builtins))
    for cell in json.loads(notebook.build(lesson, solved=True))["cells"]:
        if cell["cell_type"] != "code":
            continue
        source = "".join(cell["source"])
        if re.search(r"^from .* import \*", source, re.MULTILINE):
            return  # from here on, any name may be there
        try:
            symbols = [*_globals(symtable.symtable(source, cell["id"], "exec"))]
        except SyntaxError:  # IPython's magics, among which any word may be bound
            known.update(re.findall(r"\w+", source))
            continue
        known.update(it.get_name() for it in symbols if it.is_assigned() or it.is_imported())
        missing = sorted({it.get_name() for it in symbols} - known)
        name, _, part = cell["id"].rpartition("-")
        if part == "answer" and (missing := [it for it in missing if not it.startswith("__")]):
            yield (
                f"{name}: its worked solution uses {', '.join(missing)}, which the notebook lacks. "
                "Import that in lesson.py, or make it a given"
            )


def lesson_problems(lesson: catalog.Lesson, seed: int = 0, update: bool = False) -> Iterator[str]:
    if lesson.is_handout:
        raise CourseError(f"{lesson.folder} is a learner's copy. Verify the course it came from.")
    names = lesson.exercise_ids
    files = {path.stem for path in lesson.folder.glob("exercises/*.py")}
    course = catalog.current()
    # An exercise of one's own may share its id with a built-in one.
    peers = [other for other in course.lessons if other.is_built_in == lesson.is_built_in]
    everywhere = [name for other in peers for name in other.exercise_ids]
    problems = [f"{name}: lesson.py does not use it" for name in sorted(files - set(names))]
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            problems.append(f"{name}: the learner defines this id, so it must be a Python name")
        elif name not in files:
            problems.append(f"{name}: there is no exercises/{name}.py")
        elif everywhere.count(name) > 1:
            problems.append(f"{name}: the course uses this id twice")
        else:
            problems += (f"{name}: {it}" for it in _file_problems(lesson, name, seed))
    yield from problems
    yield from materials.clashes(course, lesson)
    try:
        built = notebook.build(lesson)
    except Exception:
        if problems:  # a notebook can't be built from broken parts
            return
        raise
    if not problems:
        yield from _missing_names(lesson)
    if not lesson.notebook.exists() or lesson.notebook.read_text("utf-8") != built:
        if update:
            demonstrations.keep_replaced_cells(lesson, built)
            lesson.notebook.write_bytes(built.encode())
        else:
            yield f"{lesson.notebook.name} is out of date: run `jaxtutor verify --update`"


def require_sound(lessons: list[catalog.Lesson], seed: int) -> None:
    """Raises CourseError, with each problem, unless these lessons pass `jaxtutor verify`."""
    problems = [
        f"{lesson.name}: {problem}"
        for lesson in lessons
        for problem in lesson_problems(lesson, seed)
    ]
    if problems:
        heading = "the course fails `jaxtutor verify`, so nothing was exported."
        raise CourseError("\n  ".join([heading, *problems]))
