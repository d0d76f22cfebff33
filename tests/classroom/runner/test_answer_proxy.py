"""Tests that a hidden rule gives the same verdict in grading as it does in `jt.check`."""

import pytest

import jaxtutor as jt
from jaxtutor.classroom.runner import answer_proxy
from jaxtutor.classroom.runner.pipe_messages import AnswerRaised
from jaxtutor.course import catalog
from tests.classroom.support import DOUBLE, edit, grade, ipynb, own_copy, states, write_files

# Each rule, with an answer that passes every case and breaks only that rule.
RULES = {
    "plain": ("f(100.0) == 200", "def double(x):\n    return jnp.minimum(2 * x, 50)"),
    "keyword": ("f(x=1.0) == reference(1.0)", "def double(y):\n    return 2 * y"),
    "error": ("raises(f)", "def double(x):\n    return 0 if x is None else 2 * x"),
    "argument changed": (
        "(f(items := [1]), items)[1] == [1]",
        "def double(x):\n    x *= 2\n    return +x if hasattr(x, 'shape') else 0",
    ),
    "same object": (
        "f(items := []) is not items",
        "def double(x):\n    return x if isinstance(x, list) else 2 * x",
    ),
    "gradient": (
        "jax.grad(f)(1.0) == jax.grad(reference)(1.0)",
        "def double(x):\n    return jax.lax.stop_gradient(2 * x)",
    ),
    "attribute": ("f.__doc__ is None", "def double(x):\n    'Doubles.'\n    return 2 * x"),
}


HELPERS = """
import jax
def raises(f):
    try:
        f(None)
    except TypeError:
        return True
"""


@pytest.mark.parametrize("rule, wrong", RULES.values(), ids=RULES)
def test_a_hidden_rule_is_applied(course, workspace, monkeypatch, rule, wrong):
    code = f'{HELPERS}exercise.rule("Hidden.", hidden=True)(lambda f: {rule})\n'
    mine = own_copy(course, workspace / "mine", code)
    edit(mine / "01-sums/exercises/double.py", "x * 2 + 0 * 12345", "x * 2")
    monkeypatch.setenv(catalog.VARIABLE, str(mine))
    answers = {"right": DOUBLE, "wrong": wrong}
    for name, source in answers.items():
        exec(f"import jax, jax.numpy as jnp\n{source}", names := {})
        assert jt.check("double", names["double"]).passed == (name == "right")
    files = {f"{name}.ipynb": ipynb(source) for name, source in answers.items()}
    rows = grade(write_files(workspace / "in", files), out := workspace / "out")
    assert [states(out, row)["double"] for row in rows.values()] == ["passed", "wrong"]


@pytest.mark.parametrize(
    "named, raised",
    [("ValueError", ValueError), ("SystemExit", Exception), ("print", Exception), ("", Exception)],
)
def test_a_worker_can_make_the_proxy_raise_only_an_ordinary_exception(named, raised):
    def rule(answer):
        try:
            answer(1)
        except BaseException as error:
            return type(error) is raised

    def send(request):
        return AnswerRaised(named, "text")

    assert answer_proxy.rule_holds(rule, is_function=True, send=send)
