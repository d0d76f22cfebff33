"""Defines the two ways to measure the patches of `jt.sweep`, and chooses between them."""

import bisect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxtutor import nn
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.expert_dispatch import Experts
from jaxtutor.surgery.metric import LogitsAt, Metric, apply_metric, padding_mask_in
from jaxtutor.surgery.sweeping.block_calls import Answers, Lanes, answering
from jaxtutor.surgery.sweeping.block_runner import BlockRunner
from jaxtutor.surgery.sweeping.plain_transformer import is_on_one_device, plain_transformer_in
from jaxtutor.surgery.sweeping.progress import wait_for
from jaxtutor.surgery.sweeping.switched_patch import (
    SweptSite,
    SwitchedPatch,
    with_switched_patches,
)
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place

_EMBED = -1  # the embedding counts as the block before the first

# Two programs that compute the same vector differ in its last bits. A vector counts as unchanged if
# it has moved by at most this many of float32's smallest steps, relative to its length.
_ROUNDING_STEPS = 16

# A new shape of lanes has to be compiled. So one that is in use is kept, unless it is wasteful.
_MOST_WASTE = 1.5
_MOST_SHAPES = 8


class WholeModelSweep:
    """Measures each patch with one call of the whole model. This works for any model.

    All the patches are put in the model together, and an argument says which one is switched on. So
    the model is compiled only once.
    """

    def __init__(
        self,
        model: Any,
        sites: Sequence[SweptSite],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        metric: Metric,
        logits_at: LogitsAt,
    ) -> None:
        padding_mask = padding_mask_in(model, args, kwargs)

        def measure(index: Array) -> Array:
            switches = [site.switches_for(index) for site in sites]
            switched_model = with_switched_patches(model, sites, switches)
            output = with_effects_handled(switched_model)(*args, **kwargs)
            return apply_metric(metric, output, logits_at, padding_mask, args)

        # Unlike `jax.jit`, this does not compile the weights into the code.
        self._compiled = Retraced(measure)

    def measure(self, index: int) -> list[Any]:
        """Returns the metric with one patch, in a list."""
        return [wait_for(self._compiled(np.int32(index)))]

    def measure_unpatched(self) -> Any:
        """Returns the metric with no patch."""
        return self._compiled(np.int32(-1))  # no switch has this index


class BlockwiseSweep:
    """Measures several patches of one site at a time, in a plain transformer.

    The patched block runs on all tokens, because a patch may do anything inside it. Its output then
    shows which patches changed anything, and from which token on. Only that goes further.
    """

    def __init__(
        self, model: Any, sites: Sequence[SweptSite], runner: BlockRunner, general: WholeModelSweep
    ) -> None:
        self._model = model
        self._sites = [site for site in sites if site.patch_count]
        self._runner = runner
        self._general = general
        self._run_patched = Retraced(_run_patched)
        self._take_tails = Retraced(_take_tails)
        self._shapes_in_use: set[tuple[int, int]] = set()
        self._unpatched = jax.device_get(runner.measure_unpatched())

    def measure(self, index: int) -> list[Any]:
        """Returns the metric for the patch with this index, and for some of those after it."""
        number = bisect.bisect_right(self._sites, index, key=lambda site: site.first_index) - 1
        site = self._sites[number]
        lane_count = self._runner.lane_count_for(site.patch_count)
        parts = index - site.first_index + np.arange(lane_count)  # the last may be past the end
        try:
            x, starts = self._run_patched_block(site, parts)
        except Exception:
            self._general.measure(index)  # this raises the same error, with the layer's whole path
            raise

        scores = [self._unpatched] * lane_count
        changed_lanes = np.flatnonzero(starts < self._runner.length)
        if len(changed_lanes):
            tails = self._tails_of(x, changed_lanes, starts.min())
            changed_scores = jax.device_get(self._runner.finish(_block_of(site) + 1, tails))
            for position, lane in enumerate(changed_lanes):
                scores[lane] = changed_scores[position]
        return scores[: site.patch_count - parts[0]]

    def measure_unpatched(self) -> Any:
        """Returns the metric with no patch."""
        return self._unpatched

    def _run_patched_block(self, site: SweptSite, parts: np.ndarray) -> tuple[Lanes, np.ndarray]:
        """Returns the block's output with each part patched, and where each starts to differ."""
        runner = self._runner
        index = _block_of(site)
        patched = require_transformer(with_switched_patches(self._model, [site], [None]))
        layer = patched.embed if index == _EMBED else patched.blocks[index]  # type: ignore[index]
        layer_input = runner.tokens if index == _EMBED else runner.unpatched.streams[index]
        unpatched_output = runner.unpatched.streams[index + 1]

        is_on = parts[:, None] == np.arange(site.patch_count)  # [lane, part]
        switches = is_on.reshape(len(parts), *site.shape)
        x, starts = self._run_patched(
            layer, runner.answers, layer_input, switches, unpatched_output, runner.is_read
        )
        if is_tracer(x):  # under `jax.grad`, a patch that changes nothing can still have a slope
            return x, np.zeros(len(parts), int)
        return x, np.asarray(starts)

    def _tails_of(self, x: Lanes, lanes: np.ndarray, start: int) -> Lanes:
        """Returns some lanes from a position on. More lanes may follow, and earlier tokens too."""
        tail_length = self._runner.length - min(int(start), self._runner.latest_start)
        lane_count, tail_length = self._shape_for(len(lanes), tail_length, x)
        return self._take_tails(x, np.resize(lanes, lane_count), tail_length)

    def _shape_for(self, lane_count: int, tail_length: int, x: Lanes) -> tuple[int, int]:
        """Returns a number of lanes and a length of the tail that are at least those given."""
        large_enough = [
            (lanes, length)
            for lanes, length in self._shapes_in_use
            if lanes >= lane_count and length >= tail_length
        ]
        has_room = len(self._shapes_in_use) < _MOST_SHAPES
        fallback = (lane_count, tail_length) if has_room else (len(x), self._runner.length)
        shape = min(large_enough, key=lambda shape: shape[0] * shape[1], default=fallback)
        if has_room and shape[0] * shape[1] > _MOST_WASTE * lane_count * tail_length:
            shape = (lane_count, tail_length)
        self._shapes_in_use.add(shape)
        return shape


