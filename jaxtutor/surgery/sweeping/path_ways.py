"""Defines the two ways to measure the paths of `jt.path_patch`, and chooses between them.

Each head needs two runs. In the *frozen run*, all other heads keep their clean outputs, and the
receivers' activations are captured. In the *receiving run*, those activations are patched in.
"""

import bisect
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.surgery.metric import LogitsAt, Metric, apply_metric
from jaxtutor.surgery.patching import patch
from jaxtutor.surgery.sweeping.block_calls import (
    Answers,
    BlockCache,
    Lanes,
    call_and_capture,
    for_tail,
)
from jaxtutor.surgery.sweeping.block_runner import BlockRunner
from jaxtutor.surgery.sweeping.path_plan import PathPlan, Sender, where_chosen
from jaxtutor.surgery.sweeping.plain_transformer import is_on_one_device, plain_transformer_in
from jaxtutor.surgery.sweeping.progress import wait_for
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.transformer.model import Transformer

Activations = dict[str, Array]
"""Some activations, by their paths."""

Choices = dict[str, tuple[Any, Any]]
"""For each of some paths, a mask of positions and a mask of heads."""


class WholeModelPaths:
    """Measures each sending head with two calls of the whole model. This works for any model."""

    def __init__(
        self,
        model: Any,
        plan: PathPlan,
        clean: Any,
        corrupt: Any,
        kwargs: Mapping[str, Any],
        metric: Metric,
        logits_at: LogitsAt,
    ) -> None:
        def activations_on(tokens: Any) -> Activations:
            return Retraced(
                lambda: call_and_capture(model, plan.frozen_paths, tokens, **kwargs)[1]
            )()

        clean_activations = activations_on(clean)
        corrupt_activations = activations_on(corrupt)
        receiving = {part.path: (part.positions, part.heads) for part in plan.receivers}

        def measure(index: Array) -> Array:
            sending = {
                part.path: (part.positions, part.first_index + jnp.arange(part.head_count) == index)
                for part in plan.senders
            }
            frozen = _frozen(model, clean_activations, corrupt_activations, sending)
            output, received = call_and_capture(frozen, list(receiving), clean, **kwargs)
            if receiving:
                patched = _with_received(model, received, receiving)
                output = with_effects_handled(patched)(clean, **kwargs)
            return apply_metric(metric, output, logits_at, kwargs.get("padding_mask"), [clean])

        self._compiled = Retraced(measure)

    def measure(self, index: int) -> list[Any]:
        """Returns the metric with one sending head, in a list."""
        return [wait_for(self._compiled(np.int32(index)))]

    def measure_unpatched(self) -> Any:
        """Returns the metric with no patch."""
        return self._compiled(np.int32(-1))  # no head has this index


class BlockwisePaths:
    """Measures several sending heads of one layer at a time, in a plain transformer."""

    def __init__(
        self,
        model: Transformer,
        plan: PathPlan,
        clean: Any,
        corrupt: Any,
        padding_mask: Any,
        metric: Metric,
        logits_at: LogitsAt,
    ) -> None:
        self._plan = plan
        block_indices = range(len(model.blocks))  # type: ignore[arg-type]
        frozen_paths = dict.fromkeys(plan.frozen_paths)
        paths_to_keep = [list(_in_block(frozen_paths, index)) for index in block_indices]
        self._runner = BlockRunner(model, clean, padding_mask, metric, logits_at, paths_to_keep)
        corrupt = model._checked_tokens(corrupt)
        self._corrupt_activations = self._runner.record(corrupt).activations
        self._unpatched = jax.device_get(self._runner.measure_unpatched())

        self._receiving = {part.path: (part.positions, part.heads) for part in plan.receivers}
        receiver_blocks = [_block_of(path) for path in self._receiving]
        self._last_block = max(receiver_blocks, default=block_indices[-1])
        self._tail_length = self._runner.length - self._first_position(corrupt, logits_at)

        self._in_lanes = Retraced(_in_lanes)
        self._run_frozen = Retraced(_run_frozen)
        self._run_receiving = Retraced(_run_receiving)

    def measure(self, index: int) -> list[Any]:
        """Returns the metric for the sending head with this index, and for some after it."""
        senders = self._plan.senders
        number = bisect.bisect_right(senders, index, key=lambda sender: sender.first_index) - 1
        sender = senders[number]
        first_head = index - sender.first_index
        receivers = self._plan.receivers
        if receivers and all(receiver.layer_number <= number for receiver in receivers):
            return [self._unpatched] * (sender.head_count - first_head)

        heads = first_head + np.arange(self._runner.lane_count_for(sender.head_count))
        x, received = self._frozen_run(sender, heads)
        if receivers:
            x = self._receiving_run(received, len(heads))
        scores = jax.device_get(self._runner.finish(self._last_block + 1, x))
        return list(scores[: sender.head_count - first_head])

    def measure_unpatched(self) -> Any:
        """Returns the metric with no patch."""
        return self._unpatched

    def _first_position(self, corrupt: Array, logits_at: LogitsAt) -> int:
        """Returns a position before which nothing has to be computed again."""
        runner = self._runner
        if logits_at is not None and not self._plan.receivers:
            return runner.latest_start  # with all heads frozen, no token reads another one

        # A path needs a token that differs, and then a sender and a receiver at one later token.
        masks = [np.asarray(corrupt) != np.asarray(runner.tokens), self._plan.senders[0].positions]
        masks += [receiver.positions for receiver in self._plan.receivers[:1]]
        starts = [np.reshape(mask, (-1, runner.length)).any(axis=0).argmax() for mask in masks]
        return min(int(max(starts)), runner.latest_start)

    def _frozen_run(self, sender: Sender, heads: np.ndarray) -> tuple[Any, dict[int, Activations]]:
        """Returns the final stream if the logits receive, and what each block's receivers get."""
        runner = self._runner
        sending = {}
        for part in self._plan.senders:
            is_sent = heads[:, None] == np.arange(part.head_count)  # [lane, head]
            sending[part.path] = (part.positions, is_sent & (part is sender))

        first_block = _block_of(sender.path)
        x = self._in_lanes(runner.unpatched.streams[first_block], len(heads), self._tail_length)
        received = {}
        for index in range(first_block, self._last_block + 1):
            x, block_received = self._run_frozen(
                runner.blocks[index],
                runner.answers,
                runner.unpatched.caches[index],
                runner.unpatched.activations[index],
                self._corrupt_activations[index],
                _in_block(sending, index),
                list(_in_block(self._receiving, index)),
                index < self._last_block or not self._receiving,
                x,
            )
            wait_for((x, block_received))
            if block_received:
                received[index] = block_received
        return x, received

    def _receiving_run(self, received: dict[int, Activations], lane_count: int) -> Lanes:
        """Returns the residual stream after the last block that has a receiver."""
        runner = self._runner
        first_block = min(received)
        x = self._in_lanes(runner.unpatched.streams[first_block], lane_count, self._tail_length)
        for index in range(first_block, self._last_block + 1):
            if index not in received:
                x = runner.run_block(index, x)
                continue
            x = self._run_receiving(
                runner.blocks[index],
                runner.answers,
                runner.unpatched.caches[index],
                received[index],
                _in_block(self._receiving, index),
                x,
            )
            wait_for(x)
        return x


