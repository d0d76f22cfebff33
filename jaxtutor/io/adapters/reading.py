"""Reads a PEFT adapter's tensors, and puts them on its base model as `LoRA` layers."""

import dataclasses
import re
from collections import defaultdict
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.io.adapters.config import TENSOR_PREFIX, AdapterConfig
from jaxtutor.io.adapters.finding import StoredAdapter, is_inner_base
from jaxtutor.io.adapters.modules import is_table, swap_heads_and_parts, why_no_adapter
from jaxtutor.io.families import Family
from jaxtutor.io.low_rank import LowRankChange
from jaxtutor.io.stored_model import StoredModel, embedding_name
from jaxtutor.io.stored_tensors import StoredTensor, list_safetensors
from jaxtutor.io.weights import UNEMBEDDING_NAME, build_model, standard_name, tensor_names_for
from jaxtutor.surgery.lora import unattached_adapter, with_adapters
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.freezing import unfreeze
from jaxtutor.tree.walk import Place

_FACTOR_NAME = re.compile(r"(?P<module>.+)\.lora_(?P<table>embedding_)?(?P<factor>[AB])(\.weight)?")
# PEFT's wrappers put these in a tensor's name. "default" is the adapter's own name.
_WRAPPER_NAMES = ("base_layer", "modules_to_save", "default")


class _Contents(NamedTuple):
    """What an adapter does to its base, by the standard name of each of the base's tensors.

    Attributes:
        changes: The low-rank changes. Their rows are in the order of the family's files.
        replacements: The tensors that take the place of the base's.
        copied: The names of those replacements that `modules_to_save` covers.
    """

    changes: dict[str, LowRankChange]
    replacements: dict[str, StoredTensor]
    copied: set[str]


def read_adapted_model(adapter: StoredAdapter, base: StoredModel, dtype: np.dtype) -> Any:
    """Returns the base with the adapter on it. Only what PEFT would train is left trainable."""
    try:
        contents = _read_contents(adapter, base.family)
        model = _read_base(base, contents, adapter.config, dtype)
        places = {
            name: place
            for place in Place(model).leaves()
            for name in tensor_names_for(place, base.family)
        }
        adapters = {
            places[name]: _as_layer(name, change, places[name], base.family)
            for name, change in contents.changes.items()
            if name in places  # a tied unembedding has the embedding's adapter
        }
    except (ValueError, TypeError, ZeroDivisionError, re.error) as error:
        raise ValueError(
            f"Can't put the adapter in {adapter.files.source} on {base.source.name}: {error}"
        ) from error

    source = None if is_inner_base(base) else base.source
    adapted = with_adapters(model, adapters, base=source, freeze=True)
    trained = contents.copied | {name for name in contents.replacements if name.endswith(".bias")}
    trained_paths = [places[name].path for name in places if name in trained]
    return unfreeze(adapted, trained_paths) if trained_paths else adapted


def _read_contents(adapter: StoredAdapter, family: Family) -> _Contents:
    contents = _Contents({}, {}, set())
    factors: dict[tuple[str, bool], dict[str, StoredTensor]] = defaultdict(dict)
    for tensor in list_safetensors(adapter.weights_path):
        parts = tensor.name.removeprefix(TENSOR_PREFIX).split(".")
        name = ".".join(part for part in parts if part not in _WRAPPER_NAMES)
        if "original_module" in parts:  # the base's own copy of a module in `modules_to_save`
            continue
        if match := _FACTOR_NAME.fullmatch(name):
            factors[match["module"], bool(match["table"])][match["factor"]] = tensor
            continue
        contents.replacements[standard_name(name, family)] = tensor
        if adapter.config.has_own_copy_of(name.rpartition(".")[0]):
            contents.copied.add(standard_name(name, family))
    if not factors:
        raise ValueError(f"{adapter.weights_path} holds no LoRA matrices.")

    for (module, is_for_table), pair in factors.items():
        name = standard_name(f"{module}.weight", family)
        follows_embedding = name == UNEMBEDDING_NAME and adapter.config.keeps_tables_tied
        is_embedding = name == embedding_name(family) and adapter.config.keeps_tables_tied
        if not (adapter.config.targets(module) or follows_embedding or is_embedding):
            raise ValueError(
                f"it has matrices for {module}, which its target_modules, exclude_modules or "
                "layers_to_transform leave out."
            )
        contents.changes[name] = _read_change(module, pair, is_for_table, adapter.config)
    return contents


