"""Writes the history of a run into a checkpoint's record, and reads it back."""

from jaxtutor.training.checkpoints.record import CheckpointRecord, RunHistory, StoredNorms
from jaxtutor.training.display.status import LayerNorms, TrainingStatus


def history_of(status: TrainingStatus) -> RunHistory:
    """Returns all that a run has measured so far, in the form in which a record holds it."""
    stored_norms = StoredNorms(
        layers=status.layers,
        steps=list(status.norms),
        gradient=[list(norms.gradient.values()) for norms in status.norms.values()],
        update=[list(norms.update.values()) for norms in status.norms.values()],
    )
    return RunHistory(
        losses=status.losses,
        validation_losses=list(status.validation_losses.items()),
        metrics=status.metrics,
        validation_metrics={
            name: list(by_step.items()) for name, by_step in status.validation_metrics.items()
        },
        norms=stored_norms,
        prompt=status.prompt,
        samples=list(status.samples.items()),
    )


def restore_history(record: CheckpointRecord, status: TrainingStatus) -> None:
    """Puts the history that a record holds into the status of a run that has taken no step."""
    status.resumed_at = record["step"]
    status.checkpoint_step = record["step"]
    status.losses = record["losses"]
    status.metrics = record["metrics"]
    status.validation_losses = dict(record["validation_losses"])
    for name, pairs in record["validation_metrics"].items():
        status.validation_metrics[name] = dict(pairs)

    status.prompt = record.get("prompt", "")
    status.samples = dict(record.get("samples", []))
    if "norms" in record:
        status.norms = _norms_by_step(record["norms"])


def _norms_by_step(stored: StoredNorms) -> dict[int, LayerNorms]:
    layers = stored["layers"]
    norms = {}
    for step, gradient, update in zip(
        stored["steps"], stored["gradient"], stored["update"], strict=True
    ):
        norms[step] = LayerNorms(
            gradient=dict(zip(layers, gradient, strict=True)),
            update=dict(zip(layers, update, strict=True)),
        )
    return norms
