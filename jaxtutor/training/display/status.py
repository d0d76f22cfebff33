"""The history and the current progress of a run, and the interface of a display that shows it."""

import dataclasses
import enum
import math
from typing import NamedTuple, Protocol

from jaxtutor.training.display.thinning import thin_out

# These are over twice as many as are drawn, so that thinning them out does not change the picture.
_MOST_NORMS_KEPT = 100
_MOST_SAMPLES_KEPT = 50


class Phase(enum.StrEnum):
    """What a run is doing now, or how it ended."""

    COMPILING = "compiling"
    TRAINING = "training"
    EVALUATING = "evaluating"
    FINISHED = "finished"
    OUT_OF_DATA = "data ran out"
    INTERRUPTED = "interrupted"
    KERNEL_STOPPED = "kernel stopped"
    FAILED = "failed"


class Divergence(NamedTuple):
    """The step at which a run met NaN or inf, and the loss of that step.

    If the loss is finite, then it was the step's update that was not.
    """

    step: int
    loss: float


class LayerNorms(NamedTuple):
    """The norms of one step's gradient and of its update, by layer, in the model's order."""

    gradient: dict[str, float]
    update: dict[str, float]


@dataclasses.dataclass
class TrainingStatus:
    """Everything that is known about a run so far. Steps count from 1.

    The trainer only ever adds to the losses and metrics, so a display need only read their new
    ends. The norms and the samples are thinned out as they grow.

    Attributes:
        steps: How many steps the run is meant to take in all.
        setup: Where and how the steps run, as in "2 CPU devices, data-parallel, float32".
        unit: What `rate` counts, which is "tokens" or "examples".
        phase: What the run is doing now.
        losses: The loss of each step.
        validation_losses: The loss of each evaluation, by step.
        metrics: For each metric, a list as long as `losses`.
        validation_metrics: For each metric, its value in each evaluation, by step.
        norms: The gradient and update norms of some steps, by step.
        prompt: The text that every sample starts from.
        samples: The text that the model wrote after the prompt, by step.
        rate: How many tokens or examples are trained on in a second, once that is known.
        seconds_left: How long the remaining steps will take, once that is known.
        resumed_at: The step of the checkpoint that this run was resumed from, or 0.
        checkpoint_step: The step of the latest checkpoint, or 0.
        divergence: Where the run met NaN or inf, if it has.
    """

    steps: int
    setup: str
    unit: str
    phase: Phase = Phase.COMPILING
    losses: list[float] = dataclasses.field(default_factory=list)
    validation_losses: dict[int, float] = dataclasses.field(default_factory=dict)
    metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    validation_metrics: dict[str, dict[int, float]] = dataclasses.field(default_factory=dict)
    norms: dict[int, LayerNorms] = dataclasses.field(default_factory=dict)
    prompt: str = ""
    samples: dict[int, str] = dataclasses.field(default_factory=dict)
    rate: float | None = None
    seconds_left: float | None = None
    resumed_at: int = 0
    checkpoint_step: int = 0
    divergence: Divergence | None = None

    @property
    def step(self) -> int:
        """The number of steps that have been taken."""
        return len(self.losses)

    @property
    def has_ended(self) -> bool:
        """Whether the run is over, for whatever reason."""
        return self.phase not in (Phase.COMPILING, Phase.TRAINING, Phase.EVALUATING)

    @property
    def layers(self) -> list[str]:
        """The layers that have norms, in the model's order."""
        latest = next(reversed(self.norms.values()), None)
        return [] if latest is None else list(latest.gradient)

    def add_steps(self, losses: list[float], metrics: dict[str, list[float]]) -> None:
        """Records the losses and metrics of some new steps.

        A metric is NaN at the steps that did not report it. That happens if a run is resumed with a
        loss that returns other metrics.
        """
        for name in metrics:
            if name not in self.metrics:
                self.metrics[name] = [math.nan] * self.step
        for name, history in self.metrics.items():
            history.extend(metrics.get(name, [math.nan] * len(losses)))
        self.losses.extend(losses)

    def add_evaluation(self, loss: float, metrics: dict[str, float]) -> None:
        """Records the result of an evaluation at the current step."""
        self.validation_losses[self.step] = loss
        for name, value in metrics.items():
            self.validation_metrics.setdefault(name, {})[self.step] = value

    def add_norms(self, step: int, norms: LayerNorms) -> None:
        """Records the norms of a step."""
        # Another release may have written the checkpoint, and divided the model in another way.
        earlier = self.norms if list(norms.gradient) == self.layers else {}
        self.norms = thin_out(earlier | {step: norms}, _MOST_NORMS_KEPT)

    def add_sample(self, text: str) -> None:
        """Records the text that the model wrote at the current step."""
        self.samples = thin_out(self.samples | {self.step: text}, _MOST_SAMPLES_KEPT)

    def validation_metrics_at(self, step: int) -> dict[str, float]:
        """Returns the metrics of the evaluation at a step, or an empty dict if there was none."""
        return {
            name: by_step[step]
            for name, by_step in self.validation_metrics.items()
            if step in by_step
        }

    def numbers_at(self, step: int) -> dict[str, float]:
        """Returns the dict that `on_step` is given: a step's loss, metrics and any evaluation."""
        numbers = {name: history[step - 1] for name, history in self.metrics.items()}
        numbers["loss"] = self.losses[step - 1]
        if step in self.validation_losses:
            for name, value in self.validation_metrics_at(step).items():
                numbers[f"validation_{name}"] = value
            numbers["validation_loss"] = self.validation_losses[step]
        return numbers


class Display(Protocol):
    """Something that shows a run to the user, such as a progress bar."""

    shows_samples: bool

    def update(self, status: TrainingStatus) -> None:
        """Shows the status. The loop calls this at the start, and then about once a second."""

    def close(self, status: TrainingStatus) -> None:
        """Shows the final status. The loop calls this once, however the run ends."""
