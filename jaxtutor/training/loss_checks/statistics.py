"""Checks what a loss function does with running statistics, and with other libraries' dropout.

A statistic is an array that a model updates as it runs, such as a batch norm's running mean. The
optimiser must not train it, and the trainer must keep its new value.
"""

import math
from typing import NamedTuple

from jaxtutor.data.batch_format import count_rows
from jaxtutor.tracing.dataflow import Array, Operation
from jaxtutor.tracing.jax_internals import primitive_names
from jaxtutor.training.loss_checks.loss_trace import LossTrace
from jaxtutor.training.model_arrays import ModelArrays
from jaxtutor.tree.arrays import is_inexact, is_prng_key
from jaxtutor.tree.interop.training import (
    HOW_TO_RETURN_STATISTICS,
    batch_norm_among,
    dropout_among,
    is_marked_as_parameter,
)
from jaxtutor.tree.parameters import is_statistic
from jaxtutor.tree.shapes import type_text


class _StatisticUpdate(NamedTuple):
    """An operation that mixes a statistic with a value from the batch."""

    path: str
    operation: Operation


def returned_statistics(trace: LossTrace, arrays: ModelArrays) -> list[str]:
    """Returns the paths of the statistics that the loss returns with new values, under "state".

    In a plain dict, nothing marks an array as a statistic. There, a changed array counts as a
    parameter only if it has a gradient, and its new value does not come from the batch.
    """
    sources = trace.flow.sources(not_through=primitive_names.STOP_GRADIENT)
    with_gradient = sources.get(trace.result.value, frozenset())
    paths = []
    for path, new in (trace.result.returned_state or {}).items():
        old = _matching_input(trace, arrays, path, new)
        if _is_unchanged(trace, old, new):
            continue
        place = arrays.places[arrays.first_paths[path]]
        if is_statistic(place) or not is_inexact(old.dtype):
            paths.append(path)
        elif place.path in arrays.params:
            is_parameter = is_marked_as_parameter(place)
            if is_parameter is None:
                is_parameter = old in with_gradient and not trace.depends_on_batch(new)
            if not is_parameter:
                paths.append(path)
    return paths


def _matching_input(trace: LossTrace, arrays: ModelArrays, path: str, new: Array) -> Array:
    """Returns the model's array at a path of the returned state. Its shape must be the same."""
    in_model = "nothing"
    if path in arrays.first_paths:
        first_path = arrays.first_paths[path]
        old = trace.arrays[first_path]
        # A key enters the trace as its integers, which have one more axis.
        if old.shape == new.shape or is_prng_key(arrays.places[first_path].node):
            return old
        in_model = type_text(old.shape, old.dtype)
    returned = type_text(new.shape, new.dtype)
    raise ValueError(
        f'At {path or "its root"}, the "state" that the loss returns has {returned}, and the '
        f"model has {in_model}. These are its new statistics. {HOW_TO_RETURN_STATISTICS}"
    )


def _is_unchanged(trace: LossTrace, old: Array, new: Array) -> bool:
    """Returns whether `new` has the value of `old`, perhaps in another precision."""
    if new is old:
        return True
    if trace.sources_of(new) != {old}:
        return False
    operations = trace.flow.needed_for([new])
    return all(operation.name in primitive_names.VALUE_PRESERVING for operation in operations)


def refuse_written_parameters(trace: LossTrace, arrays: ModelArrays) -> None:
    """Refuses a model that writes to its own parameter, since the update would overwrite that."""
    trained = set(arrays.params)
    for path, new in trace.result.variables.items():
        if path in trained and not _is_unchanged(trace, trace.arrays[path], new):
            raise ValueError(
                f"The model writes to its parameter {path} as it runs, and training would lose "
                "that. Compute from the parameter without setting it, or constrain it in the "
                "optimiser, as with optax.keep_params_nonnegative()."
            )


def refuse_dropped_statistics(trace: LossTrace, arrays: ModelArrays) -> None:
    """Refuses a loss that computes new running statistics and does not return them."""
    returns_state = trace.result.returned_state is not None
    kept = [new for path, new in trace.result.statistics.items() if path in arrays.state]
    used_operations = set(trace.flow.needed_for(kept))
    if returns_state:
        # This loss does keep statistics. So an update that only its value uses is intended.
        used_operations.update(trace.needed_for_value)

    updates = _statistic_updates(trace, arrays)
    for update in updates:
        if update.operation not in used_operations:
            raise ValueError(
                f"The loss computes new running statistics, such as {update.path}, and drops them. "
                f"The trained model would keep its old ones. {HOW_TO_RETURN_STATISTICS}"
            )
    if returns_state or updates:
        return
    for operation in trace.needed_for_value:
        if batch_norm := _batch_norm_in_training_mode(operation):
            raise ValueError(
                f"The loss runs {batch_norm} in training mode, but the model holds no batch_stats "
                "or other running statistics for it, so they would be lost. "
                f'{HOW_TO_RETURN_STATISTICS} If it has none, return {{"state": model}}.'
            )


def updates_running_statistics(trace: LossTrace, arrays: ModelArrays) -> bool:
    """Returns whether the loss computes a new value for any running statistic from the batch."""
    return bool(_statistic_updates(trace, arrays))


def _statistic_updates(trace: LossTrace, arrays: ModelArrays) -> list[_StatisticUpdate]:
    """Finds each sum of a statistic and a value of the same size that comes from the batch."""
    statistic_paths = {
        array: path
        for path, array in trace.arrays.items()
        if is_statistic(arrays.places[path]) and is_inexact(array.dtype)
    }
    if not statistic_paths:
        return []
    mixing_operations = [primitive_names.ADD]
    # With one row, subtracting the running mean from the input would look just like an update.
    if count_rows(trace.batch) > 1:
        mixing_operations.append(primitive_names.SUBTRACT)

    updates = []
    for operation in trace.flow.operations:
        if operation.name not in mixing_operations:
            continue
        size = math.prod(operation.outputs[0].shape)
        left, right = operation.inputs
        for operand, other_operand in [(left, right), (right, left)]:
            sources = trace.sources_of(operand)
            if len(sources) != 1 or not trace.depends_on_batch(other_operand):
                continue
            [source] = sources
            if source in statistic_paths and size in _possible_sizes(source):
                updates.append(_StatisticUpdate(statistic_paths[source], operation))
    return updates


def _possible_sizes(statistic: Array) -> list[int]:
    """Returns a statistic's size, and the size of one layer's part if a scan goes through it."""
    sizes = [math.prod(statistic.shape)]
    if len(statistic.shape) > 1:
        sizes.append(math.prod(statistic.shape[1:]))
    return sizes


def layer_in_training_mode(trace: LossTrace) -> str | None:
    """Returns the name of a library's dropout or batch norm that the loss runs as in training."""
    for operation in trace.needed_for_value:
        layer = _batch_norm_in_training_mode(operation) or _dropout_in_training_mode(operation)
        if layer:
            return layer
    return None


def _batch_norm_in_training_mode(operation: Operation) -> str | None:
    # In inference mode a batch norm uses its running statistics, and so it sums nothing.
    is_sum = operation.name == primitive_names.REDUCE_SUM
    return batch_norm_among(operation.frames()) if is_sum else None


def _dropout_in_training_mode(operation: Operation) -> str | None:
    is_random_draw = operation.name == primitive_names.RANDOM_BITS
    return dropout_among(operation.frames()) if is_random_draw else None
