"""Builds the default optimiser, and lets a step call every optimiser in the same way."""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxtutor.nn.stack import stacks_above
from jaxtutor.training.model_arrays import ArraysByPath, ModelArrays
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.interop.training import is_bias_or_norm_weight
from jaxtutor.tree.walk import Place

_BASE_RATE = 3e-3
_BASE_WIDTH = 128  # the widest transformer that gets all of the base rate
_MOST_WARMUP_STEPS = 100


def peak_learning_rate(
    learning_rate: float | None, optimizer: optax.GradientTransformation | None, model: Any
) -> float | None:
    """Checks these two arguments of `jt.train`, and returns the default optimiser's peak rate.

    The result is None if the user gave an optimiser, since that has a rate of its own.
    """
    if optimizer is not None:
        if not hasattr(optimizer, "update"):
            raise TypeError(f"optimizer must be one such as optax.adamw(1e-3), not {optimizer!r}.")
        if learning_rate is not None:
            raise ValueError("learning_rate is for the default optimiser. Yours has its own.")
        return None
    if learning_rate is None:
        return _default_rate(model)
    is_number = not (callable(learning_rate) or isinstance(learning_rate, str))
    if not (is_number and 0 < learning_rate < math.inf):
        raise ValueError(
            f"learning_rate must be a number above 0, not {learning_rate!r}. For a schedule of "
            "your own, pass optimizer=optax.adamw(schedule)."
        )
    return float(learning_rate)


def _default_rate(model: Any) -> float:
    transformer = find_transformer(model)
    if transformer is None:
        return _BASE_RATE
    # In a wider model each unit has more inputs, and the updates to all of them add up.
    return _BASE_RATE * min(1, _BASE_WIDTH / transformer.config.width)


def choose_optimizer(
    optimizer: optax.GradientTransformation | None,
    peak_rate: float | None,
    steps: int,
    arrays: ModelArrays,
) -> optax.GradientTransformationExtraArgs:
    """Returns the user's optimiser, or else the default one. Either accepts `extra_arguments`.

    Args:
        optimizer: The user's optimiser, or None.
        peak_rate: The result of `peak_learning_rate`.
        steps: The length of the run, which the default schedule spans.
        arrays: The model's arrays, of which the default optimiser decays only the matrices.
    """
    if peak_rate is not None:
        return _default_optimizer(peak_rate, steps, arrays)
    assert optimizer is not None
    return _accepting_extra_arguments(optimizer)


def _default_optimizer(
    peak_rate: float, steps: int, arrays: ModelArrays
) -> optax.GradientTransformationExtraArgs:
    schedule = optax.warmup_cosine_decay_schedule(
        init_value=peak_rate / 10,
        peak_value=peak_rate,
        warmup_steps=min(_MOST_WARMUP_STEPS, steps // 10),
        decay_steps=steps,
        end_value=peak_rate / 10,
    )

    def which_to_decay(params: ArraysByPath) -> dict[str, bool]:
        return {path: _is_matrix(arrays.places[path]) for path in params}

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule, b2=0.99, weight_decay=0.1, mask=which_to_decay),
    )


def _is_matrix(place: Place) -> bool:
    # Each Stack above a weight adds a first axis, with one entry for each layer.
    shape_in_one_layer = place.node.shape[len(stacks_above(place)) :]
    long_axes = [size for size in shape_in_one_layer if size > 1]
    return len(long_axes) >= 2 and not is_bias_or_norm_weight(place)


def extra_arguments(
    loss: ArrayLike, gradient: ArraysByPath, loss_at: Callable[[ArraysByPath], Array]
) -> dict[str, Any]:
    """Returns the keyword arguments that optax's line searches and second-order methods need.

    Args:
        loss: The loss at the current parameters.
        gradient: The gradient of that loss.
        loss_at: Computes the loss on the same batch at other parameters.
    """

    # A line search passes `value_fn` each keyword argument that it does not use itself.
    def value_fn(params: ArraysByPath, obj_fn: object = None) -> Array:
        return loss_at(params)

    return {"value": loss, "grad": gradient, "obj_fn": loss_at, "value_fn": value_fn}


def _accepting_extra_arguments(
    optimizer: optax.GradientTransformation,
) -> optax.GradientTransformationExtraArgs:
    """Wraps an optimiser so that it is given only the extra arguments that it can take.

    `optax.with_extra_args_support` decides this by the optimiser's class, which is not reliable.
    `optax.contrib.sam` has the class that takes them, and refuses them. `optax.MultiSteps` has
    another class, and passes them on to an optimiser that may need them.
    """
    parameters = inspect.signature(optimizer.update).parameters
    takes_any_keyword = any(
        parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in parameters.values()
    )

    def update(gradient: Any, state: Any, params: Any = None, **extras: Any) -> Any:
        if not takes_any_keyword:
            wanted = {name: value for name, value in extras.items() if name in parameters}
            return optimizer.update(gradient, state, params, **wanted)
        try:
            return optimizer.update(gradient, state, params, **extras)
        except TypeError:
            # A wrapper such as `optax.chain` may have passed them on to an optimiser that takes
            # none. If leaving them out does not help, the first error is the one to report.
            with contextlib.suppress(Exception):
                return optimizer.update(gradient, state, params)
            raise

    return optax.GradientTransformationExtraArgs(optimizer.init, update)
