"""Proves that a lesson's exercises are sound."""

from collections.abc import Iterator

from jaxtutor.course import catalog, checking, notebook
from jaxtutor.course.exercise import Exercise

MARGIN = 10
"""A wrong answer must miss by this many tolerances, so that no other hardware lets it through."""


def exercise_problems(exercise: Exercise) -> Iterator[str]:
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
    if checking.check(exercise, exercise.answers["starter"]).answered:
        yield "the starter is not reported as unanswered"
    for role in ("reference", "alternative"):
        if not (result := checking.check(exercise, exercise.answers[role])):
            yield f"the {role} fails:\n{result.message}"

    for mistake in exercise.mistakes:
        if not mistake.examples:
            yield f"{mistake.name!r} has no example"
        for wrong in mistake.examples:
            result = checking.check(exercise, wrong)
            if result.passed:
                yield f"an example of {mistake.name!r} passes"
            elif result.mistake != mistake.name:
                yield f"an example of {mistake.name!r} is diagnosed as {result.mistake!r}"
            elif max(it.miss for it in checking.faults(exercise, wrong) if it) < MARGIN:
                yield f"an example of {mistake.name!r} misses by under {MARGIN} tolerances"


def lesson_problems(lesson: catalog.Lesson) -> Iterator[str]:
    names = lesson.exercise_ids
    files = {path.stem for path in lesson.folder.glob("exercises/*.py")}
    everywhere = [name for other in catalog.lessons() for name in other.exercise_ids]
    problems = [f"{name}: lesson.py does not use it" for name in sorted(files - set(names))]
    for name in names:
        if name not in files:
            problems.append(f"{name}: there is no exercises/{name}.py")
        elif everywhere.count(name) > 1:
            problems.append(f"{name}: the course uses this id twice")
        else:
            problems += (f"{name}: {it}" for it in exercise_problems(lesson.exercise(name)))
    yield from problems
    if not problems:  # a notebook can't be built from broken parts
        stored = lesson.notebook.read_text("utf-8") if lesson.notebook.exists() else None
        if stored != notebook.build(lesson):
            yield f"{lesson.notebook.name} is out of date: run `jaxtutor verify --update`"
