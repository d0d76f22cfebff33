"""Reads a checkpoint's tensors into a Transformer, holding little more than the result."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors

from jaxtutor import nn
from jaxtutor.io.families import Family
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place

_CHUNK = 2**20  # values read at a time
_HEAD = "lm_head.weight"
_RECOMPUTED = re.compile(r"\.(attn|attention)\.(masked_)?bias$|rotary_emb\.inv_freq$")
# What torch.compile, DistributedDataParallel, FSDP and activation checkpointing put in a name.
_WRAPPERS = ("_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


class Tensor(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def rows(self, start: int, stop: int) -> np.ndarray:
        # The file is mapped, and what was read counts as our memory until it is closed.
        with _open(self.file) as file:
            return file.get_slice(self.name)[start : min(stop, self.shape[0])]

    def read(self, dtype: Any) -> np.ndarray:
        if self.dtype not in ("F64", "F32", "F16", "BF16"):
            raise ValueError(f"{self.name} is {self.dtype}. Quantised weights are not implemented.")
        array = _aligned(self.shape, dtype)
        step = max(1, _CHUNK // math.prod(self.shape[1:]))
        for start in range(0, len(array), step):
            array[start : start + step] = self.rows(start, start + step)
        return array


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or cut short. Download it again. ({error})") from error


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Memory that JAX can adopt on a CPU, without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def _list_tensors(files: Iterable[Path], family: Family) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in files:
        with _open(path) as file:
            for name in file.keys():  # noqa: SIM118
                view, short = file.get_slice(name), _short_name(name, family)
                if short in tensors and tensors[short].name != name:
                    raise ValueError(
                        f"{path.parent} has both {tensors[short].name} and {name}, which are two "
                        "names for one weight. Save the model again with only one of them."
                    )
                tensors[short] = Tensor(path, name, tuple(view.get_shape()), view.get_dtype())
    return {name: tensor for name, tensor in tensors.items() if not _RECOMPUTED.search(name)}


def _short_name(name: str, family: Family) -> str:
    """A tensor's name without the parts that vary between checkpoints of one model."""
    steps = [step for step in name.split(".") if step not in _WRAPPERS]
    short = ".".join(steps).removeprefix(family.prefix)
    return _HEAD if short == "embed_out.weight" else short


def _their_name(place: Place, family: Family) -> str:
    *keys, field = place.path.split(".")
    if keys == ["unembed"]:
        return _HEAD
    block, layer = (keys[1], keys[2:]) if keys[:1] == ["blocks"] else ("", keys or [field])
    return family.layers[".".join(layer)].format(block) + (
        ".bias" if field == "bias" else ".weight"
    )


def _drop_tied_head(tensors: dict[str, Tensor], table: str) -> None:
    """Some checkpoints store a tied table under both of its names, and some under either."""
    if head := tensors.pop(_HEAD, None):
        kept = tensors.setdefault(table, head)
        for start in range(0, head.shape[0], 1024):
            ours, theirs = (it.rows(start, start + 1024) for it in (head, kept))
            if head.shape != kept.shape or not np.array_equal(ours, theirs):
                raise ValueError(
                    f"{head.name} differs from {kept.name}, but config.json ties them. "
                    "Set tie_word_embeddings to false there."
                )


def read_weights(
    files: list[Path], family: Family, config: TransformerConfig, dtype: Any
) -> Transformer:
    outline = jax.eval_shape(lambda: Transformer.init(config, jax.random.key(0)))
    names = {place: _their_name(place, family) for place in Place(outline).leaves()}
    tensors = _list_tensors(files, family)
    if config.tied:
        _drop_tied_head(tensors, f"{family.layers['embedding']}.weight")
    for place, name in names.items():
        if name not in tensors:
            raise ValueError(f"{files[0].parent} has no tensor {name}, which {place.path} needs.")
    if extra := sorted({*tensors} - {*names.values()}):
        raise ValueError(
            f"{files[0].parent} has {len(extra)} tensors that config.json gives no use for, such "
            f"as {tensors[extra[0]].name}. Leaving them out would give another model."
        )
    return rewrite(outline, names, lambda at, _: _load(at, tensors[names[at]], family, dtype))


def _load(place: Place, tensor: Tensor, family: Family, dtype: Any) -> jax.Array:
    layer, shape = place.parent and place.parent.node, place.node.shape
    stored, transposed, heads_first = shape, False, False
    if isinstance(layer, nn.Linear):  # its named axes are merged in the checkpoint
        outputs = math.prod(shape[: len(layer.outputs)])
        stored = (outputs,) if place.key == "bias" else (outputs, math.prod(shape) // outputs)
        transposed = family.transposed and place.path.startswith("blocks")
        heads_first = family.heads_first and "part" in layer.outputs
    if tensor.shape != (implied := stored[::-1] if transposed else stored):
        raise ValueError(
            f"{tensor.name} in {tensor.file} is {tensor.shape}, but config.json implies {implied}."
        )
    array = tensor.read(dtype)
    if transposed or heads_first:
        view = array.T if transposed else array.reshape(shape[1], 3, -1).swapaxes(0, 1)
        array = _aligned(view.shape, dtype)
        array[...] = view
    return jax.device_put(array.reshape(shape), may_alias=True).block_until_ready()
