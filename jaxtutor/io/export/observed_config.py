"""Reads a `TransformerConfig` from a model's layers.

`model.config` only records how the layers were built, and an edit may have changed them since.
Where the layers disagree, the value of most of them is taken. The comparison with the model that
this config gives then points at the odd ones.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from jaxtutor import nn
from jaxtutor.transformer.block import ParallelBlock
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.walk import Place

_Sightings = Iterator[tuple[str, Any]]
"""Each name of an option, with the value that one layer has for it."""


def observed_config(model: Transformer) -> TransformerConfig:
    """Returns the config that describes a plain model best. Its blocks must be a `Sequential`."""
    recorded = model.config
    blocks = list(model.blocks)  # type: ignore[call-overload]
    values: dict[str, list[Any]] = defaultdict(list)
    for name, value in _sightings_in(model, blocks):
        if isinstance(value, Hashable):
            values[name].append(value)
    observed = {name: _most_common(seen, getattr(recorded, name)) for name, seen in values.items()}

    observed |= _expert_layout(blocks)
    observed |= {"window": _windows(blocks, recorded), "bias": _biases(blocks, model)}
    if observed.get("rope_base", recorded.rope_base) is None:
        observed |= {"rope_yarn": None, "local_rope_base": None, "local_rope_stretch": 1.0}
    try:
        return dataclasses.replace(recorded, layers=len(blocks), **observed)
    except (ValueError, TypeError):  # no config is like this model, and the comparison says where
        return dataclasses.replace(recorded, layers=len(blocks), window=None, dense_layers=())


def _most_common(values: list[Any], recorded: Any) -> Any:
    """Returns the most common value. In a tie, it is the one that the model was built with."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value == recorded))


def _inner(node: Any, path: str = "") -> Any:
    """Returns the node at a dotted path of fields, without any wrappers, or None."""
    for name in path.split(".") if path else ():
        node = getattr(node, name, None)
    while isinstance(node, nn.Wrapper):
        node = node.body
    return node


def _shape_at(node: Any, path: str) -> tuple[int, ...]:
    return tuple(getattr(_inner(node, path), "shape", ()))  # a quantized weight has one too


def _sightings_in(model: Transformer, blocks: list[Any]) -> _Sightings:
    if len(shape := _shape_at(model, "embedding")) == 2:
        yield from zip(("vocab", "width"), shape, strict=True)
    if len(shape := _shape_at(model, "embed.position_table")) == 2:
        yield "context", shape[0]
    if isinstance(embed := _inner(model.embed), nn.Embed):
        yield "embed_multiplier", embed.multiplier
    yield "tied", not _shape_at(model, "unembed.weight")
    yield "logit_cap", _inner(model, "cap.limit")

    for place in Place(model).walk():
        yield from _sightings_in_layer(place.node)
    for block in blocks:
        yield "parallel", isinstance(_inner(block), ParallelBlock)
        if isinstance(attention := _inner(block, "attention"), nn.Attention):
            yield from _sightings_in_attention(attention)
            yield from _sightings_in_rope(attention, model.config)


def _sightings_in_layer(layer: Any) -> _Sightings:
    if isinstance(layer, nn.LayerNorm):
        yield from {"norm": "layer", "eps": layer.eps}.items()
    elif isinstance(layer, nn.RMSNorm):
        yield from {"norm": "rms", "eps": layer.eps, "norm_offset": layer.offset}.items()
    elif isinstance(layer, nn.Dropout):
        yield "dropout", layer.rate
    elif isinstance(layer, nn.MLP):
        yield "gated", layer.gate is not None
        if isinstance(activation := _inner(layer.activation), nn.Lambda):
            yield "activation", activation.function
        shape = _shape_at(layer, "up.weight")
        if len(shape) == 2:
            yield "hidden", shape[0]
        elif len(shape) == 3:  # the experts of a mixture are one MLP, with the expert axis first
            yield from zip(("experts", "expert_hidden"), shape[:2], strict=True)
    elif isinstance(layer, nn.MixtureOfExperts):
        yield "renormalise_experts", layer.renormalise
        yield "active_experts", _inner(layer, "choice.count") or 1


def _sightings_in_attention(attention: nn.Attention) -> _Sightings:
    yield "score_multiplier", attention.multiplier
    yield "score_cap", _inner(attention, "scores.limit")
    yield "out_norms", attention.out_norm is not None
    yield "qk_norm", _inner(attention, "queries.norm") is not None
    if len(shape := _shape_at(attention, "out.weight")) == 3:
        yield from zip(("heads", "head_dim"), shape[1:], strict=True)
    key_shape = _shape_at(attention, "qkv.key.weight")
    yield "kv_heads", key_shape[0] if key_shape else None


def _sightings_in_rope(attention: nn.Attention, recorded: TransformerConfig) -> _Sightings:
    has_window = _inner(attention, "mask.size") is not None
    for step in (_inner(attention.queries), _inner(attention.keys)):
        rope = _inner(step.rope) if isinstance(step, nn.QKNorm) else step
        if not isinstance(rope, nn.RoPE):
            yield "rope_base", None
            continue
        yield "rope_fraction", rope.fraction
        if has_window and recorded.local_rope_base is not None:
            yield from {"local_rope_base": rope.base, "local_rope_stretch": rope.stretch}.items()
        else:
            yield from {"rope_base": rope.base, "rope_stretch": rope.stretch}.items()
            yield from {"rope_band": rope.band, "rope_yarn": rope.yarn}.items()


def _expert_layout(blocks: list[Any]) -> dict[str, Any]:
    """Returns the options that say which blocks have experts."""
    has_experts = [isinstance(_inner(block, "mlp"), nn.MixtureOfExperts) for block in blocks]
    if any(has_experts):
        return {"dense_layers": tuple(index for index, has in enumerate(has_experts) if not has)}
    names = ("experts", "active_experts", "expert_hidden", "renormalise_experts", "dense_layers")
    return {name: getattr(TransformerConfig, name) for name in names}  # the defaults


def _windows(blocks: list[Any], recorded: TransformerConfig) -> tuple[int | None, ...]:
    """Returns each block's window. Every family has one size for all the blocks that have one."""
    sizes = [_inner(block, "attention.mask.size") for block in blocks]
    if not any(sizes):
        return (None,) * len(blocks)
    recorded_size = next(filter(None, recorded._window_of_each_layer), None)
    common_size = _most_common(list(filter(None, sizes)), recorded_size)
    return tuple(common_size if size else None for size in sizes)


def _biases(blocks: list[Any], model: Transformer) -> tuple[str, ...]:
    """Returns the parts that have a bias in any block. Zeros can stand in where one is missing."""
    paths_by_part = {
        "norm": ("attention.norm", "mlp.norm"),
        "qkv": ("attention.qkv", *(f"attention.qkv.{name}" for name in ("query", "key", "value"))),
        "out": ("attention.out",),
        "mlp": ("mlp.gate", "mlp.up", "mlp.down", "mlp.experts.each.up"),
    }
    parts = ["norm"] if _shape_at(model, "norm.bias") else []
    for part, paths in paths_by_part.items():
        if any(_shape_at(block, f"{path}.bias") for block in blocks for path in paths):
            parts.append(part)
    return tuple(dict.fromkeys(parts))
