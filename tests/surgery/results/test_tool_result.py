"""A result knows its axes and its model, and is still the dict that it always was."""

import copy
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.surgery.results.axis_matching import match_axes
from jaxtutor.surgery.results.origin import NamedAxis
from jaxtutor.surgery.results.result import ToolResult
from tests.support import close

TOKENS = np.array([3, 1, 4, 1])  # as many as the model has heads, so that sizes tell nothing
HEADS = "blocks.1.attention.heads"


def last_logit(logits):
    return logits[-1, 7]


@pytest.fixture(scope="module")
def by_head(model):
    return jt.sweep(model, {HEADS: 0.0}, TOKENS, metric=last_logit, over="head")


@pytest.fixture(scope="module")
def parts(model):
    return jt.logit_attribution(model, TOKENS, 7)


def axes_of(result, path=HEADS):
    return {entry.path: entry.axes for entry in ToolResult.of(result).entries}[path]


def test_a_sweep_gives_each_heads_change_from_a_plain_call(model, by_head):
    plain = last_logit(model(TOKENS))
    ablated = [last_logit(jt.ablate_heads(model, [(1, head)])(TOKENS)) for head in range(4)]
    changes = np.array(ablated) - float(plain)
    result = ToolResult.of(by_head)
    close(by_head[HEADS], np.array(ablated))
    close(np.array(result.numbers_by_head()[HEADS]), changes)
    assert result.number_by_path() == {HEADS: pytest.approx(max(changes, key=abs), abs=2e-4)}


def test_an_attributions_numbers_add_up_to_the_last_logit(model, parts):
    total = sum(ToolResult.of(parts).number_by_path().values())
    assert total == pytest.approx(float(last_logit(model(TOKENS))), abs=1e-3)


def test_changed_numbers_lose_their_baseline(by_head):
    assert ToolResult.of(jax.device_get(by_head)).baseline == ToolResult.of(by_head).baseline != 0
    doubled = jax.tree.map(lambda value: 2 * value, by_head)
    assert ToolResult.of(doubled).numbers_by_head() == {HEADS: doubled[HEADS].tolist()}


def test_the_axes_survive_copies_and_transformations(parts):
    copies = [copy.copy(parts), copy.deepcopy(parts), pickle.loads(pickle.dumps(parts))]
    negate = jax.jit(lambda result: jax.tree.map(jnp.negative, result))
    for result in [*copies, negate(parts)]:
        assert list(result) == list(parts)
        assert axes_of(result) == ("position", "head")
    assert axes_of(jax.tree.map(lambda share: share[-1], parts)) == ("head",)


REORDERINGS = {
    "transposed": jnp.transpose,
    "reversed": lambda values: values[::-1],
    "reversed and scaled": lambda values: 1 - 3 * values[:, ::-1],
    "sorted": jnp.sort,
}


@pytest.mark.parametrize("way", REORDERINGS)
def test_numbers_in_another_order_lose_their_labels(parts, way):
    assert parts[HEADS].shape == (4, 4)
    heads = copy.copy(parts)
    heads[HEADS] = REORDERINGS[way](parts[HEADS])
    assert axes_of(heads) == ("", "")


@pytest.mark.parametrize("change", [jnp.abs, jnp.exp, jnp.zeros_like, lambda x: 1 - 3 * x])
def test_numbers_that_are_changed_in_place_keep_their_labels(parts, change):
    assert axes_of(jax.tree.map(change, parts)) == ("position", "head")


def test_a_large_result_that_is_reversed_loses_its_labels(model):
    lens = jt.logit_lens(model, jnp.array([TOKENS] * 8) + jnp.arange(8)[:, None])
    assert lens["embed"].size > 1024
    assert axes_of(jax.tree.map(jax.nn.softmax, lens), "embed") == ("example", "position", "vocab")
    assert axes_of(jax.tree.map(lambda logits: logits[:, ::-1], lens), "embed") == ("", "", "")


def test_a_result_is_still_a_dict_that_goes_with_any_other(model, by_head, tmp_path):
    _, captured = jt.capture(model, HEADS)(TOKENS)
    scaled = jax.tree.map(lambda effect, heads: effect[:, None] * heads, by_head, captured)
    assert jt.patch(model, scaled)(TOKENS).shape == (4, 50)
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(by_head)) == {
        HEADS: by_head[HEADS].tolist()
    }
    jt.save(by_head, tmp_path / "effects")
    assert not jt.diff(jt.load(tmp_path / "effects"), by_head)
    assert jt.sweep(model, {}, TOKENS, metric=last_logit) == {}


