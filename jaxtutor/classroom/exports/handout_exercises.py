"""Writes the exercises of a handout, and refuses any exercise whose copy would reveal a secret.

Each exercise becomes two files. A Python file has the task and the visible checks. A JSON record
has the results that the reference and the mistakes give on those checks, but none of their code.
"""

import ast
import dataclasses
import re
from pathlib import Path

import numpy as np

from jaxtutor.classroom.source_analysis.shareable_code import NeedsSecret, ShareableCode
from jaxtutor.course import loading
from jaxtutor.course.checking import answer_key, judging
from jaxtutor.course.checking.running import ask_about
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.loading import Role
from jaxtutor.course.settings import CourseError


@dataclasses.dataclass(frozen=True)
class WithheldChecks:
    """The numbers of checks and mistakes that a handout leaves out of one exercise.

    Attributes:
        exercise_id: The exercise's id.
        case_count: The number of hidden cases.
        rule_count: The number of rules that are hidden, or that use a solution.
        mistake_count: The number of mistakes that would tell a learner about those cases and rules.
    """

    exercise_id: str
    case_count: int
    rule_count: int
    mistake_count: int


def write_exercises(lesson: Lesson, copy: Lesson) -> list[WithheldChecks]:
    """Writes a lesson's exercises into its copy, and returns what each exercise lacks there.

    Raises:
        CourseError: If an exercise can't be separated from its secrets.
    """
    visible = {name: visible_code(lesson.file(name)) for name in lesson.exercise_ids}
    # All the files are written before one is run, because an exercise may load an earlier one.
    for name, code in visible.items():
        copy.file(name).write_bytes(code.source().encode())
    return [_write_record(lesson, copy, name, code.rule_indices) for name, code in visible.items()]


def visible_code(path: Path) -> ShareableCode:
    """Returns the part of an exercise's file that a learner gets. It may raise CourseError."""
    try:
        code = ShareableCode(loading.load(path))
        for role in (Role.STARTER, Role.CASES, Role.OBSERVE):
            code.add_role(role)
    except NeedsSecret as error:
        raise CourseError(f"{path} can't be handed out: {error}.") from None
    code.add_visible_rules()

    if leaked := code.leaked_hidden_names():
        names = ", ".join(sorted(leaked))
        raise CourseError(
            f"{path} can't be handed out: only hidden checks use {names}, which is set together "
            "with what a visible check needs. Give it a statement of its own."
        )
    return code


def _write_record(
    lesson: Lesson, copy: Lesson, name: str, visible_rules: list[int]
) -> WithheldChecks:
    """Writes the record of what one exercise's reference and mistakes do on the visible checks.

    Args:
        lesson: The real lesson.
        copy: The handout's copy of the lesson, which already has the exercise's Python file.
        name: The exercise's id.
        visible_rules: The indices of the exercise's rules that the copy has.
    """
    whole = lesson.exercise(name)
    hidden_cases = [label for label, _ in whole.make_hidden_cases(np.random.default_rng(0))]
    hidden_rules = [
        complaint for index, (complaint, _) in enumerate(whole.rules) if index not in visible_rules
    ]
    hidden_descriptions = {*hidden_cases, *hidden_rules}
    try:
        visible = copy.exercise(name)
        secret_descriptions = hidden_descriptions - _descriptions_of_checks(visible)
        mistakes = _visible_mistakes(visible, whole, secret_descriptions)
        has_hidden_checks = bool(hidden_descriptions)
        record = answer_key.key_as_json(visible, whole, mistakes, has_hidden_checks)
    except Exception as error:
        raise CourseError(
            f"{lesson.file(name)} can't be handed out: with only what learners get, it raises "
            f"{type(error).__name__}: {error}. If it needs a file, name that under `files`."
        ) from error

    if leak := _describe_leak(copy.file(name).read_text("utf-8"), visible, secret_descriptions):
        raise CourseError(f"{lesson.file(name)} can't be handed out: {leak}.")
    copy.file(name).with_suffix(".json").write_bytes(record.encode())
    return WithheldChecks(
        exercise_id=name,
        case_count=len(hidden_cases),
        rule_count=len(hidden_rules),
        mistake_count=len(whole.mistakes) - len(mistakes),
    )


def _descriptions_of_checks(exercise: Exercise) -> set[str]:
    """Returns the labels of an exercise's visible cases, and the complaints of its rules."""
    labels = {label for label, _ in exercise.make_cases(np.random.default_rng(0))}
    complaints = {complaint for complaint, _ in exercise.rules}
    return labels | complaints


def _visible_mistakes(
    visible: Exercise, whole: Exercise, secret_descriptions: set[str]
) -> list[Mistake]:
    """Returns the mistakes that a visible check catches, and whose text names no hidden check.

    Each mistake keeps only those of its examples that a visible check catches.
    """
    reference = whole.answers["reference"]
    key = answer_key.key_from_reference(visible, reference)
    for mismatch in judging.run_checks(visible, ask_about(visible, reference), key):
        if mismatch:
            raise ValueError(f"its reference fails. {mismatch.detail}")

    def fails_a_visible_check(answer: object) -> bool:
        return any(judging.run_checks(visible, ask_about(visible, answer), key))

    mistakes = []
    for mistake in whole.mistakes:
        caught = [example for example in mistake.examples if fails_a_visible_check(example)]
        text = f"{mistake.name} {mistake.why}"
        if caught and not any(_mentions(text, secret) for secret in secret_descriptions):
            mistakes.append(dataclasses.replace(mistake, examples=caught))
    return mistakes


def _mentions(text: str, description: str) -> bool:
    """Returns whether a text quotes a check's description. Case and a first article don't count."""
    phrase = re.sub(r"^(an?|the) ", "", description.strip(" .").casefold())
    if not phrase:
        return False
    as_whole_words = rf"(?<!\w){re.escape(phrase)}(?!\w)"
    return re.search(as_whole_words, text.casefold()) is not None


def _describe_leak(source: str, visible: Exercise, secret_descriptions: set[str]) -> str | None:
    """Says which secret the copy of an exercise still holds. Returns None if it finds none.

    A secret can get into the copy inside a table or a helper that a visible check needs too.
    """
    if visible.explanation:
        return "its explanation would go with it. Write that out in `Exercise(explanation=…)`"
    nodes = ast.walk(ast.parse(source))
    constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
    if leaked := secret_descriptions & constants:
        return f"the hidden check {min(leaked)!r} stands in code that a visible check needs"
    return None
