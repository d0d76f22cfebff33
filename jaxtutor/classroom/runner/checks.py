"""Prepares a lesson's checks: what the grader keeps to itself, and what a worker may have."""

import ast
import contextlib
import dataclasses
import hashlib
import os
import pickle
import site
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jaxtutor
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.runner import plain, stand_in, steps
from jaxtutor.classroom.separation import NeedsSecret, Selection
from jaxtutor.course import loading, materials
from jaxtutor.course.authoring import demonstrations
from jaxtutor.course.catalog import Course, Lesson
from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.answer_key import key_of, questions
from jaxtutor.course.checking.jax_settings import standard_settings
from jaxtutor.course.checking.probe import cases, probe
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.loading import Role
from jaxtutor.course.settings import CourseError

_RULES_OF_GRADING = 3  # raised when a change to the grader can change a mark

_opened_files: list[set[str]] = []
"""While a lesson's checks are being prepared, its last item gathers the files that they open."""


@dataclasses.dataclass(frozen=True)
class ExerciseChecks:
    """An exercise, with where each of its checks runs."""

    exercise: Exercise  # the whole of it, which stays in the grader's process
    is_function: bool
    visible_cases: int
    worker_rules: list[int]  # the rules in the worker's copy, by their indices in `exercise`
    worker_signs: list[int]  # likewise, the mistakes whose signs it has
    remote_rules: set[int]  # the secret rules that can run on a stand-in
    cases: bytes | None  # the pickled arguments, or None if the worker's copy makes them


@dataclasses.dataclass(frozen=True)
class LessonChecks:
    """All that it takes to grade one lesson."""

    lesson: Lesson
    exercises: dict[str, ExerciseChecks]
    demonstrations: frozenset[str]
    materials: dict[str, Path]  # by their paths from the notebook
    opened_files: list[Path]  # all that the checks were seen to read, wherever it lies
    folder: Path  # the worker's copy
    seed: int
    digest: str  # of everything that the checks read

    def warm_cache(self) -> None:
        """Runs the right answers, so that workers find the common operations already compiled."""
        for checks in self.exercises.values():
            exercise = checks.exercise
            key = key_of(exercise, self.seed)
            asked = questions(exercise, key)
            asked += ["borrowed"] if exercise.forbidden and key.labels else []
            asked += [f"sign {index}" for index in checks.worker_signs]
            for answer in _right_answers(exercise):
                ask = probe(exercise, answer, self.seed)
                for question in asked:
                    ask(question)


def prepare(course: Course, lesson: Lesson, seed: int, scratch: Path, seal: bool) -> LessonChecks:
    """Writes the worker's copy of a lesson under `scratch`, and works out the expected results.

    Raises CourseError if the lesson is broken. With `seal`, it also does so if the worker would
    have to be given a solution.
    """
    copy = Lesson(scratch / lesson.name)
    (copy.folder / "exercises").mkdir(parents=True)
    shared, own = materials.of_course(course), materials.of_lesson(course, lesson)
    materials.copy_files(shared, scratch)
    materials.copy_files(own, copy.folder)

    loading.load.cache_clear()  # a file may have changed since this process last ran it
    exercises, expected = {}, []
    with _watching_files() as opened:
        for name in lesson.exercise_ids:
            with _blaming(lesson.file(name)):
                exercises[name] = _prepare_exercise(lesson, copy, name, seed, seal)
                expected.append(_expected_results(exercises[name].exercise, seed))

    built = {lesson.notebook, lesson.folder / demonstrations.FILE_NAME}
    files = {*materials.files_under(lesson.folder), *shared.values(), *opened} - built
    contents = sorted(map(_file_hash, files))
    versions = _RULES_OF_GRADING, jaxtutor.__version__, jax.__version__
    return LessonChecks(
        lesson,
        exercises,
        steps.fingerprints(demonstrations.known_code(lesson)),
        shared | own,
        sorted(opened),
        copy.folder,
        seed,
        short_hash(versions, lesson.exercise_ids, contents, expected, seed),
    )


