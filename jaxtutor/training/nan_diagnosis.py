"""Finds out where the NaN or inf in a training step came from, for the error message."""

import math
from typing import Any

import jax
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.surgery.nans import Fault, find_nan
from jaxtutor.training.compiled_steps import StepLog
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.objective import Loss, loss_as_layer
from jaxtutor.training.step import TrainingStep
from jaxtutor.tree.walk import Place

_ADVICE = "If the loss was rising, lower the learning rate."
_MOST_WEIGHTS_NAMED = 5


def explain_bad_loss(step: TrainingStep, arrays: ArraysByPath, batch: Any, key: Array) -> str:
    """Runs a failed step's forward pass again, and says which layer first produced NaN or inf.

    Args:
        step: The step whose loss was not finite.
        arrays: All the model's arrays, as they were in that step.
        batch: That step's batch.
        key: That step's random key.
    """
    try:
        return _search_layers(step, arrays, batch, key)
    except Exception as error:
        return f"The search for the layer at fault failed: {error!r}"


def _search_layers(step: TrainingStep, arrays: ArraysByPath, batch: Any, key: Array) -> str:
    microbatches, keys = step.microbatches(batch, key)
    model = step.model_for_loss(arrays)
    for index, microbatch_key in enumerate(keys):
        microbatch = jax.tree.map(lambda array, index=index: array[index], microbatches)
        layer, loss_key = loss_as_layer(step.loss, model, microbatch_key, training=True)
        fault = find_nan(layer, microbatch, loss_key)
        if fault is not None:
            return f"{_describe(fault, layer)} {_ADVICE}"
    return "It was finite when the step was run again, layer by layer. Lower the learning rate."


def _describe(fault: Fault, layer: nn.Wrapper) -> str:
    """Says whether a fault is in the batch, in a layer of the model, or in the loss function."""
    if fault.path is None:
        return f"The batch already holds {fault.kind}."
    loss_place = next(place for place in Place(layer).chain() if isinstance(place.node, Loss))
    if fault.path != loss_place.path:
        return fault.message
    description = f"No layer produces {fault.kind}: the loss function does."
    if fault.weights:
        description += f" These hold NaN or inf: {', '.join(fault.weights[:_MOST_WEIGHTS_NAMED])}."
    return description


def explain_bad_update(step: TrainingStep, log: StepLog) -> str:
    """Says whether the gradient or the optimiser made an update NaN or inf, and at which weight."""
    bad_gradients = _paths_not_finite(step, log.gradient_norms)
    if not bad_gradients:
        path = _paths_not_finite(step, log.update_norms)[0]
        return (
            f"The gradient is finite, but the optimiser's update to {path} is not. Check its "
            "learning rate."
        )
    # A gradient flows backwards, so the last weight that it spoils is nearest to the cause.
    *earlier, last = bad_gradients
    others = f", as is that of {len(earlier)} before it" if earlier else ""
    return (
        f"The gradient of {last} is NaN or too large{others}. Look there and just after it for a "
        "sqrt, log, norm or division at 0, or lower the learning rate."
    )


def _paths_not_finite(step: TrainingStep, norms: Float[Array, " param"]) -> list[str]:
    paths_and_norms = zip(step.arrays.params, norms.tolist(), strict=True)
    return [path for path, norm in paths_and_norms if not math.isfinite(norm)]
