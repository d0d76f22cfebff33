"""Checks that the exercises and the lessons work on the accelerator."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

from jaxtutor.course import progress
from jaxtutor.course.authoring import notebook
from jaxtutor.course.lesson import BUILT_IN, Lesson


def exercises(name):
    """Marks each reference and alternative on the accelerator, by an answer key from the CPU.

    That is what happens to a learner who has a handout. The grader also uses the CPU, so an answer
    that passes here gets the same mark in both places.
    """
    import jax

    from jaxtutor.course.checking import judging
    from jaxtutor.course.checking.answer_key import behaviour_questions, key_of
    from jaxtutor.course.checking.running import ask_about

    lesson = Lesson(BUILT_IN / name)
    failures = []
    for exercise in map(lesson.exercise, lesson.exercise_ids):
        with jax.default_device(jax.devices("cpu")[0]):
            key = key_of(exercise, 0)
            for question in behaviour_questions(exercise, key):
                key.reference(question)  # the key keeps each outcome
        for role in ("reference", "alternative"):
            verdict = judging.judge(exercise, ask_about(exercise, exercise.answers[role]))
            if not verdict.passed:
                failures.append(f"The {role}: {verdict.as_result(exercise.id).message}")
    assert not failures, "\n".join(failures)


def solved_lesson(name):
    """Runs a lesson in a kernel, with the reference answers and the settings that it picks."""
    lesson = Lesson(BUILT_IN / name)
    solved = nbformat.reads(notebook.build(lesson, solved=True), as_version=4)
    NotebookClient(solved, timeout=400).execute()
    passed = {name for name, entry in progress.read(Path.cwd()).items() if entry["passed"]}
    assert passed == set(lesson.exercise_ids), f"{set(lesson.exercise_ids) - passed} did not pass"