def _prepare_exercise(
    lesson: Lesson, copy: Lesson, name: str, seed: int, seal: bool
) -> ExerciseChecks:
    file = loading.load(lesson.file(name))
    exercise = file.exercise
    is_function = key_of(exercise, seed).reference("kind") == "function"
    arguments = [("", args) for _, args in cases(exercise, seed)]
    pickled = pickle.dumps(arguments) if plain.is_plain(arguments) else None
    with standard_settings():
        visible_cases = len(list(exercise.make_cases(np.random.default_rng(seed))))

    try:
        selection = Selection(file, allow_hidden_cases=True)
        selection.add_role(Role.OBSERVE)
        if pickled is None:
            selection.add_role(Role.CASES)
            selection.add_role(Role.HIDDEN_CASES)
    except NeedsSecret as error:
        if seal:
            raise CourseError(
                f"{file.path} can't be graded without giving learners' code a solution: {error}. "
                "Move that use into a rule or into cases of plain data, or pass --unconfined."
            ) from None
        copy.file(name).write_bytes(file.source)
        rules, signs = list(range(len(exercise.rules))), list(range(len(exercise.mistakes)))
        return ExerciseChecks(exercise, is_function, visible_cases, rules, signs, set(), pickled)

    selection.add_visible_rules()
    signs = selection.add_signs()
    copy.file(name).write_bytes(selection.source().encode())
    remote_rules = {
        index
        for index, (_, rule) in enumerate(exercise.rules)
        if index not in selection.rules
        and not _has_with_statement(selection.code_of((Role.RULE, index)))
        and stand_in.is_faithful(rule, is_function, _known_answers(exercise))
    }
    return ExerciseChecks(
        exercise, is_function, visible_cases, selection.rules, signs, remote_rules, pickled
    )


def _has_with_statement(code: list[ast.stmt]) -> bool:
    """A `with` may change a setting or spy on a function, which a stand-in would not feel."""
    return any(isinstance(node, ast.With) for statement in code for node in ast.walk(statement))


def _right_answers(exercise: Exercise) -> list[object]:
    return [answer for role, answer in exercise.answers.items() if role != "starter"]


def _known_answers(exercise: Exercise) -> list[object]:
    wrong = [example for mistake in exercise.mistakes for example in mistake.examples]
    return _right_answers(exercise) + wrong


def _expected_results(exercise: Exercise, seed: int) -> str:
    """Returns a hash of what the reference does. Raises an error if it fails its own checks."""
    key = key_of(exercise, seed)
    results = [key.reference(question) for question in questions(exercise, key)]
    for result in results:
        if isinstance(result, outcomes.Failure):
            raise RuntimeError(f"its reference fails, as {result.text}")
        if result is False:
            raise RuntimeError("its reference breaks one of its rules")
    return short_hash([outcomes.encode(result) for result in results])


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns any error in an exercise's own code into one that names its file."""
    try:
        yield
    except CourseError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise CourseError(
            f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        ) from error


def _note_opened_file(event: str, args: tuple[object, ...]) -> None:
    if _opened_files and event == "open" and isinstance(args[0], str | os.PathLike):
        _opened_files[-1].add(os.fspath(args[0]))


sys.addaudithook(_note_opened_file)


@contextlib.contextmanager
def _watching_files() -> Iterator[set[Path]]:
    """Gives a set that ends up with each file that was opened and is no part of Python."""
    found: set[Path] = set()
    _opened_files.append(set())
    try:
        yield found
    finally:
        opened = _opened_files.pop()
    system = [Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    system += map(Path, [*site.getsitepackages(), site.getusersitepackages(), "/proc", "/sys"])
    system += [Path(jaxtutor.__file__).parent, Path(jax.config.jax_compilation_cache_dir or "/dev")]
    for path in (Path(name).absolute() for name in opened):
        if path.parent.name == "__pycache__":  # a module of the course's own
            path = path.parent.with_name(path.name.partition(".")[0] + ".py")
        if path.is_file() and not any(map(path.is_relative_to, system)):
            found.add(path)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
