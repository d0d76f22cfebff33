"""Selecting, editing, comparing and capturing in the trees of other libraries."""

import pickle

import equinox as eqx
import flax.linen
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from penzai import pz

import jaxtutor as jt
from jaxtutor import nn
from tests.support import close, import_nnx

KEY, X = jax.random.key(0), jnp.arange(3.0)


def penzai_model():
    axes = {"input_axes": {"x": 3}, "output_axes": {"y": 4}}
    return pz.freeze_variables(pz.nn.Sequential([pz.nn.Linear.from_config("w", KEY, **axes)]))


def nnx_state():
    nnx = import_nnx()
    return nnx.state(nnx.Linear(3, 4, rngs=nnx.Rngs(0)))


@jax.tree_util.register_pytree_node_class
class Strict:
    def __init__(self, w, heads=2):
        assert w.ndim == 2
        self.w, self.heads = w, heads

    def tree_flatten(self):
        return [self.w], self.heads

    @classmethod
    def tree_unflatten(cls, heads, children):
        return cls(*children, heads)


TREES = {
    "equinox": (lambda: eqx.nn.MLP(3, 2, 4, 1, key=KEY), "layers.0.weight"),
    "linen": (lambda: flax.linen.Dense(4).init(KEY, X), "params.kernel"),
    "frozen dict": (lambda: flax.core.freeze(flax.linen.Dense(4).init(KEY, X)), "params.kernel"),
    "nnx": (nnx_state, "kernel.value"),
    "haiku": (lambda: hk.transform(lambda x: hk.nets.MLP([4])(x)).init(KEY, X), "mlp/~/linear_0.w"),
    "optax": (lambda: optax.adam(0.1).init({"w": jnp.ones((3, 4))}), "0.nu.w"),
    "penzai": (penzai_model, "sublayers.0.weights.value.data_array"),
}


@pytest.mark.parametrize(
    "library",
    [pytest.param(name, marks=pytest.mark.nnx if name == "nnx" else ()) for name in TREES],
)
def test_select_edit_diff_and_partition(library):
    build, path = TREES[library]
    tree = build()
    arrays = jt.select(tree, jax.Array)
    assert len(arrays) == sum(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))
    for printed, array in zip(arrays.paths, arrays.get(), strict=True):
        assert jt.select(tree, printed).get() is array

    edited = jt.select(tree, path).apply(lambda weight: weight + 1)
    assert jax.tree.structure(edited) == jax.tree.structure(tree)
    [change] = jt.diff(tree, edited)
    assert (change.size, change.largest) == (12, pytest.approx(1))

    chosen, rest = jt.select(tree, path).partition()
    assert jax.tree.leaves(chosen) == [jt.select(tree, path).get()]
    assert jax.tree.structure(jt.combine(chosen, rest)) == jax.tree.structure(tree)
    assert not jt.diff(jt.combine(chosen, rest), tree)


@pytest.mark.parametrize(
    "library, path", [("frozen dict", "params"), pytest.param("nnx", "bias", marks=pytest.mark.nnx)]
)
def test_removing_keeps_a_mappings_type(library, path):
    tree = TREES[library][0]()
    edited = jt.select(tree, path).remove()
    assert type(edited) is type(tree) and {*edited} == {*tree} - {path}


def test_a_class_with_a_strict_constructor_is_shown_and_edited():
    tree = {"a": Strict(jnp.ones((2, 2)))}
    assert "Strict" in jt.to_html(tree)
    assert jt.select(tree, "a.0").apply(jnp.negative)["a"].w.sum() == -4
    assert [*jt.diff(tree, {"a": Strict(tree["a"].w, heads=4)}).changed] == ["a"]
    with pytest.raises(LookupError, match="heads is a static attribute of Strict"):
        jt.select(tree, "a.heads")


def test_an_equinox_static_field_is_set():
    norm = jt.select([eqx.nn.LayerNorm(3)], "0.eps").set(1 / 3)[0]
    close(norm(X), X - 1)


class Tagger(eqx.Module):
    embed: eqx.nn.Embedding
    mlp: eqx.nn.MLP

    def __call__(self, tokens):
        return jax.vmap(self.mlp)(jax.vmap(self.embed)(tokens)) @ self.embed.weight.T


@pytest.fixture(scope="module")
def tagger():
    return Tagger(eqx.nn.Embedding(5, 3, key=KEY), eqx.nn.MLP(3, 3, 4, 1, key=jax.random.key(1)))


