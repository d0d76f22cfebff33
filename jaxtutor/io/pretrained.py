"""Loads a pretrained model from the Hugging Face hub or from a folder."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

import jax.numpy as jnp

from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.io.families import read_config
from jaxtutor.io.hub import CheckpointFiles, Source
from jaxtutor.io.weights import read_weights
from jaxtutor.transformer.model import Transformer

_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")


def load_pretrained(
    source: Source, *, dtype: Any = "float32"
) -> tuple[Transformer, PretrainedTokenizer | None]:
    """A GPT-2, GPT-NeoX, Llama, Mistral, Qwen2, Gemma or Gemma 2 model, and its tokenizer.

    `source` is a name on the hub, or a folder that holds `config.json`, safetensors weights and
    `tokenizer.json`. A download is kept in the hub's cache, and works offline from then on.
    `dtype` is float32 or bfloat16, whatever the checkpoint holds.

    >>> gpt2, tokenizer = jt.load_pretrained("openai-community/gpt2")
    >>> jt.count_params(gpt2), tokenizer.encode("The capital")
    (124439808, [464, 3139])
    """
    if dtype not in ("float32", "bfloat16", jnp.float32, jnp.bfloat16):
        raise ValueError(f"dtype is 'float32' or 'bfloat16', not {dtype!r}.")
    files = CheckpointFiles(source)
    path = _config_file(files)  # first, to fail before a long download
    options = _read_json(path)
    try:
        family, config = read_config(options)
    except KeyError as error:
        raise ValueError(f"Can't use {path}: it does not give {error}.") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"Can't use {path}: {error}") from error
    tokenizer = _tokenizer(files)
    return read_weights(_weight_files(files), family, config, jnp.dtype(dtype)), tokenizer


def fetch(source: str) -> list[Path]:
    """Puts in the hub's cache all that `load_pretrained` would read."""
    files = CheckpointFiles(source)
    config = _config_file(files)
    if files.is_offline:  # it is then not known that the model has no tokenizer
        files.get("tokenizer.json")
    _tokenizer(files)
    return [config, *_weight_files(files)]


def _config_file(files: CheckpointFiles) -> Path:
    """The path of `config.json`. A source with a PEFT adapter is refused, with or without one."""
    try:
        path = files.get("config.json")
    except (FileNotFoundError, ConnectionError):
        with contextlib.suppress(ConnectionError):  # the first error says the same
            _refuse_adapter(files)
        raise
    _refuse_adapter(files)
    return path


def _refuse_adapter(files: CheckpointFiles) -> None:
    # On the hub each name costs a request, and PEFT always writes the first.
    for name in _ADAPTER_FILES if files.is_folder else _ADAPTER_FILES[:1]:
        if files.find(name):
            raise ValueError(
                f"{files.source} holds a PEFT adapter ({name}), which jaxtutor can't apply. "
                "Without it you would get the base model, not the tuned one. Merge it with PEFT, "
                "as in model.merge_and_unload().save_pretrained(new_folder), and load that folder."
            ) from None


def _tokenizer(files: CheckpointFiles) -> PretrainedTokenizer | None:
    if path := files.find("tokenizer.json"):
        return PretrainedTokenizer._from_file(path)
    where = " in the cache, and the hub is out of reach" if files.is_offline else ""
    warnings.warn(
        f"{files.source} has no tokenizer.json{where}, so the tokenizer is None.", stacklevel=3
    )
    return None


def _weight_files(files: CheckpointFiles) -> list[Path]:
    try:
        return [files.get("model.safetensors")]
    except (FileNotFoundError, ConnectionError) as error:
        try:
            index = files.get("model.safetensors.index.json")
        except (FileNotFoundError, ConnectionError):
            error.add_note("There are no shards either. Pickled .bin weights are never read.")
            raise error from error.__cause__
    shards = _read_json(index).get("weight_map")
    if not (isinstance(shards, dict) and shards):
        raise ValueError(f"{index} has no weight_map.")
    for name in shards.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise ValueError(f"{index} names {name!r}, which is not a file beside it.")
    return [files.get(name) for name in sorted({*shards.values()})]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} does not hold a JSON object.")
    return content
