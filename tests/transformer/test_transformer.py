import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.generation.decoding import cached
from tests.support import close, greedy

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

    def untied(first, last):
        edited = jt.select(model, "embed").apply(lambda e: fx.Provide(e, {"embedding": first}))
        return loss(
            jt.select(edited, "unembed").apply(lambda u: fx.Provide(u, {"embedding": last}))
        )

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


def test_ablation_checks_its_pairs(model):
    with pytest.raises(IndexError, match="no head 4 in layer 0"):
        jt.ablate_heads(model, [(0, 4)])
    with pytest.raises(TypeError, match="pairs"):
        jt.ablate_heads(model, (0, 1))


def test_capture_changes_no_output_and_tells_wrapper_from_body(model):
    logits, acts = jax.jit(jt.capture(model, (nn.Residual, nn.MLP)))(TOKENS)
    close(logits, model(TOKENS))
    close(acts["blocks.1.mlp"], acts["blocks.1.attention"] + acts["blocks.1.mlp@MLP"])
    with pytest.raises(TypeError, match="Only layers have activations"):
        jt.capture(model, "embedding")


def test_capture_is_not_caught_by_another_collect(model):
    (((logits, own), inner), outer) = jt.capture(jt.capture(fx.Collect(model), "norm"), "norm")(
        TOKENS
    )
    assert own == {} and list(inner) == list(outer) == ["norm"]
    close(inner["norm"] @ model.embedding.T, logits)


def test_a_prefill_then_single_steps_match_the_full_pass(model):
    model = jt.ablate_heads(model, [(1, 2)])
    stepper = cached(model, TOKENS, jnp.ones(8, bool))
    assert set(fx.wiring(fx.Stateful(stepper)).values()) == {"@Stateful", "@Transformer"}
    first, stepper = fx.Stateful(stepper)(TOKENS[:5])
    last, _ = fx.Stateful(stepper)(TOKENS[5:])
    close(jnp.concatenate([first, last]), model(TOKENS))


@pytest.mark.parametrize("count, slide", [(0, False), (1, False), (5, False), (12, True)])
def test_temperature_zero_is_the_argmax_of_uncached_logits(model, count, slide):
    ids = [3, 0, 41]
    for _ in range(count):
        ids.append(int(model(ids[-8:])[-1].argmax()))
    noisy = jt.select(model, nn.Dropout).set(nn.Dropout(0.5))
    assert jt.generate(noisy, ids[:3], count, temperature=0, slide=slide).tolist() == ids[3:]


def test_sampling_follows_the_tempered_softmax(model):
    draws = jt.generate(model, jnp.tile(TOKENS, (8000, 1)), 1, temperature=0.5, key=KEY)
    frequencies = np.bincount(np.ravel(draws), minlength=50) / 8000
    np.testing.assert_allclose(frequencies, jax.nn.softmax(model(TOKENS)[-1] / 0.5), atol=0.02)


def test_generating_past_the_context_gives_both_numbers(model):
    with pytest.raises(ValueError, match="make 12, but the model's context is 8"):
        jt.generate(model, TOKENS, max_new_tokens=6)


class Twice(nn.Wrapper):
    def __call__(self, x):
        return self.body(self.body(x))


@pytest.mark.parametrize(
    "path, edit, cache",
    [
        ("blocks.1", lambda at: at.insert_after(lambda x: x.at[..., 0, :].set(0)), None),
        ("blocks.1", lambda at: at.apply(Twice), None),
        ("blocks.*.attention", lambda at: at.remove(), None),
        ("blocks.0", lambda at: at.insert_after(at.get()), None),
        ("blocks.*.attention.cache", lambda at: at.set(lambda kv: (kv[0], -kv[1])), True),
    ],
)
def test_an_edited_model_generates_what_its_own_logits_say(model, path, edit, cache):
    edited = edit(jt.select(model, path))
    assert greedy(edited, [3, 0, 41]) != greedy(model, [3, 0, 41])
    assert jt.generate(edited, [3, 0, 41], 4, temperature=0, cache=cache).tolist() == greedy(
        edited, [3, 0, 41]
    )


@pytest.mark.parametrize("cache", [False, True])
def test_a_model_with_its_own_seed_draws_anew_for_each_token(model, cache):
    class Noise(nn.Layer):
        rng: fx.Random

        def __call__(self, logits):
            return logits + 1000 * jax.random.normal(self.rng(), logits.shape[-1:])

    noisy = fx.Seed(jt.select(model, "unembed").insert_after(Noise(fx.Random())), KEY)
    assert len(set(jt.generate(noisy, [1], 4, temperature=0, cache=cache).tolist())) > 2


def test_nan_logits_give_no_tokens(model):
    with pytest.raises(FloatingPointError, match="NaN"):
        jt.generate(jt.select(model, "norm.scale").apply(lambda x: x * jnp.nan), [1], 2)


def test_captured_names_survive_a_later_edit(model):
    edited = jt.ablate_heads(jt.capture(model, "blocks.0.attention.heads"), [(0, 0)])
    assert list(edited(TOKENS)[1]) == ["blocks.0.attention.heads"]


@pytest.mark.parametrize("which", ["model", "modern"])
@pytest.mark.parametrize("cache", [True, False])
def test_a_batch_of_unequal_prompts_gives_what_each_gives_alone(request, which, cache):
    model, prompts = request.getfixturevalue(which), [[3, 0, 41, 0], [0, 9]]
    tokens, mask = jt.pad(prompts)
    close(model(tokens, mask)[1, 2:], model(prompts[1]))
    new = jt.generate(model, tokens, 3, temperature=0, padding_mask=mask, cache=cache)
    assert new.tolist() == [greedy(model, prompt, 3) for prompt in prompts]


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
    mesh, batch = jax.make_mesh((2,), ("data",)), TOKENS.reshape(2, 3)

    def run(model, tokens):
        slope = jax.jit(jax.grad(lambda model: model(tokens).sum()))(model).embedding
        logits, acts = jax.jit(lambda model: jt.capture(model, "blocks.0")(tokens))(model)
        return slope, logits, acts["blocks.0"], jt.generate(model, tokens, 2, temperature=0)

    def split(array, axis):
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*[None] * axis, "data")))

    with context(mesh):
        found = run(jax.tree.map(lambda it: split(it, it.ndim - 1), modern), split(batch, 0))
    assert found[1].sharding.spec[0] == "data"
    for ours, expected in zip(found, run(modern, batch), strict=True):
        close(ours, expected, atol=2e-3)
