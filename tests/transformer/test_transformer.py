import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.support import close

TOKENS = jnp.array([3, 0, 41, 0, 5, 9])
KEY = jax.random.key(0)


def test_plain_jit_and_vmap_accept_a_model(model):
    batch = jnp.stack([TOKENS, TOKENS[::-1]])
    expected = jnp.stack([model(row) for row in batch])
    close(jax.jit(lambda model, tokens: model(tokens))(model, batch), expected)
    close(jax.vmap(model)(batch), expected)
    ensemble = jax.tree.map(lambda leaf: jnp.stack([leaf, 0 * leaf]), model)
    close(jax.vmap(lambda member: member(TOKENS))(ensemble), [expected[0], 0 * expected[0]])


def test_the_tied_table_gets_the_gradient_of_both_uses(model):
    def loss(model):
        return jax.nn.log_softmax(model(TOKENS))[:, 7].sum()

    def with_table(model, path, table):
        return jt.select(model, path).apply(lambda layer: fx.Provide(layer, {"embedding": table}))

    def untied(first, last):
        return loss(with_table(with_table(model, "embed", first), "unembed", last))

    first, last = jax.grad(untied, (0, 1))(model.embedding, model.embedding)
    assert abs(first).max() > 0.01 and abs(last).max() > 0.01
    close(jax.grad(loss)(model).embedding, first + last)


def test_the_transformer_answers_its_asks_and_dropout_needs_a_seed(model):
    masks = [f"blocks.{i}.attention.mask" for i in range(3)]
    asks = ["embed.table", "embed.positions", *masks, "unembed.table"]
    assert fx.wiring(model) == dict.fromkeys(asks, "@Transformer")
    noisy = jt.select(model, "blocks.*.mlp.dropout").set(nn.Dropout(0.5))
    with pytest.raises(fx.Unhandled, match=r"^blocks\.0\.mlp\.dropout\.rng .*fx\.Seed"):
        noisy(TOKENS)
    assert not np.allclose(fx.Seed(noisy, KEY)(TOKENS), model(TOKENS))
    close(jt.inference(noisy)(TOKENS), model(TOKENS))


def test_padding_on_either_side_changes_no_real_logit(model):
    batch = jnp.array([[7, 7, 3, 0, 41], [3, 0, 41, 7, 7]])
    logits = model(batch, batch != 7)
    close(logits[0, 2:], model(TOKENS[:3]))
    close(logits[1, :3], model(TOKENS[:3]))
    assert jnp.isfinite(logits).all()


@pytest.mark.parametrize(
    "tokens, message",
    [
        (np.arange(12), "context of 8, but got 12"),
        ([1, 1001], "vocabulary of 50, but got token id 1001"),
        ([-1], "token id -1"),
        (np.array([2**32 + 1]), "token id 4294967297"),
        (jnp.ones(3), r"integer token ids, but got f32\[3\]"),
        ([], "one token or more"),
        ("hello", "tokenizer.encode"),
    ],
)
def test_bad_tokens_are_refused(model, tokens, message):
    for run in (model, jt.capture(model, "norm"), lambda ids: jt.generate(model, ids, 1)):
        with pytest.raises(ValueError, match=message):
            run(tokens)


@pytest.mark.parametrize("token", [1001, -1])
def test_under_jit_a_bad_token_gives_no_plausible_number(model, token):
    assert jnp.isnan(jax.jit(model)(jnp.array([token]))).all()


@pytest.mark.parametrize("change, message", [({"heads": 3}, "3 heads"), ({"layers": 0}, "layers")])
def test_a_bad_config_is_refused(model, change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(model.config, **change)


def test_unequal_or_right_padded_prompts_point_to_pad(model):
    with pytest.raises(ValueError, match=r"unequal lengths.*jt\.pad"):
        model([[1, 2], [3]])
    with pytest.raises(ValueError, match="Unpack them"):
        model(jt.pad([[1, 2], [3]]))
    with pytest.raises(ValueError, match="1 at real tokens"):
        model([1, 2], [-1e9, 0])
    with pytest.raises(ValueError, match="Pad on the left"):
        jt.generate(model, [[1, 2]], 1, padding_mask=[[True, False]])


def test_a_head_count_is_refused_by_name_and_a_context_can_be_set(model, modern):
    with pytest.raises(ValueError, match=r"config\.heads can't go from 4 to 8"):
        jt.select(model, "config.heads").set(8)
    with pytest.raises(LookupError, match="axis of the weights"):
        jt.select(model, "blocks.0.attention.num_heads")
    with pytest.raises(ValueError, match="8 learned positions"):
        jt.select(model, "config.context").set(9)
    longer = jt.select(modern, "config.context").set(9)
    assert jax.eval_shape(longer, jnp.arange(9)).shape == (9, 50)


@pytest.mark.parametrize("context", [jax.set_mesh, contextlib.nullcontext])
def test_a_mesh_with_explicit_axes_changes_no_result(modern, context):
    mesh = jax.make_mesh((2,), ("data",))
    batch = TOKENS.reshape(2, 3)

    def run(model, tokens):
        slope = jax.jit(jax.grad(lambda model: model(tokens).sum()))(model).embedding
        logits, acts = jax.jit(lambda model: jt.capture(model, "blocks.0")(tokens))(model)
        return slope, logits, acts["blocks.0"], jt.generate(model, tokens, 2, temperature=0)

    def split(array, axis):
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*[None] * axis, "data")))

    with context(mesh):
        sharded = jax.tree.map(lambda weight: split(weight, weight.ndim - 1), modern)
        found = run(sharded, split(batch, 0))
    assert found[1].sharding.spec[0] == "data"
    for result, expected in zip(found, run(modern, batch), strict=True):
        close(result, expected, atol=2e-3)


def test_a_subclass_runs_its_own_code_once_on_a_mesh_with_explicit_axes(model):
    calls = []

    class Counted(jt.Transformer):
        def __call__(self, tokens, padding_mask=None):
            calls.append(tokens)
            return super().__call__(tokens, padding_mask)

    mesh = jax.make_mesh((2,), ("data",))
    embedding = jax.device_put(model.embedding, jax.NamedSharding(mesh, jax.P(None, "data")))
    counted = Counted(**vars(model) | {"embedding": embedding})
    with jax.set_mesh(mesh):
        jax.eval_shape(lambda model: model(TOKENS), counted)
    assert len(calls) == 1


def test_a_users_own_ask_for_a_padding_mask_is_left_to_the_users_handler(model):
    class Scale(nn.Layer):
        factor: fx.Ask

        def __call__(self, x):
            return self.factor() * x

    scaled = jt.select(model, "unembed").insert_after(Scale(fx.Ask("padding_mask")))
    provided = fx.Provide(scaled, {"padding_mask": 2.0})
    np.testing.assert_allclose(provided([3, 1, 4]), 2 * model([3, 1, 4]), rtol=1e-6)