def way_to_patch_paths(
    model: Any,
    plan: PathPlan,
    clean: Any,
    corrupt: Any,
    kwargs: Mapping[str, Any],
    metric: Metric,
    logits_at: LogitsAt,
) -> WholeModelPaths | BlockwisePaths:
    """Returns the fastest way that is known to be right for a plan."""
    padding_mask = kwargs.get("padding_mask")
    positions = [part.positions for part in plan.senders] + [
        part.positions for part in plan.receivers
    ]
    are_in_blocks = all(path.startswith("blocks.") for path in plan.frozen_paths)
    if are_in_blocks and is_on_one_device((corrupt, padding_mask, positions)):
        transformer = plain_transformer_in(model, clean, plan.patch_count)
        if transformer is not None:
            return BlockwisePaths(
                transformer, plan, clean, corrupt, padding_mask, metric, logits_at
            )
    return WholeModelPaths(model, plan, clean, corrupt, kwargs, metric, logits_at)


def _frozen(layer: Any, clean: Activations, corrupt: Activations, sending: Choices) -> Any:
    """Returns a model or a block with its clean activations fixed, but for the heads that send."""
    values = dict(clean)
    for path, (positions, heads) in sending.items():
        values[path] = jnp.where(where_chosen(positions, heads), corrupt[path], clean[path])
    return patch(layer, values)


def _with_received(layer: Any, received: Activations, receiving: Choices) -> Any:
    """Returns a model or a block in which the receivers get what reached them in the frozen run."""
    replacements = {}
    for path, (positions, heads) in receiving.items():
        is_chosen = where_chosen(positions, heads)
        replacements[path] = functools.partial(jnp.where, is_chosen, received[path])
    return patch(layer, replacements)


def _run_frozen(
    block: Any,
    answers: Answers,
    cache: BlockCache,
    clean: Activations,
    corrupt: Activations,
    sending: Choices,
    receiver_paths: list[str],
    needs_output: bool,
    x: Lanes,
) -> tuple[Lanes | None, Activations]:
    """Runs one block of the frozen run. The compiler drops whatever only frozen layers read."""
    tail_length = x.shape[-2]
    batch_axes = (slice(None),) * (x.ndim - 3)

    def tail_of(activation: Array) -> Array:
        return activation[*batch_axes, -tail_length:]

    clean, corrupt = jax.tree.map(tail_of, (clean, corrupt))
    layer = for_tail(block, answers, cache, tail_length)
    frozen = _frozen(layer, clean, corrupt, _for_last_tokens(sending, tail_length))
    x, received = call_and_capture(frozen, receiver_paths, x)
    return (x if needs_output else None), received


def _run_receiving(
    block: Any,
    answers: Answers,
    cache: BlockCache,
    received: Activations,
    receiving: Choices,
    x: Lanes,
) -> Lanes:
    """Runs one block of the receiving run."""
    tail_length = x.shape[-2]
    layer = for_tail(block, answers, cache, tail_length)
    return _with_received(layer, received, _for_last_tokens(receiving, tail_length))(x)


def _for_last_tokens(choices: Choices, count: int) -> Choices:
    return {path: (positions[..., -count:], heads) for path, (positions, heads) in choices.items()}


def _in_lanes(stream: Array, lane_count: int, tail_length: int) -> Lanes:
    tail = stream[..., -tail_length:, :]
    return jnp.broadcast_to(tail, (lane_count, *tail.shape))


def _block_of(path: str) -> int:
    return int(path.split(".")[1])


def _in_block(by_path: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Returns the items that belong to one block, under their paths from that block."""
    prefix = f"blocks.{index}."
    return {
        path.removeprefix(prefix): value
        for path, value in by_path.items()
        if path.startswith(prefix)
    }
