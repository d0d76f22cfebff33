"""Starts a run from its latest checkpoint, after checking that the checkpoint belongs to it."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.data.batches import DataPosition
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.training.checkpoints import format_1, starting_values, trace_digests
from jaxtutor.training.checkpoints.history import restore_history
from jaxtutor.training.checkpoints.record import CheckpointRecord, array_name
from jaxtutor.training.checkpoints.run_description import (
    BatchShapes,
    ProgramDigests,
    RunDescription,
    StartingValues,
    changed_settings,
    describe_settings,
    refuse_changes,
)
from jaxtutor.training.checkpoints.saving import arrays_to_save
from jaxtutor.training.checkpoints.storage import CheckpointFolder
from jaxtutor.training.display.status import TrainingStatus
from jaxtutor.training.objective import next_token_loss
from jaxtutor.training.step import TrainingStep
from jaxtutor.training.train_state import TrainState, Weights
from jaxtutor.tree.partition import partition
from jaxtutor.tree.sharding import checksum

_Program = Literal["loss", "optimizer"]
_PROGRAM_NAMES: dict[_Program, str] = {
    "loss": "the loss's program, which includes the model's own code and any constants,",
    "optimizer": "the optimiser's program",
}
_NO_LOSS_GIVEN = str(None)  # the stored setting of a run that uses the default loss
# The relative difference that rounding can make to a starting value.
_TOLERANCE_OF_FLOAT32_ON_CPU = 1e-4
_TOLERANCE_ELSEWHERE = 2e-2


class DifferentWeightsError(ValueError):
    """A run was resumed with a model whose weights are neither the run's first nor its latest."""


class RunStart(NamedTuple):
    """Holds the point at which a call of `jt.train` starts, and the description of its run."""

    state: TrainState
    position: DataPosition
    description: RunDescription


