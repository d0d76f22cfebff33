"""`jt.train` and `jt.evaluate`, compared with loops and numbers that are worked out here."""

import equinox as eqx
import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Scale
from tests.support import close, import_nnx
from tests.training.tiny import DATA, FIFTY, LINE, POINTS, assert_same, squared_error, transformer

KEY = jax.random.key(0)


def test_a_small_transformer_beats_the_bigram_on_held_out_text(capsys):
    # The words come in random order, and it takes more than one letter to tell how each goes on.
    words = np.random.default_rng(0).choice(["tart", "star", "rats", "arts", "stat"], 1000)
    data = jt.TextData.from_text(" ".join(words))
    config = jt.TransformerConfig(data.vocab_size, context=8, layers=1, heads=2, width=16)
    run = jt.train(jt.Transformer.init(config, jax.random.key(0)), data, steps=600)
    assert run.losses[0] == pytest.approx(np.log(5), abs=0.2)
    assert run.validation_loss < data.bigram_loss() - 0.2
    assert "600/600" in "".join(capsys.readouterr())
    assert [*run.validation_losses] == [250, 500, 600]


def test_evaluation_scores_every_held_out_token_once(model):
    ids, losses = DATA.validation, []
    for start in range(0, len(ids) - 1, 8):
        window = ids[start : start + 9]
        losses += [-jax.nn.log_softmax(model(window[:-1]))[np.arange(len(window) - 1), window[1:]]]
    noisy = jt.select(model, nn.Dropout).set(nn.Dropout(0.5))
    assert jt.evaluate(noisy, DATA, batch=2) == pytest.approx(np.hstack(losses).mean(), rel=1e-5)


def test_dropout_trains_repeatably_and_the_original_is_unchanged():
    noisy = transformer(dropout=0.5)
    before = jax.tree.map(np.array, noisy)
    first, again, other = (jt.train(noisy, DATA, steps=3, seed=seed) for seed in (0, 0, 1))
    assert first.losses == again.losses != other.losses
    assert jax.tree.structure(first.model) == jax.tree.structure(noisy)
    assert_same(noisy, before)
    assert not any(leaf.committed for leaf in jax.tree.leaves(first.model))
    assert first.validation_loss == pytest.approx(jt.evaluate(first.model, DATA), rel=1e-5)


def test_provided_values_train_unless_they_are_fixed():
    layers = nn.Sequential([Scale(fx.Ask("tied")), Scale(fx.Ask("table"))])
    values = {"tied": jnp.ones(16), "table": jnp.ones(16), "flags": jnp.ones(2, bool)}
    edited = fx.Provide(
        jt.select(transformer(), "norm").insert_after(layers), values, fixed=["table"]
    )
    trained = jt.train(edited, DATA, steps=2, optimizer=optax.adamw(0.1, weight_decay=0.5)).model
    assert (trained.values["table"] == 1).all() and (trained.values["tied"] != 1).all()


def test_bad_input_names_its_cause(model):
    with pytest.raises(ValueError, match="vocabulary of 96, and the model has 50"):
        jt.train(model, jt.TextData.builtin())
    with pytest.raises(TypeError, match="from_file"):
        jt.train(model, "input.txt")
    with pytest.raises(ValueError, match="steps"):
        jt.train(model, DATA, steps=0)
    with pytest.raises(TypeError, match="optax.adamw"):
        jt.train(model, DATA, optimizer=optax.adam)
    long = jt.Transformer.init(jt.TransformerConfig(50, 500, 1, 1, 4), jax.random.key(0))
    with pytest.raises(ValueError, match="202 training tokens, but a context of 500"):
        jt.train(long, DATA)


def test_a_model_with_its_own_seed_gets_new_masks_at_each_step():
    noisy = fx.Seed(transformer(dropout=0.5), KEY)
    run = jt.train(noisy, jt.TextData.from_text("a" * 50, FIFTY), 3, optimizer=optax.sgd(0.0))
    assert len(set(run.losses)) == 3


