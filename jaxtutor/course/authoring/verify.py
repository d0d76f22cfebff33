"""Finds the problems in a lesson and its exercises, for `jaxtutor verify`."""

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
from jaxtutor.course.checking.running import ask_about
from jaxtutor.course.course import Course
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.settings import CourseError

MARGIN = 10
"""A wrong answer must miss by this many tolerances, so that it also fails on other hardware."""

_STAR_IMPORT = re.compile(r"^from .* import \*", re.MULTILINE)


def lesson_problems(lesson: Lesson, seed: int = 0, update: bool = False) -> Iterator[str]:
    """Runs every answer of a lesson's exercises, and compares its notebook with its sources.

    Args:
        lesson: The lesson. It must not be from a handout.
        seed: The seed for the random inputs of the cases.
        update: Whether to rebuild a notebook that is out of date, and not report it.

    Yields:
        A message for each problem.
    """
    if lesson.is_handout:
        raise CourseError(f"{lesson.folder} is a learner's copy. Verify the course it came from.")
    course = catalog.current()
    exercise_problems = list(_problems_of_all_exercises(course, lesson, seed))
    yield from exercise_problems
    yield from materials.describe_clashes(course, lesson)

    try:
        fresh_notebook = notebook.build(lesson)
    except Exception:
        if exercise_problems:  # they are the reason, and have been reported
            return
        raise
    if not exercise_problems:
        yield from _names_missing_from_notebook(lesson)

    if lesson.notebook.exists() and lesson.notebook.read_text("utf-8") == fresh_notebook:
        return
    if update:
        demonstrations.keep_replaced_cells(lesson, fresh_notebook)
        lesson.notebook.write_bytes(fresh_notebook.encode())
    else:
        yield f"{lesson.notebook.name} is out of date: run `jaxtutor verify --update`"


def require_sound(lessons: list[Lesson], seed: int) -> None:
    """Raises a CourseError that lists each problem, unless these lessons pass `jaxtutor verify`."""
    problems = []
    for lesson in lessons:
        problems += [f"{lesson.name}: {problem}" for problem in lesson_problems(lesson, seed)]
    if problems:
        heading = "the course fails `jaxtutor verify`, so nothing was exported."
        raise CourseError("\n  ".join([heading, *problems]))


def _problems_of_all_exercises(course: Course, lesson: Lesson, seed: int) -> Iterator[str]:
    ids_with_a_file = {path.stem for path in lesson.folder.glob("exercises/*.py")}
    for name in sorted(ids_with_a_file - set(lesson.exercise_ids)):
        yield f"{name}: lesson.py does not use it"

    # A teacher's own exercise may share its id with a built-in one, so only the rest must differ.
    peers = [other for other in course.lessons if other.is_built_in == lesson.is_built_in]
    ids_of_peers = [name for peer in peers for name in peer.exercise_ids]
    for name in lesson.exercise_ids:
        if not name.isidentifier() or keyword.iskeyword(name):
            yield f"{name}: the learner defines this id, so it must be a Python name"
        elif name not in ids_with_a_file:
            yield f"{name}: there is no exercises/{name}.py"
        elif ids_of_peers.count(name) > 1:
            yield f"{name}: the course uses this id twice"
        else:
            for problem in _problems_of_file(lesson, name, seed):
                yield f"{name}: {problem}"


def _problems_of_file(lesson: Lesson, exercise_id: str, seed: int) -> Iterator[str]:
    try:
        exercise = lesson.exercise(exercise_id)
        yield from _problems_of_exercise(exercise, seed)
    except Exception as error:
        file_name = str(lesson.file(exercise_id))
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == file_name]
        where = f"line {line_numbers[-1]}" if line_numbers else "it"
        yield f"{where} raises {type(error).__name__}: {error}"
        return
    # The course panel reads the hints without running the file.
    if lesson.read_title_and_hints(exercise_id).hints != exercise.hints:
        yield 'its hints must be written out, as in `hints=["…", "…", "…"]`'