def _read_change(
    module: str, pair: dict[str, StoredTensor], is_for_table: bool, config: AdapterConfig
) -> LowRankChange:
    if pair.keys() != {"A", "B"}:
        raise ValueError(f"it has only one of the two matrices for {module}.")
    first, second = (_as_float32(pair[factor]) for factor in "AB")
    rank = config.rank_of(module)
    if first.ndim != 2 or second.ndim != 2 or (len(first), second.shape[1]) != (rank, rank):
        raise ValueError(
            f"the matrices for {module} are {first.shape} and {second.shape}, but its config "
            f"gives the rank {rank}."
        )
    multiplier = config.multiplier_of(module)
    if is_for_table:  # PEFT takes a token for a table's input, and a Transformer for its row
        return LowRankChange(second.T, first.T, multiplier)
    return LowRankChange(first, second, multiplier)


def _as_float32(tensor: StoredTensor) -> np.ndarray:
    array = np.empty(tensor.shape, np.float32)
    tensor.read_into(array)
    return array


def _read_base(
    base: StoredModel, contents: _Contents, config: AdapterConfig, dtype: np.dtype
) -> Transformer:
    """Reads the base with the replaced tensors. Its tables are untied if they no longer agree."""
    tensors = base.tensors()
    for name in [*contents.changes, *contents.replacements]:
        if name not in tensors:
            raise ValueError(f"it has a tensor for {name}, which the base does not have.")

    embedding = embedding_name(base.family)
    if base.config.tied:
        _share_between_tables(contents, embedding, config)
    tensors |= contents.replacements
    is_tied = base.config.tied and _tables_agree(tensors, contents, embedding)
    vocab = tensors[embedding].shape[0]  # an adapter may add tokens
    model_config = dataclasses.replace(base.config, tied=is_tied, vocab=vocab)
    return build_model(tensors, base.family, model_config, dtype, base.weight_files[0].parent)


def _share_between_tables(contents: _Contents, embedding: str, config: AdapterConfig) -> None:
    """Gives a tied table's other use whatever PEFT would give it."""
    for name, other in [(embedding, UNEMBEDDING_NAME), (UNEMBEDDING_NAME, embedding)]:
        writes_to_shared_table = name not in contents.copied or config.keeps_tables_tied
        if name in contents.replacements and writes_to_shared_table:
            contents.replacements.setdefault(other, contents.replacements[name])
    if config.keeps_tables_tied and embedding in contents.changes:
        contents.changes.setdefault(UNEMBEDDING_NAME, contents.changes[embedding])
    if config.keeps_tables_tied and UNEMBEDDING_NAME in contents.copied:
        contents.copied.add(embedding)


def _tables_agree(tensors: dict[str, StoredTensor], contents: _Contents, embedding: str) -> bool:
    """Returns whether the embedding and the unembedding are still the same, adapters included."""
    first = contents.changes.get(embedding)
    second = contents.changes.get(UNEMBEDDING_NAME)
    if first is None or second is None:
        have_same_change = first is second
    else:
        have_same_change = first.is_same_as(second)
    table = tensors[embedding]
    unembedding = tensors[UNEMBEDDING_NAME]
    return have_same_change and (table == unembedding or table.has_values_of(unembedding))


def _as_layer(name: str, change: LowRankChange, weight: Place, family: Family) -> LoRA:
    if reason := why_no_adapter(weight):
        raise ValueError(f"it adapts {name}, and {reason}")
    layer = weight.parent.node if weight.parent else None
    output_axis_count = 1 if is_table(weight) else len(getattr(layer, "outputs", ()))
    row_count = int(np.prod(weight.node.shape[:output_axis_count]))
    shape = (row_count, weight.node.size // row_count)
    if (len(change.up), change.down.shape[1]) != shape:
        raise ValueError(
            f"its change to {name} is {(len(change.up), change.down.shape[1])}, and that weight "
            f"is {shape}. It was trained on another model."
        )
    up = change.up
    if family.heads_first and isinstance(layer, nn.Linear) and "part" in layer.outputs:
        up = swap_heads_and_parts(up, first_size=weight.node.shape[1], second_size=3)
    return unattached_adapter(weight, jnp.asarray(change.down), jnp.asarray(up), change.multiplier)
