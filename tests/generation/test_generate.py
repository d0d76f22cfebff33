import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer
from jaxtutor.generation import continuation, length_sensitive
from jaxtutor.generation.kv_cache import cached
from jaxtutor.generation.options import GenerationOptions
from jaxtutor.generation.sampler import Sampler
from tests.support import close, greedy
from tests.training.tiny import FIFTY, transformer

KEY = jax.random.key(0)
TOKENS = jnp.array([3, 0, 41, 0, 5, 9])
CHANCES = np.array([0.1, 0.4, 0.05, 0.25, 0.2])


@pytest.fixture(scope="module")
def long():
    """Its context is longer than the sizes that prompts and caches are rounded up to."""
    return transformer(context=200, tied=False)


def uncached(model, prompt, count):
    """Returns the greedy tokens. The text keeps one length, since later tokens change no logit."""
    text = np.pad(prompt, (0, 200 - len(prompt)), constant_values=7)
    run = jax.jit(model)
    for index in range(len(prompt), len(prompt) + count):
        text[index] = np.asarray(run(text))[index - 1].argmax()
    return text[len(prompt) : len(prompt) + count].tolist()


@pytest.mark.parametrize(
    "temperature, top_k, top_p, kept",
    [
        (1, 2, None, [1, 3]),
        (1, 9, 1, [0, 1, 2, 3, 4]),
        (1, None, 0.01, [1]),
        (1, None, 0.66, [1, 3, 4]),
        (1, 3, 0.7, [1, 3]),  # of the top three, two hold 0.65 / 0.85
        (0.5, None, 0.8, [1, 3]),  # squared, two hold 0.2225 / 0.275
    ],
)
def test_draws_follow_the_chances_of_the_tokens_kept(temperature, top_k, top_p, kept):
    sampler = Sampler.of(temperature, top_k, top_p, None)
    draws = jax.jit(Sampler.pick)(sampler, np.tile(np.log(CHANCES), (20_000, 1)), KEY)
    weights = np.isin(np.arange(5), kept) * CHANCES ** (1 / temperature)
    assert np.unique(np.asarray(draws)).tolist() == kept
    close(np.bincount(draws, minlength=5) / 20_000, weights / weights.sum(), atol=0.015)


@pytest.mark.parametrize("top_p", [1e-60, 0.02, 0.5, 0.9])
def test_top_p_draws_the_token_that_sorting_would(top_p):
    logits = np.random.default_rng(0).normal(size=(200, 300)).round(1).astype("f4")  # with ties
    chances = np.exp(np.float64(logits))
    chances /= chances.sum(axis=1, keepdims=True)
    falling = -np.sort(-chances, axis=1)
    last_kept = (falling.cumsum(axis=1) < top_p).sum(axis=1, keepdims=True)
    is_kept = chances >= np.take_along_axis(falling, last_kept, axis=1)
    noisy = logits + np.asarray(jax.random.gumbel(KEY, logits.shape))
    draws = jax.jit(Sampler.pick)(Sampler.of(1, None, top_p, None), logits, KEY)
    assert draws.tolist() == np.where(is_kept, noisy, -np.inf).argmax(axis=1).tolist()


def test_prompts_of_similar_length_share_their_compiled_code(long, compilations):
    def both(prompt, count, temperature):
        one = jt.generate(long, prompt, count, temperature, top_p=temperature / 2)
        return one, jt.generate(long, [prompt, prompt[:2]], count, 0)

    both([3, 1, 4], 5, 1.0)
    assert compilations
    compilations.clear()
    both(list(range(9)), 40, 0.5)
    both(list(range(30)), 70, 0.8)
    assert compilations == []


def test_filler_and_several_decode_calls_change_no_token(long):
    prompt = [3, 0, 41, 8, 8]
    expected = uncached(long, prompt, 70)
    assert len(set(expected)) > 4
    assert jt.generate(long, prompt, 70, 0).tolist() == expected
    assert jt.generate(long, [prompt, [9]], 70, 0).tolist() == [expected, uncached(long, [9], 70)]


