import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

TOKENS = jnp.array([3, 1, 4, 1, 5])


class Leaf:
    pass


keys = st.one_of(
    st.text(max_size=4),
    st.sampled_from(["*", "**", "a.b", '"', "0", "@Seed", "<b>", "-1", "\\", "a b", "True"]),
    st.integers(-2, 2),
    st.tuples(st.integers(0, 1)),
    st.sampled_from([None, 0.5, True, b"x"]),
    st.builds(float, st.just("nan")),  # each is a different key, and all print alike
)
trees = st.recursive(
    st.builds(Leaf),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(keys, inner, max_size=4),
        st.builds(lambda body, key: fx.Seed(body, key), inner, inner),
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(trees)
def test_every_printed_path_picks_exactly_its_node(tree):
    everything = jt.select(tree, lambda node: True)
    for path, node in zip(everything.paths, everything.get(), strict=True):
        assert jt.select(tree, path).get() is node
        new = Leaf()
        if "@" not in path.rsplit(".", 1)[-1]:  # a tag names a type, which the edit changes
            assert jt.select(jt.select(tree, path).set(new), path).get() is new


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(trees, st.randoms(use_true_random=False))
def test_partition_splits_the_leaves_and_combine_restores_them(tree, random):
    def leaves(tree):
        found = jt.select(tree, Leaf, allow_empty=True)
        return dict(zip(found.paths, found.get(), strict=True))

    chosen = jt.select(tree, lambda node: random.random() < 0.3, allow_empty=True)
    inside, outside = chosen.partition()
    assert [*leaves(inside)] == chosen.of_type(Leaf).paths
    assert [*leaves(outside)] == chosen.invert().of_type(Leaf).paths
    for joined in (jt.combine(inside, outside), jt.combine(outside, inside)):
        assert leaves(joined) == leaves(tree) and not jt.diff(joined, tree)


def test_combine_refuses_trees_that_overlap_or_differ():
    with pytest.raises(ValueError, match="a has a value in both"):
        jt.combine({"a": 1}, {"a": 2})
    with pytest.raises(ValueError, match="a does not have the same structure"):
        jt.combine({"a": [None]}, {"a": [1, 2]})


def test_nth_and_apply_with_paths(model):
    mlps = jt.select(model, "blocks.*.mlp")
    assert mlps.nth(-1).get() is model.blocks[2].mlp
    with pytest.raises(LookupError, match="no node 3 among the 3"):
        mlps.nth(3)
    named = jt.select({"a": [0, 0]}, int).apply(lambda path, _: path, with_path=True)
    assert named == {"a": ["a.0", "a.1"]}


def test_a_static_field_is_set_by_its_path(model):
    assert jt.select(model, "norm.eps").set(0.5).norm.eps == 0.5
    noisy = jt.select(model, "blocks.*.mlp.dropout.rate").set(0.5)
    assert "blocks.1.mlp.dropout.rng" in fx.wiring(noisy)
    assert jt.select(model, "**.bias").paths[-1] == "norm.bias", "arrays come before settings"
    with pytest.raises(TypeError, match=r"norm\.eps is a static field"):
        jt.select(model, "norm.eps").set(jnp.ones(()))


def test_wildcards():
    tree = {"layer_1": {"w": 1, "b": None}, "layer_2": {"w": 2, "b": 3}, "head": [{"w": 4}]}
    assert jt.select(tree, "*.w").get() == [1, 2]
    assert jt.select(tree, "**.w").paths == ["layer_1.w", "layer_2.w", "head.0.w"]
    assert jt.select(tree, "layer_*.b").get() == [3]
    assert jt.select(tree, "head.*.w").get() == [4], "a wildcard gives a list, even of one"
    assert jt.select(tree, "layer_1.b").get() is None


def test_refining(model):
    linears = jt.select(model, "blocks.1").of_type(nn.Linear)
    assert linears.paths == [
        f"blocks.1.{name}" for name in ("attention.qkv", "attention.out", "mlp.up", "mlp.down")
    ]
    assert linears.at("weight").where(lambda w: w.ndim == 4).paths == [
        "blocks.1.attention.qkv.weight"
    ]


def test_other_peoples_containers_keep_their_types():
    Point = collections.namedtuple("Point", "x y")
    tree = {"z": Point(1, 2), "a": optax.adam(0.1).init({"w": jnp.ones(2)})}
    edited = jt.select(jt.select(tree, "z.y").set(5), "a.0.mu.w").apply(lambda mu: mu + 1)
    assert edited["z"] == Point(1, 5) and isinstance(edited["z"], Point)
    assert edited["a"][0].mu["w"].tolist() == [1, 1]
    assert list(edited) == ["z", "a"]
    assert tree["z"] == Point(1, 2)


def test_wrapping_moves_no_path(model):
    path = "blocks.1.attention.pattern"
    edited = jt.select(model, "blocks.1").insert_before(nn.Identity())
    edited = fx.Seed(jt.select(edited, "blocks").insert_after(nn.Identity()), jax.random.key(0))
    assert jt.select(edited, path).get() is jt.select(model, path).get()
    assert isinstance(jt.select(model, "blocks.0.mlp").get(), nn.Residual)
    assert isinstance(jt.select(model, "blocks.0.mlp@MLP").get(), nn.MLP)
    assert jt.select(edited, "@Seed.key").get() is edited.key


def test_inserted_functions_run_in_order_under_jit():
    double = nn.Sequential([nn.Lambda(lambda x: 2 * x)])
    run = jax.jit(lambda model: model(5.0))
    assert run(jt.select(double, "0").insert_before(lambda x: x + 1)) == 12
    assert run(jt.select(double, "0").insert_after(lambda x: x + 1)) == 11


def test_removing_a_layer_renumbers_nothing(model):
    edited = jt.select(model, "blocks.1").remove()
    assert jt.select(edited, "blocks.2").get() is model.blocks[2]
    two = jt.select(model, "blocks").set(nn.Sequential([model.blocks[0], model.blocks[2]]))
    np.testing.assert_array_equal(edited(TOKENS), two(TOKENS))


def test_a_list_picks_all_that_its_items_pick_and_as_they_pick_it():
    first, second = nn.Lambda(abs), nn.Lambda(round)
    net = nn.Sequential([nn.Residual(first), nn.Residual(second), nn.Softmax()])
    assert jt.select(net, [nn.Softmax, "0", "2"]).paths == ["0", "2"]
    unwrapped, removed, _ = jt.select(net, ["0@Residual", "1"]).remove()
    assert unwrapped is first and isinstance(removed, nn.Identity)
    for where in (["0", "nope"], []):
        with pytest.raises(LookupError):
            jt.select(net, where)


def test_a_negative_index_counts_from_the_end_of_a_list_only(model):
    assert jt.select(model, "blocks.-1.mlp").paths == ["blocks.2.mlp"]
    assert not jt.select(model, "blocks.-4", allow_empty=True)
    assert jt.select({-1: "key", 1: "last"}, "-1").get() == "key"


def test_removing_a_wrapper_by_type_keeps_its_body(model):
    assert jt.select(fx.Seed(model, jax.random.key(0)), fx.Seed).remove() is model
    assert jt.select(fx.Collect(model), "@Collect").remove() is model


@pytest.mark.parametrize("where", [nn.MLP, "blocks.*.mlp", "blocks.*.mlp@MLP"])
def test_removing_a_residual_branch_leaves_the_stream_as_it_was(model, where):
    assert jt.select(model, where).remove().blocks[0].mlp(jnp.ones(16)).tolist() == [1] * 16


def test_removing_items(model):
    assert jt.select({"a": [1, 2, 3], "b": 2}, lambda x: x == 2).remove() == {"a": [1, 3]}
    with pytest.raises(TypeError, match=r"norm\.bias .* use \.set\(None\)"):
        jt.select(model, "norm.bias").remove()


def test_matching_nothing_lists_the_nearest_paths(model):
    with pytest.raises(LookupError, match=r"nearest paths: blocks\.0\.attention\b"):
        jt.select(model, "blocks.0.atention")
    with pytest.raises(LookupError, match="of type Seed"):
        jt.select(model, fx.Seed)
    assert jt.select(model, "nope", allow_empty=True).set(0) is model


@pytest.mark.parametrize("path", ["a..b", "a.", 'a."b', "a b", "a@"])
def test_a_malformed_path_is_refused(path):
    with pytest.raises(ValueError, match="is not a path"):
        jt.select({}, path)


def test_a_new_shape_needs_the_opt_out(model):
    message = r"blocks\.0\.mlp\.up\.weight is f32\[hidden 64, width 16\], but .* is f32\[3, 16\]"
    with pytest.raises(ValueError, match=message):
        jt.select(model, "blocks.0.mlp.up.weight").set(jnp.ones((3, 16)))
    with pytest.raises(ValueError, match=message):
        jt.select(model, "blocks.0.mlp.up").set(nn.Linear(jnp.ones((3, 16))))
    with pytest.raises(ValueError, match=r"norm\.bias"):
        jt.select(model, "norm.bias").set(0.0)
    assert jt.select(model, "norm.bias").set(jnp.ones(3), resize=True).norm.bias.shape == (3,)


def test_deep_and_cyclic_trees():
    deep = 1
    for _ in range(1500):
        deep = [deep]
    assert jt.select(jt.select(deep, int).set(2), int).get() == [2]
    assert len(jt.diff(deep, jt.combine(*jt.select(deep, int).partition()))) == 0
    loop = {"w": jnp.ones(3)}
    loop["self"] = loop
    assert jt.count_params(loop) == 3


def test_count_params_counts_a_tied_table_once(model):
    width, layers = 16, 3
    block = 12 * width**2 + 13 * width
    assert jt.count_params(model) == (50 + 8) * width + layers * block + 2 * width


def test_count_params_leaves_out_what_is_not_trained():
    values = {"tied": jnp.ones(5), "table": jnp.ones(7), "mask": jnp.ones(11, bool)}
    tree = fx.Seed(fx.Provide([fx.State(jnp.ones(3))], values, fixed="table"), jax.random.key(0))
    assert jt.count_params(tree) == 5


def test_many_paths_among_many_siblings_open_their_parent_a_few_times():
    @jax.tree_util.register_pytree_node_class
    class Counting(list):
        opened = 0

        def tree_flatten(self):
            Counting.opened += 1
            return list(self), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(children)

        def __call__(self, x):
            return x

    tree = Counting([nn.Linear(jnp.ones((1, 1))), jnp.ones(1)] * 100)
    paths = [str(index) for index in range(0, 200, 2)]
    assert jt.select(tree, paths).paths == paths
    jt.patch(tree, dict.fromkeys(paths, 0.0))
    assert jt.count_params(jt.unfreeze(jt.freeze(tree), paths), trainable=True) == 100
    assert Counting.opened < 50
