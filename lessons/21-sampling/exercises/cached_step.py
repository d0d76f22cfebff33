"""The model, one token at a time.

`token` and `position` are integer scalars, which may be traced. `cache` is a list with a
`(keys, values)` tuple for each block, filled up to the slot before `position`. Embed the token and
its position, run the blocks with your `cached_attention`, and unembed. Return `(cache, logits)`: a
**new** list of the same form, and the `(vocab,)` logits that the full model gives at that position.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

cached_attention = earlier("cached_attention")

exercise = Exercise(
    hints=[
        "It is lesson 19's forward pass, on one vector `x` of shape `(width,)`. That starts as a "
        "row of the token table plus a row of the position table.",
        "Loop over `zip(model.blocks, cache)`. In each block: norm, `qkv`, `cached_attention`, "
        "`out`, and add the result to `x`. Append the new keys and values to a new list.",
        "End each block with `x = block.mlp(x)`, which does its own adding. After the last, the "
        "logits are `model.embedding @ model.norm(x)`.",
    ],
    explanation="Only attention looks at other positions, so every other layer runs on the one new "
    "vector just as it would in the full pass. The token no longer has a place in an array to say "
    "where it is, so the position is passed in. Each block computes keys and values from its own "
    "input, and so needs its own cache.",
    jit=False,  # every case runs under jit
    atol=1e-4,
)


@exercise.starter
def cached_step(model, cache, token, position):
    """Returns (the new cache, the logits for the token after this one)."""
    raise NotImplementedError


@exercise.reference
def reference(model, cache, token, position):
    x = model.embedding[token] + model.embed.position_table[position]
    new_cache = []
    for block, (keys, values) in zip(model.blocks, cache, strict=True):
        q, k, v = block.attention.qkv(block.attention.norm(x))
        heads, keys, values = cached_attention(q, k, v, keys, values, position)
        x = block.mlp(x + block.attention.out(heads))
        new_cache.append((keys, values))
    return new_cache, model.embedding @ model.norm(x)


def variant(flaw=None):
    def answer(model, cache, token, position):
        row = model.embed.position_table[0 if flaw == "row 0" else position]
        x, new = model.embedding[token] + (0 if flaw == "no row" else row), list(cache)
        for index, block in enumerate(model.blocks):
            normed = block.attention.norm(x)
            parts = block.attention.qkv(x if flaw == "no norm" else normed)
            stored = cache[0 if flaw == "shared" else index]
            heads, *pair = cached_attention(*parts, *stored, 0 if flaw == "slot 0" else position)
            new[index] = tuple(pair)
            x = {"no sum": 0, "normed sum": normed}.get(flaw, x) + block.attention.out(heads)
            x = block.mlp(x) + (x if flaw == "two sums" else 0)
        x = x if flaw == "no last norm" else model.norm(x)
        return cache if flaw == "old cache" else new, x @ model.embedding.T

    return answer


@exercise.alternative
def by_index(model, cache, token, position):
    return variant()(model, cache, token, position)


stuck = exercise.mistake(
    "position stuck at 0",
    "The first token is right, but later ones are treated as if they came first too. `position` "
    "picks both the row of the position table and the slot of the cache.",
)
stuck(variant("row 0"))
stuck(variant("slot 0"))

for flaw, name, why in [
    ("no row", "no position", "The input is the token's vector plus the one for its position."),
    (
        "old cache",
        "old cache returned",
        "You return the cache as it came in, so the next token can't attend to this one. Keep the "
        "keys and values that `cached_attention` returns.",
    ),
    ("shared", "blocks share a cache", "Each block must read its own keys and values."),
    ("no norm", "no norm before attention", "`qkv` takes the normalised stream."),
    ("no last norm", "no final norm", "The stream passes `model.norm` before it is unembedded."),
    ("two sums", "residual added twice", "`block.mlp(x)` already adds `x` to what the MLP gives."),
    ("no sum", "no residual", "What attention gives is added to `x`, and does not replace it."),
    ("normed sum", "residual from the normalised input", "Add to `x` as it was before the norm."),
]:
    exercise.mistake(name, why)(variant(flaw))


@exercise.mistake(
    "cache changed in place",
    "You write into the list that you were given, so `empty_cache` would not stay empty. Build a "
    "new list.",
)
def in_place(model, cache, token, position):
    cache[:], logits = reference(model, cache, token, position)
    return cache, logits


@functools.cache
def tiny_model():
    """All of its arrays are random, so that no norm or bias can be skipped unnoticed."""
    rng, config = np.random.default_rng(0), jt.TransformerConfig(7, 5, 2, 2, 6)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    return jax.tree.map(lambda leaf: jax.device_put(0.5 * rng.normal(size=leaf.shape)), shapes)


def empty_cache():
    return [(jnp.zeros((5, 2, 3)), jnp.zeros((5, 2, 3))) for _ in range(2)]


@exercise.cases
def cases(rng):
    yield "the first token of a small model", ([3],)
    yield "four tokens, one after another", ([3, 1, 4, 1],)


@exercise.observe
def read(answer, tokens):
    cache, rows = empty_cache(), []
    for position, token in enumerate(tokens):
        result = jax.jit(answer)(tiny_model(), cache, token, position)
        if jax.tree.structure(result) != jax.tree.structure((empty_cache(), 0)):
            raise TypeError("Return (cache, logits), with a list of (keys, values) tuples first.")
        cache, logits = result
        rows.append(logits)
    keys, values = map(np.stack, zip(*cache, strict=True))
    return {"logits at each position": np.stack(rows), "keys": keys, "values": values}


@exercise.rule("Leave the list that you are given as it is, and return a new one.")
def leaves_its_argument(answer):
    cache = empty_cache()
    before = list(cache)
    jax.eval_shape(lambda token: answer(tiny_model(), cache, token, token), 1)
    return all(old is new for old, new in zip(before, cache, strict=True))
