"""Give the request a handler.

Write `repair_dropout(model, key)`. It returns a model that runs, **with its dropout still on**,
drawing its random numbers from `key`. A key, such as `jax.random.key(0)`, is JAX's seed for
randomness. When you pass, try `jt.show(repair_dropout(noisy, jax.random.key(0)))` to see your wire.
"""

import functools

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The error message offers two ways out. Only one of them keeps the dropout.",
        "A handler is a layer that wraps a model. The handler of `Random` requests is `fx.Seed`.",
        "`fx.Seed` takes two arguments, the model and then the key. Return what it gives you.",
    ],
    explanation="Dropout makes a `Random` request, and `fx.Seed` is the handler that answers "
    "those. It wraps the model, and gives each request inside a key of its own, made from yours. "
    "So the same key drops the same values, and a new key drops others.",
)


@exercise.starter
def repair_dropout(model, key):
    """The model, with a handler for its dropout."""
    raise NotImplementedError


@exercise.reference
def reference(model, key):
    return fx.Seed(model, key)


@exercise.alternative
def around_the_blocks(model, key):
    return jt.select(model, "blocks").apply(lambda blocks: fx.Seed(blocks, key))


removed = exercise.mistake(
    "dropout removed",
    "The red mark is gone, but only because the request is gone. The model has lost its dropout, "
    "and would train without it. Keep the request, and answer it.",
)
removed(lambda model, key: jt.inference(model))
removed(lambda model, key: fx.Seed(jt.inference(model), key))


@exercise.mistake(
    "still unhandled",
    "The model that you return has no handler above its dropout. Wrapping a model leaves it as it "
    "was, so return the wrapper itself.",
)
def unhandled(model, key):
    fx.Seed(model, key)
    return model


@exercise.mistake(
    "key ignored",
    "Every key gives the same result, so each training step would drop the same values. Use the "
    "`key` that your function is given.",
)
def fixed_key(model, key):
    return fx.Seed(model, jax.random.key(0))


@functools.cache
def noisy():
    """It has the lesson's shapes, which are compiled already."""
    model = jt.Transformer.init(jt.TransformerConfig(96, 32, 2, 4, 64), jax.random.key(0))
    return jt.select(model, "blocks.1.mlp.dropout").set(nn.Dropout(0.2))


def repaired(answer, seed=0):
    return answer(noisy(), jax.random.key(seed))


def same_logits(one, other):
    first, second = one(jnp.arange(13)), other(jnp.arange(13))
    return first.shape == second.shape and jnp.allclose(first, second, atol=1e-6)


@exercise.rule("Return a model. Is a `return` missing?")
def is_a_model(answer):
    return isinstance(repaired(answer), nn.Layer)


@exercise.rule("Apart from the handler, return the `model` that your function is given.")
def is_the_same_model(answer):
    return same_logits(jt.inference(repaired(answer)), jt.inference(noisy()))


@exercise.rule("The model must run, and give the same result for the same key.")
def runs(answer):
    return same_logits(repaired(answer), repaired(answer))


@exercise.rule("The model must keep its dropout.")
def keeps_dropout(answer):
    return len(jt.select(repaired(answer), fx.Random, allow_empty=True)) == 1


@exercise.rule("Different keys must drop different values.")
def uses_the_key(answer):
    return not same_logits(repaired(answer, 1), repaired(answer, 2))
