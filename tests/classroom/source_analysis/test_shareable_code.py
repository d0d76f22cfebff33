"""Tests that the checks of the built-in exercises can be separated from their solutions."""

import pytest

from jaxtutor.classroom.source_analysis.shareable_code import ShareableCode
from jaxtutor.course import loading
from jaxtutor.course.lesson import BUILT_IN, lessons_in
from jaxtutor.course.loading import Role

LESSONS = lessons_in(BUILT_IN)


@pytest.mark.lessons
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_every_check_can_go_to_a_worker_without_a_solution(lesson):
    for name in lesson.exercise_ids:
        file = loading.load(lesson.file(name))
        code = ShareableCode(file, allow_hidden_cases=True)
        for role in (Role.OBSERVE, Role.CASES):
            code.add_role(role)
        code.add_visible_rules()
        code.add_signs()
        assert len(code.rule_indices) == len(file.exercise.rules), name
        assert "exercise.reference" not in code.source(), name
