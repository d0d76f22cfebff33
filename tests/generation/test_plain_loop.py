"""A model that is not a Transformer generates what a plain loop over `model(ids)` gives."""

import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.tokenizers import CharTokenizer
from tests.support import import_nnx
from tests.training.tiny import transformer

KEY = jax.random.key(0)
VOCAB = 11
TABLE, OTHER_TABLE = np.random.default_rng(0).normal(size=(2, VOCAB, VOCAB)).astype("f4")
PROMPTS = [[3, 0, 7], [9, 2, 6]]


def in_numpy(ids):
    """Is bidirectional, and counts its tokens. It takes `[seq]`, and misreads a batch."""
    x = TABLE[np.asarray(ids)]
    return np.sin(len(x) * x + 3 * x.mean(axis=0))


def for_seq(ids):
    x = jnp.asarray(TABLE)[ids]
    return jnp.sin(len(x) * x + 3 * x.mean(axis=0))


def for_batches(ids):
    _, length = ids.shape
    x = jnp.asarray(TABLE)[ids]
    return jnp.sin(length * x + 3 * x.mean(axis=1, keepdims=True))


def for_both(ids):
    x = jnp.asarray(TABLE)[ids]
    return jnp.sin(ids.shape[-1] * x + 3 * x.mean(axis=-2, keepdims=True))


def loop(model, prompt, count=3, context=99):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(np.asarray(model(np.array(ids[-context:])))[-1].argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize("model", [in_numpy, for_seq, for_batches, for_both])
def test_a_function_of_any_shape_continues_one_prompt_a_batch_and_unequal_prompts(model):
    first, second = (loop(in_numpy, prompt, 2) for prompt in PROMPTS)
    assert first != second
    assert jt.generate(model, PROMPTS[0], 2, 0).tolist() == first
    assert jt.generate(model, PROMPTS, 2, 0).tolist() == [first, second]
    unequal = [PROMPTS[0], [9, 2]]
    expected = [first, loop(in_numpy, [9, 2], 2)]
    assert jt.generate(model, unequal, 2, 0).tolist() == expected
    tokens, mask = jt.pad(unequal)
    assert jt.generate(model, tokens, 2, 0, padding_mask=mask).tolist() == expected


def test_a_decoder_keeps_the_source_of_each_prompt():
    sources = OTHER_TABLE[:2, None]  # [batch, 1, vocab]
    new = jt.generate(lambda ids: for_both(ids) + sources, [[1], [1]], 2, 0).tolist()
    assert new == [loop(lambda ids, row=row: in_numpy(ids) + row, [1], 2) for row in sources]
    assert new[0] != new[1]


def ours():
    one_hot = nn.Lambda(lambda ids: jax.nn.one_hot(ids, VOCAB))
    return nn.Sequential([one_hot, nn.Dropout(0.9), nn.Linear(jnp.asarray(TABLE.T))])


def in_equinox():
    class Net(eqx.Module):
        embed: eqx.nn.Embedding
        dropout: eqx.nn.Dropout

        def __call__(self, ids):
            return self.dropout(jax.vmap(self.embed)(ids))

    return Net(eqx.nn.Embedding(weight=jnp.asarray(TABLE)), eqx.nn.Dropout(0.9))


def in_linen():
    return linen.Embed(VOCAB, VOCAB).bind({"params": {"embedding": jnp.asarray(TABLE)}})


def in_nnx():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    embed = nnx.Embed(VOCAB, VOCAB, embedding_init=lambda *_: jnp.asarray(TABLE), rngs=rngs)
    return nnx.Sequential(embed, nnx.Dropout(0.9, rngs=rngs))


@pytest.mark.parametrize(
    "make", [ours, in_equinox, in_linen, pytest.param(in_nnx, marks=pytest.mark.nnx)]
)
def test_the_model_of_any_library_generates_with_dropout_off(make):
    expected = [loop(TABLE.__getitem__, prompt, 2) for prompt in PROMPTS]
    assert jt.generate(make(), PROMPTS, 2, 0).tolist() == expected


def test_our_bidirectional_layers_give_each_prompt_its_own_tokens():
    embed = nn.Embed.init(VOCAB, VOCAB, KEY, context=4)
    model = nn.Sequential([embed, nn.Attention.init(VOCAB, 1, KEY, causal=False)])
    expected = [loop(jax.jit(model), prompt, 2) for prompt in PROMPTS]
    assert jt.generate(model, PROMPTS, 2, 0).tolist() == expected


def test_a_function_around_a_transformer_makes_the_same_draws():
    model = transformer(tied=False)
    expected = jt.generate(model, [3, 0], 2, top_p=0.9, key=KEY, cache=False)
    assert jt.generate(model.__call__, [3, 0], 2, top_p=0.9, key=KEY).tolist() == expected.tolist()


def test_a_text_slides_through_the_context_that_is_given():
    expected = loop(in_numpy, [1, 5, 3, 0], 5, context=3)
    assert expected != loop(in_numpy, [1, 5, 3, 0], 5)
    assert jt.generate(for_seq, [1, 5, 3, 0], 5, 0, context=3, slide=True).tolist() == expected


def test_a_stop_token_ends_the_text_and_the_stream():
    free = loop(in_numpy, [3, 0, 7])
    assert free[0] != free[1]
    assert jt.generate(in_numpy, [3, 0, 7], 99, 0, stop=free[1]).tolist() == free[:2]
    letters = CharTokenizer("abcdefghijk")
    text = jt.stream(in_numpy, letters, "dah", 99, 0, end_tokens=free[1])
    assert "".join(text) == letters.decode(free[:1])


def test_under_jit_a_model_for_one_sequence_still_gets_each_prompt_alone():
    new = jax.jit(lambda ids: jt.generate(for_seq, ids, 2, 0))(np.array(PROMPTS))
    assert new.tolist() == [loop(in_numpy, prompt, 2) for prompt in PROMPTS]


@pytest.mark.parametrize(
    "model, ids, options, message",
    [
        ((for_seq, "tokenizer"), [1], {}, "load_pretrained returns"),
        (for_seq, "text", {}, "not text"),
        (for_seq, (np.array([1]), np.array([True])), {}, "their mask as one"),
        (for_seq, [], {}, "one token or more"),
        (for_seq, [1.0], {}, "integer token ids"),
        (for_seq, [-1], {}, "negative"),
        (in_numpy, [1], {"stop": 11}, "outside the vocabulary of 11"),
        (for_seq, [1], {"cache": True}, "has a KV cache"),
        (for_seq, [1], {"slide": True}, "needs context="),
        (for_seq, [1], {"context": 4}, "context is 4"),
        (lambda ids: (in_numpy(ids), 0), [1], {}, "returns a tuple"),
        (lambda ids: TABLE[0], [1], {}, "for each position"),
        (lambda ids: in_numpy(ids) * np.nan, [1], {}, "NaN"),
        (lambda ids: int("the model's own error"), [1], {}, "own error"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(model, ids, options, message):
    with pytest.raises((TypeError, ValueError, FloatingPointError), match=message):
        jt.generate(model, ids, **options)
