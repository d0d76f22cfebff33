"""Prepares a lesson for grading: decides where each check runs, and writes the worker's copy."""

import ast
import contextlib
import dataclasses
import hashlib
import pickle
import traceback
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jaxtutor
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.runner import answer_proxy, plain_data
from jaxtutor.classroom.runner.notebook_statements import fingerprints
from jaxtutor.classroom.runner.opened_files import recording_opened_files
from jaxtutor.classroom.source_analysis.shareable_code import NeedsSecret, ShareableCode
from jaxtutor.course import loading, materials
from jaxtutor.course.authoring import demonstrations
from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.answer_key import behaviour_questions, key_of
from jaxtutor.course.checking.jax_settings import standard_settings
from jaxtutor.course.checking.questions import Question, Topic
from jaxtutor.course.checking.running import ask_about, make_cases
from jaxtutor.course.course import Course
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.loading import ExerciseFile, Role
from jaxtutor.course.settings import CourseError

# Add 1 whenever a change to the grader can change a mark. All stored marks are then made again.
_GRADER_VERSION = 3


@dataclasses.dataclass(frozen=True)
class ExerciseChecks:
    """An exercise, together with the place where each of its checks runs.

    A rule that is in neither `worker_rules` nor `proxy_rules` needs an unsealed run.

    Attributes:
        exercise: The whole exercise, with its secrets. It stays in the grader's process.
        is_function: Whether the answer is a function or a class, and not a value.
        visible_case_count: The number of visible cases. The hidden cases come after them.
        worker_rules: The indices in `exercise.rules` of the rules that the worker's copy has.
        worker_signs: The indices in `exercise.mistakes` of the mistakes whose signs that copy has.
        proxy_rules: The indices of the secret rules that the grader can test through a proxy.
        pickled_cases: The arguments of all the cases. None if they are not plain data, and the
            worker's copy must make them.
    """

    exercise: Exercise
    is_function: bool
    visible_case_count: int
    worker_rules: list[int]
    worker_signs: list[int]
    proxy_rules: set[int]
    pickled_cases: bytes | None


@dataclasses.dataclass(frozen=True)
class LessonChecks:
    """All that the grader needs to grade the notebooks of one lesson.

    Attributes:
        lesson: The real lesson, with its secrets.
        exercises: The checks of each exercise, by the exercise's id.
        lesson_fingerprints: A hash of each statement that the lesson supplies in its notebook.
        materials: The files to put beside the notebook, by their paths from the notebook's folder.
        opened_files: Each file that the checks opened while they were prepared.
        worker_copy: The folder with the worker's copy of the lesson.
        seed: The seed for the inputs of the cases.
        digest: A hash of all that the checks depend on. Stored marks are current while it is
            unchanged.
    """

    lesson: Lesson
    exercises: dict[str, ExerciseChecks]
    lesson_fingerprints: frozenset[str]
    materials: dict[str, Path]
    opened_files: list[Path]
    worker_copy: Path
    seed: int
    digest: str

    def warm_cache(self) -> None:
        """Runs the right answers, so that workers find the common operations already compiled."""
        for checks in self.exercises.values():
            exercise = checks.exercise
            key = key_of(exercise, self.seed)
            all_questions = behaviour_questions(exercise, key)
            if exercise.forbidden and key.case_labels:
                all_questions.append(Question(Topic.FORBIDDEN_CALL))
            all_questions += [Question(Topic.SIGN, index) for index in checks.worker_signs]
            for answer in _right_answers(exercise):
                ask = ask_about(exercise, answer, self.seed)
                for question in all_questions:
                    ask(question)


def prepare(course: Course, lesson: Lesson, seed: int, scratch: Path, seal: bool) -> LessonChecks:
    """Writes the worker's copy of a lesson, and works out the expected results.

    Args:
        course: The course that has the lesson.
        lesson: The lesson to grade.
        seed: The seed for the inputs of the cases.
        scratch: An empty folder for the copy. The worker may read all of it.
        seal: Whether the copy must have no solution. Otherwise, an exercise whose checks can't be
            separated from its solution is copied whole.

    Raises:
        CourseError: If the lesson is broken, or if `seal` is set and the worker needs a solution.
    """
    worker_lesson = Lesson(scratch / lesson.name)
    (worker_lesson.folder / "exercises").mkdir(parents=True)
    course_materials = materials.of_course(course)
    lesson_materials = materials.of_lesson(course, lesson)
    materials.copy_files(course_materials, scratch)
    materials.copy_files(lesson_materials, worker_lesson.folder)

    loading.load.cache_clear()  # a file may have changed since this process last ran it
    exercises = {}
    result_hashes = []
    with recording_opened_files() as opened_files:
        for name in lesson.exercise_ids:
            with _as_course_error(lesson.file(name)):
                file = loading.load(lesson.file(name))
                exercises[name] = _prepare_exercise(file, worker_lesson.file(name), seed, seal)
                result_hashes.append(_hash_of_expected_results(file.exercise, seed))

    other_files = {*course_materials.values(), *opened_files}
    return LessonChecks(
        lesson=lesson,
        exercises=exercises,
        lesson_fingerprints=fingerprints(demonstrations.known_code(lesson)),
        materials=course_materials | lesson_materials,
        opened_files=sorted(opened_files),
        worker_copy=worker_lesson.folder,
        seed=seed,
        digest=_lesson_digest(lesson, other_files, result_hashes, seed),
    )


