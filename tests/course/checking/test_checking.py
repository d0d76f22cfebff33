"""Answers as learners write them, none of which is among the exercises' own examples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.course.checking import judging
from jaxtutor.course.checking.compare import difference
from jaxtutor.course.checking.failed_case import FailedCase
from jaxtutor.course.checking.outcomes import flatten
from jaxtutor.course.exercise import Exercise


def attention(mask, scale=True):
    def causal_attention(q, k, v):
        scores = jnp.einsum("id,jd->ij", q, k) / (np.sqrt(k.shape[1]) if scale else 1)
        return jax.nn.softmax(mask(scores, jnp.ones_like(scores))) @ v

    return causal_attention


@pytest.mark.parametrize(
    "answer, mistake",
    [
        (attention(lambda s, one: s - 1e9 * jnp.triu(one, 1)), None),
        (jax.jit(attention(lambda s, one: s + jnp.log(jnp.tril(one)))), None),
        (attention(lambda s, one: s - 1e9 * jnp.tril(one, -1)), "flipped mask"),
        (attention(lambda s, one: s - 1e4 * jnp.tril(one)), "flipped mask"),
        (attention(lambda s, one: jnp.where(jnp.triu(one), s, -1e30), scale=False), "flipped mask"),
        (attention(lambda s, one: s - 1e9 * jnp.triu(one)), "diagonal removed"),
        (attention(lambda s, one: jnp.tril(s)), "mask multiplied"),
    ],
)
def test_causal_attention(answer, mistake):
    result = jt.check("causal_attention", answer)
    assert (result.passed, result.mistake) == (mistake is None, mistake)


@pytest.mark.parametrize(
    "h, divisor, mistake",
    [(1e-2, 2 / 1e-2, "multiplied by the step"), (1e-8, 2e-8, "step too small for float32")],
)
def test_two_mistakes_that_both_give_zeros_are_told_apart(h, divisor, mistake):
    def answer(f, x):
        return jnp.array([f(x + step) - f(x - step) for step in h * jnp.eye(len(x))]) / divisor

    assert jt.check("central_difference", answer).mistake == mistake


def test_a_mistake_is_named_even_beside_a_second_one():
    assert jt.check("softmax", lambda x: jnp.exp(x) / jnp.exp(x).sum(0)).mistake == "wrong axis"


@pytest.mark.parametrize(
    "answer, words",
    [
        (lambda x: None, "`return` missing"),
        (lambda x: "hello", "wrong kind of result"),
        (lambda x: (x, x), "wrong kind of result"),
        (lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), "wrong kind of result"),
        (lambda x: np.full(x.shape, "a"), "wrong kind of result"),
        (lambda x: jax.random.split(jax.random.key(0), x.shape), "wrong kind of result"),
        (lambda x: jax.nn.softmax(x)[None], "f32[1, 3, 5], and f32[3, 5] is expected"),
        (lambda x: jax.nn.softmax(x).astype(int), "wrong dtype"),
        (lambda x: x * jnp.nan, "nan or inf"),
        (lambda x: jax.nn.softmax(1.01 * x), "right shape, wrong values"),
        (lambda x: jax.nn.softmax(np.array(x)), "can't compile"),
        (jnp.ones(3), "pass the function itself"),
    ],
)
def test_an_unknown_mistake_is_described_and_not_given_a_name(answer, words):
    result = jt.check("softmax", answer)
    assert not result.passed and result.mistake is None and words in result.message
    assert repr(result).startswith(result.message) and "jt-card" in result._repr_html_()


def test_an_error_is_shown_at_the_learners_line_and_stays_text():
    def softmax(x):
        raise KeyError("<script>")

    result = jt.check("softmax", softmax)
    assert 'your line `raise KeyError("<script>")` raises KeyError' in result.message
    assert "<script>" not in result._repr_html_()


def test_an_unanswered_exercise_says_so_and_is_no_attempt(workspace):
    def attention_scores(q, k):
        raise NotImplementedError

    assert "not answered yet" in jt.check("attention_scores", attention_scores).message
    assert (
        "calls `attention_scores`"
        in jt.check("causal_attention", lambda q, k, v: attention_scores(q, k)).message
    )
    assert not list(workspace.iterdir())


def test_a_misspelt_id_lists_the_nearest():
    with pytest.raises(LookupError, match="nearest names: softmax"):
        jt.check("sofmax", jax.nn.softmax)


@pytest.mark.parametrize("answer", [jax.nn.softmax, jax.jit(lambda x: jax.nn.softmax(x))])
def test_calling_the_function_to_be_built_does_not_pass(answer):
    result = jt.check("softmax", answer)
    assert not result.passed and "library's own `softmax`" in result.message


def test_a_slip_is_not_given_the_name_of_a_mistake_that_it_only_resembles():
    result = jt.check("mean_squared_error", lambda p, t: jnp.mean((p[0] - t) ** 2))
    assert result.mistake == "only the first prediction"


def test_a_rule_that_raises_shows_the_error_and_not_its_own_complaint():
    message = jt.check("repair_dropout", lambda model, key: 1 / 0).message
    assert "ZeroDivisionError" in message and "`return` missing" not in message


def test_a_failure_shows_the_input_yours_the_expected_result_and_the_difference():
    result = jt.check("set_row", lambda x, i, row: x.at[i].set(row) + 2)
    titles = [part.splitlines()[0] for part in repr(result).split("\n\n")[1:]]
    assert titles == [
        "input x:",
        "input i:",
        "input row:",
        "yours:",
        "expected:",
        "yours − expected:",
    ]
    assert "[2. 2. 2." in repr(result).split("yours − expected:")[1]
    assert "[2. 2. 2." in result._repr_html_()


def test_of_a_large_tree_the_leaves_that_differ_are_shown():
    expected = [np.zeros(2)] * 20
    shown = FailedCase({"f": [np.polyval, lambda: 0]}, [*expected[:19], np.ones(2)], expected)
    assert shown.describe_outputs()["yours − expected"].endswith(
        "[19]  f32[2] [1. 1.]\n… and 12 more"
    )
    assert shown.describe_inputs() == {"input f": "[function polyval, function <lambda>]"}
    gap = FailedCase({"tree": {"a": np.zeros(1), "b": None}}, 0, 1).describe_inputs()["input tree"]
    assert gap.endswith("['b']  None")


def test_a_wrong_value_does_not_give_the_right_one_away():
    assert "mlp" not in repr(jt.check("largest_array", "norm.scale")).replace("MLP", "")


def test_arrays_inside_a_tree_are_traced_too():
    exercise = Exercise(hints=[])
    exercise.id = "total"
    exercise.reference(lambda tree: tree["x"].sum())
    exercise.cases(lambda rng: [("a dict", ({"x": rng.normal(size=3)},))])
    assert judging.check(exercise, lambda tree: jnp.sum(tree["x"]))
    assert "under jit" in judging.check(exercise, lambda tree: float(tree["x"].sum())).message


def test_an_error_comes_with_its_explanation():
    def softmax(x):
        return jnp.sum([x])

    assert "take plain arrays, not lists" in jt.check("softmax", softmax).message


def test_a_cell_runs_an_answer_only_while_its_last_check_passed(capsys):
    assert jt.check("largest_array", "blocks.0.mlp.up.weight") and jt.passed("largest_array")
    assert capsys.readouterr().out == ""
    assert not jt.check("largest_array", "embedding") and not jt.passed("largest_array")
    assert "uses your largest_array" in capsys.readouterr().out
    with pytest.raises(LookupError, match="no exercise"):
        jt.passed("largest")


@pytest.mark.parametrize(
    "got, words",
    [
        ({"w": [1.0]}, "has no leaf at `['name']`"),
        ({"w": [1.0, 2.0], "name": "a"}, "a leaf at `['w'][1]` that is not expected"),
        ({"w": (1.0,), "name": "a"}, "another kind of container"),
        ({"w": [3.0], "name": "a"}, "in `['w'][0]` you have 3, and 1 is expected"),
        ({"w": [1.0], "name": "b"}, "you have 'b', and 'a' is expected"),
        ({"w": ["1"], "name": "a"}, "you return str, and float is expected"),
    ],
)
def test_a_difference_in_a_tree_is_given_its_place(got, words):
    assert words in difference(flatten(got), flatten({"w": [1.0], "name": "a"}), 1e-4, 1e-5).detail
