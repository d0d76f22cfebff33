"""Steering, and positions in edits, against the same edits written out as functions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.generation import decoding
from tests.support import close, greedy

TOKENS = [3, 0, 41, 0, 5, 9]
PROMPTS = [[3, 0, 41, 0], [7, 2]]
VECTOR = np.random.default_rng(0).normal(0, 4, 16).astype(np.float32)
HEADS = "blocks.1.attention.heads"


def by_hand(model, path, function):
    return jt.select(model, path).insert_after(function)


@pytest.fixture
def without_reruns(monkeypatch):
    """Fails a generation that gives up its KV cache."""

    def rerun(*args):
        raise AssertionError("generation did not use the cache")

    monkeypatch.setattr(decoding, "rerun", rerun)


@pytest.mark.parametrize(
    "path, vector, options, index",
    [
        ("blocks.0", VECTOR, {}, np.s_[:]),
        ("blocks.*", VECTOR, {"positions": slice(2, None)}, np.s_[2:]),
        ("blocks.0.mlp@MLP", VECTOR, {"positions": slice(-4, -1, 2)}, np.s_[-4:-1:2]),
        ("embed", VECTOR, {"positions": [0, slice(4, 99)]}, np.s_[[0, 4, 5], :]),
        (HEADS, VECTOR.reshape(4, 4), {"positions": -1}, np.s_[-1]),
        (HEADS, VECTOR[:4], {"heads": 2, "positions": slice(None, 3)}, np.s_[:3, 2]),
    ],
)
def test_steering_adds_the_vector_at_just_its_positions(model, path, vector, options, index):
    expected = by_hand(model, path, lambda y: y.at[index].add(-0.5 * vector))(TOKENS)
    assert not np.allclose(expected, model(TOKENS), atol=1e-3)
    close(jt.steer(model, path, vector, -0.5, **options)(TOKENS), expected)


def test_a_patch_counts_a_negative_slice_from_the_last_row_of_its_value(model):
    value = jt.capture(model, "blocks.0")(TOKENS[::-1])[1]["blocks.0"]
    expected = by_hand(model, "blocks.0", lambda y: y.at[3:].set(value[3]))(TOKENS[:4])
    close(jt.patch(model, {"blocks.0": value}, positions=slice(-3, None))(TOKENS[:4]), expected)


EDITS = {
    "steer": lambda model, at: jt.steer(model, "blocks.0", VECTOR, positions=at),
    "patch": lambda model, at: jt.patch(model, {"blocks.0": VECTOR}, positions=at),
    "ablate": lambda model, at: jt.ablate(model, "blocks.1.attention.pattern", positions=at),
    "ablate_heads": lambda model, at: jt.ablate_heads(model, [(0, 1), (1, 2)], positions=at),
}


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_gives_what_each_prompt_gives_alone(model, name, side):
    tokens, is_real = map(np.array, jt.pad(PROMPTS))
    if side == "right":
        tokens[1], is_real[1] = np.roll(tokens[1], 2), np.roll(is_real[1], 2)
    for entries in ([[1, -1], 0], [slice(1, 3), slice(-1, None)]):
        logits = EDITS[name](model, jt.per_prompt(entries, is_real))(tokens, is_real)
        for row, prompt in enumerate(PROMPTS):
            alone = EDITS[name](model, entries[row])(prompt)
            assert not np.allclose(alone, model(prompt), atol=1e-3)
            close(logits[row][is_real[row]], alone)


def test_ablating_heads_at_some_positions_leaves_the_others(model):
    expected = by_hand(model, HEADS, lambda y: y.at[2:, 3].set(0))(TOKENS)
    close(jt.ablate_heads(model, [(1, 3)], positions=slice(2, None))(TOKENS), expected)


def test_a_sweep_over_strengths_compiles_once_and_keeps_the_cache(
    model, compilations, without_reruns
):
    def steered(strength, vector=VECTOR):
        return jt.steer(model, "blocks.0", vector, strength, positions=slice(3, None))

    strengths = [0, 1, -2.5, np.float64(4), jnp.asarray(0.5), np.int64(-1)]
    models = [steered(strength) for strength in strengths] + [steered(1, -VECTOR)]
    compilations.clear()
    texts = [jt.generate(each, TOKENS[:3], 5, temperature=0).tolist() for each in models]
    assert sorted(name for name in compilations if "prefill" in name or "decode" in name) == [
        "jit(decode)",
        "jit(prefill)",
    ]
    for strength, text in zip([*strengths, -1], texts, strict=True):
        plain = by_hand(model, "blocks.0", lambda y, s=float(strength): y.at[3:].add(s * VECTOR))
        assert text == greedy(plain, TOKENS[:3], 5)
    assert len({tuple(text) for text in texts}) > 2

    generate = jax.vmap(lambda s: jt.generate(steered(s), TOKENS[:3], 5, temperature=0))
    assert generate(jnp.array([0, 1, -2.5])).tolist() == texts[:3]


@pytest.mark.parametrize(
    "prompt, vector, positions, index",
    [
        (TOKENS[:3], VECTOR, slice(-1, None), np.s_[2:]),
        (TOKENS[:3], VECTOR, slice(None, -1), np.s_[:2]),
        (TOKENS[:1], VECTOR[None], None, np.s_[:]),
    ],
)
def test_while_generating_a_negative_position_counts_from_the_end_of_the_prompt(
    modern, prompt, vector, positions, index, without_reruns
):
    expected = greedy(by_hand(modern, "embed", lambda y: y.at[index].add(VECTOR)), prompt)
    assert expected != greedy(modern, prompt)
    steered = jt.steer(modern, "embed", vector, positions=positions)
    assert jt.generate(steered, prompt, 4, temperature=0).tolist() == expected


def test_steered_logits_choose_the_tokens(model, without_reruns):
    steered = jt.steer(model, "unembed", jax.nn.one_hot(17, 50), 99, positions=slice(3, None))
    expected = [*greedy(model, TOKENS[:3], 1), 17, 17]
    assert jt.generate(steered, TOKENS[:3], 3, temperature=0).tolist() == expected


def test_unequal_prompts_generate_what_each_does_alone(model, without_reruns):
    def alone(row, start):
        plain = by_hand(model, "blocks.0", lambda y: y.at[start:].add(VECTOR))
        return greedy(plain, PROMPTS[row], 3)

    same = jt.steer(model, "blocks.0", VECTOR, positions=slice(3, None))
    assert jt.generate(same, PROMPTS, 3, temperature=0).tolist() == [alone(0, 3), alone(1, 3)]

    tokens, is_real = jt.pad(PROMPTS)
    positions = jt.per_prompt([slice(5, None), slice(1, None)], is_real)
    own = jt.steer(model, "blocks.0", VECTOR, positions=positions)
    texts = jt.generate(own, tokens, 3, temperature=0, padding_mask=is_real)
    assert texts.tolist() == [alone(0, 5), alone(1, 1)]
    with pytest.raises(ValueError, match="not clear whether the edited positions count"):
        jt.generate(own, PROMPTS, 3)
    with pytest.raises(ValueError, match="steering vector goes by position"):
        jt.generate(same, TOKENS, 9, slide=True)


def test_unequal_prompts_share_a_patch_from_a_batch_of_one(model):
    _, acts = jt.capture(model, "blocks.0")([TOKENS[:2]])
    rows = 9 * acts["blocks.0"][:, ::-1]
    plain = by_hand(model, "blocks.0", lambda y: y.at[:2].set(rows[0]))
    patched = jt.patch(model, {"blocks.0": rows})
    with pytest.warns(UserWarning, match="covers 2 positions"):
        texts = jt.generate(patched, PROMPTS, 2, temperature=0)
    assert texts.tolist() == [greedy(plain, prompt, 2) for prompt in PROMPTS]


def test_a_vector_for_each_unequal_prompt_is_refused_if_something_else_counts_the_padding(model):
    own = jt.steer(model, "blocks.0", np.stack([VECTOR, -VECTOR])[:, None])
    for counting in [
        jt.steer(own, "blocks.1", np.stack([VECTOR] * 4)),
        jt.ablate(own, "blocks.1", positions=np.arange(4) == 0),
        by_hand(own, "blocks.1", lambda y: y.at[..., 0, :].set(0)),
    ]:
        with pytest.raises(ValueError, match="not clear whether the edited positions count"):
            jt.generate(counting, PROMPTS, 3)


def test_a_row_for_each_prompt_is_not_taken_for_a_row_for_each_position(model):
    tokens = np.array([TOKENS, TOKENS[::-1]])
    vectors = np.stack([VECTOR, -VECTOR])
    with pytest.raises(nn.ShapeError, match="rows could be prompts or positions"):
        jt.steer(model, "blocks.0", vectors, positions=-1)(tokens)
    expected = by_hand(model, "blocks.0", lambda y: y.at[:, -1].add(vectors))(tokens)
    close(jt.steer(model, "blocks.0", vectors[:, None], positions=-1)(tokens), expected)


@pytest.mark.parametrize("batch", [2, len(TOKENS)])
def test_nor_is_a_patch_of_each_prompts_last_token(model, batch):
    tokens = np.random.default_rng(0).integers(0, 50, (batch, len(TOKENS)))
    _, acts = jt.capture(model, "blocks.0")(tokens[::-1])
    last = acts["blocks.0"][:, -1]
    with pytest.raises(nn.ShapeError, match="rows could be prompts or positions"):
        jt.patch(model, {"blocks.0": last}, positions=-1)(tokens)
    expected = by_hand(model, "blocks.0", lambda y: y.at[:, -1].set(last))(tokens)
    close(jt.patch(model, {"blocks.0": last[:, None]}, positions=-1)(tokens), expected)


def test_the_strength_has_a_gradient(model):
    def logit(edit):
        return jax.jit(jax.grad(lambda strength: edit(strength)(TOKENS)[-1, 0]))(0.5)

    expected = logit(lambda s: by_hand(model, "blocks.1", lambda y: y + s * VECTOR))
    close(logit(lambda s: jt.steer(model, "blocks.1", VECTOR, s)), expected)


def test_the_layers_of_a_stack_share_a_vector_or_have_their_own(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    expected = by_hand(model, "blocks.*", lambda y: y.at[2:].add(2 * VECTOR))(TOKENS)
    close(jt.steer(stacked, "blocks.each", VECTOR, 2, slice(2, None))(TOKENS), expected)
    only_middle = np.outer([0, 1, 0], VECTOR)
    expected = by_hand(model, "blocks.1", lambda y: y + VECTOR)(TOKENS)
    close(jt.steer(stacked, "blocks.each", only_middle)(TOKENS), expected)
    with pytest.raises(ValueError, match="lead with a layer axis"):
        jt.steer(stacked, "blocks.each", only_middle[:2])


def test_another_librarys_model_can_be_steered():
    net = eqx.nn.MLP(3, 2, 16, 1, key=jax.random.key(0))
    x = jnp.ones(3)
    expected = net.layers[1](jax.nn.relu(net.layers[0](x) + 2 * VECTOR))
    close(jt.steer(net, "layers.0", VECTOR, 2)(x), expected)


def test_steering_keeps_bfloat16():
    x = jnp.ones((3, 16), jnp.bfloat16)
    output = jt.steer(nn.Sequential([nn.Identity()]), "0", VECTOR, 0.3, positions=1)(x)
    assert output.dtype == jnp.bfloat16
    assert (output == x.at[1].set((1 + np.float32(0.3) * VECTOR).astype(x.dtype))).all()


def test_steering_shows_saves_and_can_be_undone(model):
    positions = jt.per_prompt([slice(1, None), [0, 2]])
    steered = jt.steer(model, "blocks.1", VECTOR, 2, positions)
    summary = "steered · positions by prompt [1:], [0, 2]"
    assert str(jt.diff(model, steered)) == f"+ blocks.1@Steer: Steer({summary}), 17 values"
    assert summary in jt.to_html(steered)
    stronger = jt.steer(model, "blocks.1", VECTOR, 3, positions)
    assert [change.path for change in jt.diff(steered, stronger)] == ["blocks.1@Steer.strength"]
    jt.save(steered, "steered")
    assert not jt.diff(jt.load("steered"), steered)
    close(jt.load("steered")(*jt.pad(PROMPTS)), steered(*jt.pad(PROMPTS)))
    assert not jt.diff(jt.select(steered, "blocks.1@Steer").remove(), model)


@pytest.mark.parametrize("trainable", [False, True])
def test_the_vector_is_trained_only_on_request(trainable):
    net = nn.Sequential([nn.Linear.init({"in": 2}, {"out": 16}, jax.random.key(0))])
    steered = jt.steer(net, "0", VECTOR, 2, trainable=trainable)
    assert jt.count_params(steered) - jt.count_params(net) == (16 if trainable else 0)

    def loss(model, batch):
        return model(batch).sum(axis=-1).mean()

    options = {"steps": 1, "optimizer": optax.sgd(0.5), "show": False}
    edit = jt.train(steered, [np.ones((2, 2), np.float32)], loss=loss, **options).model[0]
    assert edit.strength == 2
    close(edit.vector, VECTOR - 1 if trainable else VECTOR)


def test_steering_that_does_not_fit_is_refused(model):
    with pytest.raises(nn.ShapeError, match=r"^blocks\.0 gives .*steering vector is f32\[9\]"):
        jt.steer(model, "blocks.0", VECTOR[:9])(TOKENS)
    with pytest.raises(nn.ShapeError, match=r"^blocks\.0 .*positions are for a batch of 3"):
        jt.steer(model, "blocks.0", VECTOR, positions=jt.per_prompt([0, 1, 2]))(*jt.pad(PROMPTS))
    too_far = jt.steer(model, "blocks.0", VECTOR, positions=jt.per_prompt([0, 4]))
    with pytest.raises(nn.ShapeError, match=r"steered at positions \[4\], but got 4 tokens"):
        jax.jit(too_far)(*jt.pad(PROMPTS))
    with pytest.raises(nn.ShapeError, match="only an array of floats"):
        jt.steer(model, "blocks.0.attention.cache", VECTOR)(TOKENS)
    with pytest.raises(TypeError, match="strength must be one number"):
        jt.steer(model, "blocks.0", VECTOR, [1, 2])
    with pytest.raises(TypeError, match="must be one array"):
        jt.steer(model, "blocks.0", {"blocks.0": VECTOR})
    with pytest.raises(TypeError, match=r"positions=jt\.per_prompt"):
        jt.patch(model, {"blocks.0": VECTOR}, positions=np.array([[1], [2]]))


def test_any_model_generates_with_positions_counted_from_the_end_of_the_prompt():
    table = jnp.eye(4)
    net = nn.Sequential([lambda tokens: table[tokens], lambda x: x.cumsum(axis=-2)])
    steered = jt.steer(net, "0", table[3], 1.4, positions=slice(-1, None))
    # Token 0 scores 2, 3, 4, 5. Token 3 scores 1.4, 2.8, 4.2, but 1.4 if -1 moved with the text.
    assert jt.generate(steered, [0, 0], 4, temperature=0).tolist() == [0, 0, 3, 3]
