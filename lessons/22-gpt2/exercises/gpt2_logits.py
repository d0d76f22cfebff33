"""GPT-2 in plain JAX.

`params` is a flat dict, as from `checkpoint_params`, and `tokens` has shape `(seq,)`. `config` is
the dict from `config.json`: read `"n_head"` and `"layer_norm_epsilon"` from it. Return the logits,
`(seq, vocab)`, using GELU with `tanh`.

Call your `checkpoint_blocks` and `split_fused_qkv`. The three helpers in the cell do what you built
in earlier lessons. `linear` and `norm` take a dict and the name of a layer in it, as in
`linear(x, block, "mlp.c_fc")`. `attend` takes the three arrays from your split, and returns the
heads' results side by side.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

checkpoint_blocks, split_fused_qkv = earlier("checkpoint_blocks"), earlier("split_fused_qkv")

exercise = Exercise(
    hints=[
        "Follow the three equations: one line to embed, a loop over `checkpoint_blocks(params)`, "
        "and one line for the logits. The positions are the first `len(tokens)` rows of `wpe`.",
        'The first half of a block is `norm(x, block, "ln_1", eps)`, then the linear layer '
        '`"attn.c_attn"`, your split, `attend`, and `"attn.c_proj"`. Add the result to `x`.',
        'The second half is `"ln_2"`, `"mlp.c_fc"`, `jax.nn.gelu` with `approximate=True`, and '
        '`"mlp.c_proj"`, again added to `x`. End with `norm(x, params, "ln_f", eps)` times the '
        'transpose of `params["wte.weight"]`.',
    ],
    explanation="Each half of a block reads a normalised copy of the stream, and adds its result "
    "to the stream itself. `wte.weight` is used twice, to look tokens up and to score them, which "
    "is all that tying takes. The `eps` and the form of GELU are those that GPT-2 was trained "
    "with, and the logits match only if both are.",
    rtol=2e-4,
    atol=2e-4,
)


@exercise.given
def linear(x, params, name):
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


@exercise.given
def norm(x, params, name, eps):
    x = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + eps)
    return x * params[f"{name}.weight"] + params[f"{name}.bias"]


@exercise.given
def attend(q, k, v):
    """Causal attention. Takes three of (heads, seq, dim), and returns (seq, width)."""
    _, seq, dim = q.shape
    scores = jnp.where(jnp.tri(seq, dtype=bool), q @ k.mT / dim**0.5, -jnp.inf)
    return (jax.nn.softmax(scores) @ v).swapaxes(0, 1).reshape(seq, -1)


@exercise.starter
def gpt2_logits(params, tokens, config):
    """(seq,) token ids -> (seq, vocab) logits."""
    raise NotImplementedError


@exercise.reference
def reference(params, tokens, config):
    heads, eps = config["n_head"], config["layer_norm_epsilon"]
    x = params["wte.weight"][tokens] + params["wpe.weight"][: len(tokens)]
    for block in checkpoint_blocks(params):
        fused = linear(norm(x, block, "ln_1", eps), block, "attn.c_attn")
        x = x + linear(attend(*split_fused_qkv(fused, heads)), block, "attn.c_proj")
        hidden = linear(norm(x, block, "ln_2", eps), block, "mlp.c_fc")
        x = x + linear(jax.nn.gelu(hidden, approximate=True), block, "mlp.c_proj")
    return norm(x, params, "ln_f", eps) @ params["wte.weight"].T


def written_out(x):
    return 0.5 * x * (1 + jnp.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def variant(params, tokens, config, gelu=written_out, eps=None, fault=None):
    eps = eps or config["layer_norm_epsilon"]
    heads = 2 if fault == "heads" else config["n_head"]
    x = jnp.take(params["wte.weight"], tokens, axis=0)
    if fault != "positions":
        x += params["wpe.weight"][jnp.arange(len(tokens))]
    for block in checkpoint_blocks(params):
        if fault == "square":
            block["attn.c_proj.weight"] = block["attn.c_proj.weight"].T
        y = norm(x, block, "ln_1", eps)
        mixed = attend(*split_fused_qkv(linear(y, block, "attn.c_attn"), heads))
        stream = {"residual": y, "replaced": 0}.get(fault, x)
        x = stream + (mixed if fault == "unmixed" else linear(mixed, block, "attn.c_proj"))
        y = norm(x, block, "ln_1" if fault == "same norm" else "ln_2", eps)
        stream = {"residual": y, "replaced": 0}.get(fault, x)
        x = stream + linear(gelu(linear(y, block, "mlp.c_fc")), block, "mlp.c_proj")
    x = x if fault == "final norm" else norm(x, params, "ln_f", eps)
    return jnp.einsum("sw,vw->sv", x, params["wte.weight"])


exercise.alternative(variant)


def mistake(name, why, sign=None, **options):
    exercise.mistake(name, why, sign)(functools.partial(variant, **options))


def ignores_eps(answer):
    params = jax.tree.map(jnp.asarray, checkpoint(np.random.default_rng(0)))
    one, other = (answer(params, TOKENS, settings(eps)) for eps in (1e-5, 0.1))
    return (one == other).all()


mistake(
    "exact GELU",
    "You use the exact GELU. It is the better formula, but not the one that these weights were "
    "trained with.",
    gelu=functools.partial(jax.nn.gelu, approximate=False),
)
mistake("wrong activation", "You use ReLU. GPT-2's MLP bends with GELU.", gelu=jax.nn.relu)
mistake(
    "wrong eps",
    "Your norms use an `eps` of your own. It is part of the model, so read it from the config.",
    sign=ignores_eps,
    eps=1e-6,
)
mistake(
    "two heads assumed",
    "You always split into 2 heads, as the miniature does. GPT-2 has 12, and no weight's shape "
    "says so: read the number from the config.",
    fault="heads",
)
mistake(
    "heads not mixed",
    "You add what `attend` returns straight to the stream. It has the right shape, but it is only "
    "the heads side by side, and one more layer mixes them.",
    fault="unmixed",
)
mistake(
    "square weight transposed",
    "You transpose the weight of `attn.c_proj`. Like the others, it is stored (inputs, outputs).",
    fault="square",
)
mistake(
    "no positions",
    "Your stream starts from the tokens alone. Each position also adds its own row of `wpe`.",
    fault="positions",
)
mistake(
    "no final norm",
    "You score the stream as the last block leaves it. One more layer comes first: `ln_f`.",
    fault="final norm",
)
mistake(
    "one norm used twice",
    "Both halves of your block use `ln_1`. The MLP has a norm of its own.",
    fault="same norm",
)
mistake(
    "stream normalised",
    "You add each result to the normalised `x`. Only the branch reads that: the stream itself "
    "goes on as it was.",
    fault="residual",
)
mistake(
    "no residual",
    "Each half of your block replaces `x`. It should add to it.",
    fault="replaced",
)


@exercise.mistake(
    "second table expected",
    "You look for `lm_head.weight`, but a tied model has only one table. Use it at both ends.",
)
def untied(params, tokens, config):
    return params["lm_head.weight"]


TOKENS = jnp.array([3, 1, 4, 1, 5])
BLOCK = {"ln_1": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
BLOCK |= {"ln_2": (8,), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}


def settings(eps, heads=2):
    sizes = {"vocab_size": 11, "n_positions": 7, "n_layer": 2, "n_head": heads, "n_embd": 8}
    return sizes | {"layer_norm_epsilon": eps, "activation_function": "gelu_new"}


def checkpoint(rng):
    layers = {f"h.{i}.{name}": shape for i in range(2) for name, shape in BLOCK.items()}
    params = {"wte.weight": rng.normal(size=(11, 8)), "wpe.weight": rng.normal(size=(7, 8))}
    for name, shape in (layers | {"ln_f": (8,)}).items():
        params[f"{name}.weight"] = rng.normal(1 if "ln_" in name else 0, 0.3, shape)
        params[f"{name}.bias"] = rng.normal(0, 0.3, shape[-1])
    return jax.tree.map(np.float32, params)


@exercise.cases
def cases(rng):
    yield "a GPT-2 of 2 blocks", (checkpoint(rng), TOKENS, settings(1e-5))
    yield "a config with 4 heads and an eps of 0.1", (checkpoint(rng), TOKENS, settings(0.1, 4))
    params = checkpoint(rng)
    params["h.1.mlp.c_fc.weight"] *= 0.2
    params["h.1.mlp.c_fc.bias"] -= 2.7  # where the two GELUs differ most
    params["h.1.mlp.c_proj.weight"] *= 30
    yield "weights that magnify the GELU", (params, TOKENS, settings(1e-5))
