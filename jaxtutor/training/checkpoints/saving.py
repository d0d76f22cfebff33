"""Decides what goes into a checkpoint of a training run."""

import dataclasses
from typing import Any

from jaxtutor.data.batches import DataPosition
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
        """Saves the weights, the optimiser's state, the losses so far and the place in the data."""
        progress = RunProgress(
            description=dataclasses.asdict(self.description),
            position=position,
            losses=status.losses,
            validation_losses=list(status.validation_losses.items()),
            metrics=status.metrics,
            validation_metrics={
                name: list(by_step.items()) for name, by_step in status.validation_metrics.items()
            },
        )
        self.folder.save(status.step, arrays_to_save(state), progress)


def arrays_to_save(state: TrainState) -> dict[str, Any]:
    """Returns the arrays of a state that a checkpoint holds, under their stored keys."""
    return {
        "params": state.weights.params,
        "state": state.weights.state,
        "optimizer": state.optimizer_state,
    }
