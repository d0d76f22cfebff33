"""The default loss function, and the code that calls any loss function on a model and a batch."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.effects import State
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.balance import has_balance_loss
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.transformer.model import only_logits
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.interop.training import mutable_variables
from jaxtutor.tree.rewrite import with_own_variables
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

LossFunction = Callable[..., Any]
"""A function `loss(model, batch)` that returns a number or `(number, aux)`, as in `jt.train`."""

BALANCE_COEFFICIENT = 0.01
"""How much the default loss weighs a mixture of experts' balance loss."""


def next_token_loss(
    model: Any,
    batch: dict[str, Array],
    cross_entropy: Callable[..., Array] = optax.softmax_cross_entropy_with_integer_labels,
    training: bool = False,
) -> Any:
    """Returns the mean cross-entropy of each token given the tokens before it, in nats.

    In training, a model with a mixture of experts also pays `BALANCE_COEFFICIENT` times its balance
    loss. The result is then that sum, together with the metric "balance".

    Args:
        model: Takes token ids, and returns logits for the token after each.
        batch: Holds "tokens" of shape [batch, seq + 1], and a mask "scored" of shape [batch, seq]
            that marks the predictions to count. It may also hold a "padding_mask".
        cross_entropy: Takes the logits and the targets, and returns the loss of each target.
        training: Whether this is a training step, and not an evaluation.
    """
    adds_balance = training and has_balance_loss(model)
    if adds_balance:
        model = nn.BalanceLoss(model, scored=batch["scored"])
    inputs = batch["tokens"][:, :-1]  # [batch, seq]
    targets = batch["tokens"][:, 1:]  # [batch, seq], the token after each input
    if "padding_mask" in batch:
        output = model(inputs, batch["padding_mask"][:, :-1])
    else:
        output = model(inputs)
    if adds_balance:
        output, balance = output
    logits = at_least_float32(only_logits(output))  # [batch, seq, vocab]
    _check_logits(logits, inputs)

    losses = cross_entropy(logits, targets)  # [batch, seq]
    total = jnp.where(batch["scored"], losses, 0).sum()
    count = jnp.maximum(batch["scored"].sum(), 1)
    if adds_balance:
        return total / count + BALANCE_COEFFICIENT * balance, {"balance": balance}
    return total / count


class LossOutput(NamedTuple):
    """Everything that one call of a loss function produced.

    Attributes:
        value: The loss.
        mean_over: The number of things that the loss is the mean over, if the function returned
            that as `aux["count"]`.
        metrics: The other numbers that the function returned, by name.
        variables: The arrays in the model's mutable variables after the call. A Flax NNX model has
            such variables.
        returned_state: The arrays in `aux["state"]`, if the function returned that.
    """

    value: Array
    mean_over: Array | None
    metrics: dict[str, Array]
    variables: ArraysByPath
    returned_state: ArraysByPath | None

    @property
    def statistics(self) -> ArraysByPath:
        """All the arrays to which the call may have given new values."""
        return self.variables | (self.returned_state or {})


def call_loss(
    loss: LossFunction, model: Any, batch: Any, key: Array, *, training: bool
) -> tuple[LossOutput, Any]:
    """Calls a loss function, with the model's effects handled.

    Args:
        loss: The loss function.
        model: Any pytree.
        batch: A pytree of arrays.
        key: The source of all randomness, both in the model and in the loss function.
        training: False in an evaluation. The function gets it if it has a parameter of this name.

    Returns:
        What the function produced, and the model with the new values of its `fx.State`.
    """
    layer, loss_key = loss_as_layer(loss, model, key, training=training)
    output, layer_afterwards = layer(batch, loss_key)
    return output, layer_afterwards.body


def loss_as_layer(
    loss: LossFunction, model: Any, key: Array, *, training: bool
) -> tuple[nn.Wrapper, Array]:
    """Returns a `Loss` inside the handlers that its model needs, and the key to call it with."""
    model_key, loss_key = jax.random.split(key)
    layer = with_effects_handled(Loss(model, loss, training), model_key, return_state=True)
    return layer, loss_key


class Loss(nn.Wrapper):
    """A layer whose body is a model, and which calls a loss function on that model.

    Handlers can only go around a layer. With the handlers around this one, the loss function may
    call the model in any way, and any number of times.
    """

    function: LossFunction = nn.static()
    training: bool = nn.static()

    def __call__(self, batch: Any, key: Array) -> LossOutput:
        # Flax NNX lets a variable change only inside the trace that made it.
        copy = with_own_variables(self)
        variables = mutable_variables(copy.body)
        with locating_errors_in(copy, self):
            result = self.function(copy.body, batch, **self._optional_arguments(key))

        value, aux = _value_and_aux(result)
        count = aux.pop("count", None)
        state = aux.pop("state", None)
        return LossOutput(
            value=at_least_float32(value),
            mean_over=None if count is None else _as_scalar("count", count),
            metrics={name: _as_scalar(name, metric) for name, metric in aux.items()},
            variables=_arrays_below(variables),
            returned_state=None if state is None else _arrays_below([Place(state)]),
        )

    def _optional_arguments(self, key: Array) -> dict[str, Array | bool]:
        """Returns `key` and `training` by name, each only if the function has such a parameter."""
        arguments: dict[str, Array | bool] = {}
        if has_parameter(self.function, "key"):
            arguments["key"] = key
        is_set_by_partial = "training" in getattr(self.function, "keywords", ())
        if has_parameter(self.function, "training") and not is_set_by_partial:
            arguments["training"] = self.training
        return arguments


def has_parameter(function: LossFunction, name: str) -> bool:
    """Returns whether a function's signature has a parameter with this name."""
    return name in inspect.signature(function).parameters


def _arrays_below(roots: list[Place]) -> ArraysByPath:
    """Returns the arrays below some places, apart from those that a `Stateful` handler carries."""
    arrays = {}
    for root in roots:
        for place in root.arrays():
            if not any(isinstance(ancestor.node, State) for ancestor in place.ancestors()):
                arrays[place.path] = place.node
    return arrays


def _check_logits(logits: Array, inputs: Array) -> None:
    if logits.shape[:-1] != inputs.shape:
        raise ValueError(
            f"For tokens {shape_text(inputs)} the model gave {shape_text(logits)}, and not logits "
            "for each token. To train another kind of model, pass loss=."
        )


def _value_and_aux(result: object) -> tuple[Array, dict[str, Any]]:
    """Checks what a loss function returned, and splits it into the loss and a dict."""
    if isinstance(result, tuple) and len(result) == 2:
        value, aux = result
    else:
        value, aux = result, {}
    if not isinstance(value, jax.Array) or value.shape != ():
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


def _as_scalar(name: str, value: Any) -> Float[Array, ""]:
    is_number = is_array(value) or isinstance(value, int | float)
    if not is_number or jnp.shape(value) != () or jnp.iscomplexobj(value):
        raise TypeError(
            f"The loss returned {name!r} as {shape_text(value)}, but it must be one real number. "
            'Return a metric\'s mean over the batch. New statistics go under "state", in a tree '
            "like the model's."
        )
    return jnp.asarray(value, float)
