import string

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Scale

FIFTY = jt.TextData.from_text(string.ascii_letters[:48] + " .").tokenizer
DATA = jt.TextData.from_text("the quick brown fox jumps over the lazy dog. " * 5, FIFTY)


def test_a_small_transformer_beats_the_bigram_on_held_out_text(capsys):
    data = jt.TextData.builtin()
    config = jt.TransformerConfig(data.vocab_size, context=32, layers=2, heads=4, width=64)
    run = jt.train(jt.Transformer.init(config, jax.random.key(0)), data, steps=600, batch=16)
    assert run.losses[0] == pytest.approx(np.log(96), abs=0.2)
    assert run.validation_loss < data.bigram_loss() - 0.1
    assert "600/600" in "".join(capsys.readouterr())


def test_evaluation_scores_every_held_out_token_once(model):
    ids, losses = DATA.validation, []
    for start in range(0, len(ids) - 1, 8):
        window = ids[start : start + 9]
        losses += [-jax.nn.log_softmax(model(window[:-1]))[np.arange(len(window) - 1), window[1:]]]
    noisy = jt.select(model, nn.Dropout).set(nn.Dropout(0.5))
    assert jt.evaluate(noisy, DATA, batch=2) == pytest.approx(np.hstack(losses).mean(), rel=1e-5)


def test_dropout_trains_repeatably_and_the_original_is_unchanged(model):
    noisy = jt.select(model, nn.Dropout).set(nn.Dropout(0.5))
    before = jax.tree.map(np.array, noisy)
    first, again, other = (jt.train(noisy, DATA, steps=3, seed=seed) for seed in (0, 0, 1))
    assert first.losses == again.losses != other.losses
    assert first.losses != jt.train(model, DATA, steps=3).losses
    assert jax.tree.structure(first.model) == jax.tree.structure(noisy)
    assert jax.tree.all(jax.tree.map(np.array_equal, noisy, before))


def test_provided_values_train_unless_they_are_fixed(model):
    layers = nn.Sequential([Scale(fx.Ask("tied")), Scale(fx.Ask("table"))])
    values = {"tied": jnp.ones(16), "table": jnp.ones(16), "flags": jnp.ones(2, bool)}
    edited = fx.Provide(jt.select(model, "norm").insert_after(layers), values, fixed=["table"])
    trained = jt.train(edited, DATA, steps=2, optimizer=optax.adamw(0.1, weight_decay=0.5)).model
    assert (trained.values["table"] == 1).all() and (trained.values["tied"] != 1).all()


def test_an_interrupt_returns_what_was_trained(model, monkeypatch):
    def fold_in(key, index, real=jax.random.fold_in):
        if index == 2:
            raise KeyboardInterrupt
        return real(key, index)

    expected = jt.train(model, DATA, steps=2, optimizer=optax.sgd(0.1))
    monkeypatch.setattr(jax.random, "fold_in", fold_in)
    with pytest.warns(UserWarning, match="after 2 of 9 steps"):
        run = jt.train(model, DATA, steps=9, optimizer=optax.sgd(0.1))
    assert (run.losses, run.validation_loss) == (expected.losses, expected.validation_loss)


def test_bad_input_names_its_cause(model):
    with pytest.raises(ValueError, match="vocabulary of 96, and the model has 50"):
        jt.train(model, jt.TextData.builtin())
    with pytest.raises(TypeError, match="from_file"):
        jt.train(model, "input.txt")
    with pytest.raises(ValueError, match="steps"):
        jt.train(model, DATA, steps=0)
    with pytest.raises(TypeError, match="optax.adamw"):
        jt.train(model, DATA, optimizer=optax.adam)
    with pytest.raises(FloatingPointError, match="at step 1"):
        jt.train(jt.select(model, "norm.scale").apply(lambda x: x * jnp.nan), DATA)
    long = jt.Transformer.init(jt.TransformerConfig(50, 500, 1, 1, 4), jax.random.key(0))
    with pytest.raises(ValueError, match="202 training tokens, but a context of 500"):
        jt.train(long, DATA)


def test_a_model_with_its_own_seed_gets_new_masks_at_each_step(model):
    noisy = fx.Seed(jt.select(model, nn.Dropout).set(nn.Dropout(0.5)), jax.random.key(0))
    run = jt.train(noisy, jt.TextData.from_text("a" * 50, FIFTY), 3, optimizer=optax.sgd(0.0))
    assert len(set(run.losses)) == 3


def test_another_texts_alphabet_is_warned_of(model):
    with pytest.warns(UserWarning, match="2 characters, and the model has 50"):
        jt.evaluate(model, jt.TextData.from_text("ab" * 20))