def test_an_edit_by_position_is_not_moved_by_the_filler(long):
    edited = jt.lora(jt.ablate_heads(long, [(0, 1)]), "blocks.0.mlp", 2, key=KEY)
    edited = jt.select(edited, "**@LoRA.up").apply(lambda factor: factor + 0.1)
    vector = jnp.arange(16.0)
    expected = uncached(jt.patch(edited, {"embed": vector}, positions=2), [3, 0, 41], 9)
    assert expected != uncached(edited, [3, 0, 41], 9)
    last = jt.patch(edited, {"embed": vector}, positions=-1)
    assert jt.generate(last, [3, 0, 41], 9, 0).tolist() == expected


def test_a_constant_pattern_does_not_attend_to_the_filler(long):
    prompts = [[3, 0, 41], [9, 2, 6], [5, 35, 8], [20, 7, 1]]
    uniform = jt.patch(long, {"blocks.0.attention.pattern": 1 / 3}, positions=-1)
    expected = jax.jit(uniform)(np.array(prompts))[:, -1:].argmax(axis=-1)
    assert jt.generate(uniform, prompts, 1, 0).tolist() == expected.tolist()
    assert not length_sensitive.may_be_sensitive(jt.ablate(long, "blocks.0.attention.pattern"))


def test_a_position_never_lands_on_padding(long):
    edited, prompts = jt.ablate(long, "embed", positions=0), [[3, 0, 41], [9]]
    expected = [uncached(edited, prompt, 4) for prompt in prompts]
    assert expected[1] != uncached(long, [9], 4)
    assert jt.generate(edited, prompts, 4, 0).tolist() == expected


def test_the_last_new_token_needs_no_room_in_the_context():
    model, prompt = transformer(tied=False), [20, 5, 3, 1, 4, 1]
    assert jt.generate(model, prompt, 3, 0).tolist() == greedy(model, prompt, 3)


def test_a_stream_draws_only_tokens_that_it_can_spell(long):
    assert {*"".join(jt.stream(long, CharTokenizer("abc"), "ab", 40))} == {*"abc"}


def test_a_patch_on_the_logits_applies_at_its_position(long):
    forced = jt.patch(long, {"unembed": 99 * jax.nn.one_hot(17, 50)}, positions=2)
    expected = [17, *uncached(long, [3, 0, 41, 17], 3)]
    assert jt.generate(forced, [3, 0, 41], 4, 0).tolist() == expected


@pytest.mark.parametrize("cache", [True, False])
def test_a_text_ends_at_a_stop_token_and_waits_for_its_batch(cache):
    model = transformer(tied=False)
    prompts = [[20, 5], [3, 0]]
    first, second = (greedy(model, prompt, 5) for prompt in prompts)
    stop = [first[1], second[2]]
    first_end = np.isin(first, stop).tolist().index(True)
    second_end = np.isin(second, stop).tolist().index(True)
    assert first_end < second_end < 4
    repeats = [first[first_end]] * (second_end - first_end)
    expected = [first[: first_end + 1] + repeats, second[: second_end + 1]]
    assert jt.generate(model, prompts, 5, 0, stop=stop, cache=cache).tolist() == expected
    assert len(jt.generate(model, [3, 0], 2, 0, stop=0, cache=cache)) == 2  # not at the prompt's


def test_under_jit_the_shape_is_fixed_and_the_draws_are_the_same():
    model = transformer(tied=False)
    free = jt.generate(model, [3, 0], 5, key=KEY, cache=False).tolist()
    end = free.index(free[2])
    draw = jax.jit(lambda ids, key: jt.generate(model, ids, 5, key=key, stop=free[2]))
    assert draw(jnp.array([3, 0]), KEY).tolist() == free[:end] + [free[2]] * (5 - end)


