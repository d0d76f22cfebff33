"""Scores a model on held-out batches, with dropout off."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxtutor.data.batches import weight_of
from jaxtutor.effects.standalone import with_optional_emits, without_side_results
from jaxtutor.nn.inference import inference
from jaxtutor.tracing.compiling import Retraced, compiled_for, runs_only_our_code
from jaxtutor.training.loss_trace import LossTrace
from jaxtutor.training.objective import LossFunction, next_token_loss, score, takes
from jaxtutor.training.statistics import layer_in_training_mode
from jaxtutor.tree.partition import partition


class Evaluation(NamedTuple):
    """Means over all the held-out data."""

    loss: float
    metrics: dict[str, float]


class Evaluator:
    """Serves one run, or one call of `jt.evaluate`. A later one sees what has changed since."""

    def __init__(self, loss: LossFunction, model: Any) -> None:
        self._loss = loss
        is_default = loss is next_token_loss
        self._is_checked = takes(loss, "training") or (is_default and runs_only_our_code(model))
        if is_default:
            self._compiled = compiled_for(model, _default_held_out_loss)
        else:
            self._compiled = Retraced(lambda *args: _held_out_loss(loss, *args))

    def check(self, model: Any, batch: Any) -> None:
        """Refuses a loss that keeps another library's layer in training mode."""
        if self._is_checked:
            return
        arrays, skeleton = partition(model)

        def scored(arrays: Any, batch: Any, key: Array) -> Any:
            return _score(self._loss, skeleton.combine(arrays), batch, key)

        if layer := layer_in_training_mode(LossTrace(scored, arrays, batch)):
            raise ValueError(
                f"In evaluation, the loss still runs {layer} as in training, which would give a "
                "wrong validation loss. Give it a parameter named `training`, as in "
                "`def loss(model, batch, key, training)`, and pass that on to the model."
            )
        self._is_checked = True

    def mean(
        self, model: Any, batches: Iterable[Any], put: Callable[[Any], Any] = lambda batch: batch
    ) -> Evaluation:
        """Each batch weighs as much as it scores. `put` moves one to its devices."""
        total_loss, total_count = 0.0, 0.0
        totals: dict[str, float] = defaultdict(float)
        for index, batch in enumerate(batches):
            self.check(model, batch)
            results = self._compiled(model, put(batch), np.int32(index))
            value, count, metrics = jax.device_get(results)
            weight = weight_of(batch) if count is None else float(count)
            if weight:  # the mean over nothing may be NaN
                total_loss += weight * float(value)
                total_count += weight
                for name, metric in metrics.items():
                    totals[name] += weight * float(metric)
        if not total_count:
            raise ValueError("The validation data holds nothing to score.")
        means = {name: total / total_count for name, total in totals.items()}
        return Evaluation(total_loss / total_count, means)


def _score(loss: LossFunction, model: Any, batch: Any, key: Array) -> Any:
    model = with_optional_emits(inference(model))
    if loss is next_token_loss:
        model = without_side_results(model)
    return score(loss, model, batch, key, training=False)[0]


def _held_out_loss(loss: LossFunction, model: Any, batch: Any, index: Array) -> Any:
    result = _score(loss, model, batch, jax.random.key(index))
    return result.value, result.weight, result.metrics


def _default_held_out_loss(model: Any, batch: Any, index: Array) -> Any:
    return _held_out_loss(next_token_loss, model, batch, index)
