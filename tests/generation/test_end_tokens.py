"""Generation stops at the tokens that a model's config names as the ends of a text."""

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.generation import decoding
from jaxtutor.generation.sampler import Sampler
from tests.support import greedy
from tests.training.tiny import FIFTY, transformer

PROMPT = [20, 5]


@pytest.fixture(scope="module")
def free():
    """The greedy tokens of the model, if nothing stops it."""
    tokens = greedy(jax.jit(transformer(tied=False)), PROMPT, 4)
    assert len(set(tokens[:3])) == 3
    return tokens


def ending_at(*tokens):
    return transformer(tied=False, end_tokens=tokens)


@pytest.mark.parametrize("cache", [True, False])
def test_end_tokens_are_the_default_and_can_be_replaced_joined_or_switched_off(free, cache):
    def new(**options):
        return jt.generate(ending_at(free[1]), PROMPT, 4, 0, cache=cache, **options).tolist()

    assert new() == free[:2]
    assert new(end_tokens=()) == free
    assert new(end_tokens=free[2]) == free[:3]
    assert new(stop=free[2]) == free[:2]
    assert new(stop=free[0]) == free[:1]
    assert new(stop=free[2], end_tokens=[]) == free[:3]


def test_a_text_that_has_ended_waits_for_its_batch(free):
    prompts = [PROMPT, [*PROMPT, free[0]]]
    expected = [free[:3], [free[1], free[2], free[2]]]
    assert jt.generate(ending_at(free[2]), prompts, 5, 0).tolist() == expected


def test_an_end_token_in_the_prompt_ends_nothing(free):
    assert PROMPT[-1] not in free
    assert jt.generate(ending_at(PROMPT[-1]), PROMPT, 4, 0).tolist() == free


def test_a_stream_leaves_the_end_token_out(free):
    def text(**options):
        return "".join(jt.stream(ending_at(free[2]), FIFTY, FIFTY.decode(PROMPT), 4, 0, **options))

    assert text() == FIFTY.decode(free[:2])
    assert text(end_tokens=()) == FIFTY.decode(free)


def test_the_compiled_loop_takes_no_step_after_the_end(free):
    model = jt.inference(transformer(tied=False))
    rest = np.ones(8, bool), Sampler.of(0, None, None, free[1]), jax.random.key(0)
    state = jax.jit(decoding.prefill)(model, np.array(PROMPT), np.int32(2), *rest)
    assert jax.jit(decoding.decode)(model, state, np.int32(7), *rest).token_count == 2


def test_a_smaller_context_slides_sooner():
    model = transformer(tied=False)
    call = jax.jit(model)
    ids = [20, 5, 3]
    for _ in range(4):
        ids.append(int(call(np.array(ids[-3:]))[-1].argmax()))
    assert jt.generate(model, ids[:3], 4, 0, context=3, slide=True).tolist() == ids[3:]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"end_tokens": False}, r"or \(\) for none"),
        ({"end_tokens": 50}, "outside the vocabulary"),
        ({"context": 9}, "at most 8 tokens"),
        ({"context": 0}, "context must be"),
    ],
)
def test_bad_end_tokens_and_contexts_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jt.generate(transformer(), PROMPT, 2, **options)
