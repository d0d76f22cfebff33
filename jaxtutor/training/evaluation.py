"""Computes a model's loss and metrics on held-out batches, with dropout off."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxtutor.data.batch_format import count_scored
from jaxtutor.effects.standalone import with_optional_emits, without_side_results
from jaxtutor.nn.inference import inference
from jaxtutor.tracing.compiling import Retraced, compiled_for, runs_only_our_code
from jaxtutor.training.batching import HeldOutData
from jaxtutor.training.loss_checks.loss_trace import LossTrace
from jaxtutor.training.loss_checks.statistics import layer_in_training_mode
from jaxtutor.training.objective import (
    LossFunction,
    LossOutput,
    call_loss,
    has_parameter,
    next_token_loss,
)
from jaxtutor.training.sharding import Layout
from jaxtutor.tree.partition import partition

_BatchResult = tuple[Array, Array | None, dict[str, Array]]
"""One batch's loss, the number of things that it is the mean over if known, and its metrics."""


class Evaluation(NamedTuple):
    """The means of the loss and of each metric over all the held-out batches."""

    loss: float
    metrics: dict[str, float]


class Evaluator:
    """Compiles a loss function for evaluation, and averages it over batches.

    Make a new one for each run and for each call of `jt.evaluate`. It traces the user's code only
    once, so it does not notice a later change to that code.
    """

    def __init__(self, loss: LossFunction, model: Any) -> None:
        self._loss = loss
        if loss is next_token_loss:
            self._compiled = compiled_for(model, _default_held_out_loss)
            self._needs_check = not runs_only_our_code(model)
        else:
            self._compiled = Retraced(functools.partial(_held_out_loss, loss))
            self._needs_check = not has_parameter(loss, "training")

    def check(self, model: Any, batch: Any) -> None:
        """Refuses a loss that would run another library's dropout or batch norm as in training."""
        if not self._needs_check:
            return
        arrays, skeleton = partition(model)

        def loss_output(arrays: list[Array], batch: Any, key: Array) -> LossOutput:
            return _call_in_inference_mode(self._loss, skeleton.combine(arrays), batch, key)

        if layer := layer_in_training_mode(LossTrace(loss_output, arrays, batch)):
            raise ValueError(
                f"In evaluation, the loss still runs {layer} as in training, which would give a "
                "wrong validation loss. Give it a parameter named `training`, as in "
                "`def loss(model, batch, key, training)`, and pass that on to the model."
            )
        self._needs_check = False

    def evaluate(
        self, model: Any, batches: Iterable[Any], layout: Layout | None = None
    ) -> Evaluation:
        """Returns the means over some batches, in which every token or example counts equally.

        Args:
            model: The model to score.
            batches: The batches, as NumPy arrays.
            layout: Splits each batch among the devices. With None, JAX places the batch.
        """
        total_loss = 0.0
        total_count = 0.0
        metric_totals: dict[str, float] = defaultdict(float)
        for index, batch in enumerate(batches):
            self.check(model, batch)
            placed_batch = batch if layout is None else layout.put_batch(batch)
            result = self._compiled(model, placed_batch, np.int32(index))
            loss, mean_over, metrics = jax.device_get(result)
            count = count_scored(batch) if mean_over is None else float(mean_over)
            if count == 0:
                continue  # the mean over nothing may be NaN
            total_loss += count * float(loss)
            total_count += count
            for name, metric in metrics.items():
                metric_totals[name] += count * float(metric)
        if total_count == 0:
            raise ValueError("The validation data holds nothing to score.")
        metric_means = {name: total / total_count for name, total in metric_totals.items()}
        return Evaluation(total_loss / total_count, metric_means)


@dataclasses.dataclass(frozen=True)
class Validator:
    """Evaluates a model on a run's validation data, as often as the training loop asks."""

    evaluator: Evaluator
    held_out: HeldOutData
    layout: Layout

    def evaluate(self, model: Any, quickly: bool) -> Evaluation:
        """Scores the model on the first few batches if `quickly` is true, and otherwise on all."""
        batches = self.held_out.few_batches() if quickly else self.held_out.all_batches()
        return self.evaluator.evaluate(model, batches, self.layout)


def _call_in_inference_mode(loss: LossFunction, model: Any, batch: Any, key: Array) -> LossOutput:
    model = with_optional_emits(inference(model))
    if loss is next_token_loss:
        model = without_side_results(model)
    output, _ = call_loss(loss, model, batch, key, training=False)
    return output


def _held_out_loss(loss: LossFunction, model: Any, batch: Any, index: Array) -> _BatchResult:
    output = _call_in_inference_mode(loss, model, batch, jax.random.key(index))
    return output.value, output.mean_over, output.metrics


def _default_held_out_loss(model: Any, batch: Any, index: Array) -> _BatchResult:
    """Scores a batch by the default loss. Every evaluator shares this function's compiled code."""
    return _held_out_loss(next_token_loss, model, batch, index)
