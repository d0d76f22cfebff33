"""Checks that the worker may not hold give the verdict of `jt.check` with the whole course."""

import pytest

import jaxtutor as jt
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


def test_cases_may_come_from_a_solution_or_a_private_file(course, workspace):
    path = own_copy(course, workspace / "mine") / "01-sums/exercises/double.py"
    write_files(workspace, {"private.txt": "5", "ada.ipynb": ipynb(DOUBLE)})
    edit(
        path,
        "-rng.uniform(1, 9, size=3)",
        f"reference(float(open({str(workspace / 'private.txt')!r}).read()))",
    )
    assert grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]["score"] == "1"


@pytest.mark.parametrize(
    "code, words",
    [
        (
            "exercise.observe(lambda f, x: f(reference(x)))",
            "without giving learners' code a solution",
        ),
        ("exercise.rule('No.')(lambda f: f(int(open(PRIVATE).read())) == 10)", "may read only"),
    ],
)
def test_a_check_that_cannot_run_confined_is_no_zero(course, workspace, code, words):
    own_copy(
        course, workspace / "mine", f"\nPRIVATE = {str(workspace / 'private.txt')!r}\n{code}\n"
    )
    write_files(workspace, {"private.txt": "5", "ada.ipynb": ipynb(DOUBLE)})
    row = grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]
    assert (row["status"], row["score"]) == ("grader error", "") and words in row["note"]
    assert grade("ada.ipynb", workspace / "out", "--unconfined")["ada"]["score"] == "1"


def test_a_mistake_is_still_named_by_its_sign(course, workspace):
    sign = """
@exercise.mistake("constant", "It ignores x.", sign=lambda f: f(1.0) == f(2.0))
def zero(x):
    return 0 * x
"""
    own_copy(course, workspace / "mine", sign)
    write_files(workspace, {"ada.ipynb": ipynb("double = lambda x: 0 * x + 7")})
    row = grade("ada.ipynb", out := workspace / "out", "--course", "mine")["ada"]
    assert "Constant. It ignores x." in (out / row["feedback"]).read_text("utf-8")