def test_capture_and_gradients_inside_an_equinox_model_that_vmaps(tagger):
    tokens, (first, last) = jnp.array([4, 1]), tagger.mlp.layers
    y, acts = eqx.filter_jit(jt.capture(tagger, (eqx.nn.Linear, eqx.nn.Embedding)))(tokens)
    close(y, tagger(tokens))
    close(acts["mlp.layers.0"], tagger.embed.weight[tokens] @ first.weight.T + first.bias)
    _, grads = jt.activation_grads(tagger, "mlp", tokens, metric=lambda y: y[1, 2])
    close(grads["mlp"], np.stack([np.zeros(3), tagger.embed.weight[2]]))
    close(jt.patch(tagger, {"mlp.layers.0": 0.0})(tokens)[0], last.bias @ tagger.embed.weight.T)


def test_lora_reaches_an_equinox_weight_that_is_also_read_directly(tagger, tmp_path):
    tuned = jt.select(jt.lora(tagger, "embed", 2, key=KEY), "embed@LoRA.up").apply(jnp.ones_like)
    tokens, merged = jnp.array([4, 1]), jt.merge_lora(tuned)
    assert [*jt.diff(tagger, merged).changed] == ["embed.weight"]
    close(tuned(tokens), merged(tokens))
    jt.save(tuned, tmp_path / "tagger")  # though its MLP's final activation is a lambda
    close(jt.load(tmp_path / "tagger")(tokens), tuned(tokens))


def test_equinox_prints_an_edit_under_its_own_name(tagger):
    assert "embed=Frozen(body=Embedding(" in "".join(repr(jt.freeze(tagger, "embed")).split())


def test_capture_inside_a_penzai_model():
    model, x = penzai_model(), pz.nx.wrap(X, "x")
    _, acts = jt.capture(model, "sublayers.0")(x)
    close(acts["sublayers.0"].unwrap("y"), model(x).unwrap("y"))


def test_a_model_that_tests_its_layers_types_is_not_changed_by_wrappers():
    class Picky(eqx.Module):
        layer: eqx.Module

        def __call__(self, x):
            return -self.layer(x) if isinstance(self.layer, eqx.nn.Linear) else x

    model = Picky(eqx.nn.Linear(3, 2, key=KEY))
    tuned = jt.lora(model, "layer", 2, key=KEY)
    close(eqx.filter_jit(tuned)(X), model(X))
    close(eqx.filter_jit(tuned.layer)(X), -model(X))
    close(jt.capture(tuned, "layer")(X)[0], model(X))
    close(pickle.loads(pickle.dumps(tuned.layer))(X), -model(X))
    assert jt.select(tuned, eqx.nn.Linear).paths == ["layer@Linear"]


@pytest.mark.nnx
def test_freezing_and_lora_reach_an_nnx_layer_and_its_other_methods():
    nnx = import_nnx()

    class Twice(nnx.Linear):
        def doubled(self, x):
            return 2 * self(x)

    layer = Twice(3, 2, rngs=nnx.Rngs(0))
    with pytest.warns(UserWarning, match="train them with jax.grad"):
        tuned = jt.lora(layer, "", 2, key=KEY)
    tuned = jt.select(tuned, "@LoRA.up").apply(jnp.ones_like)
    merged = jt.merge_lora(tuned)
    assert not np.allclose(merged(X), layer(X))
    close(tuned(X), merged(X))
    close(tuned.doubled(X), 2 * merged(X))
    grads = jax.grad(lambda net: (net(X) + net.doubled(X)).sum())(tuned)
    moving = jt.select(grads, jax.Array).where(lambda grad: grad.any())
    assert moving.paths == ["@LoRA.down", "@LoRA.up"]


@pytest.mark.nnx
def test_an_edited_copy_shares_no_mutable_variable():
    nnx = import_nnx()
    layer = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    jt.select(layer, "kernel.value").apply(jnp.negative).bias[...] += 1
    assert not layer.bias[...].any()
    with pytest.raises(ValueError, match="resize=True"):
        jt.select(layer, "kernel").set(jnp.ones((9, 9)))


def test_penzais_parameters_are_opened():
    model = pz.nn.Linear.from_config("w", KEY, input_axes={"x": 3}, output_axes={"y": 4})
    edited = jt.select(model, "**.weights.value.data_array").apply(jnp.zeros_like)
    x = pz.nx.wrap(X, "x")
    assert model(x).unwrap("y").any() and not edited(x).unwrap("y").any()
    assert [change.size for change in jt.diff(model, edited)] == [jt.count_params(model)] == [12]


def test_an_error_in_an_equinox_layer_of_a_sequential_has_its_path():
    with pytest.raises(TypeError, match=r"In 1, called with \(f32\[3\]\)"):
        nn.Sequential([jnp.sin, eqx.nn.Linear(4, 2, key=KEY)])(X)


def test_inference_turns_off_equinoxs_and_penzais_dropout():
    close(jt.inference([eqx.nn.Dropout(0.5)])[0](X), X)
    close(jt.inference(pz.nn.StochasticDropout(0.5))(pz.nx.wrap(X, "x")).unwrap("x"), X)
