"""Generation from models that hold the user's code, against a plain loop over `model(ids)`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.standalone import with_optional_emits
from jaxtutor.generation import decoding
from jaxtutor.generation.length_sensitive import sensitive_layers
from jaxtutor.generation.sampler import Sampler
from tests.effects.layers import Balanced
from tests.support import greedy
from tests.training.tiny import FIFTY, transformer

VECTOR = 3 * jax.random.normal(jax.random.key(3), (16,))
MATRIX = jax.random.normal(jax.random.key(4), (16, 16))
PROMPT = [3, 0, 41]
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def long():
    return transformer(context=600, tied=False)


class Tally(nn.Layer):
    calls: fx.State

    def __call__(self, x):
        self.calls.set(self.calls.get() + 1)
        return x + self.calls.get() * VECTOR


class Reversed(nn.Wrapper):
    def __call__(self, x):
        return self.body(x[..., ::-1, :])[..., ::-1, :]


ALIKE = {
    "add": lambda x: x + VECTOR,
    "project out": lambda x: x - (x @ VECTOR)[..., None] * VECTOR,
    "normalise": lambda x: x / jnp.linalg.norm(x, axis=-1, keepdims=True),
    "zero some units": lambda x: x.at[..., 4:8].set(0),
    "pick units": lambda x: x[..., np.arange(16)[::-1]],
    "keep the top units": lambda x: jnp.where(x >= jax.lax.top_k(x, 4)[0][..., -1:], x, 0),
    "experts": lambda x: x * MATRIX[x.argmax(-1)] + jax.nn.one_hot(x.argmin(-1), 16),
    "merge the batch": lambda x: jax.nn.relu(x.reshape(-1, 16) @ MATRIX).reshape(x.shape),
    "a layer of ours": nn.Linear(MATRIX),
}
MIXING = {
    "last position": lambda x: x.at[..., -1, :].add(VECTOR),
    "first position": lambda x: x.at[..., 0, :].set(0),
    "all but the first": lambda x: x.at[..., 1:, :].add(VECTOR),
    "mean": lambda x: x - x.mean(-2, keepdims=True),
    "whole norm": lambda x: x / jnp.linalg.norm(x),
    "running sum": lambda x: x.cumsum(-2),
    "flip": lambda x: jnp.flip(x, -2),
    "roll": lambda x: jnp.roll(x, 1, -2),
    "sort": lambda x: jnp.sort(x, -2),
    "ramp": lambda x: x + jnp.arange(x.shape[-2])[:, None] * VECTOR,
    "by length": lambda x: x + VECTOR / x.shape[-2],
    "only the prompt": lambda x: x + VECTOR if x.shape[-2] == 3 else x,
    "odd lengths": lambda x: x + VECTOR if x.shape[-2] % 2 else x,
    "long texts": lambda x: x + VECTOR if x.shape[-2] > 4 else x,
    "scramble": lambda x: x.reshape(16, -1).T.reshape(x.shape),
    "own attention": lambda x: jax.nn.softmax(x @ x.mT) @ x,
    "noise": lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
}


@pytest.mark.parametrize("name", ALIKE | MIXING)
def test_a_hook_keeps_the_cache_only_if_it_treats_all_positions_alike(long, name):
    hook = (ALIKE | MIXING)[name]
    edited = jt.select(long, "blocks.0").insert_after(lambda x: hook(x))
    assert bool(sensitive_layers(edited, np.array([PROMPT, PROMPT], np.int32), None)) == (
        name in MIXING
    )


@pytest.mark.parametrize("name", ["experts", "last position", "mean", "odd lengths", "noise"])
def test_a_hook_sees_the_text_as_a_plain_call_shows_it(long, name):
    edited = jt.patch(long, {"blocks.0": (ALIKE | MIXING)[name]})
    assert jt.generate(edited, PROMPT, 4, 0).tolist() == greedy(edited, PROMPT)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: jt.select(model, "blocks.0").apply(Reversed),
        lambda model: jt.patch(model, {"blocks.0.attention.pattern": lambda y: y * 0 + 0.3}),
        lambda model: jt.patch(model, {"": lambda logits: logits - logits.mean(0)}),
        lambda model: jt.select(
            jt.patch(model, {"blocks.*": MIXING["last position"]}), "blocks"
        ).apply(nn.Stack.of),
    ],
    ids=["around attention", "on a pattern", "on the whole model", "in a stack"],
)
def test_an_edit_anywhere_else_sees_the_text_as_a_plain_call_shows_it(long, edit):
    edited = edit(long)
    assert jt.generate(edited, PROMPT, 4, 0).tolist() == greedy(edited, PROMPT)


@pytest.mark.parametrize(
    "hook",
    [MIXING["last position"], lambda x: x.at[-1].add(VECTOR), lambda x: x.at[:, -1].add(VECTOR)],
)
def test_unequal_prompts_get_what_each_would_get_alone(long, hook):
    prompts = [PROMPT, [9, 2, 6, 5]]
    steered = jt.patch(long, {"blocks.0": MIXING["last position"]})
    expected = [greedy(steered, prompt, 2) for prompt in prompts]
    assert jt.generate(jt.patch(long, {"blocks.0": hook}), prompts, 2, 0).tolist() == expected


def test_a_hook_that_branches_on_its_values_is_run_without_compiling(long):
    edited = jt.patch(long, {"blocks.0": lambda x: x + VECTOR if x[-1, 0] > 0 else x})
    assert jt.generate(edited, PROMPT, 4, 0).tolist() == greedy(edited, PROMPT)


@pytest.mark.parametrize("cache", [None, False])
def test_a_hook_is_read_as_it_is_now_and_is_not_compiled_again(long, cache, compilations):
    def hook(x):
        return x + strength * VECTOR

    steered = jt.patch(long, {"blocks.0": hook})
    texts = []
    for strength in (0.0, 5.0):  # noqa: B007
        texts.append(greedy(steered, PROMPT))
        assert jt.generate(steered, PROMPT, 4, 0, cache=cache).tolist() == texts[-1]
        text = "".join(jt.stream(steered, FIFTY, FIFTY.decode(PROMPT), 4, 0, cache=cache))
        assert text == FIFTY.decode(texts[-1])
    assert texts[0] != texts[1]
    compilations.clear()
    jt.generate(jt.patch(long, {"blocks.0": hook}), PROMPT, 4, 0, cache=cache)
    assert not compilations


def test_without_a_cache_a_few_programs_serve_every_length(long, compilations):
    edited = jt.patch(long, {"blocks.0": MIXING["last position"]})
    new = jt.generate(edited, PROMPT, 40, 0, key=jax.random.key(0)).tolist()
    assert compilations.count("jit(rerun)") == 2
    for count in (8, 39):  # the first and the last token of the second program
        assert new[count] == jax.jit(edited)(np.array(PROMPT + new[:count]))[-1].argmax()


def test_a_long_prompt_is_read_in_chunks(long):
    prompt = np.random.default_rng(0).integers(50, size=590)
    edited = jt.patch(long, {"blocks.0": VECTOR}, positions=[5, 400, 588])
    new = jt.generate(edited, prompt, 5, 0)
    logits = jax.jit(edited)(np.append(prompt, new[:-1]))
    assert new.tolist() == logits[-5:].argmax(-1).tolist()

    sampler = Sampler.of(0, None, None, None)
    arguments = long, np.zeros(600, np.int32), 590, np.ones(600, bool), sampler, jax.random.key(0)
    program = str(jax.make_jaxpr(decoding.prefill)(*arguments))
    assert "256,600]" in program and "600,600]" not in program


def test_emits_and_state_block_no_tool(long):
    balanced = jt.select(long, "blocks.*").apply(lambda block: Balanced(block, fx.Emit("aux")))
    assert not sensitive_layers(with_optional_emits(balanced), np.array(PROMPT, np.int32), None)
    for model in (balanced, fx.Collect(balanced, "aux")):
        assert jt.generate(model, PROMPT, 4, 0).tolist() == greedy(long, PROMPT)
        assert not jt.diff(jt.logit_lens(model, PROMPT), jt.logit_lens(long, PROMPT))
    (_, acts), log = fx.Collect(jt.capture(balanced, "embed"), "aux")(PROMPT)
    assert log["blocks.0@Balanced.balance"][0] == pytest.approx(acts["embed"].mean())

    counting = jt.select(long, "blocks.0").insert_after(Tally(fx.State(0.0)))
    plain = jt.select(long, "blocks.0").insert_after(ALIKE["add"])
    assert jt.generate(counting, PROMPT, 4, 0).tolist() == greedy(plain, PROMPT)
    np.testing.assert_allclose(jt.capture(counting, "embed")(PROMPT)[0], plain(PROMPT), atol=1e-5)


@pytest.mark.parametrize("cache", [None, False])
@pytest.mark.parametrize("size", [None, 16])
def test_a_hook_that_draws_from_numpy_is_refused(long, cache, size):
    rng = np.random.default_rng(0)
    noisy = jt.patch(long, {"blocks.0": lambda x: x + rng.normal(size=size)})
    with pytest.raises(ValueError, match="something else each time"):
        jt.generate(noisy, PROMPT, 4, 0, cache=cache)


class Twice(nn.Wrapper):
    def __call__(self, x):
        return self.body(self.body(x))


@pytest.mark.parametrize(
    "path, edit, cache",
    [
        ("blocks.1", lambda layer: layer.insert_after(lambda x: x.at[..., 0, :].set(0)), None),
        ("blocks.1", lambda layer: layer.apply(Twice), None),
        ("blocks.*.attention", lambda layer: layer.remove(), None),
        ("blocks.0", lambda layer: layer.insert_after(layer.get()), None),
        ("blocks.*.attention.cache", lambda layer: layer.set(lambda kv: (kv[0], -kv[1])), True),
    ],
)
def test_an_edited_model_generates_what_its_own_logits_say(model, path, edit, cache):
    edited = edit(jt.select(model, path))
    expected = greedy(edited, PROMPT)
    assert expected != greedy(model, PROMPT)
    assert jt.generate(edited, PROMPT, 4, temperature=0, cache=cache).tolist() == expected


@pytest.mark.parametrize("cache", [False, True])
def test_a_model_with_its_own_seed_draws_anew_for_each_token(model, cache):
    class Noise(nn.Layer):
        rng: fx.Random

        def __call__(self, logits):
            return logits + 1000 * jax.random.normal(self.rng(), logits.shape[-1:])

    noisy = fx.Seed(jt.select(model, "unembed").insert_after(Noise(fx.Random())), KEY)
    assert len(set(jt.generate(noisy, [1], 4, temperature=0, cache=cache).tolist())) > 2
