"""Implements direct logit attribution: how much each head and each MLP adds to a logit.

The residual stream is a sum of what the parts of the model write to it. If the final norm divides
by a fixed number, a logit is an affine function of that sum. So the share of a part is its
activation times the gradient of the logit, as long as that gradient passes through no later
attention or MLP.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from numpy.typing import ArrayLike

from jaxtutor import nn
from jaxtutor.surgery.activation_grads import grads_at_sites
from jaxtutor.surgery.residual_stream import as_plain_logit_model, blocks_of
from jaxtutor.surgery.results.origin import HEAD, POSITION, Tool, with_origin
from jaxtutor.surgery.sites import sites_at
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.transformer.block import Block
from jaxtutor.transformer.model import only_logits, require_transformer
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.layer import Before
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.patterns import in_order
from jaxtutor.tree.select import select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

# Two gradients that should be equal may differ by this fraction, because of rounding.
_TOLERANCE = 0.005
_TOLERANCE_IN_16_BITS = 0.05


def logit_attribution(
    model: Any,
    tokens: ArrayLike,
    target: ArrayLike,
    against: Any = None,
    padding_mask: ArrayLike | None = None,
) -> dict[str, Array]:
    """Computes how much the embedding, each head and each MLP add directly to a token's logit.

    Args:
        model: A `jt.Transformer`, which may be edited.
        tokens: Token ids, `[..., seq]`.
        target: The id of the token whose logit to explain. Give one id, or one for each prompt,
            or one for each position.
        against: A second token id, in the same form. Its logit is subtracted from the first.
        padding_mask: True at real tokens, as `jt.pad` returns it.

    Returns:
        `{path: share}`. The share is `[..., seq]` for `embed` and for each `blocks.N.mlp`, and
        `[..., seq, head]` for each `blocks.N.attention.heads`. The last entry, `rest`, holds the
        biases of attention and of the norms, and whatever edits add elsewhere. All the entries sum
        to the logit before any soft cap. `jt.show` draws them as a grid.

    >>> parts = jt.logit_attribution(model, [3, 1, 4], target=7)
    >>> parts["blocks.1.attention.heads"].shape
    (3, 4)
    """
    given_model = model
    transformer = require_transformer(model)
    model = _with_direct_gradients_only(as_plain_logit_model(model))
    token_shape = transformer._checked_tokens(tokens).shape
    vocab = len(transformer.embedding)
    target_ids = _id_for_each_position(target, token_shape, vocab)
    against_ids = None if against is None else _id_for_each_position(against, token_shape, vocab)

    def score(logits: Array) -> Array:  # [..., seq, vocab] -> [..., seq]
        if against_ids is None:
            return _logit_of(target_ids, logits)
        return _logit_of(target_ids, logits) - _logit_of(against_ids, logits)

    # The direct gradient of a position's score stays at that position. So one backward pass from
    # the sum of the scores gives the gradients for all positions.
    sites = _sites_of_parts(model)
    args = (tokens, padding_mask)
    activations, grads = grads_at_sites(model, sites, lambda logits: score(logits).sum(), args, {})
    if not runs_only_our_code(model):
        grads = _checked_for_mixed_positions(grads, model, sites, score, args)

    shares = ByPath()
    for site in sites:
        shares[site.bare_path] = (activations[site.path] * grads[site.path]).sum(axis=-1)
    explained = sum(share.reshape(*token_shape, -1).sum(axis=-1) for share in shares.values())
    shares["rest"] = score(model(tokens, padding_mask)) - explained

    axes = {
        path: (POSITION, HEAD) if share.ndim > len(token_shape) else (POSITION,)
        for path, share in shares.items()
    }
    return with_origin(
        shares,
        Tool.ATTRIBUTION,
        axes,
        given_model,
        tokens=tokens,
        padding_mask=padding_mask,
        targets=[ids[..., 0] for ids in (target_ids, against_ids) if ids is not None],
    )


def _id_for_each_position(
    given: Any, token_shape: tuple[int, ...], vocab: int
) -> Int[Array, "*batch seq 1"]:
    """Checks the token ids that the user gave, and repeats them for each position."""
    ids = given if is_tracer(given) else np.asarray(given)
    if not _are_token_ids(ids, vocab):
        raise ValueError(f"Expected token ids from 0 to {vocab - 1}, not {given!r}.")
    if ids.shape != token_shape[: ids.ndim]:
        raise ValueError(
            f"Give one id, or one a prompt or position of {token_shape}: not {shape_text(ids)}."
        )
    shape = (*token_shape, 1)
    return jnp.broadcast_to(_with_trailing_axes(ids, len(shape)), shape)


def _are_token_ids(ids: Array | np.ndarray, vocab: int) -> bool:
    if ids.dtype.kind not in "iu":
        return False
    if is_tracer(ids):  # the values are not known yet
        return True
    return bool(((ids >= 0) & (ids < vocab)).all())


def _with_trailing_axes(array: Array | np.ndarray, ndim: int) -> Array | np.ndarray:
    """Adds axes of size 1 at the end of an array, until it has `ndim` axes."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def _logit_of(ids: Int[Array, "*batch seq 1"], logits: Array) -> Array:
    return jnp.take_along_axis(only_logits(logits), ids, axis=-1)[..., 0]


