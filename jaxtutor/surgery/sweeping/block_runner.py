"""Keeps the unpatched run of a plain transformer, and finishes patched runs from any block on.

Every block is a call of its own. So blocks that are alike share one compiled program, and an
interrupt has to wait for only one block.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtutor.surgery.metric import LogitsAt, Metric, apply_metric, logit_positions
from jaxtutor.surgery.sweeping import block_calls
from jaxtutor.surgery.sweeping.block_calls import Answers, BlockCache, Lanes, answering
from jaxtutor.surgery.sweeping.progress import wait_for
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.transformer.input_checks import checked_padding_mask
from jaxtutor.transformer.model import Transformer

# These limit the memory and the time of one call. One lane is run even if it has more tokens.
MOST_TOKENS_AT_ONCE = 2048
MOST_LANES = 32

# Running the last block at one position takes another program, which pays off for this many tokens.
LEAST_TOKENS_TO_SKIP = 512


@dataclasses.dataclass
class RecordedRun:
    """Holds what one run of the model computed.

    Attributes:
        streams: The input of each block, and then the output of the last one.
        caches: The keys and values of each block.
        activations: The other activations that were asked for, by their paths inside each block.
    """

    streams: list[Array]
    caches: list[BlockCache]
    activations: list[dict[str, Array]]


class BlockRunner:
    """Runs a plain transformer block by block, and measures its logits.

    Args:
        model: What `plain_transformer_in` returned.
        tokens: The tokens of the unpatched run.
        padding_mask: Their mask, or None.
        metric: The user's function of the logits.
        logits_at: Which logits it gets.
        paths_to_keep: For each block, paths inside it whose activations to record.

    Attributes:
        blocks: The model's blocks.
        tokens: The tokens, as an array.
        length: The number of tokens in each prompt.
        answers: What the model answers to its layers' Asks.
        unpatched: The run with no patch.
        is_read: True at each token whose vector may reach the metric, `[..., seq]`.
        latest_start: The last position at which the tail of a patched run may start.
    """

    def __init__(
        self,
        model: Transformer,
        tokens: Any,
        padding_mask: Any,
        metric: Metric,
        logits_at: LogitsAt,
        paths_to_keep: Sequence[Sequence[str]] | None = None,
    ) -> None:
        self._model = model
        self._metric = metric
        self._last_layers = block_calls.last_layers(model)
        self.blocks = list(model.blocks)  # type: ignore[call-overload]
        self._paths_to_keep = paths_to_keep or [()] * len(self.blocks)

        self._embed = Retraced(_call)
        self._record_block = Retraced(_record_block)
        self._run_on_tail = Retraced(block_calls.run_on_tail)
        self._run_at_one_position = Retraced(block_calls.run_at_one_position)
        self._at_one_position = Retraced(block_calls.at_one_position)
        self._measure_one_position = Retraced(self._metric_at_one_position)
        self._measure_all_positions = Retraced(self._metric_of_all_positions)

        self.tokens = model._checked_tokens(tokens)
        self.length: int = self.tokens.shape[-1]
        is_real = np.ones(self.tokens.shape, bool)
        if padding_mask is not None:
            is_real = np.asarray(checked_padding_mask(model, padding_mask, self.tokens))

        self._positions = None
        if logits_at is None:
            self.is_read = np.ones_like(is_real)
            # Padding at the start of a prompt has no key to look at, so it averages all tokens,
            # even later ones. No real token reads the result, but this metric may.
            self.latest_start: int = self.length - 1 if is_real[..., 0].all() else 0
        else:
            self._positions = logit_positions(logits_at, self.tokens.shape, padding_mask)
            self.is_read = is_real
            self.latest_start = int(self._positions.min())

        known_mask = None if padding_mask is None else is_real
        self.answers = Retraced(_answers)(model, self.tokens, known_mask)
        self.answers["embedding"] = model.embedding
        self.unpatched = self.record(self.tokens)
        self._unpatched_logits = None
        if logits_at is None:
            x = self.unpatched.streams[-1]
            self._unpatched_logits = Retraced(_call)(self._last_layers, self.answers, x)

    def record(self, tokens: Array) -> RecordedRun:
        """Runs the model on tokens that have the same shape and the same padding as its own."""
        x = self._embed(self._model.embed, self.answers, tokens)
        run = RecordedRun(streams=[x], caches=[], activations=[])
        for block, paths in zip(self.blocks, self._paths_to_keep, strict=True):
            x, cache, activations = self._record_block(block, self.answers, list(paths), x)
            run.streams.append(wait_for(x))
            run.caches.append(cache)
            run.activations.append(activations)
        return run

    def lane_count_for(self, run_count: int) -> int:
        """Returns how many of some runs to do at once, so that each group is about as large."""
        most_lanes = min(max(MOST_TOKENS_AT_ONCE // self.tokens.size, 1), MOST_LANES)
        group_count = math.ceil(run_count / most_lanes)
        return math.ceil(run_count / group_count)

    def run_block(self, index: int, x: Lanes) -> Lanes:
        """Returns the output of one unpatched block, at the tail of the text."""
        x = self._run_on_tail(self.blocks[index], self.answers, self.unpatched.caches[index], x)
        return wait_for(x)

    def finish(self, first_block: int, x: Lanes) -> Float[Array, " lane"]:
        """Runs the rest of the model, and returns the metric of each lane.

        Args:
            first_block: The index of the block that reads `x`, or the number of blocks.
            x: The residual stream, in a tail that starts no later than `latest_start`.
        """
        last_block = len(self.blocks) - 1
        for index in range(first_block, last_block):
            x = self.run_block(index, x)

        if self._positions is None:
            if first_block <= last_block:
                x = self.run_block(last_block, x)
            return self._measure_lane_by_lane(x)

        unread_token_count = math.prod(x.shape[:-2]) * (x.shape[-2] - 1)
        if first_block <= last_block and unread_token_count >= LEAST_TOKENS_TO_SKIP:
            block = self.blocks[last_block]
            cache = self.unpatched.caches[last_block]
            x = self._run_at_one_position(block, self.answers, cache, x, self._positions)
        else:
            if first_block <= last_block:
                x = self.run_block(last_block, x)
            x = self._at_one_position(x, self._positions, self.length)
        return self._measure_one_position(self._last_layers, self.answers, x)

    def measure_unpatched(self) -> Array:
        """Returns the metric with no patch."""
        if self._unpatched_logits is not None:
            return Retraced(apply_metric)(self._metric, self._unpatched_logits)
        one_lane = self.unpatched.streams[-1][None]
        return jax.device_get(self.finish(len(self.blocks), one_lane))[0]

    def _measure_lane_by_lane(self, x: Lanes) -> Float[Array, " lane"]:
        """Returns the metric of each lane. The logits are large, so only one lane's are made."""
        scores = []
        for lane in range(len(x)):
            score = self._measure_all_positions(
                self._last_layers, self.answers, self._unpatched_logits, x, np.int32(lane)
            )
            scores.append(wait_for(score))
        return jnp.stack(scores)

    def _metric_of_all_positions(
        self, last_layers: Any, answers: Answers, unpatched_logits: Array, x: Lanes, lane: Array
    ) -> Array:
        tail_logits = _call_on_tail(last_layers, answers, x[lane])  # [..., tail, vocab]
        start = self.length - x.shape[-2]
        logits = jnp.concatenate([unpatched_logits[..., :start, :], tail_logits], axis=-2)
        return apply_metric(self._metric, logits)

    def _metric_at_one_position(
        self, last_layers: Any, answers: Answers, x: Float[Array, "lane *batch 1 width"]
    ) -> Float[Array, " lane"]:
        logits = _call_on_tail(last_layers, answers, x)[..., 0, :]  # [lane, ..., vocab]
        # This is a loop and not a vmap, because a vmap refuses some things that a metric may do.
        return jax.lax.map(lambda lane: apply_metric(self._metric, lane), logits)


def _answers(model: Transformer, tokens: Array, padding_mask: Array | None) -> Answers:
    """Returns the model's answers but for the embedding, which a compiled function would copy."""
    return {**model._answers_to_asks(tokens, padding_mask), "embedding": None}


def _call(layer: Any, answers: Answers, x: Array) -> Array:
    return answering(layer, answers)(x)


def _call_on_tail(layer: Any, answers: Answers, x: Array) -> Array:
    return block_calls.for_tail(layer, answers, {}, x.shape[-2])(x)


def _record_block(
    block: Any, answers: Answers, paths: list[str], x: Array
) -> tuple[Array, BlockCache, dict[str, Array]]:
    """Returns a block's output, its keys and values, and its activations at some paths."""
    cache_paths = block_calls.cache_paths(block)
    layer = answering(block, answers)
    x, seen = block_calls.call_and_capture(layer, [*cache_paths, *paths], x)
    return x, {path: seen[path] for path in cache_paths}, {path: seen[path] for path in paths}
