"""Reads the residual stream in terms of the logits."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.effects.standalone import with_effects_handled, without_side_results
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.capture import tapped
from jaxtutor.surgery.derivatives import gradients_at
from jaxtutor.surgery.sites import layers_at
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.transformer.block import Block
from jaxtutor.transformer.model import only_logits, require_transformer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.layer import Before
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.patterns import in_order
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.select import select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


def logit_lens(
    model: Any, tokens: Any, padding_mask: Any = None
) -> dict[str, Float[Array, "*batch seq vocab"]]:
    """The logits that the model would give if it stopped after `embed`, and after each block.

    >>> [*jt.logit_lens(model, [3, 1, 4])]
    ['embed', 'blocks.0', 'blocks.1']
    """
    return ByPath(lens_stages(model, tokens, padding_mask))


def lens_stages(model: Any, tokens: Any, padding_mask: Any = None) -> Iterator[tuple[str, Array]]:
    """The items of `logit_lens` one at a time, since together they can take gigabytes."""
    model = _prepared(model)
    require_transformer(model)
    sites = layers_at(model, "embed") + _blocks(model)
    _, streams = tapped(model, sites)(tokens, padding_mask)
    # The edits around the whole list of blocks stay, as those further on do.
    [blocks] = select(model, "blocks")._places
    inner = next((at for at in blocks.chain() if not isinstance(at.node, nn.Wrapper)), blocks)
    for path, stream in streams.items():
        ends = rewrite(model, [inner], lambda *_, stream=stream: _Given(stream))
        yield path, only_logits(ends(tokens, padding_mask))


class _Given(nn.Layer):
    """Stands in for the blocks, with the stream as it was at one stage."""

    stream: Array

    def __call__(self, _: Array) -> Array:
        return self.stream


def logit_attribution(
    model: Any, tokens: Any, target: Any, against: Any = None, padding_mask: Any = None
) -> dict[str, Array]:
    """What each part writes directly to the logit of `target`, less that of `against`.

    They are token ids: one, or one for each prompt or position. The result has `[..., seq]` for
    `embed` and each `blocks.N.mlp`, and `[..., seq, head]` for each `blocks.N.attention.heads`.
    With `rest` (the attention and norm biases, and whatever edits add elsewhere) they sum to the
    logit, before any soft cap.

    >>> parts = jt.logit_attribution(model, [3, 1, 4], target=7)
    >>> parts["blocks.1.attention.heads"].shape
    (3, 4)
    """
    transformer = require_transformer(model)
    model = _direct_paths_only(_prepared(model))
    shape, vocab = transformer._checked(tokens).shape, len(transformer.embedding)
    wanted = [_ids(it, shape, vocab) for it in ([target] if against is None else [target, against])]

    def score(logits: Array) -> Array:
        first, *other = (jnp.take_along_axis(only_logits(logits), it, -1)[..., 0] for it in wanted)
        return first - sum(other)

    heads = select(model, "blocks.**.attention.heads", allow_empty=True)._places
    mlps = select(model, "blocks.**.mlp@Residual", allow_empty=True)._places
    sites = in_order([*layers_at(model, "embed"), *heads, *(at.chain()[1] for at in mlps)])
    # Along direct paths the logit is affine in each part, and positions don't mix. So a part's
    # share is its activation times its gradient, and one backward pass serves every position.
    acts, grads = gradients_at(model, sites, lambda y: score(y).sum(), (tokens, padding_mask), {})
    if not runs_only_our_code(model):
        grads = _unless_positions_mix(model, sites, score, (tokens, padding_mask), grads)
    parts = {at.bare_path: (acts[at.path] * grads[at.path]).sum(axis=-1) for at in sites}
    explained = sum(part.reshape(*shape, -1).sum(axis=-1) for part in parts.values())
    return ByPath(parts, rest=score(model(tokens, padding_mask)) - explained)


def _unless_positions_mix(
    model: Any, sites: list[Place], score: Callable[[Array], Array], args: Any, grads: Any
) -> Any:
    """Returns the gradients, and refuses those that come through other positions.

    If none do, weighting each position's score just scales that position's gradients. Nothing can
    be raised under `jit`, so there a refused gradient is NaN.
    """
    shape = np.shape(args[0])
    weights = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    _, weighted = gradients_at(model, sites, lambda y: (weights * score(y)).sum(), args, {})
    is_narrow = jnp.finfo(require_transformer(model).embedding.dtype).bits < 32
    tolerance = 0.05 if is_narrow else 0.005
    checked = {}
    for path, gradient in grads.items():
        expected = gradient * weights.reshape(shape + (1,) * (gradient.ndim - len(shape)))
        is_mixed = abs(weighted[path] - expected).max() > tolerance * abs(expected).max()
        checked[path] = jnp.where(is_mixed, jnp.nan, gradient)
        if not isinstance(is_mixed, jax.core.Tracer) and is_mixed:
            raise ValueError(
                f"An edit of the residual stream after {path} mixes positions, so what that part "
                "writes at one position is not its share of the logit there."
            )
    return checked


def _prepared(model: Any) -> Any:
    """The model with numbered blocks, returning its logits whatever effects it has."""
    return with_effects_handled(without_unseeded_dropout(unstacked(without_side_results(model))))


def _blocks(model: Any) -> list[Place]:
    """The layers that the stream passes through, out of any lists that they are grouped in."""
    found, stack = [], [*select(model, "blocks")._places]
    while stack:
        core = (place := stack.pop()).chain()[-1]
        if isinstance(core.node, list):
            stack.extend(reversed(core.children()))
        else:
            found.append(place)
    return found


def _check_only_adds(block: Place) -> None:
    core = block.chain()[-1]
    for part in core.children() if isinstance(core.node, Block) else [block]:
        if not any(isinstance(at.node, nn.Residual | nn.Identity) for at in part.chain()):
            raise ValueError(
                f"{part.path} is not an nn.Residual, so what it adds to the stream can't be told "
                "from what passes through it."
            )


def _direct_paths_only(model: Any) -> Any:
    """The same model, but derivatives enter no branch and take each norm's size as fixed."""
    for block in _blocks(model):
        _check_only_adds(block)
    norms = select(model, (nn.LayerNorm, nn.RMSNorm), allow_empty=True)
    model = norms.apply(lambda norm: with_fields(norm, hold=True))
    model = select(model, "blocks.**@Residual", allow_empty=True).apply(
        lambda branch: nn.Residual(Before(branch.body, nn.Lambda(jax.lax.stop_gradient)))
    )
    return select(model, "cap").set(None)


def _ids(given: Any, shape: tuple[int, ...], vocab: int) -> Array:
    traced = isinstance(given, jax.core.Tracer)
    ids = given if traced else np.asarray(given)
    if ids.dtype.kind not in "iu" or (not traced and ((ids < 0) | (ids >= vocab)).any()):
        raise ValueError(f"Expected token ids from 0 to {vocab - 1}, not {given!r}.")
    if ids.shape != shape[: ids.ndim]:
        raise ValueError(
            f"Give one id, or one a prompt or position of {shape}: not {shape_text(ids)}."
        )
    ids = ids.reshape(ids.shape + (1,) * (len(shape) + 1 - ids.ndim))
    return jnp.broadcast_to(ids, (*shape, 1))
