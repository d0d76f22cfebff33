"""How a run is going, in the form that a progress bar or the live view shows."""

import dataclasses
import math
from typing import Literal, NamedTuple, Protocol

Phase = Literal["compiling", "training", "evaluating", "finished", "interrupted", "failed"]


class Norms(NamedTuple):
    """The size of one step's gradient and update, by layer, in the model's order."""

    gradient: dict[str, float]
    update: dict[str, float]


@dataclasses.dataclass
class Status:
    """Steps count from 1, and each dict goes by step. The trainer only ever adds to them."""

    steps: int
    setup: str  # as in "2 CPU devices, data-parallel, float32"
    unit: str  # what `rate` counts: "tokens" or "examples"
    phase: Phase = "compiling"
    losses: list[float] = dataclasses.field(default_factory=list)
    validation_losses: dict[int, float] = dataclasses.field(default_factory=dict)
    metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # as long as losses
    validation_metrics: dict[str, dict[int, float]] = dataclasses.field(default_factory=dict)
    norms: dict[int, Norms] = dataclasses.field(default_factory=dict)
    prompt: str = ""
    samples: dict[int, str] = dataclasses.field(default_factory=dict)  # what follows the prompt
    rate: float | None = None  # a second
    seconds_left: float | None = None

    @property
    def step(self) -> int:
        return len(self.losses)

    def add_steps(self, losses: list[float], metrics: dict[str, list[float]]) -> None:
        """A metric is NaN at the steps that did not report it, as before a resumption."""
        for name in [*self.metrics, *(name for name in metrics if name not in self.metrics)]:
            if name not in self.metrics:
                self.metrics[name] = [math.nan] * self.step
            self.metrics[name] += metrics.get(name, [math.nan] * len(losses))
        self.losses += losses

    def add_evaluation(self, loss: float, metrics: dict[str, float]) -> None:
        self.validation_losses[self.step] = loss
        for name, value in metrics.items():
            self.validation_metrics.setdefault(name, {})[self.step] = value

    def evaluated_at(self, step: int) -> dict[str, float]:
        """The validation metrics of one step. Most steps have none."""
        by_name = self.validation_metrics.items()
        return {name: values[step] for name, values in by_name if step in values}

    def numbers_at(self, step: int) -> dict[str, float]:
        """All that is known of one step, by name, as `on_step` is given it."""
        numbers = {name: values[step - 1] for name, values in self.metrics.items()}
        numbers["loss"] = self.losses[step - 1]
        if step in self.validation_losses:
            validation = self.evaluated_at(step) | {"loss": self.validation_losses[step]}
            numbers |= {f"validation_{name}": value for name, value in validation.items()}
        return numbers


class Display(Protocol):
    shows_samples: bool

    def update(self, status: Status) -> None:
        """Called at the start, and then after each call of the compiled steps."""

    def close(self, status: Status) -> None:
        """Called once, however the run ends."""
