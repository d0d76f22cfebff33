"""Knocks out parts of a model, by setting their outputs to zero or to their mean."""

import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.capture import capture
from jaxtutor.surgery.patching import Indices, output_axes, patched
from jaxtutor.surgery.sites import layers_at
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import Model
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


def ablate(
    model: Model,
    where: Where,
    *,
    positions: Indices = None,
    heads: Indices = None,
    mean_over: Any = None,
    padding_mask: Any = None,
) -> Model:
    """The model with the outputs at `where` set to zero, or to their mean over the given tokens.

    The mean is over all prompts and positions, without padding. A bare `blocks.0.mlp` is the
    MLP's input plus what it adds: to ablate only what it adds, say `blocks.0.mlp@MLP`.

    >>> jt.select(jt.ablate(model, "blocks.0.mlp@MLP", positions=0), "blocks.0.mlp@Patch").get()
    Patch(patched · positions [0])
    """
    places = layers_at(model, where)
    means = _means(model, where, mean_over, padding_mask)
    return patched(model, {at: means.get(at.path, 0.0) for at in places}, positions, heads)


def _means(model: Any, where: Where, tokens: Any, padding_mask: Any) -> dict[str, Array]:
    if tokens is None:
        if padding_mask is not None:
            raise ValueError("padding_mask describes the tokens in mean_over, but there are none.")
        return {}
    args = (tokens,) if padding_mask is None else (tokens, padding_mask)
    _, acts = capture(model, where)(*args)
    return {at.path: _mean(at, acts.get(at.path), padding_mask) for at in layers_at(model, where)}


def _mean(place: Place, act: Any, padding_mask: Any) -> Array:
    names, stack = output_axes(place), len(stacks_above(place))
    if not is_array(act) or names[0] != "seq":
        raise ValueError(
            f"{place.path} does not give one vector for each token, so it has no mean."
        )
    kept = len(names) - 1
    real = True if padding_mask is None else jnp.asarray(padding_mask, bool)[(..., *[None] * kept)]
    return jnp.mean(act, axis=tuple(range(stack, act.ndim - kept)), where=real)


class Ablate(nn.Wrapper):
    """Sets the outputs of some attention heads to zero."""

    supports_kv_cache = True

    zeroed: tuple[int, ...] = nn.static()

    def __call__(self, x: Any) -> Float[Array, "*batch seq head dim"]:
        y = self.body(x)
        silent = jnp.array([head in self.zeroed for head in range(y.shape[-2])])
        return jnp.where(silent[:, None], 0, y)

    def summary(self) -> str:
        return f"head{'s' * (len(self.zeroed) > 1)} {', '.join(map(str, self.zeroed))} set to zero"


def ablate_heads(
    model: Model,
    heads: Iterable[tuple[int, int]],
    *,
    mean_over: Any = None,
    padding_mask: Any = None,
) -> Model:
    """The model with the output of each `(layer, head)` set to zero, or to its mean as in `ablate`.

    >>> jt.select(jt.ablate_heads(model, [(1, 0), (1, 3)]), "blocks.1.attention.heads").get()
    Ablate(heads 0, 3 set to zero)
    """
    by_path = _by_path(model, heads)
    means = _means(model, "blocks.*.attention.heads", mean_over, padding_mask)
    for path, chosen in by_path.items():
        site = select(model, path)
        if means:
            model = patched(model, {site._places[0]: means[path]}, None, sorted(chosen))
        elif isinstance(body := site.get(), Ablate):
            model = site.set(Ablate(body.body, tuple(sorted({*chosen, *body.zeroed}))))
        else:
            model = site.set(Ablate(body, tuple(sorted(chosen))))
    return model


def _by_path(model: Any, heads: Iterable[tuple[int, int]]) -> dict[str, set[int]]:
    config = require_transformer(model).config
    if select(model, "blocks@Stack", allow_empty=True):
        raise ValueError(
            "The layers of a Stack can only be edited alike. "
            "Convert it with jt.select(model, nn.Stack).apply(nn.Sequential)."
        )
    layers = len(select(model, "blocks.*"))  # an edit may have added or dropped some
    by_path = defaultdict(set)
    for pair in heads:
        try:
            layer, head = map(operator.index, pair)
        except (TypeError, ValueError):
            raise TypeError(f"Give (layer, head) pairs, as in [(0, 1)], not {pair!r}.") from None
        if not (0 <= layer < layers and 0 <= head < config.heads):
            raise IndexError(
                f"There is no head {head} in layer {layer}: the model has layers 0 to "
                f"{layers - 1}, each with heads 0 to {config.heads - 1}."
            )
        by_path[f"blocks.{layer}.attention.heads"].add(head)
    return by_path
