"""Sees, in a trace of the loss, what it does with other libraries' statistics and dropout."""

import math
from collections.abc import Mapping
from pathlib import PurePath

from jaxtutor.data.batches import rows_of
from jaxtutor.tracing.dataflow import Array, Operation
from jaxtutor.training.loss_trace import LossTrace
from jaxtutor.training.model_arrays import Parts
from jaxtutor.tree.arrays import is_inexact
from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.parameters import is_statistic
from jaxtutor.tree.shapes import type_text
from jaxtutor.tree.walk import Place

_LIBRARIES = {"flax", "haiku", "equinox", "penzai"}

_NO_CHANGE = ("convert_element_type", "copy", "stop_gradient")

_THE_WAY = """Return them under "state", in a tree like the model's:
  Linen:    return value, {"state": {**variables, **updates}}
  Equinox:  return value, {"state": (net, new_state)}
  Haiku:    return value, {"state": (params, new_state)}
The model must hold them too. To keep them as they are, run its layers in inference mode."""


def returned_statistics(trace: LossTrace, parts: Parts) -> list[str]:
    """The paths of the statistics that the loss returns with new values.

    In a plain dict nothing marks a statistic. There, a changed array is taken for a parameter only
    if it has a gradient, and its new value does not come from the batch.
    """
    with_gradient = trace.flow.sources("stop_gradient").get(trace.result.value, frozenset())
    paths = []
    for path, new in (trace.result.returned_state or {}).items():
        old = trace.arrays.get(parts.names.get(path))
        if old is None or (old.shape != new.shape and not parts.is_key(path)):
            given = type_text(new.shape, new.dtype)
            held = "nothing" if old is None else type_text(old.shape, old.dtype)
            raise ValueError(
                f'At {path or "its root"}, the "state" that the loss returns has {given}, and the '
                f"model has {held}. These are its new statistics. {_THE_WAY}"
            )
        place = parts.places[parts.names[path]]
        if _is_unchanged(trace, old, new):
            continue
        if is_statistic(place) or not is_inexact(old.dtype):
            paths.append(path)
        elif place.path in parts.params:
            is_parameter = _is_marked_as_parameter(place)
            if is_parameter is None:
                is_parameter = old in with_gradient and not trace.depends_on_batch(new)
            if not is_parameter:
                paths.append(path)
    return paths


def _is_unchanged(trace: LossTrace, old: Array, new: Array) -> bool:
    """Whether `new` is `old`, perhaps in another precision."""
    if new is old or trace.sources.get(new) != {old}:
        return new is old
    return all(operation.name in _NO_CHANGE for operation in trace.flow.needed_for([new]))


def _is_marked_as_parameter(place: Place) -> bool | None:
    """True in an NNX Param or under "params", False beside "params", and None if nothing says."""
    for above in (place, *place.ancestors()):
        if isinstance(above.node, variable_classes()):
            return True
        holder = above.parent.node if above.parent else None
        if isinstance(holder, Mapping) and "params" in holder:
            return bool(above.key == "params")
    return None


def refuse_written_parameters(trace: LossTrace, parts: Parts) -> None:
    """The optimiser's update would overwrite what a call writes into an NNX Param."""
    trained = set(parts.params)
    for path, new in trace.result.variables.items():
        if path in trained and not _is_unchanged(trace, trace.arrays[path], new):
            raise ValueError(
                f"The model writes to its parameter {path} as it runs, and training would lose "
                "that. Compute from the parameter without setting it, or constrain it in the "
                "optimiser, as with optax.keep_params_nonnegative()."
            )


def refuse_dropped_statistics(trace: LossTrace, parts: Parts) -> None:
    """A model must not come back with the running statistics that it started with."""
    kept = [new for path, new in trace.result.statistics.items() if path in parts.state]
    needed = set(trace.flow.needed_for(kept))
    if trace.result.returned_state is not None:  # then an update that the value needs is meant
        needed.update(trace.needed_for_value)
    dropped = [path for path, update in _updates(trace, parts) if update not in needed]
    if dropped:
        raise ValueError(
            f"The loss computes new running statistics, such as {dropped[0]}, and drops them. "
            f"The trained model would keep its old ones. {_THE_WAY}"
        )
    batch_norm = next(filter(None, map(_batch_norm_in, trace.needed_for_value)), None)
    if batch_norm and trace.result.returned_state is None and not _updates(trace, parts):
        raise ValueError(
            f"The loss runs {batch_norm} in training mode, but the model holds no batch_stats or "
            f"other running statistics for it, so they would be lost. {_THE_WAY} If it has none, "
            'return {"state": model}.'
        )


def updated_statistics(trace: LossTrace, parts: Parts) -> list[str]:
    return [path for path, _ in _updates(trace, parts)]


def _updates(trace: LossTrace, parts: Parts) -> list[tuple[str, Operation]]:
    """Where a statistic is mixed with something of its own size that comes from the batch."""
    paths = {
        array: path
        for path, array in trace.arrays.items()
        if is_statistic(parts.places[path]) and is_inexact(array.dtype)
    }
    # With one row, taking the running mean from the input looks just the same.
    has_rows = rows_of(trace.batch) > 1
    updates = []
    for operation in trace.flow.operations if paths else ():
        if operation.name not in (("add", "sub") if has_rows else ("add",)):
            continue
        size = math.prod(operation.outputs[0].shape)
        for ours, other in (operation.inputs, operation.inputs[::-1]):
            sources = trace.sources.get(ours, frozenset())
            if len(sources) == 1 and sources <= paths.keys() and trace.depends_on_batch(other):
                [statistic] = sources
                if size in _sizes_in_a_scan(statistic):
                    updates.append((paths[statistic], operation))
    return updates


def _sizes_in_a_scan(statistic: Array) -> list[int]:
    """Its size, and that of one layer's part if it holds those of several layers."""
    sizes = [math.prod(statistic.shape)]
    if len(statistic.shape) > 1:
        sizes.append(math.prod(statistic.shape[1:]))
    return sizes


def layer_in_training_mode(trace: LossTrace) -> str | None:
    """The name of a library's dropout or batch norm that the loss runs as in training."""
    for operation in trace.needed_for_value:
        if layer := _batch_norm_in(operation) or _dropout_in(operation):
            return layer
    return None


def _batch_norm_in(operation: Operation) -> str | None:
    """With its running statistics, a batch norm sums nothing."""
    return _called_by(operation, "batchnorm.") if operation.name == "reduce_sum" else None


def _dropout_in(operation: Operation) -> str | None:
    if operation.name != "random_bits":
        return None
    return _called_by(operation, "dropout") or _called_by(operation, "dot_product_attention")


def _called_by(operation: Operation, name: str) -> str | None:
    """The library's function, with this in its name, that asked for an operation."""
    for frame in operation.frames():
        libraries = _LIBRARIES.intersection(PurePath(frame.file_name).parts[-5:])
        if libraries and name in frame.function_name.lower():
            return f"{libraries.pop().title()}'s {frame.function_name.partition('.')[0]}"
    return None
