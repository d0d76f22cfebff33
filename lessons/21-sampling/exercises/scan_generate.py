"""Generate with scan.

You are given two functions, and an empty `cache` for the first:

```python
cache, logits = step(cache, token, position)
token = choose(logits, key)
```

`prompt` is an integer array of one token or more, and `count` is a Python int. Read the prompt, and
then return the next `count` tokens, without the prompt, as an array of shape `(count,)`. Give each
choice its own key, made from `key`. Use `jax.lax.scan`, and no Python loop. It does no harm to call
`step` on the last new token too.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write two scans. The first runs along the prompt and its positions, carries the cache, "
        "and outputs the logits. Which row of them do you need?",
        "The second carries `(cache, logits)`, and runs along `count` keys and `count` positions. "
        "The first new token stands at position `len(prompt)`.",
        "The second body chooses a token from the carried logits, calls `step` on that token, and "
        "returns `(cache, logits), token`. The stacked outputs are your result.",
    ],
    explanation="The first scan fills the cache, and only its last logits are about a token that "
    "we don't yet have. The second carries what one step hands to the next, the cache and the "
    "logits, and takes what is known in advance, the positions and keys, as `xs`. Each body is "
    "compiled once, however long the text.",
    jit=False,  # every case runs under jit
)


@exercise.starter
def scan_generate(step, choose, cache, prompt, count, key):
    """The `count` tokens that follow the prompt."""
    raise NotImplementedError


@exercise.reference
def reference(step, choose, cache, prompt, count, key):
    def prefill(cache, x):
        token, position = x
        return step(cache, token, position)

    def extend(carry, x):
        (cache, logits), (position, key) = carry, x
        token = choose(logits, key)
        return step(cache, token, position), token

    cache, logits = jax.lax.scan(prefill, cache, (prompt, jnp.arange(len(prompt))))
    xs = len(prompt) + jnp.arange(count), jax.random.split(key, count)
    _, tokens = jax.lax.scan(extend, (cache, logits[-1]), xs)
    return tokens


@exercise.alternative
def in_one_scan(step, choose, cache, prompt, count, key):
    def body(carry, position):
        cache, token, key = carry
        key, now = jax.random.split(key)
        token = jnp.where(position < len(prompt), prompt[position], token)
        cache, logits = step(cache, token, position)
        token = choose(logits, now)
        return (cache, token, key), token

    positions = jnp.arange(len(prompt) + count - 1)
    return jax.lax.scan(body, (cache, prompt[0], key), positions)[1][-count:]


def variant(flaw):
    def answer(step, choose, cache, prompt, count, key):
        def extend(carry, x):
            token = choose(carry[1], key if flaw == "one key" else x[1])
            new, logits = step(carry[0], token, x[0])
            return (carry[0] if flaw == "stale cache" else new, logits), token

        xs = prompt, jnp.arange(len(prompt))
        filled, logits = jax.lax.scan(lambda cache, x: step(cache, *x), cache, xs)
        last = logits[{"first": 0, "early": -2}.get(flaw, -1)]
        first = len(prompt) + {"restart": -len(prompt), "behind": -1, "ahead": 1}.get(flaw, 0)
        if flaw == "read twice":
            (filled, last), first = step(filled, prompt[-1], first), first + 1
        xs = first + jnp.arange(count) * (flaw != "stuck"), jax.random.split(key, count)
        return jax.lax.scan(extend, (cache if flaw == "no prompt" else filled, last), xs)[1]

    return answer


exercise.mistake(
    "key reused",
    "Several choices get the same key, and so the same noise, which makes the text repeat itself.",
)(variant("one key"))

exercise.mistake("key ignored", "Your keys don't come from `key`, so every call draws alike.")(
    lambda *args: reference(*args[:-1], jax.random.key(0))
)

wrong_logits = exercise.mistake(
    "logits from the wrong position",
    "The first new token must be chosen from the logits of the prompt's last token.",
)
wrong_logits(variant("first"))
wrong_logits(variant("early"))

misplaced = exercise.mistake(
    "wrong positions",
    "The first new token is chosen rightly, but read at the wrong position. It comes straight "
    "after the prompt, and each later one moves on by 1.",
)
for flaw in ("restart", "behind", "ahead", "stuck"):
    misplaced(variant(flaw))

exercise.mistake(
    "last token read twice",
    "The prompt's last token goes into the cache a second time. Its logits from the first are the "
    "ones to use.",
)(variant("read twice"))

forgetful = exercise.mistake(
    "cache not carried",
    "A step gets an old cache. Each must get the one that the step before it returned, from the "
    "prompt's first token to the end.",
)
forgetful(variant("stale cache"))
forgetful(variant("no prompt"))


@exercise.mistake(
    "first new token skipped",
    "Your tokens start one too late. The one chosen from the prompt's last logits is the first.",
)
def skipped(step, choose, cache, prompt, count, key):
    return reference(step, choose, cache, prompt, count + 1, key)[1:]


@exercise.mistake("prompt included", "Return only the new tokens.")
def with_prompt(step, choose, cache, prompt, count, key):
    return jnp.concatenate([prompt, reference(step, choose, cache, prompt, count, key)])


@exercise.mistake(
    "Python loop",
    "The tokens are right, but `jit` would compile one copy of the model for each turn of your "
    "loop. Use a scan for the prompt, and for the new tokens.",
)
def unrolled(step, choose, cache, prompt, count, key):
    tokens = list(prompt)
    for position in range(len(prompt) + count - 1):
        cache, logits = step(cache, tokens[position], position)
        if position >= len(prompt) - 1:
            tokens.append(choose(logits, jax.random.fold_in(key, position)))
    return jnp.stack(tokens[len(prompt) :])


def toy_step(cache, token, position):
    """Its favourite token depends on every token that it has read, and on where each stood."""
    cache = (7 * cache + token + 13 * position + 5) % 97
    return cache, -abs(jnp.arange(97.0) - cache)


def greedy(logits, key):
    return jnp.argmax(logits)


@exercise.cases
def cases(rng):
    yield "a toy model's 5 likeliest tokens after a prompt of 3", (np.array([3, 1, 6]), 5)
    yield "a prompt of 1 token", (np.array([9]), 3)


@functools.lru_cache(64)
def compiled(answer, choose, count):
    return jax.jit(lambda prompt, key: answer(toy_step, choose, jnp.int32(0), prompt, count, key))


@exercise.observe
def new_tokens(answer, prompt, count):
    return compiled(answer, greedy, count)(prompt, jax.random.key(0))


def name_of_key(logits, key):
    """A token that tells one key from another, and needs no draw to be compiled."""
    return (jax.random.key_data(key).sum() >> 8).astype(jnp.int32)


def keys_used(answer, seed):
    tokens = compiled(answer, name_of_key, 5)(jnp.array([3, 1, 4]), jax.random.key(seed))
    return np.ravel(tokens).tolist()


@exercise.rule("Each choice needs a key of its own.")
def keys_differ(answer):
    return len(set(keys_used(answer, 1))) == len(keys_used(answer, 1))


@exercise.rule("The keys must come from `key`.")
def follows_its_key(answer):
    return keys_used(answer, 1) != keys_used(answer, 2)


@exercise.rule("Use `jax.lax.scan` for both the prompt and the new tokens.")
def does_not_unroll(answer):
    calls = []

    def counted(*args):
        calls.append(None)
        return toy_step(*args)

    prompt, key = np.arange(12), jax.random.key(0)
    jax.eval_shape(lambda prompt: answer(counted, greedy, jnp.int32(0), prompt, 12, key), prompt)
    return len(calls) < 10
