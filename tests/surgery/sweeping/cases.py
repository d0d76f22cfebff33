"""Models and inputs on which both ways of sweeping are compared with a plain loop."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

BATCH, LENGTH, VOCAB = 2, 6, 50
LEFT_PADDED = np.arange(LENGTH) >= np.array([[0], [2]])
RIGHT_PADDED = np.arange(LENGTH) < np.array([[6], [5]])


def roughened(tree, seed=1):
    """Adds noise to every weight, so that every part affects the logits."""
    rng = np.random.default_rng(seed)

    def with_noise(leaf):
        return jnp.asarray(np.asarray(leaf) + 0.3 * rng.standard_normal(leaf.shape, np.float32))

    return jax.tree.map(with_noise, tree)


def prompts(seed, first_difference=3):
    """Returns clean and corrupt tokens, which are the same before some position."""
    rng = np.random.default_rng(seed)
    clean = rng.integers(VOCAB, size=(BATCH, LENGTH))
    corrupt = clean.copy()
    corrupt[:, first_difference] = (clean[:, first_difference] + 7) % VOCAB
    return clean, corrupt


def metric(logits):
    """Depends on every logit that it is given, and on their order."""
    weights = np.cos(np.arange(logits.size)).reshape(logits.shape)
    return (logits * weights).sum()


def plain_metric(logits, positions):
    """Applies `metric` to all the logits, or to those at one position of each prompt."""
    logits = np.asarray(logits)
    return metric(logits if positions is None else logits[np.arange(BATCH), positions])


def with_experts(model):
    """Returns the model with a mixture of experts in its second block."""
    mixture = nn.MixtureOfExperts.init(16, 8, jax.random.key(2), experts=4, top=2)
    return jt.select(model, "blocks.1.mlp@MLP").set(roughened(mixture))


def with_lora(model):
    adapted = jt.lora(model, "blocks.*.attention.out", rank=2, key=jax.random.key(3))
    return jt.select(adapted, "blocks.*.attention.out@LoRA.up").apply(lambda up: up + 0.3)


def with_edits_at_every_token(model):
    model = jt.ablate_heads(model, [(1, 2)])
    model = jt.ablate_heads(model, [(2, 0)], mean_over=prompts(9)[0])
    return jt.steer(model, "blocks.1", jnp.arange(16.0) / 8)


def like_gemma3(model):
    options = {"qk_norm": True, "rope_base": 100.0, "local_rope_base": 10.0, "kv_heads": 1}
    options |= {"norm": "rms", "window": (2, None, 2), "embed_multiplier": 4.0}
    config = dataclasses.replace(model.config, **options)
    return roughened(jt.Transformer.init(config, jax.random.key(0)))


class Centred(nn.Layer):
    """Subtracts the mean over all positions, so earlier tokens depend on later ones."""

    supports_kv_cache = True  # a false promise

    def __call__(self, x):
        return x - x.mean(axis=-2, keepdims=True)


class Remembering(nn.Layer):
    """Adds what it was given last time."""

    last: fx.State

    def __call__(self, x):
        y = x + self.last.get()
        self.last.set(x.mean())
        return y


def after_block_one(layer):
    return lambda model: jt.select(model, "blocks.1.mlp").insert_after(layer)


def with_a_bias_for_each_position(model):
    bias = jnp.sin(jnp.arange(LENGTH * 16.0)).reshape(LENGTH, 16)
    return jt.select(model, "blocks.2.mlp.down.bias").set(bias, resize=True)


def with_seeded_dropout(model):
    return fx.Seed(after_block_one(nn.Dropout(0.5))(model), jax.random.key(0))


NOT_PLAIN = {
    "a layer of the user's": after_block_one(Centred()),
    "state": after_block_one(Remembering(fx.State(jnp.ones(())))),
    "seeded dropout": with_seeded_dropout,
    "a hook": lambda model: jt.patch(model, {"blocks.1": lambda x: x[..., ::-1, :]}),
    "a hook on the logits": lambda model: jt.patch(model, {"norm": lambda x: x[..., ::-1, :]}),
    "a patch at one position": lambda model: jt.patch(model, {"blocks.1": 1.0}, positions=4),
    "a patch with rows": lambda model: jt.patch(model, {"blocks.1": jnp.eye(LENGTH, 16)}),
    "a steer at one position": lambda model: jt.steer(model, "blocks.1", jnp.ones(16), 1, -2),
    "a uniform pattern": lambda model: jt.patch(model, {"blocks.2.attention.pattern": 0.2}),
    "no causal mask": lambda model: jt.select(model, "blocks.2").apply(
        lambda block: fx.Provide(block, {"mask": jnp.ones((LENGTH, LENGTH), bool)})
    ),
    "a bias for each position": with_a_bias_for_each_position,
    "a stack": lambda model: jt.select(model, "blocks").apply(nn.Stack.of),
    "quantized weights": jt.quantize,
    "a capture": lambda model: jt.capture(model, "norm"),
}
