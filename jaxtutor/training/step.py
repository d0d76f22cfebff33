"""The compiled part of training: a gradient, an update, and a loop of such steps."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.nn.fused_attention import Kernel, with_fused_attention
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.training.model_arrays import Arrays, Parts
from jaxtutor.training.objective import LossFunction, score
from jaxtutor.training.sharding import Layout, put
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


class Weights(NamedTuple):
    params: Arrays  # float32 or wider, since bfloat16 would round small updates away
    state: Arrays


class Carry(NamedTuple):
    """All that a step changes."""

    weights: Weights
    optimizer: Any
    last_good: Weights  # the latest to have given a finite loss


class Gradient(NamedTuple):
    """What one batch gives."""

    loss: Array
    of_params: Arrays
    metrics: Float[Array, " metric"]
    state: Arrays


class Report(NamedTuple):
    """`losses` and `metrics` have a row for each step taken. The norms are the last step's."""

    taken: Array
    is_finite: Array
    losses: Float[Array, " step"]
    metrics: Float[Array, "step metric"]
    gradient_norms: Float[Array, " param"]
    update_norms: Float[Array, " param"]


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """Everything about a step that is settled before it compiles."""

    parts: Parts
    loss: LossFunction
    optimizer: Any
    layout: Layout
    accumulate: int = 1
    dtype: Any = None  # None for the model's own
    remat: Where | None = None
    kernel: Kernel | None = None
    metrics: tuple[str, ...] = ()  # the names of those that the loss returns
    weighs_by_scored: bool = True  # whether a piece's loss is the mean over its "scored" mask

    def model(self, arrays: Arrays) -> Any:
        """The model as the loss sees it."""
        model = self.parts.model(arrays)
        if self.dtype is not None:
            state = set(self.parts.state)
            weights = [place for place in parameters([Place(model)]) if place.path not in state]
            model = edited(model, weights, lambda _, weight: self.cast(weight))
        if self.kernel is not None:
            model = with_fused_attention(model, self.kernel)
        return model if self.remat is None else select(model, self.remat).apply(nn.Checkpoint)

    def cast(self, array: Array) -> Array:
        is_real = self.dtype is not None and jnp.issubdtype(array.dtype, jnp.floating)
        return array.astype(self.dtype) if is_real else array

    def pieces(self, batch: Any, key: Array) -> tuple[Any, Array]:
        """The batch as a stack of smaller ones, each with its key."""
        sizes = [len(array) for array in jax.tree.leaves(batch) if array.ndim]
        count = math.gcd(self.accumulate, *sizes)  # the last batch of an epoch may be short

        def deal(array: Array) -> Array:  # in turn, like cards, so that no row changes device
            if not array.ndim:
                return jnp.broadcast_to(array, count)
            return array.reshape(len(array) // count, count, *array.shape[1:]).swapaxes(0, 1)

        return jax.tree.map(lambda it: deal(self.cast(it)), batch), jax.random.split(key, count)

    def gradient(self, weights: Weights, fixed: Arrays, batch: Any, key: Array) -> Gradient:
        """The batch's mean loss with its gradient and metrics, and the model's new state."""
        pieces, keys = self.pieces(batch, key)

        def loss(params: Arrays, state: Arrays, piece: Any, key: Array) -> tuple[Array, Any]:
            model, rows = self.model(params | state | fixed), self.layout.split_rows(piece)
            result, model = score(self.loss, model, rows, key, training=True)
            metrics = jnp.array([result.metrics.get(name, jnp.nan) for name in self.metrics], float)
            new_state = self.parts.new_state(model, result.statistics)
            return result.value, (metrics, self._weight(piece, result.weight), new_state)

        def of_piece(state: Arrays, piece: Any, key: Array) -> tuple[Any, Array, Arrays]:
            differentiated = jax.value_and_grad(loss, has_aux=True)
            (value, (metrics, weight, state)), grads = differentiated(
                weights.params, state, piece, key
            )
            return (value, jax.tree.map(jnp.conj, grads), metrics), weight, state

        def add(total: Any, piece_and_key: Any) -> tuple[Any, None]:
            sums, total_weight, state = total
            means, weight, state = of_piece(state, *piece_and_key)

            def added(so_far: Array, mean: Array) -> Array:  # the mean over nothing may be NaN
                return so_far + jnp.where(weight > 0, weight * mean, 0).astype(so_far.dtype)

            return (jax.tree.map(added, sums, means), total_weight + weight, state), None

        if len(keys) == 1:
            first = jax.tree.map(lambda it: it[0], (pieces, keys))
            means, _, state = of_piece(weights.state, *first)
        else:
            zeros = (
                jnp.zeros(()),
                optax.tree.zeros_like(weights.params),
                jnp.zeros(len(self.metrics)),
            )
            start = zeros, jnp.zeros(()), weights.state
            (sums, weight, state), _ = jax.lax.scan(add, start, (pieces, keys))
            weight = jnp.where(weight > 0, weight, 1)
            means = jax.tree.map(lambda total: (total / weight).astype(total.dtype), sums)
        value, grads, metrics = means
        return Gradient(value, grads, metrics, state)

    def _weight(self, piece: Any, count: Array | None) -> Array:
        """How much a piece counts for among the others."""
        if count is not None:
            return count
        is_masked = self.weighs_by_scored and isinstance(piece, dict) and "scored" in piece
        return piece["scored"].sum(dtype=float) if is_masked else jnp.ones(())

    def step(self, carry: Carry, fixed: Arrays, batch: Any, key: Array) -> tuple[Carry, Any]:
        old = carry.weights
        loss, grads, metrics, state = self.gradient(old, fixed, batch, key)

        def loss_at(params: Arrays) -> Array:
            return self.gradient(Weights(params, old.state), fixed, batch, key).loss

        updates, optimizer = self.update(grads, carry.optimizer, old.params, loss, loss_at)
        new = Weights(optax.apply_updates(old.params, updates), state)
        # Weights that gave NaN stay as they are, to show which layer is at fault.
        weights, last_good = optax.tree.where(
            jnp.isfinite(loss), (new, old), (old, carry.last_good)
        )
        norms = self._norms(grads), self._norms(updates)
        return Carry(weights, optimizer, last_good), (loss, metrics, norms)

    def update(self, grads: Arrays, state: Any, params: Arrays, loss: Any, loss_at: Any) -> Any:
        """Offers the optimiser the extras that line searches and second-order methods need."""
        extras = {"value": loss, "grad": grads, "obj_fn": loss_at}
        extras["value_fn"] = lambda params, obj_fn=None: loss_at(params)  # it is passed the rest
        try:
            return self.optimizer.update(grads, state, params, **extras)
        except TypeError as error:
            if "unexpected keyword" not in str(error):
                raise
        return self.optimizer.update(grads, state, params)

    def _norms(self, arrays: Arrays) -> Array:
        squares = [jnp.square(jnp.abs(arrays[path])).sum() for path in self.parts.params]
        return jnp.sqrt(jnp.array(squares, jnp.float32))

    def steps(
        self, carry: Carry, fixed: Arrays, batches: Any, first: Array, count: Array, seed: Array
    ) -> tuple[Carry, Report]:
        """A step on each of the first `count` batches, stopping early at NaN.

        On a CPU, each call waits for the system to hand it fresh working memory, which can take
        longer than a small model's step does. A loop inside the call pays for that once.
        """

        def goes_on(now: tuple[Carry, Report]) -> Array:
            return (now[1].taken < count) & now[1].is_finite

        def one_more(now: tuple[Carry, Report]) -> tuple[Carry, Report]:
            carry, report = now
            taken = report.taken
            batch = jax.tree.map(lambda it: it[taken], batches)
            key = key_for(seed, first + taken)
            carry, (loss, new_metrics, norms) = self.step(carry, fixed, batch, key)
            is_finite = jnp.isfinite(loss) & jnp.isfinite(norms[1]).all()
            losses = report.losses.at[taken].set(loss)
            metrics = report.metrics.at[taken].set(new_metrics)
            return carry, Report(taken + 1, is_finite, losses, metrics, *norms)

        losses = jnp.zeros(len(jax.tree.leaves(batches)[0]))
        norms = jnp.zeros(len(self.parts.params), jnp.float32)
        metrics = jnp.zeros((len(losses), len(self.metrics)))
        blank = Report(jnp.int32(0), jnp.bool(True), losses, metrics, norms, norms)
        return jax.lax.while_loop(goes_on, one_more, (carry, blank))

    @functools.cached_property
    def compiled_steps(self) -> Any:
        """It reuses the memory of the carry that it is given, which is why `start` copies."""
        shardings = jax.tree.map(lambda it: it.sharding, self.blank), self.layout.everywhere
        return jax.jit(self.steps, donate_argnums=0, out_shardings=shardings)

    def _carry(self, weights: Weights, optimizer: Any) -> Carry:
        weights = Weights(jax.tree.map(at_least_float32, weights.params), weights.state)
        if optimizer is None:
            optimizer = self.optimizer.init(weights.params)
        # A weak dtype, as of jnp.array(0.0), would turn firm in the first step and compile again.
        return jax.tree.map(
            lambda it: jnp.array(it, jnp.result_type(it)), Carry(weights, optimizer, weights)
        )

    @functools.cached_property
    def blank(self) -> Carry:
        """The shape, dtype and sharding of each array in a carry."""
        parts, layout = self.parts, self.layout
        given = Weights(parts.arrays(parts.params), parts.arrays(parts.state))
        plain = jax.tree.map(lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype), given)
        try:
            carry = jax.eval_shape(self._carry, plain, None)
        except Exception as error:
            error.add_note("The optimiser sees the trainable parameters as {path: array}.")
            raise
        weights = Weights(self._shardings(parts.params), self._shardings(parts.state))
        shardings = Carry(weights, layout.of_optimizer(carry.optimizer, parts.places), weights)
        return jax.tree.map(
            lambda it, at: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=at), carry, shardings
        )

    def _shardings(self, paths: list[str]) -> dict[str, Any]:
        return {path: self.layout.of_weight(self.parts.places[path]) for path in paths}

    def placed(self, paths: list[str]) -> Arrays:
        return jax.tree.map(put, self.parts.arrays(paths), self._shardings(paths))

    def start(self, weights: Weights | None = None, optimizer: Any = None) -> Carry:
        """A carry that shares no memory with the model, or with what a checkpoint gave."""
        weights = weights or Weights(self.placed(self.parts.params), self.placed(self.parts.state))
        shardings = jax.tree.map(lambda it: it.sharding, self.blank)
        return jax.jit(self._carry, out_shardings=shardings)(weights, optimizer)


def key_for(seed: Any, step: Any) -> Array:
    """It depends on nothing else, so a resumed run draws what an unbroken one would."""
    return jax.random.fold_in(jax.random.key(seed), step)
