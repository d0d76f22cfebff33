"""Compiles a loop that takes several training steps in one call, and decides how many.

On a CPU, each call of a compiled function waits for the system to give it new working memory. That
can take longer than a step of a small model does. A loop inside the call waits only once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtutor.training import hardware
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.sharding import broadcast_from_first_process
from jaxtutor.training.step import TrainingStep, key_for_step
from jaxtutor.training.train_state import TrainState

_SECONDS_PER_CALL = 1.0  # including the time to read its batches
_MOST_STEPS_PER_CALL = 64
_MOST_BATCH_BYTES_PER_CALL = 2**24
_MOST_GROWTH = 4  # a call takes at most this many times the steps of the one before


class StepLog(NamedTuple):
    """The measurements of the steps in one call. Only the first `taken` rows are filled in."""

    taken: Int[Array, ""]
    is_finite: Bool[Array, ""]  # false if the last step's loss or update held NaN or inf
    losses: Float[Array, " step"]
    metrics: Float[Array, "step metric"]
    gradient_norms: Float[Array, " param"]  # of the last step
    update_norms: Float[Array, " param"]  # of the last step


def compile_steps(step: TrainingStep) -> jax.stages.Wrapped:
    """Returns the function `take_steps` below, compiled.

    It writes the new state into the memory of the old state, which can't be used afterwards.
    """

    def take_steps(
        state: TrainState,
        fixed: ArraysByPath,
        batches: Any,
        steps_before: Array,
        count: Array,
        seed: Array,
    ) -> tuple[TrainState, StepLog]:
        """Takes a step on each of the first `count` batches of a stack. Stops early at NaN."""

        def should_go_on(carry: tuple[TrainState, StepLog]) -> Array:
            _, log = carry
            return (log.taken < count) & log.is_finite

        def take_one_step(carry: tuple[TrainState, StepLog]) -> tuple[TrainState, StepLog]:
            state, log = carry
            batch = jax.tree.map(lambda array: array[log.taken], batches)
            key = key_for_step(seed, steps_before + log.taken)
            state, measured = step(state, fixed, batch, key)
            return state, StepLog(
                taken=log.taken + 1,
                is_finite=jnp.isfinite(measured.loss) & jnp.isfinite(measured.update_norms).all(),
                losses=log.losses.at[log.taken].set(measured.loss),
                metrics=log.metrics.at[log.taken].set(measured.metrics),
                gradient_norms=measured.gradient_norms,
                update_norms=measured.update_norms,
            )

        stack_length = len(jax.tree.leaves(batches)[0])
        empty_log = _empty_log(step, stack_length)
        return jax.lax.while_loop(should_go_on, take_one_step, (state, empty_log))

    shardings = (step.state_factory.shardings, step.layout.replicated)
    options = hardware.deterministic_options(step.layout.device) if step.is_deterministic else {}
    return jax.jit(take_steps, donate_argnums=0, out_shardings=shardings, compiler_options=options)


def _empty_log(step: TrainingStep, rows: int) -> StepLog:
    norms = jnp.zeros(len(step.arrays.params), jnp.float32)
    return StepLog(
        taken=jnp.int32(0),
        is_finite=jnp.bool(True),
        losses=jnp.zeros(rows),
        metrics=jnp.zeros((rows, len(step.metric_names))),
        gradient_norms=norms,
        update_norms=norms,
    )


class StepsPerCall:
    """Decides how many steps each call takes, so that a call lasts about a second.

    A longer call would keep the user waiting, since an interrupt has no effect until it ends.

    Attributes:
        count: How many steps the next call should take.
        limit: The most that any call takes. Every stack of batches is padded to this length, so
            that the loop compiles only once.
    """

    def __init__(self) -> None:
        self.count = 1
        self.limit = _MOST_STEPS_PER_CALL

    def limit_for(self, batch: Any) -> None:
        """Lowers the limit if a stack of batches like this one would take too much memory."""
        batch_bytes = sum(array.nbytes for array in jax.tree.leaves(batch))
        batches_that_fit = _MOST_BATCH_BYTES_PER_CALL // max(batch_bytes, 1)
        self.limit = min(max(batches_that_fit, 1), _MOST_STEPS_PER_CALL)

    def adjust(self, steps: int, seconds: float) -> None:
        """Sets the count from the number of steps in the last call, and the time that they took."""
        steps_that_fit = int(_SECONDS_PER_CALL * steps / max(seconds, 1e-6))
        count = min(max(steps_that_fit, 1), _MOST_GROWTH * self.count, self.limit)
        self.count = broadcast_from_first_process(count)
