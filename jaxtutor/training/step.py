"""One training step: compute the loss and its gradient, and then update the weights."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxtutor.data.batch_format import has_scored_mask
from jaxtutor.nn.fused_attention import Kernel, with_fused_attention
from jaxtutor.training.accumulation import (
    LossAndGradient,
    MicrobatchResult,
    mean_over_microbatches,
    split_into_microbatches,
)
from jaxtutor.training.gpu_forms import loss_for_gpu, model_for_gpu
from jaxtutor.training.model_arrays import ArraysByPath, ModelArrays
from jaxtutor.training.objective import LossFunction, call_loss
from jaxtutor.training.optimizer import extra_arguments
from jaxtutor.training.precision import cast_floats, cast_parameters
from jaxtutor.training.remat import with_remat
from jaxtutor.training.sharding import Layout
from jaxtutor.training.train_state import TrainState, TrainStateFactory, Weights
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.select import Where


class StepMeasurements(NamedTuple):
    """The numbers that one step reports. The norms are in the order of `ModelArrays.params`."""

    loss: Float[Array, ""]
    metrics: Float[Array, " metric"]
    gradient_norms: Float[Array, " param"]
    update_norms: Float[Array, " param"]


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingStep:
    """A function that takes one step. Its fields are all that is decided before it is compiled.

    Attributes:
        arrays: The model, and which of its arrays are trained.
        loss: The loss function.
        optimizer: Turns a gradient into an update.
        layout: Says which devices hold each weight and each row of a batch.
        accumulate: How many microbatches a batch is split into.
        dtype: The dtype in which the model computes, or None to keep the model's own dtypes.
        remat: The layers whose activations are recomputed for the gradient, if there are any.
        kernel: The fused kernel that computes attention, if one is used.
        uses_gpu_forms: Whether the model and the loss are rewritten as in gpu_forms.py.
        is_deterministic: Whether the step must give the same bits in every run, even on a GPU.
        metric_names: The names of the metrics that the loss returns.
        weighs_by_scored: Whether the loss is a mean over the tokens that the batch's "scored" mask
            marks. A microbatch with more such tokens then counts for more.
    """

    arrays: ModelArrays
    loss: LossFunction
    optimizer: optax.GradientTransformationExtraArgs
    layout: Layout
    accumulate: int = 1
    dtype: np.dtype | None = None
    remat: Where | None = None
    kernel: Kernel | None = None
    uses_gpu_forms: bool = False
    is_deterministic: bool = True
    metric_names: tuple[str, ...] = ()
    weighs_by_scored: bool = True

    def __call__(
        self, state: TrainState, fixed: ArraysByPath, batch: Any, key: Array
    ) -> tuple[TrainState, StepMeasurements]:
        """Takes one step on a batch.

        Args:
            state: The weights and the optimiser's state before the step.
            fixed: The model's arrays that training never changes.
            batch: A pytree of arrays.
            key: The step's random key, for dropout and for the loss function.

        Returns:
            The state after the step, and the numbers to report.
        """
        old = state.weights

        # The loss, and its gradient with respect to each parameter.
        (loss, gradient, metrics), model_state = self.loss_and_gradient(old, fixed, batch, key)

        # The update. A few optimisers, such as L-BFGS, also try the loss at other parameters.
        def loss_at(params: ArraysByPath) -> Array:
            result, _ = self.loss_and_gradient(Weights(params, old.state), fixed, batch, key)
            return result.loss

        updates, optimizer_state = self.optimizer.update(
            gradient, state.optimizer_state, old.params, **extra_arguments(loss, gradient, loss_at)
        )
        new = Weights(optax.apply_updates(old.params, updates), model_state)

        # If the loss is NaN, keep the weights that gave it, so that the cause can be looked for.
        is_finite = jnp.isfinite(loss)
        weights = optax.tree.where(is_finite, new, old)
        # The loss was computed with the old weights. The new ones have not been tried yet.
        last_good = optax.tree.where(is_finite, old, state.last_good)

        measurements = StepMeasurements(loss, metrics, self._norms(gradient), self._norms(updates))
        return TrainState(weights, optimizer_state, last_good), measurements

    def loss_and_gradient(
        self, weights: Weights, fixed: ArraysByPath, batch: Any, key: Array
    ) -> tuple[LossAndGradient, ArraysByPath]:
        """Returns a batch's mean loss with its gradient and metrics, and the model's new state."""
        microbatches, keys = self.microbatches(batch, key)
        on_microbatch = functools.partial(self._on_microbatch, fixed)
        metric_count = len(self.metric_names)
        return mean_over_microbatches(on_microbatch, weights, microbatches, keys, metric_count)

    def _on_microbatch(
        self, fixed: ArraysByPath, weights: Weights, microbatch: Any, key: Array
    ) -> MicrobatchResult:
        """Runs the model forwards and backwards on one microbatch."""
        loss_function = loss_for_gpu(self.loss) if self.uses_gpu_forms else self.loss

        def loss_of(params: ArraysByPath) -> tuple[Array, tuple[Array, Array, ArraysByPath]]:
            model = self.model_for_loss(params | weights.state | fixed)
            if self.uses_gpu_forms:
                model = model_for_gpu(model)
            rows = self.layout.split_rows(microbatch)
            output, model = call_loss(loss_function, model, rows, key, training=True)
            metrics = [output.metrics.get(name, jnp.nan) for name in self.metric_names]
            share = self._share(microbatch, output.mean_over)
            model_state = self.arrays.new_state(model, output.statistics)
            return output.value, (jnp.array(metrics, float), share, model_state)

        (loss, aux), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights.params)
        metrics, share, model_state = aux
        # For a complex weight, the way downhill is the conjugate. A real weight is unaffected.
        gradient = jax.tree.map(jnp.conj, gradient)
        return MicrobatchResult(LossAndGradient(loss, gradient, metrics), share, model_state)

    def model_for_loss(self, arrays: ArraysByPath) -> Any:
        """Builds the model from its arrays, with the options for speed and memory applied."""
        model = self.arrays.build_model(arrays)
        if self.dtype is not None:
            model = cast_parameters(model, self.dtype, except_paths=self.arrays.state)
        if self.kernel is not None:
            needs_splitting = self.kernel == "cudnn" and self.layout.mesh.size > 1
            split = self.layout.split_rows_and_heads if needs_splitting else None
            model = with_fused_attention(model, self.kernel, split)
        if self.remat is not None:
            model = with_remat(model, self.remat)
        return model

    def microbatches(self, batch: Any, key: Array) -> tuple[Any, Array]:
        """Returns a batch as a stack of microbatches in the step's dtype, and a key for each."""
        return split_into_microbatches(cast_floats(batch, self.dtype), key, self.accumulate)

    def _share(self, microbatch: Any, mean_over: Array | None) -> Array:
        """Returns how much a microbatch counts for in the batch's mean."""
        if mean_over is not None:
            return mean_over
        if self.weighs_by_scored and has_scored_mask(microbatch):
            return microbatch["scored"].sum(dtype=float)
        return jnp.ones(())

    def _norms(self, arrays: ArraysByPath) -> Float[Array, " param"]:
        squares = [jnp.square(jnp.abs(arrays[path])).sum() for path in self.arrays.params]
        return jnp.sqrt(jnp.array(squares, jnp.float32))

    @functools.cached_property
    def state_factory(self) -> TrainStateFactory:
        """The object that makes the `TrainState` from which this step starts."""
        return TrainStateFactory(self.arrays, self.optimizer, self.layout)

    def describe(self) -> str:
        """Returns where and how the step runs, as in "2 CPU devices, data-parallel, float32"."""
        facts = [str(self.layout)]
        if self.dtype is not None:
            facts.append(str(self.dtype))
        if self.kernel is not None and find_transformer(self.arrays.original) is not None:
            facts.append(f"{self.kernel} attention")
        return ", ".join(facts)


def key_for_step(seed: int | np.uint32 | Array, step: int | Array) -> Array:
    """Returns the random key of one step.

    The key depends only on the seed and the step's number. So a resumed run draws the same random
    numbers as a run that was never stopped.
    """
    return jax.random.fold_in(jax.random.key(seed), step)
