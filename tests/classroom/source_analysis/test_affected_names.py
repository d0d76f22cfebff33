"""Tests which names the last statement of a program is found to bind or to change."""

import ast

import pytest

from jaxtutor.classroom.source_analysis.affected_names import affected_names
from jaxtutor.classroom.source_analysis.name_usage import analyse

PROGRAMS = {
    "an assignment": ("total = first + second", {"total"}),
    "an item": ("table['key'] = value", {"table"}),
    "a method that mutates": ("last = items.pop()", {"last", "items"}),
    "an alias": ("second = first\nsecond['key'] = 1", {"first", "second"}),
    "a global in a function": ("def reset():\n    global count\n    count = 0\nreset()", {"count"}),
    "a changed argument": ("def fill(target):\n    target.append(1)\nfill(bag)", {"bag"}),
    "an argument that is only read": ("def size(items):\n    return len(items)\nsize(bag)", set()),
    "a library's call for its effect": ("import library\nlibrary.register(Layer)", {"Layer"}),
    "showing a value": ("print(model)", set()),
}


@pytest.mark.parametrize("source, expected", PROGRAMS.values(), ids=PROGRAMS)
def test_the_names_that_a_statement_affects_are_found(source, expected):
    statements = [analyse(node) for node in ast.parse(source).body]
    assert affected_names(statements)[-1] == expected
