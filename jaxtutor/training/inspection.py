"""Fits a step to its loss function, or refuses the loss, before the first step."""

import dataclasses
from typing import Any

import jax

from jaxtutor.data.batches import rows_of
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.training import accumulation, statistics
from jaxtutor.training.loss_trace import LossTrace
from jaxtutor.training.model_arrays import Arrays
from jaxtutor.training.objective import Score, next_token_loss, score
from jaxtutor.training.step import Recipe


def fitted_to_its_loss(recipe: Recipe, batch: Any) -> Recipe:
    """The recipe with the loss's metrics, and with the statistics that it returns as state."""
    parts, accumulate = recipe.parts, recipe.accumulate
    if recipe.loss is next_token_loss and runs_only_our_code(parts.original):
        return recipe
    rows = rows_of(batch) // accumulate
    traces: dict[int, LossTrace] = {}

    def scored(arrays: Arrays, piece: Any, key: jax.Array) -> Score:
        piece = jax.tree.map(recipe.cast, piece)
        return score(recipe.loss, recipe.model(arrays), piece, key, training=True)[0]

    def trace_for(size: int) -> LossTrace:
        if size not in traces:
            piece = batch if accumulate == 1 else _with_rows(batch, size)
            traces[size] = LossTrace(scored, parts.arrays(list(parts.places)), piece)
        return traces[size]

    trace = trace_for(rows)
    parts.treat_as_state(statistics.returned_statistics(trace, parts))
    statistics.refuse_written_parameters(trace, parts)
    statistics.refuse_dropped_statistics(trace, parts)
    recipe = dataclasses.replace(recipe, metrics=tuple(trace.result.metrics))
    if accumulate == 1:
        return recipe
    if statistics.updated_statistics(trace, parts):
        accumulation.refuse_mixed_rows(accumulate)
    by_scored = accumulation.weighs_by_scored(trace_for, rows, accumulate)
    return dataclasses.replace(recipe, weighs_by_scored=by_scored)


def _with_rows(batch: Any, rows: int) -> Any:
    def resized(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((rows, *array.shape[1:]) if array.ndim else (), array.dtype)

    return jax.tree.map(resized, batch)