class Resumer:
    """Compares a call of `jt.train` with the latest checkpoint, and restores that if they match."""

    def __init__(
        self,
        step: TrainingStep,
        folder: CheckpointFolder,
        first_batch: Any,
        has_users_optimizer: bool,
    ) -> None:
        self._step = step
        self._arrays = step.arrays
        self._folder = folder
        self._first_batch = first_batch
        self._has_users_optimizer = has_users_optimizer
        # With the default loss and only our layers, the model's settings say all that is computed.
        has_default_loss = step.loss is next_token_loss
        self._has_users_code = not (has_default_loss and runs_only_our_code(step.arrays.original))

    def start(
        self, arguments: dict[str, object], status: TrainingStatus, accepts_any_weights: bool
    ) -> RunStart:
        """Restores the latest checkpoint, or starts a new run if there is none.

        Args:
            arguments: The result of `arguments_to_compare`.
            status: The new run's status. The checkpoint's history is put into it.
            accepts_any_weights: Whether to resume even if the model's weights are not the run's.
        """
        record = self._folder.latest_record()
        if record is None:
            return self._start_new_run(arguments)

        arrays = self._arrays
        trained_statistics = format_1.upgrade_record(record, arrays)
        arrays.treat_as_state([path for path in arrays.fixed if _has_saved_state(record, path)])

        saved = RunDescription.from_json(record["description"])
        saved.forget_checksums_of(arrays.state)  # an earlier loss may have left some of it fixed
        current = describe_settings(arrays, arguments)
        if self._has_users_optimizer:
            current.optional |= format_1.optimizer_setting(saved, self._step, trained_statistics)
        weights = arrays.get(arrays.params + trained_statistics.paths)
        has_first_weights = starting_values.are_first_weights(weights, saved.start)

        loss_renaming = self._check_settings(saved, current)
        current.programs = self._program_digests(saved.programs.get("batch", []))
        self._check_programs(saved, current, has_first_weights, loss_renaming)

        self._restore_history(record, status)
        state = self._restore_state(record, trained_statistics.optimizer_arrays)
        if not (has_first_weights or accepts_any_weights):
            self._check_has_latest_weights(state)

        current.start = saved.start
        if has_first_weights and "sketch" not in saved.start:  # format 1 had only the checksum
            current.start = self._starting_values()
        return RunStart(state, record["position"], current)

    def _start_new_run(self, arguments: dict[str, object]) -> RunStart:
        programs = self._program_digests(_shapes_of(self._first_batch))
        start = self._starting_values()
        description = describe_settings(self._arrays, arguments)
        description.programs = programs
        description.start = start
        return RunStart(self._step.state_factory.create(), DataPosition(), description)

    # Describing this run.

    def _program_digests(self, shapes: BatchShapes) -> ProgramDigests:
        """Returns the digests of the optimiser, and of the loss on a batch of these shapes."""
        batch_arrays, batch_skeleton = partition(self._first_batch)
        if len(shapes) != len(batch_arrays):
            shapes = _shapes_of(self._first_batch)
        digests = ProgramDigests(libraries=trace_digests.library_versions(), batch=shapes)
        if self._has_users_code:
            abstract_arrays = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in shapes]
            batch = batch_skeleton.combine(abstract_arrays)
            digests["loss"] = trace_digests.loss_digest(self._step, batch)
        if self._has_users_optimizer:
            digests["optimizer"] = trace_digests.optimizer_digest(self._step)
        return digests

    def _starting_values(self) -> StartingValues:
        of_weights = starting_values.describe_weights(self._arrays.get(self._arrays.params))
        return of_weights | self._values_of_programs(with_loss=True)

    def _values_of_programs(self, with_loss: bool) -> StartingValues:
        """Runs the loss and the optimiser once, if they hold any code of the user's."""
        step = self._step
        conditions = (checksum(self._first_batch), step.accumulate, step.dtype, step.kernel)
        values = StartingValues(conditions=", ".join(map(str, conditions)))
        if self._has_users_code and with_loss:
            values["loss"] = [starting_values.first_loss(step, self._first_batch)]
        if self._has_users_optimizer:
            values["optimizer"] = starting_values.first_update_norms(step)
        return values

    # Comparing it with the saved run.

    def _check_settings(self, saved: RunDescription, current: RunDescription) -> str | None:
        """Refuses a changed setting, except that a user's loss function may have a new name.

        Returns:
            The sentence about that new name, if there is one.
        """
        changes = changed_settings(saved, current)
        loss_renaming = None
        if _NO_LOSS_GIVEN not in (saved.required["loss"], current.required["loss"]):
            loss_renaming = changes.pop("loss", None)
        refuse_changes(list(changes.values()), self._folder.path)
        return loss_renaming

    def _check_programs(
        self,
        saved: RunDescription,
        current: RunDescription,
        has_first_weights: bool,
        loss_renaming: str | None,
    ) -> None:
        """Refuses a loss or an optimiser that computes something else than the saved run's did."""
        old, new = saved.programs, current.programs
        if old.get("libraries") == new["libraries"]:
            is_same = {program: old.get(program) == new.get(program) for program in _PROGRAM_NAMES}
        else:
            is_same = self._compare_starting_values(saved.start, has_first_weights)
            for program in _PROGRAM_NAMES:
                # Equal digests prove that nothing has changed, whatever was upgraded.
                if program in old and old[program] == new.get(program):
                    is_same[program] = True

        if loss_renaming and "loss" not in is_same:  # its name is all that is known of the old loss
            refuse_changes([loss_renaming], self._folder.path)
        changed = [program for program in is_same if not is_same[program]]
        changes = [f"{_PROGRAM_NAMES[program]} has changed" for program in changed]
        refuse_changes(changes, self._folder.path)

    def _compare_starting_values(
        self, saved: StartingValues, has_first_weights: bool
    ) -> dict[_Program, bool]:
        """Returns whether each program gives the saved numbers, for those that can be compared."""
        if "conditions" not in saved:
            return {}
        current = self._values_of_programs(with_loss=has_first_weights)
        if current["conditions"] != saved["conditions"]:
            current.pop("loss", None)

        is_precise = self._step.layout.device.platform == "cpu" and self._step.dtype != jnp.bfloat16
        tolerance = _TOLERANCE_OF_FLOAT32_ON_CPU if is_precise else _TOLERANCE_ELSEWHERE
        is_same = {}
        for program in _PROGRAM_NAMES:
            old, new = saved.get(program), current.get(program)
            if old and new:
                is_same[program] = np.allclose(old, new, rtol=tolerance, atol=0, equal_nan=True)
        return is_same

    def _check_has_latest_weights(self, restored: TrainState) -> None:
        arrays = self._arrays
        # Building the model puts each restored array back in the dtype that the user's model has.
        latest = arrays.get(arrays.params, arrays.build_model(restored.weights.params))
        if checksum(latest) != checksum(arrays.get(arrays.params)):
            raise DifferentWeightsError(
                f"The checkpoints in {self._folder.path} belong to a run that began with "
                "other weights: the model's are neither its first nor its latest. To start from "
                "these, name another folder. To ignore them and go on, pass "
                "weights_from_checkpoint=True."
            )

    # Restoring the saved run.

    def _restore_history(self, record: CheckpointRecord, status: TrainingStatus) -> None:
        if record["step"] > status.steps:
            raise ValueError(
                f"{self._folder.path} is already at step {record['step']}, past "
                f"steps={status.steps}. steps counts from the start of the first run."
            )
        restore_history(record, status)

    def _restore_state(self, record: CheckpointRecord, unused: list[str]) -> TrainState:
        factory = self._step.state_factory
        wanted = arrays_to_save(factory.abstract)
        # State that the saved run's loss left fixed is not in the checkpoint, but in the model.
        wanted["state"] = {
            path: array for path, array in wanted["state"].items() if _has_saved_state(record, path)
        }
        restored = self._folder.restore(record, wanted, unused)
        model_state = factory.on_devices(self._arrays.state) | restored["state"]
        return factory.create(Weights(restored["params"], model_state), restored["optimizer"])


def _has_saved_state(record: CheckpointRecord, path: str) -> bool:
    return array_name("state", path) in record["arrays"]


def _shapes_of(batch: Any) -> BatchShapes:
    return [(list(array.shape), array.dtype.name) for array in jax.tree.leaves(batch)]
