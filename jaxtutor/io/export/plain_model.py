"""Takes off a model whatever does not change its logits, and sets its LoRA adapters apart.

The weights become NumPy arrays. On a CPU these share the model's memory, and so does any slice or
transpose of them.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxtutor import nn
from jaxtutor.effects import Seed
from jaxtutor.io.low_rank import LowRankChange, sum_of_changes
from jaxtutor.surgery.capture import Tap
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_prng_key
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.layer import After, Before
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place, type_name

_HARMLESS_WRAPPERS = (Frozen, Seed, Tap, nn.Checkpoint)


@dataclasses.dataclass(frozen=True)
class PlainModel:
    """A model without its harmless wrappers. Any other edit is still in it.

    Attributes:
        transformer: The model without adapters. Its blocks are in one `nn.Sequential`.
        adapters: The change that LoRA makes to each weight, by its path in `transformer`.
        block_paths: The path that each block had in the user's model.
    """

    transformer: Transformer
    adapters: dict[str, LowRankChange]
    block_paths: list[str]

    def original_path(self, path: str) -> str:
        """Turns a path in `transformer` into the path of the same node in the user's model."""
        if not path.startswith("blocks."):
            return path
        after_blocks = path.removeprefix("blocks.")
        after_index = after_blocks.lstrip("0123456789")
        index = int(after_blocks.removesuffix(after_index))
        return self.block_paths[index] + after_index


def plain_model(model: Any) -> PlainModel:
    """Returns the plain form of a Transformer, or raises a ValueError for an edit around it all."""
    wrappers = [place for place in Place(model).walk() if _is_harmless(place.node)]
    model = rewrite(model, wrappers, lambda _, wrapper: wrapper.body)
    *outer_wrappers, root = Place(model).chain()
    for place in outer_wrappers:
        _check_is_of_type(place, LoRA)
    _check_is_of_type(root, Transformer)

    model = jax.tree.map(_on_host, model)
    root = Place(model).chain()[-1]
    blocks = list(_blocks_in(root.node.blocks, "blocks"))
    if not blocks:
        raise ValueError("Can't write this model for transformers: it has no blocks.")
    in_one_row = nn.Sequential([block for _, block in blocks])
    model = rewrite(model, [root], lambda _, node: with_fields(node, blocks=in_one_row))

    adapters = [place for place in Place(model).walk() if type(place.node) is LoRA]
    transformer = rewrite(model, adapters, lambda _, adapter: adapter.body)
    return PlainModel(transformer, _changes_by_path(adapters), [path for path, _ in blocks])


def does_nothing(layer: Any) -> bool:
    """Returns whether a layer returns its input as it is, outside training."""
    return type(layer) in (nn.Identity, nn.Dropout)


def _is_harmless(node: Any) -> bool:
    if type(node) in (Before, After):
        return does_nothing(node.layer)
    return type(node) in _HARMLESS_WRAPPERS


def _check_is_of_type(place: Place, expected: type) -> None:
    if type(place.node) is not expected:
        raise ValueError(
            f"Can't write this model for transformers: {place.typed_path}, at its root, is a "
            f"{type_name(place.node)}, which the format has no place for. jt.save keeps any edit."
        )


def _on_host(leaf: Any) -> Any:
    is_plain_array = isinstance(leaf, jax.Array) and not is_prng_key(leaf)
    return np.asarray(leaf) if is_plain_array else leaf


def _blocks_in(layer: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yields the path and the layer of each block, in the order in which they run."""
    if type(layer) is nn.Sequential:
        for index, child in enumerate(layer):
            yield from _blocks_in(child, f"{path}.{index}")
    elif type(layer) is nn.Stack:
        for child in layer:
            yield from _blocks_in(child, f"{path}.each")
    elif not does_nothing(layer):  # a block that was removed leaves an Identity
        yield path, layer


def _changes_by_path(adapters: list[Place]) -> dict[str, LowRankChange]:
    changes: dict[str, list[LowRankChange]] = defaultdict(list)
    for place in adapters:
        weights = patterns.find([place.chain()[1]], place.node.target)
        if not weights:
            raise ValueError(f"{place.path} has an adapter for {place.node.target}, which is gone.")
        changes[weights[0].path].append(_as_matrices(place.node, weights[0].node))
    return {path: sum_of_changes(listed) for path, listed in changes.items()}


def _as_matrices(adapter: LoRA, weight: np.ndarray) -> LowRankChange:
    rank = adapter.up.shape[-1]
    up = np.asarray(adapter.up)
    if adapter.parts is not None:
        for_all_parts = np.zeros((len(weight), *up.shape[1:]), up.dtype)
        for_all_parts[list(adapter.parts)] = up
        up = for_all_parts
    down = np.asarray(adapter.down)
    return LowRankChange(down.reshape(rank, -1), up.reshape(-1, rank), float(adapter.multiplier))
