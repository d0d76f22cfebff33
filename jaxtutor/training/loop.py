"""The training loop, and the `Run` that it returns.

The loop takes compiled steps for about a second at a time. In between, it evaluates the model,
saves checkpoints and updates the display.
"""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from jaxtutor.data.batches import BatchQueue, DataPosition, PositionedBatch, stack_batches
from jaxtutor.training.checkpoints.saving import RunSaver
from jaxtutor.training.compiled_steps import StepLog, StepsPerCall, compile_steps
from jaxtutor.training.display.layer_norms import NormsByLayer
from jaxtutor.training.display.samples import SampleWriter
from jaxtutor.training.display.speed import SpeedMeter
from jaxtutor.training.display.status import Display, Divergence, Phase, TrainingStatus
from jaxtutor.training.evaluation import Validator
from jaxtutor.training.interrupts import delay_interrupts
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.nan_diagnosis import explain_bad_loss, explain_bad_update
from jaxtutor.training.sharding import copy_with_sharding_of
from jaxtutor.training.step import TrainingStep, key_for_step
from jaxtutor.training.train_state import TrainState

OnStep = Callable[[int, dict[str, float]], object]
"""A user's function, which is called with each step's number and its loss and metrics."""

_CALLS_BEFORE_FIRST_SAMPLE = 5  # writing a sample compiles a program, so the curves come first
_CALLER_OF_TRAIN = 4  # the `stacklevel` at which a warning points to the user's own code


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `jt.train`: the trained model, and the history of its losses.

    >>> def height(model, batch):
    ...     return model["x"]
    >>> run = jt.train({"x": jnp.ones(())}, [0.0], 3, loss=height, show=False)
    >>> len(run.losses), run.losses[0], bool(run.model["x"] < 1)
    (3, 1.0, True)
    """

    model: Any
    """A trained copy of the model, with the structure, dtypes and shardings of the original."""
    losses: list[float]
    """The loss at each step, including the steps before the run was resumed."""
    validation_loss: float | None
    """The loss on the held-out data at the end, or None if there is no such data."""
    validation_losses: dict[int, float] = dataclasses.field(default_factory=dict)
    """The loss on the held-out data at each evaluation, by step."""
    metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Each metric that the loss returned, by name, with a value for each step."""
    validation_metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    """The value of each metric on the held-out data at the end, by name."""

    def __repr__(self) -> str:
        if self.validation_loss is not None:
            return f"Run({len(self.losses)} steps, validation loss {self.validation_loss:.3f})"
        if self.losses:
            return f"Run({len(self.losses)} steps, last loss {self.losses[-1]:.3g})"
        return "Run(0 steps)"