def _prepare_exercise(file: ExerciseFile, copy_path: Path, seed: int, seal: bool) -> ExerciseChecks:
    """Writes the worker's copy of one exercise to `copy_path`, and says where each check runs."""
    exercise = file.exercise
    is_function = key_of(exercise, seed).expects_function
    pickled_cases = _pickle_cases(exercise, seed)
    with standard_settings():
        visible_cases = list(exercise.make_cases(np.random.default_rng(seed)))

    try:
        code = _code_to_run_cases(file, must_make_cases=pickled_cases is None)
    except NeedsSecret as error:
        if seal:
            raise CourseError(
                f"{file.path} can't be graded without giving learners' code a solution: {error}. "
                "Move that use into a rule or into cases of plain data, or pass --unconfined."
            ) from None
        copy_path.write_bytes(file.source)
        worker_rules = list(range(len(exercise.rules)))
        worker_signs = list(range(len(exercise.mistakes)))
        proxy_rules: set[int] = set()
    else:
        code.add_visible_rules()
        worker_signs = code.add_signs()
        worker_rules = code.rule_indices
        copy_path.write_bytes(code.source().encode())
        proxy_rules = _find_proxy_rules(exercise, code, is_function)

    return ExerciseChecks(
        exercise=exercise,
        is_function=is_function,
        visible_case_count=len(visible_cases),
        worker_rules=worker_rules,
        worker_signs=worker_signs,
        proxy_rules=proxy_rules,
        pickled_cases=pickled_cases,
    )


def _pickle_cases(exercise: Exercise, seed: int) -> bytes | None:
    """Returns all the cases without their descriptions, or None if they are not plain data."""
    unlabelled = [("", arguments) for _, arguments in make_cases(exercise, seed)]
    return pickle.dumps(unlabelled) if plain_data.is_plain_data(unlabelled) else None


def _code_to_run_cases(file: ExerciseFile, must_make_cases: bool) -> ShareableCode:
    """Returns the least code with which a worker can run an answer. It may raise NeedsSecret."""
    code = ShareableCode(file, allow_hidden_cases=True)
    code.add_role(Role.OBSERVE)
    if must_make_cases:
        code.add_role(Role.CASES)
        code.add_role(Role.HIDDEN_CASES)
    return code


def _find_proxy_rules(exercise: Exercise, code: ShareableCode, is_function: bool) -> set[int]:
    """Returns the indices of the rules that the worker lacks, and that work through a proxy."""
    known_answers = _right_answers(exercise)
    for mistake in exercise.mistakes:
        known_answers += mistake.examples

    proxy_rules = set()
    for index, (_, rule) in enumerate(exercise.rules):
        if index in code.rule_indices:
            continue
        # A `with` may change a setting or spy on a function. It would do so only in the grader's
        # process, and the answer runs in the worker's.
        if _has_with_statement(code.code_of((Role.RULE, index))):
            continue
        if answer_proxy.works_through_proxy(rule, is_function, known_answers):
            proxy_rules.add(index)
    return proxy_rules


def _has_with_statement(code: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.With) for node in ast.walk(ast.Module(code, [])))


def _right_answers(exercise: Exercise) -> list[object]:
    return [answer for role, answer in exercise.answers.items() if role != "starter"]


def _hash_of_expected_results(exercise: Exercise, seed: int) -> str:
    """Returns a hash of the reference's results. Raises an error if it fails its own checks."""
    key = key_of(exercise, seed)
    results = [key.reference(question) for question in behaviour_questions(exercise, key)]
    for result in results:
        if isinstance(result, outcomes.Raised):
            raise RuntimeError(f"its reference fails, as {result.text}")
        if result is False:
            raise RuntimeError("its reference breaks one of its rules")
    return short_hash([outcomes.encode(result) for result in results])


def _lesson_digest(
    lesson: Lesson, other_files: set[Path], result_hashes: list[str], seed: int
) -> str:
    """Returns a hash of everything in a lesson that can change a mark.

    Grading folders store this hash. If it is computed differently, every class is graded again.

    Args:
        lesson: The lesson. The contents of the files in its folder go into the hash.
        other_files: Other files that the notebook is given or that the checks read.
        result_hashes: For each exercise, the hash of its expected results.
        seed: The seed for the inputs of the cases.
    """
    generated_files = {lesson.notebook, lesson.folder / demonstrations.FILE_NAME}
    files = {*materials.files_under(lesson.folder), *other_files} - generated_files
    file_hashes = sorted(_file_hash(path) for path in files)
    versions = (_GRADER_VERSION, jaxtutor.__version__, jax.__version__)
    return short_hash(versions, lesson.exercise_ids, file_hashes, result_hashes, seed)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _as_course_error(path: Path) -> Iterator[None]:
    """Turns any error into a CourseError that names this exercise's file, and the line in it."""
    try:
        yield
    except CourseError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path}, line {lines[-1]}" if lines else str(path)
        raise CourseError(f"{location}: {type(error).__name__}: {error}") from error
