"""Over random edits, hooks and libraries, each tool agrees with a plain loop over `model(x)`."""

import dataclasses
import os

import equinox as eqx
import flax.linen as linen
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Balanced
from tests.explorer.asking import ask
from tests.support import close, import_nnx
from tests.training.tiny import FIFTY, transformer

KEY = jax.random.key(0)
WIDTH = 16
VECTOR = np.random.default_rng(0).normal(size=WIDTH).astype("f4")
SITES = ["embed", "blocks.0", "blocks.0.attention", "blocks.1.mlp", "norm"]


@dataclasses.dataclass
class Notebook:
    """A variable that the user's code reads, and that changes between calls."""

    strength: float = 0.5


class Applied(nn.Layer):
    """A Linen or Haiku function, with its variables."""

    variables: dict
    apply: object = nn.static()

    def __call__(self, x):
        return x + self.apply(self.variables, x)


class EachRow(nn.Wrapper):
    def __call__(self, x):
        return jnp.vectorize(self.body, signature="(n)->(n)")(x)


def inserted(library, notebook):
    """Returns a layer or a function that reads the notebook, or comes from another library."""

    class Scale(nn.Layer):
        def __call__(self, x):
            return x * (1 + notebook.strength * VECTOR)

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Shift:
        def __call__(self, x):
            return x + notebook.strength * VECTOR

    dense = linen.Dense(WIDTH)
    blank = jnp.zeros(WIDTH)
    linear = hk.without_apply_rng(hk.transform(lambda x: hk.Linear(WIDTH)(x)))
    return {
        "layer": Scale,
        "dataclass": Shift,
        "steering": lambda: lambda x: x + notebook.strength * VECTOR,
        "last position": lambda: lambda x: x.at[..., -1, :].add(notebook.strength * VECTOR),
        "centring": lambda: lambda x: x - notebook.strength * x.mean(-2, keepdims=True),
        "linen": lambda: Applied(dense.init(KEY, blank), dense.apply),
        "haiku": lambda: Applied(linear.init(KEY, blank), linear.apply),
        "equinox": lambda: EachRow(eqx.nn.Linear(WIDTH, WIDTH, key=KEY)),
        "nnx": lambda: import_nnx().Linear(WIDTH, WIDTH, rngs=import_nnx().Rngs(0)),
    }[library]()


def our_edit(model, rng):
    """Returns the model after one of jaxtutor's own edits, which is chosen at random."""
    site = rng.choice(SITES[1:4])

    def ablate_a_head():
        return jt.ablate_heads(model, [(rng.integers(2), rng.integers(2))])

    def patch_a_position():
        return jt.patch(model, {site: VECTOR}, positions=1, inputs=rng.random() < 0.5)

    def add_an_emit():
        return jt.select(model, site).apply(lambda layer: Balanced(layer, fx.Emit()))

    def add_an_adapter():
        adapted = jt.lora(model, site, 2, key=KEY, freeze=False)
        return jt.select(adapted, "**@LoRA.up").apply(lambda factor: factor + 0.1)

    edit = rng.choice([ablate_a_head, patch_a_position, add_an_emit, add_an_adapter])
    return edit()


def plain_call(model):
    """Compiles the model anew, so that the call sees the notebook as it is now."""
    return jax.jit(lambda ids: fx.Collect(model)(ids)[0])


def plain_loss(model, tokens):
    logits = fx.Collect(model)(tokens[:, :-1])[0]
    return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()


READERS = ["layer", "dataclass", "steering", "last position", "centring"]
CASES = [(0, "linen"), (1, "haiku"), (3, "equinox"), pytest.param(4, "nnx", marks=pytest.mark.nnx)]
# Set EDIT_SEEDS=20 to try that many more.
CASES += [(5 + seed, CASES[seed % 3][1]) for seed in range(int(os.environ.get("EDIT_SEEDS", 0)))]


@pytest.mark.parametrize("seed, library", CASES)
def test_each_tool_agrees_with_a_plain_loop(seed, library):
    rng = np.random.default_rng(seed)
    notebook = Notebook()
    model = transformer(layers=2, tied=False, rope_base=100.0 if seed % 2 else None)
    for name in (library, READERS[seed % len(READERS)]):
        model = jt.select(model, str(rng.choice(SITES))).insert_after(inserted(name, notebook))
    model = our_edit(our_edit(model, rng), rng)
    prompt = rng.integers(50, size=3).tolist()
    tokens = rng.integers(50, size=(2, 5))
    view = jt.show(fx.Collect(model), np.array(prompt))

    losses = []
    for notebook.strength in (0.5, 3.0):
        call = plain_call(model)
        text = prompt
        for _ in range(3):
            text = [*text, int(call(np.array(text))[-1].argmax())]
        assert jt.generate(model, prompt, 3, 0).tolist() == text[3:]
        streamed = jt.stream(model, FIFTY, FIFTY.decode(prompt), 3, 0)
        assert "".join(streamed) == FIFTY.decode(text[3:])

        logits = call(np.array(prompt))
        close(jax.jit(jt.capture(model, "blocks.0"))(np.array(prompt))[0], logits)
        swept = jt.sweep(model, {"blocks.1": lambda x: x}, prompt, metric=lambda y: y[-1, 7])
        close(swept["blocks.1"], logits[-1, 7])
        close(jt.logit_lens(model, prompt)["blocks.1"], logits)
        [(_, chance), *_] = ask(view, "predictions")["after"]["topTokens"][-1]
        close(chance, jax.nn.softmax(logits[-1]).max())

        loss_and_gradient = jax.jit(jax.value_and_grad(lambda model: plain_loss(model, tokens)))
        value, gradient = loss_and_gradient(model)
        close(jt.evaluate(model, [tokens]), value)
        run = jt.train(model, [tokens], 1, optimizer=optax.sgd(1.0), loss=plain_loss, show=False)
        close(run.model.embedding, model.embedding - gradient.embedding)
        losses.append(value)
    assert abs(losses[0] - losses[1]) > 1e-3
