"""One small layer for each effect."""

import jax

from jaxtutor import effects as fx
from jaxtutor import nn


class Scale(nn.Layer):
    factor: fx.Ask = fx.Ask("factor")

    def __call__(self, x):
        return self.factor() * x


class Noise(nn.Layer):
    rng: fx.Random = fx.Random()

    def __call__(self, x):
        return x * (1 + jax.random.uniform(self.rng()))


class Report(nn.Layer):
    out: fx.Emit = fx.Emit()

    def __call__(self, x):
        self.out(3 * x)
        return x * x


class Balanced(nn.Wrapper):
    balance: fx.Emit

    def __call__(self, x):
        self.balance(x.mean())
        return self.body(x)


class Count(nn.Layer):
    calls: fx.State

    def __call__(self, x):
        self.calls.set(self.calls.get() + 1)
        return self.calls.get() * x


class Inside(nn.Layer):
    """Calls `caller(layer, x)`, which uses the layer inside some plain JAX transformation."""

    layer: nn.Layer
    caller: object = nn.static()

    def __call__(self, x):
        return self.caller(self.layer, x)