def test_under_vmap_nothing_is_donated_for_jax_to_warn_of(long):
    draws = jax.vmap(lambda key: jt.generate(long, [3, 0], 5, key=key))
    traced = jax.make_jaxpr(draws)(jax.random.split(KEY))
    donations = [flag for eqn in traced.eqns for flag in eqn.params.get("donated_invars", ())]
    assert traced.out_avals[0].shape == (2, 5) and donations and not any(donations)


def test_a_stream_is_the_text_of_the_tokens_and_comes_as_it_is_made(long):
    ids = jt.generate(long, FIFTY.encode("the"), 40, key=KEY).tolist()
    stream = jt.stream(long, FIFTY, "the", 10**9, key=KEY, slide=True)
    assert [next(stream) for _ in ids] == [*FIFTY.decode(ids)]
    text = "".join(jt.stream(long, FIFTY, "the", 40, key=KEY, stop=ids[9]))
    assert text == FIFTY.decode(ids[: ids.index(ids[9])])


@pytest.mark.parametrize("seconds, sizes", [(9.0, [1] * 12), (0.02, [1, 1, 4, 6]), (0, [1, 1, 10])])
def test_a_stream_groups_tokens_only_if_they_are_fast(long, monkeypatch, seconds, sizes):
    clock = types.SimpleNamespace(perf_counter=itertools.cycle([0, seconds]).__next__)
    monkeypatch.setattr(continuation, "time", clock)  # every call now takes that many seconds
    options = GenerationOptions.checked(long, 12, Sampler.of(1, None, 0.9, None), KEY, False, None)
    groups = list(continuation.Continuation(options, [3, 0], None).tokens_as_they_come())
    assert [len(group) for group in groups] == sizes
    assert np.concatenate(groups).tolist() == jt.generate(long, [3, 0], 12, top_p=0.9).tolist()


def test_a_stream_holds_back_half_a_character():
    model, wanted = transformer(vocab=256), [*"é☃".encode(), 0xE2]
    says = jt.patch(model, {"unembed": 99 * jax.nn.one_hot(jnp.array(wanted), 256)})
    assert [*jt.stream(says, ByteTokenizer(), "a", 6, 0)] == ["é", "☃", "\ufffd"]


def test_bfloat16_weights_give_one_token_the_logits_that_it_has_in_a_batch():
    model = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), transformer())
    alone, among = jax.jit(lambda model: (model([3]), model([[3], [4]])[0]))(model)
    assert alone.dtype == jnp.bfloat16
    close(np.float32(alone), np.float32(among), atol=0.03)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"top_k": 0}, "top_k must be"),
        ({"top_p": 1.5}, "top_p must be"),
        ({"stop": "\n"}, "stop takes token ids"),
        ({"stop": 50}, "outside the vocabulary of 50"),
        ({"max_new_tokens": 9}, "context is 8"),
    ],
)
def test_a_stream_refuses_a_bad_request_before_it_is_read(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jt.stream(transformer(), FIFTY, "a", **{"max_new_tokens": 2, **options})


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


def test_nan_logits_give_no_tokens(model):
    with pytest.raises(FloatingPointError, match="NaN"):
        jt.generate(jt.select(model, "norm.scale").apply(lambda x: x * jnp.nan), [1], 2)


@pytest.mark.parametrize("which", ["model", "modern"])
@pytest.mark.parametrize("cache", [True, False])
def test_a_batch_of_unequal_prompts_gives_what_each_gives_alone(request, which, cache):
    model = request.getfixturevalue(which)
    prompts = [[3, 0, 41, 0], [0, 9]]
    tokens, mask = jt.pad(prompts)
    close(model(tokens, mask)[1, 2:], model(prompts[1]))
    new = jt.generate(model, tokens, 3, temperature=0, padding_mask=mask, cache=cache)
    assert new.tolist() == [greedy(model, prompt, 3) for prompt in prompts]
