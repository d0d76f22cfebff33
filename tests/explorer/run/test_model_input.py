"""A run changes neither the model nor its input."""

import copy

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from tests.explorer.asking import ask
from tests.support import import_nnx

TOKENS, KEY = [3, 1, 4], jax.random.key(0)


def test_an_input_that_cannot_be_used_is_refused(model):
    with pytest.raises(ValueError, match="tokenizer=tokenizer"):
        jt.show(model, "some text")
    with pytest.raises(TypeError, match="dict can't be called"):
        jt.show({"w": 1}, TOKENS)
    with pytest.raises(TypeError, match="encode and decode"):
        jt.show(model, "abc", tokenizer="gpt2")


def run_everything(view):
    assert view._structure["run"]["error"] is None
    for operation in ("costs", "steps", "original"):
        ask(view, operation)
    ask(view, "activation", row="")


def test_a_run_changes_neither_a_stateful_object_nor_an_input():
    class Running:
        mean = 0.0

        def __call__(self, x):
            self.mean = x.mean()
            return x

    def doubling(x):
        x *= 2
        return x

    running, x, plain = Running(), jnp.ones((3, 4)), np.ones(3)
    norm = flax.linen.BatchNorm(False)
    bound = norm.bind(norm.init(KEY, x), mutable=True)
    for model in (running, running.__call__, bound, jax.jit(jnp.negative, donate_argnums=0)):
        run_everything(jt.show(model, x))
    run_everything(jt.show(doubling, plain))
    assert (running.mean, x.sum(), plain.sum()) == (0, 12, 3)
    assert not bound.variables["batch_stats"]["mean"].any()


@pytest.mark.nnx
def test_nnx_objects_run_as_models_or_as_arguments_and_stay_as_they_were():
    nnx = import_nnx()
    layer, x = nnx.Linear(4, 4, rngs=nnx.Rngs(0)), jnp.ones((1, 3, 4))
    before, optimizer = copy.deepcopy(layer), nnx.Optimizer(layer, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(layer, optimizer, x):
        optimizer.update(layer, nnx.grad(lambda model: model(x).sum())(layer))
        return layer(x)

    run_everything(jt.show(step, layer, optimizer, x))
    run_everything(jt.show(nnx.RNN(nnx.GRUCell(4, 4, rngs=nnx.Rngs(0))), x))
    assert not jt.diff(before, layer) and optimizer.step[...] == 0
