"""Tests the rule by which the monitor decides that an answer has used up its time."""

from jaxtutor.classroom.limits import is_out_of_time


def test_a_busy_machine_does_not_use_up_an_answers_time():
    assert not is_out_of_time(60, elapsed=59, computed=110)  # on two cores at once
    assert not is_out_of_time(60, elapsed=200, computed=35)  # with a sixth of a core
    assert is_out_of_time(60, elapsed=370, computed=61)  # an endless loop there
    assert is_out_of_time(60, elapsed=61, computed=2)  # asleep
