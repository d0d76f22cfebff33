"""Writes a model's LoRA layers as a PEFT adapter, with whatever else differs from its base."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxtutor import nn
from jaxtutor.io.adapters.config import CONFIG_NAME, TENSOR_PREFIX, WEIGHTS_NAME
from jaxtutor.io.adapters.finding import BASE_CHECKSUM_KEY
from jaxtutor.io.adapters.modules import is_table, swap_heads_and_parts
from jaxtutor.io.adapters.named_base import BaseOfAdapter
from jaxtutor.io.export.model_tensors import full_name, has_heads_first, untied_tensors
from jaxtutor.io.export.safetensors_writer import TensorView, write_tensors
from jaxtutor.io.families import Family
from jaxtutor.io.low_rank import LowRankChange
from jaxtutor.io.stored_model import embedding_name
from jaxtutor.io.weights import UNEMBEDDING_NAME, tensor_names_for
from jaxtutor.tree.walk import Place


def write_adapter(folder: Path, base: BaseOfAdapter) -> None:
    """Writes `adapter_config.json` and `adapter_model.safetensors` to a folder."""
    family = base.family
    changes, tensors = _lora_tensors(base)

    # Any other weight that differs from the base's goes along, as PEFT saves trained modules.
    weights = untied_tensors(base.model.transformer, family)
    changed_weights = [name for name in weights if name in base.changed and _is_weight(name)]
    copied = [_module_of(name, family) for name in changed_weights]
    has_new_biases = any(_module_of(name, family) not in copied for name in base.changed)
    for name, view in weights.items():
        module = _module_of(name, family)
        if module in copied or (has_new_biases and not _is_weight(name)):
            inner = ".base_layer" if module in changes else ""
            tensors[f"{module}{inner}.{name.rpartition('.')[2]}"] = view

    all_modules = {_module_of(name, family) for name in weights}
    options = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.source.name,
        "revision": base.source.revision,
        "inference_mode": True,
        "target_modules": _shortest_names(list(changes), all_modules),
        **_rank_and_alpha_options(changes),
        "lora_dropout": 0.0,
        "fan_in_fan_out": family.transposed,
        "bias": "all" if has_new_biases else "none",
        "modules_to_save": _shortest_names(copied, all_modules) or None,
    }
    embedding = _module_of(embedding_name(family), family)
    if base.both_are_tied and (embedding in changes or embedding in copied):
        options["ensure_weight_tying"] = True

    prefixed = {TENSOR_PREFIX + name: view for name, view in tensors.items()}
    write_tensors(folder / WEIGHTS_NAME, prefixed, {BASE_CHECKSUM_KEY: base.checksum})
    (folder / CONFIG_NAME).write_text(json.dumps(options, indent=2) + "\n", "utf-8")


def _lora_tensors(base: BaseOfAdapter) -> tuple[dict[str, LowRankChange], dict[str, TensorView]]:
    """Returns the change to each adapted module, and the tensors that hold those changes."""
    transformer = base.model.transformer
    is_tied = isinstance(transformer.unembed, nn.Unembed)
    changes = {}
    arrays: dict[str, np.ndarray] = {}
    for weight in Place(transformer).leaves():
        change = base.model.adapters.get(weight.path)
        if change is None:
            continue
        [name] = tensor_names_for(weight, base.family)
        module = _module_of(name, base.family)
        changes[module] = change
        if is_table(weight):  # PEFT takes a token for a table's input, and not for its row
            arrays[f"{module}.lora_embedding_A"] = change.up.T
            arrays[f"{module}.lora_embedding_B"] = change.down.T
        else:
            up = change.up
            if has_heads_first(weight, base.family):
                up = swap_heads_and_parts(up, first_size=3, second_size=weight.node.shape[1])
            arrays[f"{module}.lora_A.weight"] = change.down
            arrays[f"{module}.lora_B.weight"] = up
        if weight.path == "embedding" and is_tied:  # the logits see the change too
            unembedding = _module_of(UNEMBEDDING_NAME, base.family)
            changes[unembedding] = change
            arrays[f"{unembedding}.lora_A.weight"] = change.down
            arrays[f"{unembedding}.lora_B.weight"] = change.up
    return changes, {name: TensorView.of(array) for name, array in arrays.items()}


def _is_weight(name: str) -> bool:
    return name.endswith(".weight")


def _module_of(name: str, family: Family) -> str:
    """Returns transformers' name for the module that holds the tensor of a standard name."""
    return full_name(name, family).rpartition(".")[0]


def _shortest_names(chosen: list[str], all_modules: set[str]) -> list[str]:
    """Returns names that pick some modules. "q_proj" stands for all modules that end in it."""
    not_chosen_ends = {module.rpartition(".")[2] for module in all_modules.difference(chosen)}
    names = set()
    for module in chosen:
        end = module.rpartition(".")[2]
        names.add(module if end in not_chosen_ends else end)
    return sorted(names)


def _rank_and_alpha_options(changes: dict[str, LowRankChange]) -> dict[str, Any]:
    """Returns the most common rank and alpha, and patterns for the modules that have others."""
    ranks = {module: len(change.down) for module, change in changes.items()}
    alphas = {module: _alpha_of(change) for module, change in changes.items()}
    [(rank, _)] = Counter(ranks.values()).most_common(1)
    [(alpha, _)] = Counter(alphas.values()).most_common(1)
    return {
        "r": rank,
        "lora_alpha": alpha,
        "rank_pattern": {module: value for module, value in ranks.items() if value != rank},
        "alpha_pattern": {module: value for module, value in alphas.items() if value != alpha},
    }


def _alpha_of(change: LowRankChange) -> float:
    """Returns the alpha for which `alpha / rank` is the multiplier, as an integer if one fits."""
    rank = len(change.down)
    alpha = change.multiplier * rank
    return round(alpha) if round(alpha) / rank == change.multiplier else alpha
