"""Calls a loss function on a model and a batch, with the model's effects handled."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects import State
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.transformer.model import only_logits
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.rewrite import with_own_variables
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

LossFunction = Callable[..., Any]
"""`loss(model, batch)`, which gives a number or `(number, aux)`. See docs/training.md."""


def next_token_loss(model: Any, batch: dict[str, Array]) -> Array:
    """How surprised the model is by each scored token, given those before it, in nats."""
    inputs, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
    masks = [batch["padding_mask"][:, :-1]] if "padding_mask" in batch else []
    logits = at_least_float32(only_logits(model(inputs, *masks)))
    if logits.shape[:-1] != inputs.shape:
        raise ValueError(
            f"For tokens {shape_text(inputs)} the model gave {shape_text(logits)}, and not logits "
            "for each token. To train another kind of model, pass loss=."
        )
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    return jnp.where(batch["scored"], losses, 0).sum() / jnp.maximum(batch["scored"].sum(), 1)


class Score(NamedTuple):
    """What one call of a loss function gave."""

    value: Array
    weight: Array | None  # the "count" that the value is the mean over, if the function says
    metrics: dict[str, Array]
    variables: dict[str, Any]  # by path, the arrays in the variables that may change in place
    returned_state: dict[str, Any] | None  # by path, the arrays in `aux["state"]`

    @property
    def statistics(self) -> dict[str, Any]:
        return self.variables | (self.returned_state or {})


def takes(function: LossFunction, name: str) -> bool:
    return name in inspect.signature(function).parameters


class Loss(nn.Wrapper):
    """The handlers go around this, so the function may call the model as it likes."""

    function: LossFunction = nn.static()
    training: bool = nn.static()

    def __call__(self, batch: Any, key: Array) -> Score:
        offered = {"key": key, "training": self.training}
        if "training" in getattr(self.function, "keywords", ()):  # a partial has settled it
            del offered["training"]
        wanted = {name: value for name, value in offered.items() if takes(self.function, name)}
        copy = with_own_variables(self)  # NNX lets a variable change only in the trace that made it
        kinds = variable_classes()
        variables = [place for place in Place(copy.body).walk() if isinstance(place.node, kinds)]
        with locating_errors_in(copy, self):
            result = self.function(copy.body, batch, **wanted)

        value, aux = _value_and_aux(result)
        count, state = aux.pop("count", None), aux.pop("state", None)
        return Score(
            at_least_float32(value),
            None if count is None else _scalar("count", count),
            {name: _scalar(name, metric) for name, metric in aux.items()},
            _arrays_below(variables),
            None if state is None else _arrays_below([Place(state)]),
        )


def _value_and_aux(result: Any) -> tuple[Array, dict[str, Any]]:
    value, aux = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(value, jax.Array) or value.shape:
        raise TypeError(
            f"The loss must be one number, computed with JAX, but is {shape_text(value)}. "
            "Return the mean over the batch, or that and a dict of metrics."
        )
    if not (isinstance(aux, Mapping) and all(isinstance(name, str) for name in aux)):
        raise TypeError(
            f"Beside its value, a loss may return a dict by name, not {shape_text(aux)}. Write it "
            'as in `return value, {"accuracy": accuracy, "state": updated_model}`.'
        )
    return value, dict(aux)


def _scalar(name: str, value: Any) -> Array:
    is_number = is_array(value) or isinstance(value, int | float)
    if not is_number or jnp.shape(value) or jnp.iscomplexobj(value):
        raise TypeError(
            f"The loss returned {name!r} as {shape_text(value)}, but it must be one real number. "
            'Return a metric\'s mean over the batch. New statistics go under "state", in a tree '
            "like the model's."
        )
    return jnp.asarray(value, float)


def _arrays_below(places: list[Place]) -> dict[str, Any]:
    """By path. Our own State is left out, since its handler carries it."""
    return {
        place.path: place.node
        for top in places
        for place in top.walk()
        if is_array(place.node)
        if not any(isinstance(above.node, State) for above in place.ancestors())
    }


def handled(model: Any, loss: LossFunction, key: Array, *, training: bool) -> tuple[Any, Array]:
    """A layer that takes a batch and the key returned here, and gives a Score and a new `Loss`."""
    model_key, loss_key = jax.random.split(key)
    return with_effects_handled(Loss(model, loss, training), model_key, return_state=True), loss_key


def score(
    loss: LossFunction, model: Any, batch: Any, key: Array, *, training: bool
) -> tuple[Score, Any]:
    """What the loss gives, and the model with its new State."""
    layer, key = handled(model, loss, key, training=training)
    result, after = layer(batch, key)
    return result, after.body
