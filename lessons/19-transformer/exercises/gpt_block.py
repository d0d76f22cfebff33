"""A block.

`x` has shape `(seq, width)`, and `heads` is an integer. `params` is a dict of four dicts:

| key | holds |
|---|---|
| `"norm1"`, `"norm2"` | `"scale"` and `"bias"` |
| `"attention"` | `"wq"`, `"wk"`, `"wv"` and `"wo"` |
| `"mlp"` | what your `gpt_mlp` takes |

Return the new stream, `(seq, width)`. Call your `layer_norm` with an `eps` of `1e-5`,
`multi_head_attention` and your `gpt_mlp`. To save typing, `f(x, **params["norm1"])` passes a dict's
entries as keyword arguments.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

layer_norm, gpt_mlp = earlier("layer_norm"), earlier("gpt_mlp")

exercise = Exercise(
    hints=[
        "A block has two halves of the same form: normalise a copy, run a layer on the copy, and "
        "add the result to the stream.",
        "Give the normalised copy a name of its own, so that `x` is still there to add to. The "
        "second half starts from the result of the first.",
        'The first half is `normed = layer_norm(x, **params["norm1"], eps=1e-5)`, and then '
        '`x = x + multi_head_attention(normed, **params["attention"], heads=heads)`.',
    ],
    explanation="`x` is only ever added to, so the input and its gradient pass straight through. "
    "Each layer reads a normalised copy, through a norm with weights of its own. The MLP reads the "
    "stream after attention has added to it, so it can work on what attention has just fetched.",
    atol=1e-4,
)


def multi_head_attention(x, wq, wk, wv, wo, heads, causal=True):
    """Stands for the one in the lesson's own cell."""
    q, k, v = ((x @ w).reshape(len(x), heads, -1) for w in (wq, wk, wv))
    return jax.nn.dot_product_attention(q, k, v, is_causal=causal).reshape(x.shape) @ wo


@exercise.starter
def gpt_block(x, params, heads):
    """Attention and then the MLP, each adding to the stream: (seq, width) -> (seq, width)."""
    raise NotImplementedError


@exercise.reference
def reference(x, params, heads):
    normed = layer_norm(x, **params["norm1"], eps=1e-5)
    x = x + multi_head_attention(normed, **params["attention"], heads=heads)
    normed = layer_norm(x, **params["norm2"], eps=1e-5)
    return x + gpt_mlp(normed, params["mlp"])


def wired(wiring, causal=True):
    """An answer that joins the four parts as `wiring(x, norm1, attend, norm2, mlp)` does."""
    return lambda x, params, heads: wiring(
        x,
        lambda y: layer_norm(y, **params["norm1"], eps=1e-5),
        lambda y: multi_head_attention(y, **params["attention"], heads=heads, causal=causal),
        lambda y: layer_norm(y, **params["norm2"], eps=1e-5),
        lambda y: gpt_mlp(y, params["mlp"]),
    )


def as_one_sum(x, norm1, attend, norm2, mlp):
    fetched = attend(norm1(x))
    return mlp(norm2(fetched + x)) + fetched + x


exercise.alternative(wired(as_one_sum))

exercise.mistake(
    "post-norm",
    "You normalise after each addition, as the first transformer did. That rescales the stream "
    "itself. Here only the copy that a layer reads is normalised.",
)(wired(lambda x, n1, attend, n2, mlp: n2((h := n1(x + attend(x))) + mlp(h))))

overwritten = exercise.mistake(
    "residual from the normalised input",
    "You add a layer's output to the normalised copy, so the stream itself is lost. This happens "
    "when `x = layer_norm(x, ...)` overwrites it.",
)
overwritten(wired(lambda x, n1, attend, n2, mlp: (h := n2(n1(x) + attend(n1(x)))) + mlp(h)))
overwritten(wired(lambda x, n1, attend, n2, mlp: (h := n1(x) + attend(n1(x))) + mlp(n2(h))))
overwritten(wired(lambda x, n1, attend, n2, mlp: (h := n2(x + attend(n1(x)))) + mlp(h)))

replaced = exercise.mistake(
    "residual missing",
    "A layer's output replaces the stream. Attention and the MLP must each add to it.",
)
replaced(wired(lambda x, n1, attend, n2, mlp: mlp(n2(attend(n1(x))))))
replaced(wired(lambda x, n1, attend, n2, mlp: mlp(n2(x + attend(n1(x))))))
replaced(wired(lambda x, n1, attend, n2, mlp: (h := attend(n1(x))) + mlp(n2(h))))

stale = exercise.mistake(
    "second half uses the old stream",
    "The MLP must read the stream that attention has added to, and add to that same stream. In one "
    "of those two places you use the block's input.",
)
stale(wired(lambda x, n1, attend, n2, mlp: x + attend(n1(x)) + mlp(n2(x))))
stale(wired(lambda x, n1, attend, n2, mlp: x + mlp(n2(x + attend(n1(x))))))

exercise.mistake(
    "one norm used twice",
    "Both halves use the weights of `norm1`. The MLP has a norm of its own.",
)(wired(lambda x, n1, attend, n2, mlp: as_one_sum(x, n1, attend, n1, mlp)))

no_norm = exercise.mistake(
    "norm missing", "A layer reads the raw stream. Each of the two should read a normalised copy."
)
no_norm(wired(lambda x, n1, attend, n2, mlp: as_one_sum(x, jnp.asarray, attend, jnp.asarray, mlp)))
no_norm(wired(lambda x, n1, attend, n2, mlp: as_one_sum(x, n1, attend, jnp.asarray, mlp)))

exercise.mistake(
    "norm on the layer's output",
    "You normalise what a layer writes. The norm goes before the layer, on what it reads.",
)(wired(lambda x, n1, attend, n2, mlp: as_one_sum(x, attend, n1, mlp, n2)))

exercise.mistake(
    "halves swapped", "Your MLP runs first. Attention fetches, and then the MLP works on that."
)(wired(lambda x, n1, attend, n2, mlp: as_one_sum(x, n2, mlp, n1, attend)))

exercise.mistake(
    "number of heads fixed",
    "You always use 4 heads, perhaps from the lesson's `HEADS`. Pass on the `heads` argument.",
)(lambda x, params, heads: reference(x, params, 4))


@exercise.mistake(
    "weights taken in order",
    "Your weights reach the wrong arguments, as happens with `.values()`. JAX sorts a dict's keys, "
    "so their order is not the one that you wrote. Pass each weight by its name.",
)
def by_order(x, params, heads):
    norm1, attention, norm2 = (
        jax.tree.leaves(params[part]) for part in ("norm1", "attention", "norm2")
    )
    x = x + multi_head_attention(layer_norm(x, *norm1, 1e-5), *attention, heads)
    return x + gpt_mlp(layer_norm(x, *norm2, 1e-5), params["mlp"])


exercise.mistake(
    "future leaks",
    "Your block is wired correctly, but its attention has no causal mask. Check the "
    "`multi_head_attention` that you pasted.",
)(wired(as_one_sum, causal=False))


@exercise.cases
def cases(rng):
    def draw(**shapes):
        return {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}

    params = {
        "norm1": draw(scale=12, bias=12),
        "attention": draw(wq=(12, 12), wk=(12, 12), wv=(12, 12), wo=(12, 12)),
        "norm2": draw(scale=12, bias=12),
        "mlp": draw(w_up=(12, 20), b_up=20, w_down=(20, 12), b_down=12),
    }
    for size in (2, 0.3):
        x = size * rng.normal(size=(5, 12)) + 1
        yield f"5 positions of width 12, spread by {size}, with 3 heads", (x, params, 3)
