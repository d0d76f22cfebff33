"""Runs the compiled steps a second or so at a time, and does everything else in between."""

import contextlib
import dataclasses
import math
import signal
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np

from jaxtutor.data.batches import Feed, Item, Position, rows_of, stacked
from jaxtutor.training import diagnosis
from jaxtutor.training.checkpoints.description import Description
from jaxtutor.training.checkpoints.storage import Checkpoints
from jaxtutor.training.display.samples import Writer
from jaxtutor.training.display.status import Display, Norms, Status
from jaxtutor.training.evaluation import Evaluation
from jaxtutor.training.sharding import agreed, beside
from jaxtutor.training.step import Carry, Recipe, Report, Weights, key_for

_SECONDS = 1.0  # to read some batches and train on them. An interrupt waits for the call to end.
_MOST_STEPS = 64
_MOST_BYTES = 2**24  # of batches in one call


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `jt.train` returns: the trained model, and how its losses went.

    >>> def height(model, batch):
    ...     return model["x"]
    >>> run = jt.train({"x": jnp.ones(())}, [0.0], 3, loss=height, show=False)
    >>> len(run.losses), run.losses[0], bool(run.model["x"] < 1)
    (3, 1.0, True)
    """

    model: Any
    """A trained copy, with the structure, dtypes and shardings of the original."""
    losses: list[float]
    """The loss at each step, including those before a resumption."""
    validation_loss: float | None
    """The loss on the held-out data at the end, or None if there is no such data."""
    validation_losses: dict[int, float] = dataclasses.field(default_factory=dict)
    """Each evaluation's loss, by step."""
    metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Each metric that the loss returned, with a value for each step."""
    validation_metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    """Each metric on the held-out data at the end."""

    def __repr__(self) -> str:
        if self.validation_loss is not None:
            return f"Run({len(self.losses)} steps, validation loss {self.validation_loss:.3f})"
        last = f", last loss {self.losses[-1]:.3g}" if self.losses else ""
        return f"Run({len(self.losses)} steps{last})"


@dataclasses.dataclass(eq=False)
class Loop:
    """One run, from its first step or a checkpoint until it ends, however it does."""

    recipe: Recipe
    carry: Carry
    feed: Feed
    status: Status
    seed: np.uint32
    validate: Callable[[Any, bool], Evaluation] | None  # takes the model, and whether to be quick
    evaluate_every: int
    checkpoints: Checkpoints | None
    checkpoint_every: int
    description: Description
    on_step: Callable[[int, dict[str, float]], object] | None = None
    display: Display | None = None
    writer: Writer | None = None

    def __post_init__(self) -> None:
        self._fixed = self.recipe.placed(self.recipe.parts.fixed)
        self._layers = self.recipe.parts.layers()
        self._position: Position = {}
        self._began_at = self._saved_at = self._told_up_to = self.status.step
        self._has_diverged = False
        self._pace, self._capacity = 1, _MOST_STEPS
        self._marks: list[tuple[float, int, int]] = []  # the time, the step, and the units so far

    def run(self) -> Run:
        try:
            self._show()
            try:
                self._train()
                self._finish(quickly=False)
                self.status.phase = "finished"
            except KeyboardInterrupt:
                if jax.process_count() > 1:  # the others would not join in what follows
                    raise
                self._after_interrupt()
            return self._result()
        except BaseException as error:
            self.status.phase = "failed"
            self._rescue(error)
            raise
        finally:
            if self.display:
                self.display.close(self.status)

    def _train(self) -> None:
        status = self.status
        periods = [self.evaluate_every] * bool(self.validate)
        periods += [self.checkpoint_every] * bool(self.checkpoints)
        while status.step < status.steps:
            pauses = [status.steps - status.step, *(it - status.step % it for it in periods)]
            start = time.monotonic()
            if not (items := self.feed.take(min(self._pace, *pauses))):
                warnings.warn(
                    f"The data ran out after {status.step} of {status.steps} steps. A list or a "
                    "dataset would have started again.",
                    stacklevel=4,
                )
                return
            self._advance(items)
            fitting = int(_SECONDS * len(items) / max(time.monotonic() - start, 1e-6))
            self._pace = agreed(min(max(fitting, 1), 4 * self._pace, self._capacity))
            if status.step < status.steps:
                if status.step % self.evaluate_every == 0:
                    self._evaluate(quickly=True)
                if status.step % self.checkpoint_every == 0:
                    self._save()
                if self.writer and self.writer.is_due() and len(self._marks) > 4:
                    self._write()
                self._tell()
            self._show()

    def _advance(self, items: list[Item]) -> None:
        status = self.status
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(items[0].batch))
        if not self._marks:
            self._capacity = min(max(_MOST_BYTES // max(size, 1), 1), _MOST_STEPS)
        batches = self.recipe.layout.put_batch(stacked(items, self._capacity), axis=1)
        with _uninterrupted():  # the old carry is gone once the call begins
            report = jax.device_get(self._call(batches, len(items)))
            losses = report.losses[: report.taken].tolist()
            good = sum(map(math.isfinite, losses))  # only the last can be NaN
            metrics = zip(self.recipe.metrics, report.metrics[:good].T.tolist(), strict=True)
            status.add_steps(losses[:good], dict(metrics))
            self._position, self._has_diverged = items[-1].position, not report.is_finite
        status.phase = "training"
        status.norms[status.step] = Norms(
            self._by_layer(report.gradient_norms), self._by_layer(report.update_norms)
        )
        if self._has_diverged:
            self._tell()
            self._stop_at(items[report.taken - 1].batch, losses[-1], report)
        self._time(items)

    def _call(self, batches: Any, count: int) -> Report:
        numbers = np.int32(self.status.step), np.int32(count), self.seed
        try:
            self.carry, report = self.recipe.compiled_steps(
                self.carry, self._fixed, batches, *numbers
            )
        except Exception:
            if self.recipe.kernel != "cudnn":
                raise
            # cuDNN takes only some sizes and versions, and says so before anything has run.
            self.recipe = dataclasses.replace(self.recipe, kernel="xla")
            self.status.setup = self.status.setup.replace("cudnn", "xla")
        else:
            return report
        return self._call(batches, count)

    def _time(self, items: list[Item]) -> None:
        status, batch = self.status, items[0].batch
        each = batch["scored"].size if status.unit == "tokens" else rows_of(batch)
        total = each * len(items) + (self._marks[-1][2] if self._marks else 0)
        self._marks = [*self._marks[-20:], (time.monotonic(), status.step, total)]
        seconds, steps, units = np.subtract(self._marks[-1], self._marks[0]).tolist()
        if seconds:
            status.rate = units / seconds
            status.seconds_left = (status.steps - status.step) * seconds / steps

    def _by_layer(self, norms: Any) -> dict[str, float]:
        layers: dict[str, list[float]] = defaultdict(list)
        for layer, norm in zip(self._layers, norms.tolist(), strict=True):
            layers[layer].append(norm)
        return {layer: math.hypot(*values) for layer, values in layers.items()}

    def _stop_at(self, batch: Any, loss: float, report: Report) -> NoReturn:
        step = self.status.step
        if math.isfinite(loss):
            cause = diagnosis.bad_update(self.recipe, report)
            raise FloatingPointError(f"The update is not finite at step {step}. {cause}")
        key = key_for(self.seed, step)
        try:
            cause = diagnosis.bad_loss(self.recipe, self._arrays(self.carry.weights), batch, key)
        except Exception as error:
            cause = f"The search for the layer at fault failed: {error!r}"
        raise FloatingPointError(f"The loss is {loss} at step {step + 1}. {cause}")

    def _arrays(self, weights: Weights) -> dict[str, Any]:
        return weights.params | weights.state | self._fixed

    def _model(self) -> Any:
        """It shares the carry's memory, so it lasts only until the next step."""
        return self.recipe.parts.model(self._arrays(self.carry.weights))

    def _evaluate(self, quickly: bool) -> None:
        if self.validate:
            self.status.add_evaluation(*self.validate(self._model(), quickly))

    def _tell(self) -> None:
        """Gives `on_step` each step that it has not had yet."""
        while self.on_step and self._told_up_to < self.status.step:
            self._told_up_to += 1
            self.on_step(self._told_up_to, self.status.numbers_at(self._told_up_to))

    def _write(self) -> None:
        if self.writer:
            try:
                self.status.samples[self.status.step] = self.writer.write(self._model())
            except Exception as error:  # no sample is worth the run
                warnings.warn(f"There will be no text samples: {error}", stacklevel=1)
                self.writer = None

    def _save(self) -> None:
        status = self.status
        if self.checkpoints is None or self._saved_at == status.step or self._has_diverged:
            return
        record = {
            "description": self.description,
            "position": self._position,
            "losses": status.losses,
            "validation_losses": [*status.validation_losses.items()],
            "metrics": status.metrics,
            "validation_metrics": {
                name: [*values.items()] for name, values in status.validation_metrics.items()
            },
        }
        self._saved_at = status.step  # if this fails, so would a second try
        with _uninterrupted():
            self.checkpoints.save(status.step, saved_part(self.carry), record)

    def _show(self) -> None:
        if self.display:
            self.display.update(self.status)

    def _finish(self, quickly: bool) -> None:
        self._save()
        self.status.phase = "evaluating"
        self._show()
        self._evaluate(quickly)
        self._tell()
        if not quickly:
            self._write()

    def _after_interrupt(self) -> None:
        status = self.status
        with contextlib.suppress(KeyboardInterrupt):  # a second one skips the evaluation
            if not self._has_diverged:
                self._finish(quickly=True)
        status.phase = "interrupted"
        warnings.warn(f"Interrupted after {status.step} of {status.steps} steps.", stacklevel=4)

    def _result(self) -> Run:
        parts, status = self.recipe.parts, self.status
        params, state = self.carry.last_good if self._has_diverged else self.carry.weights
        arrays = {
            it: beside(array, parts.places[it].node) for it, array in (params | state).items()
        }
        last = status.validation_losses.get(status.step, math.nan) if self.validate else None
        losses = status.losses, last, status.validation_losses
        return Run(parts.model(arrays), *losses, status.metrics, status.evaluated_at(status.step))

    def _rescue(self, error: BaseException) -> None:
        """Whatever stopped the run, what it had learned goes with the error."""
        is_gone = any(leaf.is_deleted() for leaf in jax.tree.leaves(self.carry))
        is_alone = jax.process_count() > 1 and not self._has_diverged
        if is_gone or is_alone or not (self.status.step or self._has_diverged):
            return
        try:
            vars(error)["run"] = self._result()
            kept = "The last good model"
            if self._has_diverged and self.status.step == self._began_at:
                kept = "No step succeeded. The model that this call began with"
            error.add_note(
                f"{kept} is kept, as error.run.model. In a notebook, that is "
                "sys.last_value.run.model."
            )
            self._save()
        except Exception as second:
            error.add_note(f"Then, while keeping what was trained: {second}")


def saved_part(carry: Carry) -> dict[str, Any]:
    return {**carry.weights._asdict(), "optimizer": carry.optimizer}


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds an interrupt back until the block has ended."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(usual := signal.getsignal(signal.SIGINT))):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *args: held.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        usual(*held[0])
