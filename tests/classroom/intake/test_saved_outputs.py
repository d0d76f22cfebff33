import pytest

import jaxtutor as jt
from jaxtutor.classroom.intake.saved_outputs import passed_exercises


@pytest.mark.parametrize("factor, expected", [(2, {"double"}), (5, set())])
def test_the_text_that_a_real_check_shows_is_understood(course, factor, expected):
    shown = repr(jt.check("double", lambda x: factor * x))
    displayed = {"data": {"text/plain": shown.splitlines(keepends=True)}}
    printed = {"text": shown}
    for output in (displayed, printed):
        assert passed_exercises([{"outputs": [output]}]) == expected


def test_malformed_outputs_are_ignored():
    cells = [{}, {"outputs": 3}, {"outputs": [None, {"text": 3}, {"data": []}, {"text": [1]}]}]
    assert passed_exercises(cells) == set()