def test_another_texts_alphabet_is_warned_of(model):
    with pytest.warns(UserWarning, match="2 characters, and the model has 50"):
        jt.evaluate(model, jt.TextData.from_text("ab" * 20))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"data": POINTS}, "looks like one batch"),
        ({"data": []}, "holds no batches"),
        ({"data": [{"x": "text"}]}, r"batch\['x'\] is str"),
        ({"loss": None}, "can't be called, so it needs a loss"),
        ({"loss": lambda line, batch: line["slope"] * batch[0]}, r"one number.*f32\[4\]"),
        ({"model": {"slope": 1.0}}, "no floating-point"),
        ({"accumulate": 3}, "accumulate=3 .* 4 rows"),
        ({"validation": iter([POINTS])}, "only once"),
        ({"validation": grain.MapDataset.source([POINTS]).repeat().batch(4)}, "never ends"),
        ({"precision": "float16"}, "'float32' or 'bfloat16'"),
        ({"layout": {"data": 4}}, "takes 4 devices, but JAX has 2"),
        ({"layout": "pipeline"}, "'data', 'fsdp' or 'tensor'"),
        ({"remat": True}, "Name the layers"),
        ({"learning_rate": -1}, "above 0"),
        ({"learning_rate": 0.1, "optimizer": optax.sgd(0.1)}, "Yours has its own"),
        ({"model": jnp.tanh, "loss": None, "data": DATA}, "no floating-point"),
        ({"model": nn.Linear(jnp.ones((2, 2))), "loss": None, "data": DATA}, "Pass context="),
        ({"model": nn.Linear(jnp.ones((2, 2))), "loss": None}, "a batch is token ids"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jt.train(**{"model": LINE, "data": [POINTS], "loss": squared_error, **options})


def test_the_steps_are_those_of_a_loop_written_by_hand():
    model, optimizer = transformer(), optax.adam(0.01)
    batches = list(np.random.default_rng(0).integers(50, size=(2, 3, 9)))  # 3 rows on 2 devices

    @jax.jit
    def step(model, state, tokens):
        def loss(model):
            chances = jax.nn.log_softmax(model(tokens[:, :-1]))
            return -jnp.take_along_axis(chances, tokens[:, 1:, None], -1).mean()

        value, grads = jax.value_and_grad(loss)(model)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(model, updates), state, value

    run, state, losses = jt.train(model, batches, 5, optimizer=optimizer), optimizer.init(model), []
    for tokens in (batches * 3)[:5]:
        model, state, value = step(model, state, tokens)
        losses.append(value)
    close(run.losses, losses)
    close(run.model.embedding, model.embedding)
    assert run.validation_loss is None
    with pytest.raises(ValueError, match="vocabulary of 50, but got token id -1"):
        jt.train(model, [np.array([[3, -1]])])


def test_accumulating_and_recomputing_change_no_result():
    rng = np.random.default_rng(0)
    batch = {"tokens": rng.integers(50, size=(6, 9)), "scored": rng.random((6, 8)) < 0.5}
    whole = jt.train(transformer(), [batch], 3, optimizer=optax.sgd(0.5))
    split = jt.train(transformer(), [batch], 3, optimizer=optax.sgd(0.5), accumulate=3, remat=True)
    close(split.losses, whole.losses)
    jax.tree.map(close, split.model, whole.model)


def test_the_loss_sees_the_memory_options_and_the_result_does_not():
    seen = []

    def loss(model, batch):
        seen.append((type(model[0]), model[0].weight.dtype, batch.shape, batch.dtype))
        return jnp.square(model(batch)).mean()

    model = jt.freeze(nn.Sequential([nn.Linear.init(4, 4, KEY) for _ in range(2)]), "1")
    options = {"accumulate": 2, "remat": True, "precision": "bfloat16"}
    run = jt.train(model, [np.ones((6, 4))], 3, optimizer=optax.adamw(1e-4), loss=loss, **options)
    assert seen[-1] == (nn.Checkpoint, jnp.bfloat16, (3, 4), jnp.bfloat16)  # the one that runs
    assert jax.tree.structure(run.model) == jax.tree.structure(model)
    assert_same(run.model[1], model[1])
    # Three of Adam's steps, which bfloat16 is too coarse to hold.
    close(abs(run.model[0].weight - model[0].weight), np.full((4, 4), 3e-4), atol=2e-5)


def test_the_default_optimiser_decays_only_matrices():
    model = jt.select(transformer(), "blocks").apply(nn.Stack.of)
    model = jax.tree.map(jnp.ones_like, model)
    run = jt.train(model, [np.zeros(1)], 1, loss=lambda model, batch: 0 * model.embedding.sum())
    moved = {change.path.rpartition(".")[2] for change in jt.diff(model, run.model)}
    assert moved == {"embedding", "position_table", "weight"}

    others = {"row": jnp.ones((1, 4)), "norm": eqx.nn.LayerNorm((2, 2)), "w": jnp.ones((2, 2))}
    run = jt.train(others, [np.zeros(1)], 1, loss=lambda model, batch: 0 * model["w"].sum())
    assert [change.path for change in jt.diff(others, run.model)] == ["w"]


def test_numbers_that_look_like_weights_but_will_not_train_are_named():
    line = LINE | {"height": 0.0, "more": [np.arange(2)]}
    with pytest.warns(UserWarning, match=r"will not change: height, more\.0\."):
        jt.train(line, [POINTS], 1, loss=squared_error)


def test_batches_count_by_their_rows_whatever_else_they_hold():
    batches = [
        {"classes": np.ones(3), "x": np.full(rows, rows), "y": np.ones(rows)} for rows in (6, 2)
    ]
    assert jt.evaluate(LINE, batches, loss=lambda _, batch: jnp.mean(batch["x"])) == 5


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.chain(optax.sgd(0.05), optax.contrib.reduce_on_plateau()),
        optax.MultiSteps(optax.inject_hyperparams(optax.sgd)(0.05), 2),
        optax.contrib.sam(optax.sgd(0.05), optax.sgd(0.001)),
        optax.chain(optax.clip(1e3), optax.contrib.sam(optax.sgd(0.05), optax.sgd(0.001))),
        optax.contrib.sophia(optax.cosine_decay_schedule(0.05, 800), weight_decay=0),
    ],
    ids=[
        "line search",
        "needs the loss",
        "not a named tuple",
        "takes no extras",
        "wraps one that takes none",
        "second order",
    ],
)
def test_any_optimiser_finds_the_least_squares_line(optimizer):
    run = jt.train(
        LINE, [POINTS], 800, optimizer=optimizer, loss=squared_error, validation=[POINTS]
    )
    close([run.model["slope"], run.model["height"]], np.polyfit(*POINTS, 1), atol=1e-2)
    assert run.validation_loss == pytest.approx(squared_error(run.model, POINTS).item(), rel=1e-4)


