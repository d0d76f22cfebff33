"""Implements `jt.quantize` and `jt.dequantize`, which store weights in 8 bits and undo that."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.effects import Ask, Provide
from jaxtutor.effects.handlers import handler_of
from jaxtutor.effects.standalone import with_effects_handled, without_side_results
from jaxtutor.nn.inference import inference
from jaxtutor.nn.int8_rounding import rounded_table, rounded_weight
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.surgery.lora_base import known_source, remember_source
from jaxtutor.transformer.known_tokenizers import known_tokenizer, remember_tokenizer
from jaxtutor.transformer.model import Transformer, find_transformer, require_transformer
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.layer import Model
from jaxtutor.tree.quantized import QuantizedArray, quantized_arrays
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place, type_name

# The check reads this many random tokens. Their ids are low, as those of common tokens are.
_CHECK_LENGTH = 32
_CHECK_VOCAB = 2000


def quantize(model: Model, where: Where = "", *, tolerance: float | None = 0.1) -> Model:
    """Returns a copy of the model whose weight matrices are stored as int8.

    They take a quarter of the memory of float32, and a CPU generates faster with them. This rounds
    the weight of each `nn.Linear`, and each table of token vectors. Norms, biases, position tables,
    LoRA adapters and the routers of mixtures of experts stay as they are. Training does not change
    a rounded weight, but `jt.lora` can adapt it.

    Args:
        model: Any model that holds jaxtutor's layers.
        where: The part to quantize, in any form that `jt.select` takes. The default is all of it.
        tolerance: A `jt.Transformer` is run on a few random tokens, before and after. If its
            predictions move by more than this KL divergence, in nats, that is an error. None skips
            the check.

    Returns:
        A new model with the same layers and paths. Each rounded weight is a `QuantizedArray`.

    >>> small = jt.quantize(model)
    >>> small.blocks[0].mlp.up, jt.count_params(small) == jt.count_params(model)
    (Linear(16 → 64 in int8), True)
    """
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance > 0):
        raise ValueError(f"tolerance must be a number above 0, or None, not {tolerance!r}.")
    selected = select(model, where)._places
    weights = _weights_to_round(model, selected)
    if not weights and not quantized_arrays(selected):
        part = selected[0].path or f"this {type_name(model)}"
        raise ValueError(
            f"There is nothing to quantize in {part}. jt.quantize rounds only the weights of "
            "jaxtutor's nn.Linear, and the tables of its nn.Embed and nn.Unembed. It can't change "
            "how another library's layers multiply."
        )

    quantized = edited(model, weights, _rounded)
    if weights and tolerance is not None:
        _check_predictions(model, quantized, tolerance)
    return _with_memories_of(model, quantized)


def dequantize(model: Model, where: Where = "") -> Model:
    """Returns a copy of the model in which quantized weights are plain arrays again.

    They keep their rounded values, so the copy computes the same. They can be trained again.

    Args:
        model: Any model.
        where: The part to change, in any form that `jt.select` takes. The default is all of it.

    Returns:
        A new model, with the structure that it had before `jt.quantize`.

    >>> jt.dequantize(jt.quantize(model)).embedding.dtype
    dtype('float32')
    """
    weights = quantized_arrays(select(model, where)._places)
    plain = edited(model, weights, lambda _, weight: weight.dequantized())
    return _with_memories_of(model, plain) if weights else plain


def _weights_to_round(model: Any, selected: Sequence[Place]) -> list[Place]:
    """Returns the places of the plain matrices, at or below some places, that can be rounded."""
    named_paths = {place.bare_path for place in selected}
    inside = {place.address for top in selected for place in top.walk()}
    weights = {}
    for layer in Place(model).walk():
        for weight in _matrices_read_by(layer):
            # A tied table belongs to no layer, but to select a layer that reads it selects it.
            is_selected = weight.address in inside or layer.address in inside
            is_named = bool(named_paths & {layer.bare_path, weight.bare_path})
            if is_selected and _can_be_rounded(weight.node) and (is_named or not _is_router(layer)):
                weights[weight.address] = weight
    return list(weights.values())


def _matrices_read_by(layer: Place) -> Iterator[Place]:
    """Yields the place of a layer's weight or table. A subclass may compute in another way."""
    if type(layer.node) is nn.Linear:
        yield from _children_named(layer, "weight")
    if type(layer.node) not in (nn.Embed, nn.Unembed):
        return
    for table in _children_named(layer, "table"):
        if not isinstance(table.node, Ask):
            yield table
            continue
        handler = handler_of(table)
        if handler is not None and isinstance(handler.node, Transformer):
            yield from _children_named(handler, table.node.name)
        elif handler is not None and isinstance(handler.node, Provide):
            [values] = _children_named(handler, "values")
            yield from _children_named(values, table.node.name)