def way_to_sweep(
    model: Any,
    sites: Sequence[SweptSite],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    metric: Metric,
    logits_at: LogitsAt,
) -> WholeModelSweep | BlockwiseSweep:
    """Returns the fastest way that is known to be right for a sweep."""
    general = WholeModelSweep(model, sites, args, kwargs, metric, logits_at)
    if not sites or not all(_can_run_in_one_block(site) for site in sites):
        return general
    tokens = args[0] if args else kwargs.get("tokens")
    padding_mask = padding_mask_in(model, args, kwargs)
    transformer = plain_transformer_in(model, tokens, sum(site.patch_count for site in sites))
    if transformer is None or not is_on_one_device(padding_mask):
        return general
    runner = BlockRunner(transformer, tokens, padding_mask, metric, logits_at)
    return BlockwiseSweep(model, sites, runner, general)


def _can_run_in_one_block(site: SweptSite) -> bool:
    """Returns whether a site is in the embedding or in a block, and its patch needs no handler."""
    steps = site.site.bare_path.split(".")
    is_in_a_block = steps[0] == "blocks" and len(steps) > 1
    is_simple = is_array(site.replacement) or type(site.replacement) is nn.Lambda
    return (
        (is_in_a_block or steps[0] == "embed") and is_simple and is_on_one_device(site.replacement)
    )


def _block_of(site: SweptSite) -> int:
    """Returns the index of the block that a site is in."""
    steps = site.site.bare_path.split(".")
    return _EMBED if steps[0] == "embed" else int(steps[1])


def _run_patched(
    layer: Any,
    answers: Answers,
    x: Array,
    switches: Array,
    unpatched_output: Array,
    is_read: Bool[Array, "*batch seq"],
) -> tuple[Lanes, Int[Array, " lane"]]:
    """Runs a layer that holds one `SwitchedPatch`, once for each row of switches."""
    places = list(Place(layer).walk())
    patches = [place for place in places if type(place.node) is SwitchedPatch]

    def run_lane(lane_switches: Array) -> tuple[Array, Array]:
        switched = rewrite(layer, patches, lambda _, old: with_fields(old, switches=lane_switches))
        output = answering(switched, answers)(x)
        return output, _first_change(output, unpatched_output, is_read)

    if any(type(place.node) is Experts for place in places):
        return jax.lax.map(run_lane, switches)  # a vmap would copy the experts for every lane
    # A vmap computes only once whatever comes before the patch.
    return jax.vmap(run_lane)(switches)


def _first_change(new: Array, old: Array, is_read: Bool[Array, "*batch seq"]) -> Int[Array, ""]:
    """Returns the first position at which any prompt's vector has changed, or else the length."""
    dtype = jnp.promote_types(old.dtype, jnp.float32)
    distance = jnp.linalg.norm(new.astype(dtype) - old.astype(dtype), axis=-1)  # [..., seq]
    size = jnp.linalg.norm(old.astype(dtype), axis=-1)  # [..., seq]
    has_moved = distance > _ROUNDING_STEPS * jnp.finfo(dtype).eps * size

    length = is_read.shape[-1]
    first = jnp.where(has_moved & is_read, jnp.arange(length), length).min()
    # Attention gives a later token the weight 0, but 0 times NaN or infinity is still NaN.
    return jnp.where(jnp.isfinite(distance + size).all(), first, 0)


def _take_tails(x: Lanes, lanes: Int[Array, " lane"], tail_length: int) -> Lanes:
    return x[lanes, ..., -tail_length:, :]
