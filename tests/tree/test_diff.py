import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.tree import list_alignment


def test_a_changed_array_has_its_size(model):
    edited = jt.select(model, "norm.scale").apply(lambda w: w.at[:2].add(jnp.array([3.0, -4.0])))
    [change] = jt.diff(model, edited)
    assert (change.kind, change.path, change.size) == ("changed", "norm.scale", 2)
    assert change.largest == pytest.approx(4)
    assert change.relative == pytest.approx(5 / np.linalg.norm(model.norm.scale))


def test_a_wrapper_is_one_addition_and_hides_nothing_below_it(model):
    edited = fx.Seed(jt.select(model, "blocks.1.mlp.up.bias").set(None), jax.random.key(0))
    found = jt.diff(model, jt.select(edited, "norm.eps").set(0.1))
    assert ([*found.added], [*found.changed]) == (["@Seed"], ["norm.eps"])
    assert {path: change.size for path, change in found.removed.items()} == {
        "blocks.1.mlp.up.bias": 64
    }
    assert [*jt.diff(edited, model).removed] == ["@Seed"]


def test_wrappers_in_another_order_differ():
    body = nn.Identity()
    assert jt.diff(nn.Residual(nn.Checkpoint(body)), nn.Checkpoint(nn.Residual(body)))


@pytest.mark.parametrize(
    "before, after",
    [
        (jnp.ones(2), jnp.ones(3)),
        (jnp.ones(2), jnp.ones(2, jnp.bfloat16)),
        (jnp.ones(2), jnp.array([1, jnp.nan])),
        (jax.random.key(0), jax.random.key(1)),
        (np.array([2**62]), np.array([2**62 + 1])),
        (nn.Lambda(jnp.sin), nn.Lambda(jnp.cos)),
        ("a", "b"),
        ([1], (1,)),
    ],
)
def test_each_kind_of_change_is_seen(before, after):
    assert len(jt.diff({"x": before}, {"x": after}).changed) == 1


def test_equal_copies_do_not_differ(model):
    tree = {"model": model, "odd": jnp.array([jnp.nan, jnp.inf]), "empty": jnp.ones(0)}
    assert not jt.diff(tree, jax.tree.map(np.array, tree))


def test_a_key_that_held_none_is_added_and_removed_like_any_other():
    assert [*jt.diff({"a": None}, {}).removed] == [*jt.diff({}, {"a": None}).added] == ["a"]


def test_one_more_wrapper_of_the_same_type_is_one_addition(model):
    once = jt.patch(model, {"embed": 1.0})
    twice = jt.patch(once, {"embed": 2.0}, positions=0)
    assert [(change.kind, change.path) for change in jt.diff(once, twice)] == [
        ("added", "embed@Patch")
    ]
    inner_gone = jt.select(twice, "embed@Patch:2").remove()
    assert [(change.kind, change.path) for change in jt.diff(twice, inner_gone)] == [
        ("removed", "embed@Patch:2")
    ]


def test_equal_partials_and_texts_are_no_change():
    def tree(limit, names):
        return {"clip": functools.partial(jnp.clip, max=limit), "names": np.array(names)}

    assert not jt.diff(tree(1.0, ["a", "b"]), tree(1.0, ["a", "b"]))
    changes = jt.diff(tree(1.0, ["a", "b"]), tree(2.0, ["a", "b", "c"]))
    assert [*changes.changed] == ["clip.keywords.max", "names"]


def summary_of(changes):
    return [(change.kind, change.path) for change in changes]


def test_a_provide_around_another_is_one_addition_even_if_the_old_value_changes():
    body = nn.Identity()
    old = fx.Provide(body, {"a": 1.0})
    assert summary_of(jt.diff(old, fx.Provide(old, {"a": 2.0}))) == [("added", "@Provide")]
    new_inside = fx.Provide(fx.Provide(body, {"b": 2.0}), {"a": 3.0})
    assert summary_of(jt.diff(old, new_inside)) == [
        ("added", "@Provide:2"),
        ("changed", "@Provide.values.a"),
    ]


def test_an_item_that_is_taken_out_of_a_list_is_the_only_change():
    assert repr(jt.diff([10, 11, 12, 13, 14], [10, 12, 13, 14])) == "- 1: 11"
    assert repr(jt.diff((10, 12), (10, 11, 12))) == "+ 1: 11"
    assert repr(jt.diff([1, 2, 3, 4, 5], [0, 1, 2, 4, 5, 6])) == "+ 0: 0\n+ 5: 6\n- 2: 3"
    assert repr(jt.diff([1, 2, 3], [4, 5])) == "- 2: 3\n~ 0: 1 → 4\n~ 1: 2 → 5"


def test_among_equal_items_the_one_that_was_taken_out_is_named():
    items = [np.zeros(2) for _ in range(6)]
    assert [*jt.diff(items, [items[index] for index in (0, 2, 3, 5)]).removed] == ["1", "4"]


def test_a_moved_item_is_still_compared_and_a_removed_part_says_what_holds_it_now():
    layers = [{"w": np.full(3, number), "b": np.full(2, number)} for number in range(4)]
    changes = jt.diff(layers, [layers[0], {"w": layers[2]["w"]}, layers[3]])
    assert [(change.path, change.holder_path) for change in changes] == [("1", ""), ("2.b", "1")]


@pytest.mark.parametrize("seed", range(40))
def test_a_list_diff_names_exactly_the_items_that_were_taken_out_put_in_or_edited(seed):
    random = np.random.default_rng(seed)

    def new_item():
        return {name: random.normal(size=2) for name in "abc"}

    old = [new_item() for _ in range(random.integers(2, 30))]
    gone = sorted(random.choice(len(old), random.integers(1, len(old)), replace=False))
    kept = [copy.deepcopy(item) if seed % 2 else item for item in np.delete(old, gone)]
    edited = [index for index in range(len(kept)) if random.random() < 0.3]
    for index in edited:
        kept[index] = {**kept[index], "b": random.normal(size=2)}

    forward = jt.diff(old, kept)
    assert [*forward.removed] == [str(index) for index in gone] and not forward.added
    assert [*forward.changed] == [f"{index}.b" for index in edited]
    backward = jt.diff(kept, old)
    assert [*backward.added] == [*forward.removed] and not backward.removed


@pytest.mark.parametrize("most_comparisons", [0, 10**6])
def test_the_changes_of_any_two_lists_turn_one_into_the_other(most_comparisons, monkeypatch):
    monkeypatch.setattr(list_alignment, "MAX_COMPARISONS", most_comparisons)
    random = np.random.default_rng(0)
    for _ in range(200):
        old, new = (random.integers(4, size=random.integers(25)).tolist() for _ in range(2))
        changes = jt.diff(old, new)
        rebuilt = [item for index, item in enumerate(old) if str(index) not in changes.removed]
        for path, change in changes.added.items():
            rebuilt.insert(int(path), change.after)
        for path, change in changes.changed.items():
            assert rebuilt[int(path)] == change.before
            rebuilt[int(path)] = change.after
        assert rebuilt == new


@pytest.mark.parametrize("before", [np.int64(2**62), np.int64(-(2**63)), np.uint64(2**64 - 2)])
def test_a_small_change_of_a_large_integer_is_not_written_as_zero(before):
    [change] = jt.diff(np.array([before]), np.array([before]) + 1)
    assert change.summary().endswith("differ, by up to 1 (under 0.01% of its norm)")