def test_a_jit_that_is_used_again_hands_no_result_the_labels_of_another(model, by_head):
    by_position = jt.sweep(model, {HEADS: 0.0}, TOKENS[::-1], metric=last_logit, over="position")
    negate = jax.jit(lambda result: jax.tree.map(jnp.negative, result))
    negate(by_head)
    assert axes_of(negate(by_position)) == ("",)
    assert ToolResult.of(negate(by_position)).tokens is None
    assert jax.tree.map(jnp.outer, by_head, by_position)[HEADS].shape == (4, 4)


def test_a_result_does_not_keep_its_model_alive(model):
    other = jax.tree.map(lambda weight: weight + 1, model)
    weight = weakref.ref(other.embedding)
    lens = jt.logit_lens(other, TOKENS)
    assert ToolResult.of(lens).model is other
    del other
    gc.collect()
    assert weight() is None and ToolResult.of(lens).model is None


def test_an_axis_never_gets_the_name_of_another():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = rng.integers(2, 5, 3).tolist()
        axes = tuple(map(NamedAxis, ("example", "position", "head"), sizes))
        kept = [axis for axis in axes if rng.random() < 0.6]
        names = match_axes({"a": axes}, {"a": tuple(axis.size for axis in kept)})["a"]
        allowed = [(axis.name,) if len(set(sizes)) == 3 else (axis.name, "") for axis in kept]
        assert all(name in choices for name, choices in zip(names, allowed, strict=True))


CHANGED_AND_REORDERED = {
    "abs, reversed": lambda values: jnp.abs(values)[:, ::-1],
    "abs, sorted": lambda values: jnp.sort(jnp.abs(values)),
    "squared, transposed": lambda values: (values**2).T,
    "exp, shuffled": lambda values: jnp.exp(values)[:, jnp.array([2, 0, 3, 1])],
    "an unusual curve, reversed": lambda values: jnp.arctan(5 * values + 1)[::-1],
    "an unusual curve, sorted": lambda values: jnp.sort(jnp.sin(9 * values)),
}


@pytest.mark.parametrize("way", CHANGED_AND_REORDERED)
def test_numbers_that_are_changed_and_also_reordered_lose_their_labels(parts, way):
    heads = copy.copy(parts)
    heads[HEADS] = CHANGED_AND_REORDERED[way](parts[HEADS])
    assert axes_of(heads) == ("", "")


def test_one_row_that_is_reordered_loses_its_labels(model):
    parts = jt.logit_attribution(model, TOKENS[:3], 7)
    heads = copy.copy(parts)
    for path in set(parts) - {HEADS}:
        del heads[path]
    for change in (lambda x: x[-1], lambda x: abs(x[1]), lambda x: x.mean(axis=0)):
        assert axes_of(jax.tree.map(change, heads)) == ("head",)
        assert axes_of(jax.tree.map(lambda x, change=change: change(x)[::-1], heads)) == ("",)


def test_a_difference_of_two_results_keeps_its_labels(model, parts):
    for target in range(5):
        other = jt.logit_attribution(model, TOKENS, target)
        assert axes_of(jax.tree.map(jnp.subtract, parts, other)) == ("position", "head")


def saved_and_loaded(result, folder):
    jt.save({"inside": result}, folder / "result")
    return jt.load(folder / "result")["inside"]


def test_a_saved_result_draws_the_same_picture(by_head, parts, tmp_path):
    for result in (by_head, parts, jax.tree.map(jnp.abs, by_head)):
        loaded = saved_and_loaded(result, tmp_path)
        assert jt.to_html(loaded) == jt.to_html(result)
        assert ToolResult.of(loaded).tool == result.origin.tool
    assert ToolResult.of(saved_and_loaded(parts, tmp_path)).tokens.tolist() == TOKENS.tolist()


def test_a_saved_result_gains_no_labels_that_it_had_lost(by_head, tmp_path):
    def reversed_heads(result):
        return jax.tree.map(lambda scores: scores[::-1], result)

    assert axes_of(saved_and_loaded(reversed_heads(by_head), tmp_path)) == ("",)
    assert axes_of(reversed_heads(saved_and_loaded(by_head, tmp_path))) == ("",)
