"""Models of several libraries, each with the arguments to call it with."""

import equinox as eqx
import flax.linen as linen
import haiku as hk
import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

KEY = jax.random.key(0)


def linear(seed=0, inputs=4, outputs=4):
    return nn.Linear.init({"in": inputs}, {"out": outputs}, jax.random.key(seed), std=0.5)


def transformer(**options):
    sizes = {"vocab": 11, "context": 16, "layers": 4, "heads": 2, "width": 8}
    return jt.Transformer.init(jt.TransformerConfig(**sizes | options), KEY)


class ConvBlock(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.GroupNorm

    def __init__(self, inputs, outputs):
        self.conv = eqx.nn.Conv2d(inputs, outputs, 3, padding=1, key=KEY)
        self.norm = eqx.nn.GroupNorm(4, outputs)

    def __call__(self, x):
        return jax.nn.silu(self.norm(self.conv(x)))


class UNet(eqx.Module):
    down: list
    pool: eqx.nn.MaxPool2d
    middle: ConvBlock
    grow: list
    up: list
    head: eqx.nn.Conv2d

    def __init__(self):
        self.down = [ConvBlock(3, 8), ConvBlock(8, 16)]
        self.pool = eqx.nn.MaxPool2d(2, 2)
        self.middle = ConvBlock(16, 32)
        self.grow = [eqx.nn.ConvTranspose2d(2 * size, size, 2, 2, key=KEY) for size in (16, 8)]
        self.up = [ConvBlock(32, 16), ConvBlock(16, 8)]
        self.head = eqx.nn.Conv2d(8, 2, 1, key=KEY)

    def __call__(self, image):
        x = image
        skips = []
        for block in self.down:
            x = block(x)
            skips.append(x)
            x = self.pool(x)
        x = self.middle(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(jnp.concatenate([skips.pop(), grow(x)]))
        return self.head(x)


def unet():
    return UNet(), jnp.ones((3, 16, 16))


class LinenBlock(linen.Module):
    @linen.compact
    def __call__(self, x):
        y = linen.relu(linen.LayerNorm()(linen.Conv(8, (3, 3))(x)))
        return x + linen.Conv(8, (3, 3))(y)


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, images):
        x = linen.Conv(8, (3, 3), name="stem")(images)
        for _ in range(4):
            x = LinenBlock()(x)
        return linen.Dense(10, name="head")(x.mean((1, 2)))


def linen_net():
    images = jnp.ones((2, 8, 8, 3))
    return LinenNet().apply, LinenNet().init(KEY, images), images


def haiku_net():
    def forward(x):
        hidden = hk.nets.MLP([8, 4], name="encoder")(x)
        return hk.Linear(2, name="head")(hidden + x)

    network = hk.without_apply_rng(hk.transform(forward))
    x = jnp.ones(4)
    return network.apply, network.init(KEY, x), x


class Cell(nn.Layer):
    mix: nn.Layer
    gain: fx.Ask
    dropout: nn.Layer
    steps: fx.State
    report: fx.Emit

    def __call__(self, hidden, x):
        hidden = jnp.tanh(self.mix(hidden) + x) * self.gain()
        hidden = self.dropout(hidden)
        self.steps.set(self.steps.get() + 1)
        self.report(hidden.mean())
        return hidden


class Recurrent(nn.Layer):
    embed: nn.Layer
    cell: Cell
    head: nn.Layer

    def __call__(self, sequence):
        def step(hidden, x):
            return self.cell(hidden, x), None

        hidden, _ = jax.lax.scan(step, jnp.zeros(4), jax.vmap(self.embed)(sequence))
        return self.head(hidden)


def recurrent():
    cell = Cell(linear(1), fx.Ask("gain"), nn.Dropout(0.1), fx.State(0), fx.Emit())
    return Recurrent(linear(0, inputs=3), cell, linear(2, outputs=2))


def all_four_effects():
    model = fx.Provide(recurrent(), {"gain": jnp.float32(0.9)})
    return fx.Stateful(fx.Collect(fx.Seed(model, KEY))), jnp.ones((5, 3))
