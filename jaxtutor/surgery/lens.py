"""Implements the logit lens, which shows what a transformer would predict after each block."""

from collections.abc import Iterator
from typing import Any

from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxtutor import nn
from jaxtutor.surgery.capture import capture_sites
from jaxtutor.surgery.residual_stream import as_plain_logit_model, blocks_of
from jaxtutor.surgery.results.origin import POSITION, VOCAB, Tool, with_origin
from jaxtutor.surgery.sites import sites_at
from jaxtutor.transformer.model import only_logits, require_transformer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.rewrite import replace_at
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


def logit_lens(
    model: Any, tokens: ArrayLike, padding_mask: ArrayLike | None = None
) -> dict[str, Float[Array, "*batch seq vocab"]]:
    """Computes the logits that a model would give if it skipped all blocks after a given one.

    Args:
        model: A `jt.Transformer`, which may be edited.
        tokens: Token ids, `[..., seq]`.
        padding_mask: True at real tokens, as `jt.pad` returns it.

    Returns:
        `{path: logits}` for `embed` and for each block. The logits are `[..., seq, vocab]`.
        `jt.show` draws the most likely token of each.

    >>> list(jt.logit_lens(model, [3, 1, 4]))
    ['embed', 'blocks.0', 'blocks.1']
    """
    stages = ByPath(lens_stages(model, tokens, padding_mask))
    axes = dict.fromkeys(stages, (POSITION, VOCAB))
    return with_origin(stages, Tool.LENS, axes, model, tokens=tokens, padding_mask=padding_mask)


def lens_stages(
    model: Any, tokens: ArrayLike, padding_mask: ArrayLike | None = None
) -> Iterator[tuple[str, Array]]:
    """Yields the paths and logits of `logit_lens` one at a time. All at once can take gigabytes."""
    model = as_plain_logit_model(model)
    require_transformer(model)
    sites = sites_at(model, "embed") + blocks_of(model)
    _, streams = capture_sites(model, sites)(tokens, padding_mask)

    all_blocks = _blocks_inside_edits(model)
    for path, stream in streams.items():
        shortened = replace_at(model, {all_blocks: _FixedStream(stream)})
        yield path, only_logits(shortened(tokens, padding_mask))


def _blocks_inside_edits(model: Any) -> Place:
    """Returns the place of the layer `blocks`, inside any wrappers around it.

    Such a wrapper is an edit that applies after the last block. The lens keeps it, as it keeps
    the edits of the final norm.
    """
    [blocks] = select(model, "blocks")._places
    for place in blocks.chain():
        if not isinstance(place.node, nn.Wrapper):
            return place
    return blocks


class _FixedStream(nn.Layer):
    """A replacement for all the blocks. It ignores its input, and returns a captured stream."""

    stream: Float[Array, "*batch seq width"]

    def __call__(self, _: Array) -> Array:
        return self.stream