def _sites_of_parts(model: Any) -> list[Place]:
    """Returns the sites of the embedding, the heads and the MLPs, in the order of the model."""
    heads = select(model, "blocks.**.attention.heads", allow_empty=True)._places
    mlp_residuals = select(model, "blocks.**.mlp@Residual", allow_empty=True)._places
    mlps = [residual.chain()[1] for residual in mlp_residuals]  # the body of each Residual
    return in_order([*sites_at(model, "embed"), *heads, *mlps])


def _with_direct_gradients_only(model: Any) -> Any:
    """Edits a model so that gradients flow back only along the residual stream.

    No gradient passes through attention or an MLP to its input, and each norm treats the number
    that it divides by as a constant. The soft cap on the logits is removed.
    """
    for block in blocks_of(model):
        _check_only_adds_to_stream(block)

    def stop_gradient_at_input(residual: nn.Residual) -> nn.Residual:
        return nn.Residual(Before(residual.body, nn.Lambda(jax.lax.stop_gradient)))

    norms = select(model, (nn.LayerNorm, nn.RMSNorm), allow_empty=True)
    model = norms.apply(lambda norm: with_fields(norm, hold=True))
    residuals = select(model, "blocks.**@Residual", allow_empty=True)
    model = residuals.apply(stop_gradient_at_input)
    return select(model, "cap").set(None)


def _check_only_adds_to_stream(block: Place) -> None:
    """Raises a ValueError if a part of a block is neither a Residual nor an Identity."""
    innermost = block.chain()[-1]
    parts = innermost.children() if isinstance(innermost.node, Block) else [block]
    for part in parts:
        if not any(isinstance(place.node, nn.Residual | nn.Identity) for place in part.chain()):
            raise ValueError(
                f"{part.path} is not an nn.Residual, so what it adds to the stream can't be told "
                "from what passes through it."
            )


def _checked_for_mixed_positions(
    grads: dict[str, Array],
    model: Any,
    sites: list[Place],
    score: Callable[[Array], Array],
    args: tuple[Any, Any],
) -> ByPath:
    """Returns the gradients, or raises a ValueError if an edit moves them between positions.

    The test multiplies each position's score by a different weight. If no edit mixes positions,
    that multiplies each position's gradient by the same weight. Under `jit` no error can depend on
    a value, so there a gradient that fails the test becomes NaN.

    Args:
        grads: The gradient of the summed scores, for each site.
        model: The model that gave those gradients.
        sites: The sites that the gradients belong to.
        score: A function from the logits to one number for each position.
        args: The tokens and the padding mask.
    """
    tokens, _ = args
    weights = np.random.default_rng(0).uniform(1, 2, np.shape(tokens)).astype(np.float32)

    def weighted_score(logits: Array) -> Array:
        return (weights * score(logits)).sum()

    _, weighted_grads = grads_at_sites(model, sites, weighted_score, args, {})
    bits = jnp.finfo(require_transformer(model).embedding.dtype).bits
    tolerance = _TOLERANCE if bits >= 32 else _TOLERANCE_IN_16_BITS

    checked = ByPath()
    for path, gradient in grads.items():
        expected = gradient * _with_trailing_axes(weights, gradient.ndim)
        is_mixed = abs(weighted_grads[path] - expected).max() > tolerance * abs(expected).max()
        if not is_tracer(is_mixed) and is_mixed:
            raise ValueError(
                f"An edit of the residual stream after {path} mixes positions, so what that part "
                "writes at one position is not its share of the logit there."
            )
        checked[path] = jnp.where(is_mixed, jnp.nan, gradient)
    return checked