def broken_update(gradient, state, params):
    raise TypeError("a slip in the update")


def broken_update_with_extras(gradient, state, params, *, value, **extras):
    raise TypeError("a slip in the update")


@pytest.mark.parametrize("update", [broken_update, broken_update_with_extras])
def test_an_optimisers_own_type_error_is_reported_as_it_is(update):
    optimizer = optax.GradientTransformation(lambda params: (), update)
    with pytest.raises(TypeError, match="a slip in the update"):
        jt.train(LINE, [POINTS], 1, optimizer=optimizer, loss=squared_error)


def test_a_short_last_batch_is_used_and_a_generator_may_run_out():
    def mean(model, batch):
        return batch.mean() + 0 * model["slope"]

    batches = [np.full(4, 1.0), np.full(4, 2.0), np.full(1, 11.0)]
    run = jt.train(LINE, batches, 5, loss=mean, accumulate=2, validation=batches)
    assert run.losses == [1, 2, 11, 1, 2]
    assert run.validation_loss == pytest.approx(np.concatenate(batches).mean())
    with pytest.warns(UserWarning, match="ran out after 2 of 5"):
        assert jt.train(LINE, iter(batches[:2]), 5, loss=mean).losses == [1, 2]


class Counted(nn.Layer):
    table: jax.Array
    calls: fx.State

    def __call__(self, tokens):
        self.calls.set(self.calls.get() + 1)
        return self.table[tokens]


def test_a_model_of_ones_own_trains_on_text_and_keeps_its_state():
    model = Counted(jnp.zeros((50, 50)), fx.State(0))
    run = jt.train(model, DATA, 100, context=4, learning_rate=0.3, accumulate=2)
    assert run.model.calls.value == 200 and model.calls.value == 0
    assert run.validation_loss < DATA.bigram_loss()
    with pytest.raises(ValueError, match="vocabulary of 50, and the model has 7"):
        jt.train(Counted(jnp.zeros((50, 7)), fx.State(0)), DATA, context=4)


def test_an_equinox_model_trains_with_a_new_key_at_each_step():
    def loss(model, batch, key):
        return jax.random.uniform(key) + 0 * jax.vmap(model)(batch).sum()

    model = eqx.nn.MLP(2, 1, 4, 1, key=KEY)
    run = jt.train(model, [np.ones((2, 2))], 4, loss=loss)
    assert len(set(run.losses)) == 4 and run.model.activation is model.activation
    assert (run.model.layers[0].weight != model.layers[0].weight).all()


@pytest.mark.nnx
def test_an_nnx_model_keeps_its_ties_statistics_and_keys():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    first, second = nnx.Linear(2, 2, rngs=rngs), nnx.Linear(2, 2, rngs=rngs)
    second.kernel = first.kernel
    norm, dropout = nnx.BatchNorm(2, momentum=0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    model, kernel = nnx.Sequential(norm, first, dropout, second), np.array(first.kernel[...])
    batch = np.arange(16.0).reshape(8, 2)
    run = jt.train(model, [batch], 3, loss=lambda model, batch: jnp.square(model(batch)).mean())
    new = run.model.layers
    close(new[0].mean[...], batch.mean(axis=0) * 7 / 8)
    assert new[1].kernel is new[3].kernel and (new[1].kernel[...] != kernel).all()
    assert new[2].rngs.count[...] == 3
    assert (norm.mean[...] == 0).all() and (first.kernel[...] == kernel).all()
    with pytest.raises(FloatingPointError, match="The batch already holds NaN"):
        jt.train(model, [batch * np.nan], 3, loss=lambda model, batch: model(batch).mean())
