"""Reads a pretrained model's tensors into a `Transformer`, using little extra memory."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from jaxtutor import nn
from jaxtutor.io.families import Family
from jaxtutor.io.pytorch_files import list_pytorch_tensors
from jaxtutor.io.stored_tensors import StoredTensor, list_safetensors
from jaxtutor.nn.stack import stacks_above
from jaxtutor.system.plurals import counted
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.rewrite import replace_at
from jaxtutor.tree.walk import Place

_ALIGNMENT_BYTES = 64

UNEMBEDDING_NAME = "lm_head.weight"
_NEOX_UNEMBEDDING_NAME = "embed_out.weight"
# Some files store causal masks and RoPE's frequencies, which a Transformer computes for itself.
_NOT_A_WEIGHT = re.compile(r"\.(attn|attention)\.(masked_)?bias$|rotary_emb\.inv_freq$")
_JOINED_EXPERTS = re.compile(r"layers\.(?P<block>\d+)\.\w+\.experts\.(?P<kind>gate_up|down)_proj")
_ROUTER = "mlp.router"
# torch.compile, DistributedDataParallel, FSDP and activation checkpointing put these in a name.
_WRAPPER_NAMES = ("_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


def build_model(
    tensors: dict[str, StoredTensor],
    family: Family,
    config: TransformerConfig,
    dtype: np.dtype,
    folder: Path,
) -> Transformer:
    """Builds a model from stored tensors. Every tensor must be used, and none missing.

    Args:
        tensors: The model's tensors, by their standard names.
        family: Says how the tensors are named and laid out.
        config: The configuration of the model to build.
        dtype: The type to convert the weights to.
        folder: Where the tensors are, for an error.
    """
    # This model holds only the shapes of its weights, so it takes no memory.
    empty_model = jax.eval_shape(lambda: Transformer.init(config, jax.random.key(0)))
    names = {place: tensor_names_for(place, family) for place in Place(empty_model).leaves()}
    if config.tied:
        tensors = dict(tensors)
        _merge_tied_tensors(tensors, embedding_name=f"{family.layer_names['embedding']}.weight")
    _check_names_match(names, tensors, folder)

    weights = {
        place: _read_weight(place, [tensors[name] for name in names[place]], family, dtype)
        for place in names
    }
    return replace_at(empty_model, weights)


def tensor_names_for(place: Place, family: Family) -> list[str]:
    """Returns the names of the tensors that hold the weight at this place of the model.

    There is one name, except for a weight of the experts. The files have a tensor for each expert.
    """
    name = _tensor_name_for(place, family)
    if "*" not in name:
        return [name]
    return [name.replace("*", str(expert)) for expert in range(place.node.shape[0])]


def _tensor_name_for(place: Place, family: Family) -> str:
    """Returns the name that the family's files give to the weight at this place of the model.

    For example, GPT-2's name for "blocks.3.mlp.up.bias" is "h.3.mlp.c_fc.bias".
    """
    *layer_keys, field = place.path.split(".")
    if layer_keys == ["unembed"]:
        return UNEMBEDDING_NAME
    if not layer_keys:  # the weight is a field of the model itself, as "embedding" is
        layer_name = family.layer_names[field]
    elif layer_keys[0] == "blocks":
        _, block_index, *keys_in_block = layer_keys
        layer_name = family.layer_names[".".join(keys_in_block)].format(block_index)
    else:
        layer_name = family.layer_names[".".join(layer_keys)]
    return f"{layer_name}.bias" if field == "bias" else f"{layer_name}.weight"


def list_tensors(files: Iterable[Path], family: Family) -> dict[str, StoredTensor]:
    """Returns the weights in the files by their standard names, without reading their values."""
    tensors: dict[str, StoredTensor] = {}
    for path in files:
        is_pickled = path.suffix == ".bin"
        for stored in list_pytorch_tensors(path) if is_pickled else list_safetensors(path):
            for name, tensor in _named_parts(stored, family).items():
                if name in tensors and tensors[name].name != tensor.name:
                    raise ValueError(
                        f"{path.parent} has both {tensors[name].name} and {tensor.name}, which are "
                        "two names for one weight. Save the model again with only one of them."
                    )
                tensors[name] = tensor
    return {name: tensor for name, tensor in tensors.items() if _is_needed(name, family)}


def _named_parts(tensor: StoredTensor, family: Family) -> dict[str, StoredTensor]:
    """Returns the weights in a tensor by their standard names. It is usually a single weight.

    transformers 5 can also store all the experts of a block in two tensors. These are cut up here.
    """
    name = standard_name(tensor.name, family)
    match = _JOINED_EXPERTS.fullmatch(name)
    if match is None or _ROUTER not in family.layer_names:
        return {name: tensor}
    layers = ("gate", "up") if match["kind"] == "gate_up" else ("down",)
    if len(tensor.shape) != 3 or 0 in tensor.shape or tensor.shape[1] % len(layers):
        raise ValueError(f"{tensor.name} in {tensor.file} has the wrong shape, {tensor.shape}.")

    parts = {}
    row_count = tensor.shape[1] // len(layers)
    for position, layer in enumerate(layers):
        layer_name = family.layer_names[f"mlp.experts.each.{layer}"].format(match["block"])
        for expert in range(tensor.shape[0]):
            rows = tensor.row(expert).rows(position * row_count, (position + 1) * row_count)
            parts[f"{layer_name}.weight".replace("*", str(expert))] = rows
    return parts


def _is_needed(name: str, family: Family) -> bool:
    """Returns whether the tensor of this standard name is a weight of the language model."""
    return not _NOT_A_WEIGHT.search(name) and name.partition(".")[0] not in family.image_parts


def standard_name(stored_name: str, family: Family) -> str:
    """Returns a tensor's name without the parts that differ between two files of the same model."""
    left_out = (*_WRAPPER_NAMES, family.text_part)
    parts = [part for part in stored_name.split(".") if part not in left_out]
    parts = [family.synonyms.get(part, part) for part in parts]
    name = ".".join(parts).removeprefix(family.tensor_prefix)
    return UNEMBEDDING_NAME if name == _NEOX_UNEMBEDDING_NAME else name


