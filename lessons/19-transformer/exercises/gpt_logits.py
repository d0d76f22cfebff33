"""The whole model.

`tokens` is an integer array of shape `(seq,)`, where `seq` may be less than the context. `params`
is a dict such as your `init_gpt` returns, and `heads` is an integer.

Embed the tokens and their positions, run the blocks in order, apply the last norm with an `eps` of
`1e-5`, and score every token of the vocabulary at every position. Return those logits, with no
softmax, as `(seq, vocab)`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

layer_norm, gpt_block = earlier("layer_norm"), earlier("gpt_block")

exercise = Exercise(
    hints=[
        "Read the plan in section 1 again. From the embedding to the last norm, the shape is "
        "always `(seq, width)`.",
        "`table[tokens]` looks up a row for each token. Of the positions you need only the first "
        '`len(tokens)` rows. A plain `for` loop over `params["blocks"]` is fine.',
        'In the loop, `x = gpt_block(x, block, heads)`. Then normalise with `params["norm"]`, and '
        "multiply by the transpose of the embedding.",
    ],
    explanation="The embedding is indexed by what each token is, and the positions by where it is. "
    "Each block takes the stream from the one before, and `jit` simply unrolls the Python loop. "
    "The last product takes the dot product of each position with each token's row, so one pass "
    "makes `seq` predictions, and the causal mask keeps each of them honest.",
    atol=1e-4,
)


@exercise.starter
def gpt_logits(tokens, params, heads):
    """A score for every possible next token, at every position: (seq,) -> (seq, vocab)."""
    raise NotImplementedError


@exercise.reference
def reference(tokens, params, heads):
    x = params["embedding"][tokens] + params["positions"][: len(tokens)]
    for block in params["blocks"]:
        x = gpt_block(x, block, heads)
    x = layer_norm(x, **params["norm"], eps=1e-5)
    return x @ params["embedding"].T


@exercise.alternative
def with_one_hot_rows(tokens, params, heads):
    table, norm = params["embedding"], params["norm"]
    x = jax.nn.one_hot(tokens, len(table)) @ table + params["positions"][jnp.arange(tokens.size)]
    x = functools.reduce(lambda x, block: gpt_block(x, block, heads), params["blocks"], x)
    return jnp.einsum("sw,vw->sv", layer_norm(x, norm["scale"], norm["bias"], 1e-5), table)


def variant(
    positions=lambda table, tokens: table[: len(tokens)],
    blocks=list,
    step=gpt_block,
    norm=layer_norm,
):
    """The right answer, with one step replaced."""

    def answer(tokens, params, heads):
        x = params["embedding"][tokens] + positions(params["positions"], tokens)
        for block in blocks(params["blocks"]):
            x = step(x, block, heads)
        return norm(x, **params["norm"], eps=1e-5) @ params["embedding"].T

    return answer


exercise.mistake(
    "no positions",
    "You never add the position vectors, so a token enters the same way wherever it stands.",
)(variant(positions=lambda table, tokens: 0))

wrong_rows = exercise.mistake(
    "wrong rows of the positions",
    "The first token gets row 0 of the positions, the second gets row 1, and so on, whichever "
    "tokens they are and however many.",
)
wrong_rows(variant(positions=lambda table, tokens: table[tokens]))
wrong_rows(variant(positions=lambda table, tokens: table[-len(tokens) :]))
wrong_rows(variant(positions=lambda table, tokens: table[len(tokens)]))

exercise.mistake(
    "all positions added",
    "You add the whole table of positions, which fits only a text that fills the context. Take as "
    "many rows as there are tokens.",
)(variant(positions=lambda table, tokens: table))

exercise.mistake(
    "no final norm",
    "Your logits come from the raw stream. The blocks' norms touch only the copies that their "
    "layers read, so the output needs one of its own.",
)(variant(norm=lambda x, **_: x))

skipped = exercise.mistake(
    "blocks not chained",
    "Not every block counts. Each must take the output of the one before it, so assign the result "
    "to the name that you pass in, and return only after the loop.",
)
for kept in (slice(0), slice(1), slice(-1, None), slice(2)):
    skipped(variant(blocks=lambda blocks, kept=kept: blocks[kept]))

exercise.mistake(
    "residual added twice",
    "You add each block's output to the stream, but a block's output already includes the stream.",
)(variant(step=lambda x, block, heads: x + gpt_block(x, block, heads)))

exercise.mistake(
    "number of heads fixed",
    "You always use 4 heads, perhaps from the lesson's `HEADS`. Pass on the `heads` argument.",
)(lambda tokens, params, heads: reference(tokens, params, 4))

normalised = exercise.mistake(
    "softmax applied",
    "Return the raw scores. The loss and the sampler each apply a softmax of their own.",
)
normalised(lambda *args: jax.nn.softmax(reference(*args)))
normalised(lambda *args: jax.nn.log_softmax(reference(*args)))

exercise.mistake(
    "last position only",
    "Writing needs only the last row, but training learns from a prediction at every position.",
)(lambda *args: reference(*args)[-1])

exercise.mistake(
    "no unembedding",
    "You return the stream, with `width` numbers for each position. A logit is its dot product "
    "with a row of the embedding.",
    sign=lambda answer: answer(*example()).shape == (5, 12),
)(lambda tokens, params, heads: params["embedding"][tokens])


def sees_the_future(answer):
    tokens, params, heads = example()
    before, after = (answer(ids, params, heads) for ids in (tokens, tokens.at[-1].set(0)))
    return before.shape == (5, 11) and not jnp.allclose(before[:-1], after[:-1], atol=1e-4)


exercise.mistake(
    "future leaks",
    "Changing the last token changes your logits at earlier positions. Such a model would learn to "
    "cheat. Look for an attention with no mask, or a mean that is taken across positions.",
    sign=sees_the_future,
)(variant(norm=lambda x, scale, bias, eps: (x - x.mean()) / x.std() * scale + bias))


def example():
    _, (tokens, params, heads) = next(iter(exercise.make_cases(np.random.default_rng(0))))
    return tokens, jax.tree.map(jnp.asarray, params), heads


@exercise.cases
def cases(rng):
    def draw(**shapes):
        return {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}

    def block():
        return {
            "norm1": draw(scale=12, bias=12),
            "attention": draw(wq=(12, 12), wk=(12, 12), wv=(12, 12), wo=(12, 12)),
            "norm2": draw(scale=12, bias=12),
            "mlp": draw(w_up=(12, 20), b_up=20, w_down=(20, 12), b_down=12),
        }

    for layers, context, tokens in [(3, 7, [3, 1, 4, 1, 10]), (1, 5, [2, 7, 0, 8, 2])]:
        params = draw(embedding=(11, 12), positions=(context, 12))
        params |= {"blocks": [block() for _ in range(layers)], "norm": draw(scale=12, bias=12)}
        label = f"5 tokens, with vocab 11, context {context}, width 12 and layers={layers}"
        yield label, (jnp.array(tokens), params, 3)
