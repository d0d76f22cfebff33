"""Fresh weights.

`init_norm` and `init_block` are written for you. Use them to return a whole model's weights, as a
dict with these four keys:

| key | value |
|---|---|
| `"embedding"` | `(vocab, width)`, normal with a standard deviation of 0.02 |
| `"positions"` | `(context, width)`, likewise |
| `"blocks"` | a list of `layers` blocks |
| `"norm"` | the last norm |

All the randomness comes from `key`, and no two random arrays may share any of it.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Count the things that are random: two tables, and each of the blocks. Each needs a key of "
        "its own.",
        "`jax.random.split(key, n)` gives `n` keys. A table is `0.02` times a draw from "
        "`jax.random.normal`.",
        "Start with `token_key, position_key, *block_keys = jax.random.split(key, 2 + layers)`, "
        "and call `init_block` once for each of `block_keys`.",
    ],
    explanation="One split gives every random part a key of its own, and the original key is never "
    "used again. The same key always gives the same numbers, so blocks that shared one would start "
    "as copies, and nothing would raise an error. The norm needs no key, since it starts by "
    "scaling by 1 and shifting by 0.",
    jit=False,
)


@exercise.given
def init_norm(width):
    return {"scale": jnp.ones(width), "bias": jnp.zeros(width)}


@exercise.given
def init_block(key, width):
    square, wide = jax.random.split(key)
    wq, wk, wv, wo = 0.02 * jax.random.normal(square, (4, width, width))
    up, down = 0.02 * jax.random.normal(wide, (2, width, 4 * width))
    mlp = {"w_up": up, "b_up": jnp.zeros(4 * width), "w_down": down.T, "b_down": jnp.zeros(width)}
    attention = {"wq": wq, "wk": wk, "wv": wv, "wo": wo}
    return {
        "norm1": init_norm(width),
        "attention": attention,
        "norm2": init_norm(width),
        "mlp": mlp,
    }


@exercise.starter
def init_gpt(key, vocab, context, layers, width):
    """The weights of an untrained model."""
    raise NotImplementedError


@exercise.reference
def reference(key, vocab, context, layers, width):
    token_key, position_key, *block_keys = jax.random.split(key, 2 + layers)
    return {
        "embedding": 0.02 * jax.random.normal(token_key, (vocab, width)),
        "positions": 0.02 * jax.random.normal(position_key, (context, width)),
        "blocks": [init_block(block_key, width) for block_key in block_keys],
        "norm": init_norm(width),
    }


def variant(tables=(0, 1), block=lambda index: 2 + index, std=0.02, draw=jax.random.normal):
    """An answer that numbers its keys. `tables` and `block` say which part gets which."""

    def answer(key, vocab, context, layers, width):
        nth = functools.partial(jax.random.fold_in, key)
        return {
            "norm": init_norm(width),
            "blocks": [init_block(nth(block(index)), width) for index in range(layers)],
            "embedding": std * draw(nth(tables[0]), (vocab, width)),
            "positions": std * draw(nth(tables[1]), (context, width)),
        }

    return answer


exercise.alternative(variant(tables=(101, 100), block=lambda index: index))

SIZES = 40, 24, 3, 8


def made(answer, seed=0):
    return answer(jax.random.key(seed), *SIZES)


def tables(params):
    return [np.asarray(params[name]) for name in ("embedding", "positions")]


def firsts(params):
    return [np.asarray(block["attention"]["wq"]) for block in params["blocks"]]


def any_alike(arrays):
    """Draws from one key begin with the same numbers, whatever their shapes."""
    starts = [array.ravel()[:8] for array in arrays]
    return any(np.allclose(*pair) for pair in itertools.combinations(starts, 2))


def tables_are_small(answer):
    return all(
        abs(table.mean()) < 0.006 and 0.015 < table.std() < 0.025 for table in tables(made(answer))
    )


def blocks_differ(answer):
    return not any_alike(firsts(made(answer)))


def tables_differ(answer):
    params = made(answer)
    others = {weight.tobytes(): weight for weight in firsts(params)}.values()
    return not any_alike([*tables(params), *others])


def follows_the_key(answer):
    one, again, other = (
        tables(params) + firsts(params) for params in (made(answer, n) for n in (0, 0, 1))
    )
    return all(map(np.array_equal, one, again)) and not any(map(np.array_equal, one, other))


def norm_is_neutral(answer):
    norm = made(answer)["norm"]
    return (norm["scale"] == 1).all() and (norm["bias"] == 0).all()


RULES = {
    tables_are_small: "Each table should have a mean of 0 and a standard deviation of 0.02.",
    blocks_differ: "Two blocks start with the same weights.",
    tables_differ: "A table holds the same random numbers as another array.",
    follows_the_key: "Another key should change every random array, and the same key none.",
    norm_is_neutral: "The last norm should start with a scale of 1 and a bias of 0.",
}
for test, complaint in RULES.items():
    exercise.rule(complaint)(test)


exercise.mistake(
    "layers share a key",
    "Your blocks all start as copies of one another. The same key gives the same numbers, so each "
    "call of `init_block` needs a different one.",
    sign=lambda answer: not blocks_differ(answer),
)(variant(block=lambda index: 2))

exercise.mistake(
    "key used twice",
    "A table begins with the very same numbers as the other table, or as a block's matrix. A "
    "different shape does not make a different draw: use each key once, to draw or to split.",
    sign=lambda answer: not tables_differ(answer),
)(variant(tables=(0, 0)))

wrong_size = exercise.mistake(
    "tables drawn wrongly",
    "Both tables should have a mean of 0 and a standard deviation of 0.02. `jax.random.normal` has "
    "one of 1, and the embedding also makes the logits, so a large one starts with wild guesses.",
    sign=lambda answer: not tables_are_small(answer),
)
wrong_size(variant(std=1.0))
wrong_size(variant(draw=jax.random.uniform))

exercise.mistake(
    "key ignored",
    "Some of your weights don't follow from `key`. Make every other key from that one.",
    sign=lambda answer: not follows_the_key(answer),
)(lambda key, *sizes: reference(jax.random.key(0), *sizes))


@exercise.cases
def cases(rng):
    yield "vocab 40, context 24, 3 layers and width 8", (jax.random.key(0), *SIZES)


@exercise.observe
def shapes_alone(answer, *args):
    """The values are random, so the rules judge those."""
    params = answer(*args)
    if isinstance(params, dict) and isinstance(params.get("blocks"), tuple):
        params = params | {"blocks": list(params["blocks"])}
    return jax.tree.map(lambda leaf: np.zeros(np.shape(leaf), np.float32), params)
