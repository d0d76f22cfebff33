"""Turns a model and a batch into one number, with the model's effects handled."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects import Stateful
from jaxtutor.effects.random import seeded
from jaxtutor.models.capture import Parcel, inference
from jaxtutor.models.transformer import only_logits
from jaxtutor.nn.basic import widened
from jaxtutor.tree.shapes import shape_text

LossFunction = Callable[..., Array]
"""`loss(model, batch)`. One that has a parameter named `key` is given a fresh one."""


def next_token_loss(model: Any, batch: dict[str, Array]) -> Array:
    """How surprised the model is by each scored token, given those before it, in nats."""
    inputs, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
    logits = widened(only_logits(model(inputs)))
    if logits.shape[:-1] != inputs.shape:
        raise ValueError(
            f"For tokens {shape_text(inputs)} the model gave {shape_text(logits)}, and not logits "
            "for each token. To train another kind of model, pass loss=."
        )
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    return jnp.where(batch["scored"], losses, 0).sum() / jnp.maximum(batch["scored"].sum(), 1)


class Loss(nn.Wrapper):
    """The handlers go around this, so the function may call the model as it likes."""

    function: LossFunction = nn.static()

    def __call__(self, batch: Any, key: Array) -> Array:
        takes_key = "key" in inspect.signature(self.function).parameters
        value = self.function(self.body, batch, **({"key": key} if takes_key else {}))
        if not isinstance(value, jax.Array) or value.shape:
            raise TypeError(
                f"The loss must be one number, computed with JAX, but is {shape_text(value)}. "
                "Return the mean over the batch, and nothing else."
            )
        return widened(value)


def handled(model: Any, loss: LossFunction, key: Array) -> tuple[Any, Array]:
    """A layer that takes a batch and the key returned here, and gives the loss and a new `Loss`."""
    model_key, loss_key = jax.random.split(key)
    return seeded(Stateful(Loss(model, loss)), model_key), loss_key


def score(loss: LossFunction, model: Any, batch: Any, key: Array) -> tuple[Array, Any]:
    """The loss, and the model with its new state."""
    layer, key = handled(model, loss, key)
    value, after = layer(batch, key)
    return value, after.body


Scorer = Callable[[Parcel, Any, int], Array]


def scorer(loss: LossFunction) -> Scorer:
    """A user's function may read globals that have since changed, so it is always traced anew."""
    return _our_scorer() if loss is next_token_loss else _new_scorer(loss)


def _new_scorer(loss: LossFunction) -> Scorer:
    @jax.jit
    def held_out_loss(model: Parcel, batch: Any, index: int) -> Array:
        return score(loss, inference(model.values()), batch, jax.random.key(index))[0]

    return held_out_loss


@functools.cache
def _our_scorer() -> Scorer:
    return _new_scorer(next_token_loss)


def mean_loss(compiled: Scorer, model: Any, batches: Iterable[tuple[Any, int]]) -> float:
    """Over batches that each come with the number of tokens or examples that they score."""
    parcel, total, count = Parcel.of(model), 0.0, 0
    for index, (batch, weight) in enumerate(batches):
        total, count = total + weight * float(compiled(parcel, batch, index)), count + weight
    if not count:
        raise ValueError("The validation data holds nothing to score.")
    return total / count
