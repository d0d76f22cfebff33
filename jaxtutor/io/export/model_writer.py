"""Writes a whole model's `config.json`, `generation_config.json` and `model.safetensors`."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.io.export.config_writers import CONFIG_WRITERS
from jaxtutor.io.export.fitting import FittedModel
from jaxtutor.io.export.model_tensors import full_name, model_tensors
from jaxtutor.io.export.safetensors_writer import write_tensors
from jaxtutor.io.families import FAMILIES
from jaxtutor.io.weights import UNEMBEDDING_NAME
from jaxtutor.transformer.model import Transformer

WEIGHTS_NAME = "model.safetensors"


def write_model(folder: Path, fitted: FittedModel, tokenizer: PretrainedTokenizer | None) -> None:
    """Writes a model without its adapters. The tokenizer gives the ids of its special tokens."""
    model = fitted.model.transformer
    model_type = fitted.options["model_type"]
    family = FAMILIES[model_type]
    views = model_tensors(model, family)
    tensors = {full_name(name, family): view for name, view in views.items()}
    if UNEMBEDDING_NAME in tensors:
        stored_name = f"{CONFIG_WRITERS[model_type].unembedding_name}.weight"
        tensors[stored_name] = tensors.pop(UNEMBEDDING_NAME)

    # transformers converts all weights to the config's dtype. The widest one loses nothing.
    dtype = jnp.result_type(*{weight.dtype for weight in jax.tree.leaves(model)}).name
    token_ids = _special_token_ids(model, tokenizer)
    options = {**fitted.options, **token_ids, "dtype": dtype, "torch_dtype": dtype}

    folder.mkdir(exist_ok=True)
    write_tensors(folder / WEIGHTS_NAME, tensors)
    _write_json(folder / "config.json", options)
    _write_json(folder / "generation_config.json", token_ids)


def _special_token_ids(model: Transformer, tokenizer: PretrainedTokenizer | None) -> dict[str, Any]:
    """Returns the ids that generation uses. One that was left out would get a family's default."""
    end_tokens = list(model.config.end_tokens)
    ids: dict[str, Any] = {"eos_token_id": end_tokens or None}
    if len(end_tokens) == 1:  # many tools expect a plain id
        ids["eos_token_id"] = end_tokens[0]
    for name in ("bos_token", "pad_token"):
        token = None
        if tokenizer is not None and name in tokenizer.special_tokens:
            token = tokenizer._backend.token_to_id(tokenizer.special_tokens[name])
        is_in_vocabulary = token is not None and token < len(model.embedding)
        ids[f"{name}_id"] = token if is_in_vocabulary else None
    return ids


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", "utf-8")
