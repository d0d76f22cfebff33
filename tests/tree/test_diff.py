import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn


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
