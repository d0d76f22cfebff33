"""Says where a step's NaN came from."""

from typing import Any

import jax
import numpy as np

from jaxtutor.surgery.nans import find_nan
from jaxtutor.training.model_arrays import Arrays
from jaxtutor.training.objective import handled
from jaxtutor.training.step import Recipe, Report

_ADVICE = "If the loss was rising, lower the learning rate."


def bad_loss(recipe: Recipe, arrays: Arrays, batch: Any, key: jax.Array) -> str:
    """Runs the step's forward pass again, and watches every layer."""
    pieces, keys = recipe.pieces(batch, key)
    model = recipe.model(arrays)
    for index, piece_key in enumerate(keys):
        piece = jax.tree.map(lambda it, index=index: it[index], pieces)
        layer, loss_key = handled(model, recipe.loss, piece_key, training=True)
        if (fault := find_nan(layer, piece, loss_key)) is None:
            continue
        if fault.path is None:
            return f"The batch already holds {fault.kind}. {_ADVICE}"
        if "(Loss)" not in fault.message:
            return f"{fault.message} {_ADVICE}"
        weights = f" These hold NaN or inf: {', '.join(fault.weights[:5])}." * bool(fault.weights)
        return f"No layer produces {fault.kind}: the loss function does.{weights} {_ADVICE}"
    return "It was finite when the step was run again, layer by layer. Lower the learning rate."


def bad_update(recipe: Recipe, report: Report) -> str:
    def culprits(norms: Any) -> list[str]:
        return [recipe.parts.params[index] for index in np.flatnonzero(~np.isfinite(norms))]

    if paths := culprits(report.gradient_norms):
        # A gradient flows backwards, so the last weight that it spoils is nearest to the cause.
        earlier = f", as is that of {len(paths) - 1} before it" * (len(paths) > 1)
        return (
            f"The gradient of {paths[-1]} is NaN or too large{earlier}. Look there and just after "
            "it for a sqrt, log, norm or division at 0, or lower the learning rate."
        )
    return (
        f"The gradient is finite, but the optimiser's update to {culprits(report.update_norms)[0]} "
        "is not. Check its learning rate."
    )
