"""Lets a run resume from a checkpoint of format 1.

Format 1 trained some statistics as if they were weights: the running statistics of Equinox and
Haiku, and the arrays of an NNX model that are in no variable. A resumed run treats them as state.
"""

import hashlib
from typing import Any, NamedTuple

import jax
import optax

from jaxtutor.training.checkpoints.record import CheckpointRecord, array_name
from jaxtutor.training.checkpoints.run_description import RunDescription
from jaxtutor.training.checkpoints.trace_digests import without_addresses
from jaxtutor.training.model_arrays import ArraysByPath, ModelArrays
from jaxtutor.training.optimizer import extra_arguments
from jaxtutor.training.step import TrainingStep


class TrainedStatistics(NamedTuple):
    """The statistics that a run of format 1 trained as weights."""

    paths: list[str]
    optimizer_arrays: list[str]  # the names of the arrays that the optimiser kept for them


def upgrade_record(record: CheckpointRecord, arrays: ModelArrays) -> TrainedStatistics:
    """Changes a record of format 1 into the current form, in place. Leaves a newer one alone."""
    if record["version"] != 1:
        return TrainedStatistics([], [])
    record["metrics"] = {}
    record["validation_metrics"] = {}

    names = record["arrays"]
    paths = [path for path in arrays.state + arrays.fixed if array_name("params", path) in names]
    for path in paths:
        names[names.index(array_name("params", path))] = array_name("state", path)
    optimizer_arrays = [
        name
        for name in names
        if name.startswith("['optimizer']") and any(f"[{path!r}]" in name for path in paths)
    ]
    return TrainedStatistics(paths, optimizer_arrays)


def optimizer_setting(
    saved: RunDescription, step: TrainingStep, trained: TrainedStatistics
) -> dict[str, str]:
    """Describes the current optimiser as format 1 did, so that it can be compared with the saved.

    The result is empty unless the checkpoint is of format 1, and from the same JAX and optax.
    """
    name = f"the optimiser's program (JAX {jax.__version__}, optax {optax.__version__})"
    if name not in saved.optional or saved.programs:
        return {}

    def first_update(params: ArraysByPath) -> Any:
        state = step.optimizer.init(params)
        extras = extra_arguments(0.0, params, loss_at=lambda tree: optax.tree.norm(tree))
        return step.optimizer.update(params, state, params, **extras)

    weights = step.state_factory.abstract.weights
    params = weights.params | {path: weights.state[path] for path in trained.paths}
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), params)
    program = jax.make_jaxpr(first_update)(shapes)
    text = without_addresses(f"{program} {program.consts}")
    return {name: hashlib.sha256(text.encode()).hexdigest()[:8]}
