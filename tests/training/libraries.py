"""One network with batch norm and dropout in each library, with its loss and a way to call it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import flax.linen as linen
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import import_nnx

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
BATCHES = [
    (3 + RNG.normal(size=(8, 4)).astype("f4"), RNG.normal(size=8).astype("f4")) for _ in "ab"
]
X = BATCHES[0][0]


class Network(NamedTuple):
    model: Any
    apply: Callable  # (model, x, key, training) -> the output, and the model with new statistics
    split: Callable  # model -> its parameters, and a function that puts others in their place


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, training):
        x = linen.BatchNorm(use_running_average=not training, momentum=0.8)(linen.Dense(6)(x))
        return linen.Dense(1)(linen.Dropout(0.5, deterministic=not training)(x))[:, 0]


def linen_network():
    def apply(variables, x, key, training):
        options = {"rngs": {"dropout": key}, "mutable": ["batch_stats"]}
        y, updates = LinenNet().apply(variables, x, training, **options)
        return y, {**variables, **updates}

    def split(variables):
        return variables["params"], lambda params: {**variables, "params": params}

    return Network(LinenNet().init(KEY, X, False), apply, split)


def haiku_network():
    @hk.transform_with_state
    def net(x, training):
        x = hk.BatchNorm(True, True, 0.8)(hk.Linear(6)(x), training)
        return hk.Linear(1)(hk.dropout(hk.next_rng_key(), 0.5, x) if training else x)[:, 0]

    def apply(model, x, key, training):
        y, state = net.apply(*model, key, x, training)
        return y, (model[0], state)

    def split(model):
        return model[0], lambda params: (params, model[1])

    return Network(net.init(KEY, X, True), apply, split)


class EquinoxNet(eqx.Module):
    first: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    last: eqx.nn.Linear

    def __init__(self, mode):
        self.first, self.last = eqx.nn.Linear(4, 6, key=KEY), eqx.nn.Linear(6, 1, key=KEY)
        self.norm = eqx.nn.BatchNorm(6, "rows", momentum=0.8, mode=mode)
        self.dropout = eqx.nn.Dropout(0.5)

    def __call__(self, x, state, key):
        x, state = self.norm(self.first(x), state)
        return self.last(self.dropout(x, key=key))[0], state


def equinox_network(mode="batch"):
    def apply(model, x, key, training):
        net, state = model
        each = jax.vmap(net, (0, None, 0), (0, None), axis_name="rows")
        y, state = each(x, state, jax.random.split(key, len(x)))
        return y, (net, state)

    def split(model):
        params, rest = eqx.partition(model[0], eqx.is_inexact_array)
        return params, lambda params: (eqx.combine(params, rest), model[1])

    return Network(eqx.nn.make_with_state(EquinoxNet)(mode), apply, split)


def nnx_network():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    layers = [nnx.Linear(4, 6, rngs=rngs), nnx.BatchNorm(6, momentum=0.8, rngs=rngs)]
    layers += [nnx.Dropout(0.5, rngs=rngs), nnx.Linear(6, 1, rngs=rngs)]

    def apply(model, x, key, training):
        return model(x)[:, 0], model

    def split(model):
        graph, params, rest = nnx.split(model, nnx.Param, ...)
        return params, lambda params: nnx.merge(graph, params, rest, copy=True)

    return Network(nnx.Sequential(*layers), apply, split)


NETWORKS = {
    "linen": linen_network,
    "haiku": haiku_network,
    "equinox": equinox_network,
    "equinox ema": lambda: equinox_network("ema"),
    "nnx": nnx_network,
}
LIBRARIES = [
    pytest.param(name, marks=pytest.mark.nnx if name == "nnx" else ()) for name in NETWORKS
]


def loss_of(network):
    def loss(model, batch, key, training):
        y, updated = network.apply(model, batch[0], key, training)
        error = y - batch[1]
        return jnp.square(error).mean(), {"gap": jnp.abs(error).mean(), "state": updated}

    return loss


def in_inference_mode(library, model):
    """Returns a model in inference mode, which is set with its library's own switch."""
    if library == "nnx":
        model = import_nnx().clone(model)
        model.eval()
    return eqx.nn.inference_mode(model) if library.startswith("equinox") else model
