"""Removes the effect of parts of a model, by setting their outputs to zero or to their mean."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxtutor import nn
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.axes import output_axes
from jaxtutor.surgery.capture import capture
from jaxtutor.surgery.patching import patch_sites
from jaxtutor.surgery.placement import Indices
from jaxtutor.surgery.positions import Positions
from jaxtutor.surgery.sites import sites_at
from jaxtutor.system.plurals import plural
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import Model
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


def ablate(
    model: Model,
    where: Where,
    *,
    positions: Positions = None,
    heads: Indices = None,
    mean_over: Any = None,
    padding_mask: ArrayLike | None = None,
) -> Model:
    """Returns a copy of the model in which the outputs of some layers are zero, or their mean.

    The output of `blocks.0.mlp` is the MLP's input plus what the MLP adds. To ablate only what it
    adds, use the path `blocks.0.mlp@MLP`.

    Args:
        model: Any model whose layers are callable pytrees.
        where: The layers to ablate, in any form that `jt.select` takes.
        positions: The positions to ablate, as for `jt.patch`, or None for all.
        heads: The attention heads to ablate, or None for all.
        mean_over: Token ids. If they are given, each output is replaced by its mean over all
            these prompts and positions. Otherwise it is replaced by zero.
        padding_mask: The padding mask of `mean_over`. The mean leaves out the padding.

    Returns:
        A new model. The old one is unchanged.

    >>> jt.select(jt.ablate(model, "blocks.0.mlp@MLP", positions=0), "blocks.0.mlp@Patch").get()
    Patch(patched · positions [0])
    """
    sites = sites_at(model, where)
    means = _mean_activations(model, where, mean_over, padding_mask)
    replacements = {site: means.get(site.path, 0.0) for site in sites}
    return patch_sites(model, replacements, positions, heads)


def ablate_heads(
    model: Model,
    heads: Iterable[tuple[int, int]],
    *,
    positions: Positions = None,
    mean_over: Any = None,
    padding_mask: ArrayLike | None = None,
) -> Model:
    """Returns a copy of the model in which the outputs of some heads are zero, or their mean.

    Args:
        model: A `jt.Transformer`, which may be edited.
        heads: The attention heads to ablate, as `(layer, head)` pairs.
        positions: The positions to ablate, as for `jt.patch`, or None for all.
        mean_over: Token ids. If they are given, each head's output is replaced by its mean over
            all these prompts and positions. Otherwise it is replaced by zero.
        padding_mask: The padding mask of `mean_over`. The mean leaves out the padding.

    Returns:
        A new model. The old one is unchanged.

    >>> jt.select(jt.ablate_heads(model, [(1, 0), (1, 3)]), "blocks.1.attention.heads").get()
    Ablate(heads 0, 3 set to zero)
    """
    heads_by_path = _heads_by_path(model, heads)
    if isinstance(positions, Iterator):
        positions = list(positions)  # it is read once for each layer
    means = _mean_activations(model, "blocks.*.attention.heads", mean_over, padding_mask)
    for path, chosen_heads in heads_by_path.items():
        selection = select(model, path)
        if means or positions is not None:
            replacements = {selection._places[0]: means.get(path, 0.0)}
            model = patch_sites(model, replacements, positions, sorted(chosen_heads))
        else:
            model = selection.set(_with_zeroed_heads(selection.get(), chosen_heads))
    return model


class Ablate(nn.Wrapper):
    """A wrapper that sets the outputs of some attention heads to zero.

    Attributes:
        zeroed: The indices of those heads.
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS

    zeroed: tuple[int, ...] = nn.static()

    def __call__(self, x: Any) -> Float[Array, "*batch seq head dim"]:
        """Calls the body, and returns its output with zeros for the chosen heads."""
        output = self.body(x)
        head_count = output.shape[-2]
        is_zeroed = jnp.array([head in self.zeroed for head in range(head_count)])
        return jnp.where(is_zeroed[:, None], 0, output)

    def summary(self) -> str:
        """Returns one line that lists the heads that are set to zero."""
        indices = ", ".join(str(head) for head in self.zeroed)
        return f"{plural('head', len(self.zeroed))} {indices} set to zero"


def _with_zeroed_heads(layer: Any, heads: set[int]) -> Ablate:
    """Wraps a layer in an `Ablate`. If the layer is one already, the heads are added to it."""
    if isinstance(layer, Ablate):
        return Ablate(layer.body, tuple(sorted(heads.union(layer.zeroed))))
    return Ablate(layer, tuple(sorted(heads)))


def _heads_by_path(model: Any, pairs: Iterable[tuple[int, int]]) -> dict[str, set[int]]:
    """Checks `(layer, head)` pairs, and groups the heads by the path of their layer's `heads`."""
    head_count = require_transformer(model).config.heads
    if select(model, "blocks@Stack", allow_empty=True):
        raise ValueError(
            "The layers of a Stack can only be edited alike. "
            "Convert it with jt.select(model, nn.Stack).apply(nn.Sequential)."
        )
    layer_count = len(select(model, "blocks.*"))  # an edit may have added or removed some

    heads_by_path = defaultdict(set)
    for pair in pairs:
        try:
            layer, head = map(operator.index, pair)
        except (TypeError, ValueError):
            raise TypeError(f"Give (layer, head) pairs, as in [(0, 1)], not {pair!r}.") from None
        if not (0 <= layer < layer_count and 0 <= head < head_count):
            raise IndexError(
                f"There is no head {head} in layer {layer}: the model has layers 0 to "
                f"{layer_count - 1}, each with heads 0 to {head_count - 1}."
            )
        heads_by_path[f"blocks.{layer}.attention.heads"].add(head)
    return heads_by_path


def _mean_activations(
    model: Any, where: Where, tokens: ArrayLike, padding_mask: ArrayLike | None
) -> dict[str, Array]:
    """Returns `{path: mean output}` for the layers at `where`, or `{}` if `tokens` is None."""
    if tokens is None:
        if padding_mask is not None:
            raise ValueError("padding_mask describes the tokens in mean_over, but there are none.")
        return {}
    args = (tokens,) if padding_mask is None else (tokens, padding_mask)
    _, activations = capture(model, where)(*args)
    return {
        site.path: _mean_over_tokens(site, activations.get(site.path), padding_mask)
        for site in sites_at(model, where)
    }


def _mean_over_tokens(site: Place, activation: Any, padding_mask: ArrayLike | None) -> Array:
    """Averages an activation over its prompts and positions, leaving out the padding."""
    names = output_axes(site)
    if not is_array(activation) or names[0] != "seq":
        raise ValueError(f"{site.path} does not give one vector for each token, so it has no mean.")
    if jnp.issubdtype(activation.dtype, jnp.integer):
        raise ValueError(f"{site.path} gives integers, which their mean can't replace.")

    # The activation is [*layers of a Stack, *batch, seq, *features].
    stack_axis_count = len(stacks_above(site))
    feature_axis_count = len(names) - 1
    token_axes = tuple(range(stack_axis_count, activation.ndim - feature_axis_count))

    is_real: Array | bool = True
    if padding_mask is not None:
        feature_axes = tuple(range(-feature_axis_count, 0))
        is_real = jnp.expand_dims(jnp.asarray(padding_mask, bool), feature_axes)
    return jnp.mean(activation, axis=token_axes, where=is_real)