@dataclasses.dataclass(eq=False, kw_only=True)
class TrainingLoop:
    """Repeats a training step until the run finishes, fails or is interrupted.

    Attributes:
        step: The step to repeat.
        state: The current weights and optimiser state.
        batches: The batches that are still to come.
        status: The losses so far, and everything else that the display shows.
        seed: Decides each step's random key.
        validator: Evaluates the model on held-out data, if there is any.
        evaluate_every: The number of steps between evaluations.
        saver: Writes checkpoints, if they are wanted.
        checkpoint_every: The number of steps between checkpoints.
        on_step: The user's function to call for each step, if there is one.
        display: The progress bar or the live view, if one is wanted.
        sample_writer: Makes the model write text for the display, if that is possible.
    """

    step: TrainingStep
    state: TrainState
    batches: BatchQueue
    status: TrainingStatus
    seed: int
    validator: Validator | None
    evaluate_every: int
    saver: RunSaver | None
    checkpoint_every: int
    on_step: OnStep | None = None
    display: Display | None = None
    sample_writer: SampleWriter | None = None

    def __post_init__(self) -> None:
        self._compiled_steps = compile_steps(self.step)
        self._fixed = self.step.state_factory.on_devices(self.step.arrays.fixed)
        self._seed_bits = np.uint32(self.seed % 2**32)
        self._steps_per_call = StepsPerCall()
        self._speed = SpeedMeter(self.status)
        self._norms = NormsByLayer(self.step.arrays)
        self._position = DataPosition()
        self._calls = 0
        self._last_saved_step = self.status.step
        self._last_reported_step = self.status.step

    @property
    def _has_diverged(self) -> bool:
        """Whether a loss or an update was NaN or inf."""
        return self.status.divergence is not None

    def run(self) -> Run:
        """Trains to the end. Any error carries what was trained before it, as `error.run`."""
        try:
            self._update_display()
            try:
                self._train()
                self._finish(quickly=False)
                has_all_steps = self.status.step == self.status.steps
                self.status.phase = Phase.FINISHED if has_all_steps else Phase.OUT_OF_DATA
            except KeyboardInterrupt:
                if jax.process_count() > 1:
                    raise  # finishing needs every process, and the others were not interrupted
                self._finish_after_interrupt()
            return self._result()
        except BaseException as error:
            self.status.phase = Phase.FAILED
            self._keep_progress(error)
            raise
        finally:
            if self.display:
                self.display.close(self.status)

    def _train(self) -> None:
        status = self.status
        while status.step < status.steps:
            start_time = time.monotonic()
            batches = self.batches.take(self._steps_in_next_call())
            if not batches:
                warnings.warn(
                    f"The data ran out after {status.step} of {status.steps} steps. A list or a "
                    "dataset would have started again.",
                    stacklevel=_CALLER_OF_TRAIN,
                )
                return
            self._take_steps(batches)
            self._steps_per_call.adjust(len(batches), time.monotonic() - start_time)
            if status.step < status.steps:
                self._do_what_is_due()
            self._update_display()

    def _steps_in_next_call(self) -> int:
        """Returns how many steps to take now, without passing an evaluation or a checkpoint."""
        done = self.status.step
        limits = [self._steps_per_call.count, self.status.steps - done]
        if self.validator:
            limits.append(self.evaluate_every - done % self.evaluate_every)
        if self.saver:
            limits.append(self.checkpoint_every - done % self.checkpoint_every)
        return min(limits)

    def _take_steps(self, batches: list[PositionedBatch]) -> None:
        """Takes a step on each batch, in one call of the compiled steps."""
        if self._calls == 0:
            self._steps_per_call.limit_for(batches[0].batch)
        stack = stack_batches(batches, self._steps_per_call.limit)
        stack = self.step.layout.put_batch(stack, axis=1)

        # The call destroys the old state, so an interrupt must wait until the new one is recorded.
        with delay_interrupts():
            log = jax.device_get(self._call_compiled_steps(stack, len(batches)))
            self._record(log)
            self._position = batches[-1].position

        self.status.phase = Phase.TRAINING
        if self._has_diverged:
            self._report_steps()
            self._raise_diverged(log, batches[log.taken - 1].batch)
        self._speed.record(batches[0].batch, len(batches))
        self._calls += 1

    def _call_compiled_steps(self, stack: Any, count: int) -> StepLog:
        counters = (np.int32(self.status.step), np.int32(count), self._seed_bits)
        try:
            self.state, log = self._compiled_steps(self.state, self._fixed, stack, *counters)
            return log
        except Exception:
            if self.step.kernel != "cudnn":
                raise
        # cuDNN takes only some sizes and versions, and refuses the others before anything has run.
        self.step = dataclasses.replace(self.step, kernel="xla")
        self._compiled_steps = compile_steps(self.step)
        self.status.setup = self.step.describe()
        return self._call_compiled_steps(stack, count)

    def _record(self, log: StepLog) -> None:
        """Adds a call's measurements to the status. A step whose loss is NaN is not counted."""
        last_step = self.status.step + int(log.taken)
        self.status.add_norms(last_step, self._norms.of(log.gradient_norms, log.update_norms))
        if not log.is_finite:
            self.status.divergence = Divergence(last_step, log.losses[log.taken - 1].item())
        losses = [loss for loss in log.losses[: log.taken].tolist() if math.isfinite(loss)]
        metrics = {
            name: log.metrics[: len(losses), column].tolist()
            for column, name in enumerate(self.step.metric_names)
        }
        self.status.add_steps(losses, metrics)

    def _do_what_is_due(self) -> None:
        """Evaluates, writes a sample and saves if it is time to, and reports the new steps."""
        if self.status.step % self.evaluate_every == 0:
            self._evaluate(quickly=True)
        is_under_way = self._calls >= _CALLS_BEFORE_FIRST_SAMPLE
        if is_under_way and self.sample_writer and self.sample_writer.is_due():
            self._write_sample()
        if self.status.step % self.checkpoint_every == 0:
            self._save()
        self._report_steps()

    def _evaluate(self, quickly: bool) -> None:
        if self.validator:
            evaluation = self.validator.evaluate(self._current_model(), quickly)
            self.status.add_evaluation(evaluation.loss, evaluation.metrics)

    def _save(self) -> None:
        if self.saver is None or self._has_diverged or self._last_saved_step == self.status.step:
            return
        self._last_saved_step = self.status.step  # if this try fails, so would a second one
        with delay_interrupts():
            self.saver.save(self.state, self.status, self._position)

    def _write_sample(self) -> None:
        if self.sample_writer is None:
            return
        try:
            self.status.add_sample(self.sample_writer.write(self._current_model()))
        except Exception as error:  # a sample is not important enough to end the run
            warnings.warn(f"There will be no text samples: {error}", stacklevel=1)
            self.sample_writer = None

    def _report_steps(self) -> None:
        """Calls `on_step` for each step that it has not been called for yet."""
        while self.on_step and self._last_reported_step < self.status.step:
            self._last_reported_step += 1
            self.on_step(self._last_reported_step, self.status.numbers_at(self._last_reported_step))

    def _update_display(self) -> None:
        if self.display:
            self.display.update(self.status)

    def _current_arrays(self) -> ArraysByPath:
        return self.state.weights.params | self.state.weights.state | self._fixed

    def _current_model(self) -> Any:
        """Returns the model as it is now. The next step overwrites its arrays."""
        return self.step.arrays.build_model(self._current_arrays())

    # The rest of the class deals with the three ways in which a run ends.

    def _finish(self, quickly: bool) -> None:
        """Saves and evaluates the final model."""
        self._save()  # this comes first, since the evaluation may take long
        self.status.phase = Phase.EVALUATING
        self._update_display()
        self._evaluate(quickly)
        if not quickly:
            self._write_sample()
        if self.saver:
            self.saver.update_history(self.status)
        self._report_steps()

    def _finish_after_interrupt(self) -> None:
        with contextlib.suppress(KeyboardInterrupt):  # a second interrupt skips the evaluation
            if not self._has_diverged:
                self._finish(quickly=True)
        self.status.phase = Phase.INTERRUPTED
        message = f"Interrupted after {self.status.step} of {self.status.steps} steps."
        warnings.warn(message, stacklevel=_CALLER_OF_TRAIN)

    def _raise_diverged(self, log: StepLog, batch: Any) -> NoReturn:
        """Raises an error that says where the last step's NaN or inf came from."""
        done = self.status.step
        loss = log.losses[log.taken - 1].item()
        if math.isfinite(loss):
            cause = explain_bad_update(self.step, log)
            raise FloatingPointError(f"The update is not finite at step {done}. {cause}")
        key = key_for_step(self._seed_bits, done)
        cause = explain_bad_loss(self.step, self._current_arrays(), batch, key)
        raise FloatingPointError(f"The loss is {loss} at step {done + 1}. {cause}")

    def _keep_progress(self, error: BaseException) -> None:
        """Attaches the run so far to an error, as `error.run`, and saves a checkpoint."""
        if any(array.is_deleted() for array in jax.tree.leaves(self.state)):
            return  # a call failed after it had destroyed the old state
        # Gathering the weights needs every process. They all see a NaN, but not any other error.
        if not self._has_diverged and (jax.process_count() > 1 or self.status.step == 0):
            return
        try:
            vars(error)["run"] = self._result()
            kept = "The last good model"
            if self._has_diverged and self.status.step == self.status.resumed_at:
                kept = "No step succeeded. The model that this call began with"
            error.add_note(
                f"{kept} is kept, as error.run.model. In a notebook, that is "
                "sys.last_value.run.model."
            )
            self._save()
        except Exception as second_error:
            error.add_note(f"Then, while keeping what was trained: {second_error}")

    def _result(self) -> Run:
        status = self.status
        weights = self.state.last_good if self._has_diverged else self.state.weights
        trained_arrays = {
            path: copy_with_sharding_of(array, self.step.arrays.places[path].node)
            for path, array in (weights.params | weights.state).items()
        }
        validation_loss = None
        if self.validator:
            validation_loss = status.validation_losses.get(status.step, math.nan)
        return Run(
            model=self.step.arrays.build_model(trained_arrays),
            losses=status.losses,
            validation_loss=validation_loss,
            validation_losses=status.validation_losses,
            metrics=status.metrics,
            validation_metrics=status.validation_metrics_at(status.step),
        )