def _children_named(parent: Place, key: str) -> list[Place]:
    return [child for child in parent.children() if child.key == key]


def _can_be_rounded(array: Any) -> bool:
    if not is_array(array) or array.size == 0:
        return False
    return jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize > 1


def _is_router(layer: Place) -> bool:
    """Returns whether a layer picks experts. It is small, and rounding could change its picks."""
    outer = layer.outermost()
    is_in_mixture = outer.parent is not None and isinstance(outer.parent.node, nn.MixtureOfExperts)
    return is_in_mixture and outer.key == "router"


def _rounded(place: Place, weight: Array) -> QuantizedArray:
    layer = place.parent.node if place.parent else None
    if type(layer) is not nn.Linear:
        result = rounded_table(weight, ("vocab",), ("width",))
    elif layer.outputs == ("vocab",) and len(layer.inputs) == 1:  # an unembedding that is not tied
        result = rounded_table(weight, layer.outputs, layer.inputs)
    else:
        result = rounded_weight(weight, layer.outputs, layer.inputs)
    scales = (
        [result.row_scale] if result.columns is None else [result.row_scale, result.columns.mean]
    )
    if not is_tracer(result.row_scale) and not all(np.isfinite(scale).all() for scale in scales):
        raise ValueError(f"{place.path} holds NaN or infinity, which int8 can't store.")
    return result


def _check_predictions(model: Any, quantized: Any, tolerance: float) -> None:
    """Raises a ValueError if rounding has changed a Transformer's predictions too much."""
    transformer = find_transformer(model)
    if transformer is None:
        return
    vocab = min(len(transformer.embedding), _CHECK_VOCAB)
    length = min(transformer.config.context, _CHECK_LENGTH)
    tokens = np.random.default_rng(0).integers(vocab, size=length, dtype=np.int32)
    try:
        before = _log_probabilities(model, tokens)
    except Exception as error:
        raise ValueError(
            f"This model does not run on {length} tokens, so the harm of rounding its weights "
            "can't be checked. Quantize it before you edit it, or pass tolerance=None."
        ) from error
    after = _log_probabilities(quantized, tokens)
    if is_tracer(after):
        return  # under `jit`, no error can depend on a value

    divergence = _mean_divergence(np.asarray(before), np.asarray(after))
    if not divergence <= tolerance:
        raise ValueError(
            f"Rounding to int8 moves this model's predictions by a KL divergence of "
            f"{divergence:.2g}, which is more than tolerance={tolerance}. Quantize only a part of "
            'it, as in jt.quantize(model, "blocks.*.mlp"), or raise the tolerance.'
        )


def _mean_divergence(before: np.ndarray, after: np.ndarray) -> float:
    """Returns the KL divergence between two sets of log-probabilities, as a mean over positions."""
    is_possible = before > -np.inf
    terms = np.exp(before[is_possible]) * (before[is_possible] - after[is_possible])
    return float(terms.sum() / len(before))


def _log_probabilities(model: Any, tokens: np.ndarray) -> Float[Array, "seq vocab"]:
    # This is not compiled. Equal blocks share their operations, so one call is faster that way.
    runnable = with_effects_handled(without_side_results(inference(model)), jax.random.key(0))
    return jax.nn.log_softmax(at_least_float32(runnable(tokens)))


def _with_memories_of(old: Any, new: Model) -> Model:
    """Returns `new`, after noting that it has the tokenizer and the source that `old` has."""
    remember_tokenizer(new, known_tokenizer(old))
    if source := known_source(old):
        remember_source(require_transformer(new), source)
    return new