def _problems_of_exercise(exercise: Exercise, seed: int) -> Iterator[str]:
    missing_answers = {"starter", "reference", "alternative"} - set(exercise.answers)
    if missing_answers:
        yield f"it has no {' and no '.join(sorted(missing_answers))}"
        return
    if not exercise.task:
        yield "it has no docstring to set the task"
    if not exercise.explanation:
        yield "it has no explanation to go with its worked solution"
    if len(set(exercise.hints)) != 3:
        yield f"it needs three different hints, and has {len(set(exercise.hints))}"
    if len({mistake.name for mistake in exercise.mistakes if mistake.examples}) < 2:
        yield "it needs at least two named wrong answers"
    if not key_of(exercise, seed).case_labels and not exercise.rules:
        yield "it has no cases and no rules"
        return

    def judge(role: str) -> judging.Verdict:
        return judging.judge(exercise, ask_about(exercise, exercise.answers[role], seed), seed)

    if judge("starter").answered:
        yield "the starter is not reported as unanswered"
    for role in ("reference", "alternative"):
        verdict = judge(role)
        if not verdict.passed:
            yield f"the {role} fails:\n{verdict.as_result(exercise.id).message}"
    for mistake in exercise.mistakes:
        yield from _problems_of_mistake(exercise, mistake, seed)


def _problems_of_mistake(exercise: Exercise, mistake: Mistake, seed: int) -> Iterator[str]:
    """Yields a message for each example that does not clearly fail with the mistake's own name."""
    if not mistake.examples:
        yield f"{mistake.name!r} has no example"
    for example in mistake.examples:
        # The answer key runs the example too. This second run shows that it does the same again.
        verdict = judging.judge(exercise, ask_about(exercise, example, seed), seed)
        diagnosis = verdict.mistake.name if verdict.mistake else None
        if verdict.passed:
            yield f"an example of {mistake.name!r} passes"
        elif diagnosis != mistake.name:
            yield f"an example of {mistake.name!r} is diagnosed as {diagnosis!r}"
        elif max(mismatch.distance for mismatch in verdict.mismatches) < MARGIN:
            yield f"an example of {mistake.name!r} misses by under {MARGIN} tolerances"


def _names_missing_from_notebook(lesson: Lesson) -> Iterator[str]:
    """Yields a message for each worked solution that uses a name which the notebook lacks.

    A reference can use any name in its exercise's file. When a learner pastes it into the notebook,
    it has only the names that the cells above it define.
    """
    defined_names = set(dir(builtins))
    for cell in json.loads(notebook.build(lesson, solved=True))["cells"]:
        if cell["cell_type"] != "code":
            continue
        source = "".join(cell["source"])
        if _STAR_IMPORT.search(source):
            return  # from here on, any name may be defined
        try:
            symbols = list(_global_symbols(symtable.symtable(source, cell["id"], "exec")))
        except SyntaxError:  # the cell has IPython's magics, which may define any word in it
            defined_names.update(re.findall(r"\w+", source))
            continue
        for symbol in symbols:
            if symbol.is_assigned() or symbol.is_imported():
                defined_names.add(symbol.get_name())

        undefined_names = {symbol.get_name() for symbol in symbols} - defined_names
        missing = sorted(name for name in undefined_names if not name.startswith("__"))
        exercise_id, _, role_of_cell = cell["id"].rpartition("-")
        if missing and role_of_cell == "answer":
            yield (
                f"{exercise_id}: its worked solution uses {', '.join(missing)}, which the notebook "
                "lacks. Import that in lesson.py, or make it a given"
            )


def _global_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    """Yields the global names that some code uses, in its functions and classes too."""
    yield from (symbol for symbol in table.get_symbols() if symbol.is_global())
    for inner_table in table.get_children():
        yield from _global_symbols(inner_table)
