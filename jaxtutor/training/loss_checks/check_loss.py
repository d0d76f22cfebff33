"""Runs all the checks of a loss function, and tells the training step what they found."""

import dataclasses
import functools
from typing import Any

import jax

from jaxtutor.data.batch_format import count_rows
from jaxtutor.nn.balance import has_balance_loss
from jaxtutor.nn.expert_dispatch import with_dense_experts
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.training.loss_checks import accumulation, statistics
from jaxtutor.training.loss_checks.loss_trace import LossTrace
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.objective import LossOutput, call_loss, next_token_loss
from jaxtutor.training.precision import cast_floats
from jaxtutor.training.step import TrainingStep


def check_loss(step: TrainingStep, batch: Any) -> TrainingStep:
    """Traces a step's loss function, and raises an error if it would train wrongly.

    Args:
        step: The step to check. Each array that its loss returns as a new statistic is moved to
            `step.arrays.state`.
        batch: The first batch. Only its shapes and dtypes are used.

    Returns:
        The step, with the names of the loss's metrics and the right way to weigh its microbatches.
    """
    arrays = step.arrays
    if step.loss is next_token_loss and runs_only_our_code(arrays.original):
        metric_names = ("balance",) if has_balance_loss(arrays.original) else ()
        return dataclasses.replace(step, metric_names=metric_names)

    def loss_output(model_arrays: ArraysByPath, microbatch: Any, key: jax.Array) -> LossOutput:
        microbatch = cast_floats(microbatch, step.dtype)
        model = with_dense_experts(step.model_for_loss(model_arrays))
        output, _ = call_loss(step.loss, model, microbatch, key, training=True)
        return output

    @functools.cache
    def trace_with_rows(rows: int) -> LossTrace:
        microbatch = batch if step.accumulate == 1 else _shapes_with_rows(batch, rows)
        return LossTrace(loss_output, arrays.get(arrays.places), microbatch)

    rows = count_rows(batch) // step.accumulate
    trace = trace_with_rows(rows)
    arrays.treat_as_state(statistics.returned_statistics(trace, arrays))
    statistics.refuse_written_parameters(trace, arrays)
    statistics.refuse_dropped_statistics(trace, arrays)
    checked_step = dataclasses.replace(step, metric_names=tuple(trace.result.metrics))
    if step.accumulate == 1:
        return checked_step

    if statistics.updates_running_statistics(trace, arrays):
        accumulation.refuse_mixed_rows(step.accumulate)
    weighs_by_scored = accumulation.check_accumulation(trace_with_rows, rows, step.accumulate)
    return dataclasses.replace(checked_step, weighs_by_scored=weighs_by_scored)


def _shapes_with_rows(batch: Any, rows: int) -> Any:
    """Returns the shapes and dtypes that a batch would have with another number of rows."""

    def resized(array: Any) -> jax.ShapeDtypeStruct:
        shape = (rows, *array.shape[1:]) if array.ndim else ()
        return jax.ShapeDtypeStruct(shape, array.dtype)

    return jax.tree.map(resized, batch)