def _merge_tied_tensors(tensors: dict[str, StoredTensor], embedding_name: str) -> None:
    """Leaves a tied token table in `tensors` under the embedding's name only.

    A file may store that table as the embedding, as the unembedding, or as both.
    """
    unembedding = tensors.pop(UNEMBEDDING_NAME, None)
    if unembedding is None:
        return
    embedding = tensors.setdefault(embedding_name, unembedding)
    if unembedding != embedding and not unembedding.has_values_of(embedding):
        raise ValueError(
            f"{unembedding.name} differs from {embedding.name}, but config.json ties them. "
            "Set tie_word_embeddings to false there."
        )


def _check_names_match(
    needed_names: dict[Place, list[str]], tensors: dict[str, StoredTensor], folder: Path
) -> None:
    """Raises a ValueError if a tensor that the model needs is missing, or a tensor is unused."""
    for place, names in needed_names.items():
        for name in names:
            if name not in tensors:
                raise ValueError(f"{folder} has no tensor {name}, which {place.path} needs.")
    if unused := sorted(set(tensors).difference(*needed_names.values())):
        raise ValueError(
            f"{folder} has {counted(len(unused), 'tensor')} that config.json gives no use for, "
            f"such as {tensors[unused[0]].name}. Leaving them out would give another model."
        )


def _read_weight(
    place: Place, tensors: list[StoredTensor], family: Family, dtype: np.dtype
) -> jax.Array:
    """Reads a tensor, or one for each expert, into the shape that the model has at this place."""
    shape = place.node.shape
    layer = place.parent.node if place.parent else None
    stored_shape = shape
    is_transposed = False
    has_heads_first = False
    if isinstance(layer, nn.Linear):
        stored_shape = _as_matrix_shape(layer, place)
        is_transposed = family.transposed and place.path.startswith("blocks")
        has_heads_first = family.heads_first and "part" in layer.outputs
    if is_transposed:
        stored_shape = stored_shape[::-1]
    for tensor in tensors:
        if tensor.shape != stored_shape:
            raise ValueError(
                f"{tensor.name} in {tensor.file} is {tensor.shape}, but config.json implies "
                f"{stored_shape}."
            )

    array = _aligned_empty((len(tensors), *stored_shape), dtype)
    for index, tensor in enumerate(tensors):
        tensor.read_into(array[index])
    if is_transposed:
        array = _aligned_copy(array[0].T)
    elif has_heads_first:
        part_count, head_count = shape[:2]  # the three parts are the query, the key and the value
        array = _aligned_copy(array.reshape(head_count, part_count, -1).swapaxes(0, 1))
    return jax.device_put(array.reshape(shape), may_alias=True).block_until_ready()


def _as_matrix_shape(layer: nn.Linear, place: Place) -> tuple[int, ...]:
    """Returns the shape that PyTorch gives to a Linear's weight or bias.

    A Linear may have several output axes and input axes, such as [head, dim]. PyTorch has one each.
    For a weight of the experts, this is the shape of one expert's.
    """
    shape = place.node.shape[len(stacks_above(place)) :]
    output_size = math.prod(shape[: len(layer.outputs)])
    if place.key == "bias":
        return (output_size,)
    return (output_size, math.prod(shape) // output_size)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns an empty array at an aligned address. On a CPU, JAX can use it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _ALIGNMENT_BYTES, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = _aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
