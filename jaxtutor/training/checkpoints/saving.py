"""Decides what goes into a checkpoint of a training run."""

import dataclasses
import warnings
from typing import Any

from jaxtutor.data.batches import DataPosition
from jaxtutor.training.checkpoints.history import history_of
from jaxtutor.training.checkpoints.record import RunProgress
from jaxtutor.training.checkpoints.run_description import RunDescription
from jaxtutor.training.checkpoints.storage import CheckpointFolder
from jaxtutor.training.display.status import TrainingStatus
from jaxtutor.training.train_state import TrainState


@dataclasses.dataclass(frozen=True)
class RunSaver:
    """Writes the checkpoints of one run."""

    folder: CheckpointFolder
    description: RunDescription

    def save(self, state: TrainState, status: TrainingStatus, position: DataPosition) -> None:
        """Saves the weights, the optimiser's state, the history and the place in the data."""
        progress = RunProgress(
            description=dataclasses.asdict(self.description),
            position=position,
            **history_of(status),
        )
        self.folder.save(status.step, arrays_to_save(state), progress)
        status.checkpoint_step = status.step

    def update_history(self, status: TrainingStatus) -> None:
        """Adds an evaluation or a sample to the checkpoint of the current step, if there is one."""
        if status.step == 0 or status.checkpoint_step != status.step:
            return
        try:
            self.folder.replace_history(status.step, history_of(status))
        except (OSError, ValueError) as error:  # the model is worth more, and must be returned
            message = f"The last evaluation and sample were not added to the checkpoint: {error}"
            warnings.warn(message, stacklevel=1)


def arrays_to_save(state: TrainState) -> dict[str, Any]:
    """Returns the arrays of a state that a checkpoint holds, under their stored keys."""
    return {
        "params": state.weights.params,
        "state": state.weights.state,
        "optimizer": state.optimizer_state,
    }
