"""Loads a pretrained model and its tokenizer from the Hugging Face hub or from a folder."""

import dataclasses
import os
import re
import warnings
from pathlib import Path

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.io.adapters.finding import find_adapter, open_base
from jaxtutor.io.adapters.reading import read_adapted_model
from jaxtutor.io.config_options import read_end_tokens
from jaxtutor.io.families import read_config
from jaxtutor.io.hub import PretrainedFiles
from jaxtutor.io.json_objects import read_json_object
from jaxtutor.io.stored_model import StoredModel
from jaxtutor.io.tokenizer_files import read_tokenizer
from jaxtutor.transformer.known_tokenizers import remember_tokenizer
from jaxtutor.transformer.model import Transformer

_GENERATION_CONFIG = "generation_config.json"
# These are tried in the order in which transformers tries them.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TRAINING_STEP = re.compile(r"step[-_]?\d")


def load_pretrained(
    source: str | os.PathLike[str],
    *,
    dtype: DTypeLike = "float32",
    revision: str | None = None,
    base: str | os.PathLike[str] | None = None,
) -> tuple[Transformer, PretrainedTokenizer | None]:
    """Loads a pretrained model of the GPT-2, GPT-NeoX, Llama, Mistral, Qwen or Gemma families.

    A download is kept in the Hugging Face hub's cache, so that it later loads without a network.

    Args:
        source: A model's name on the hub, or a folder that holds `config.json`, the weights
            and `tokenizer.json`. It may also be a PEFT adapter, which loads as LoRA layers on its
            base model.
        dtype: "float32" or "bfloat16". The weights are converted to it, however they are stored.
        revision: A branch, a tag or a commit of the model on the hub, such as Pythia's "step1000".
            Every file comes from it. None means the main branch.
        base: For an adapter, the name or the folder of the model to put it on. By default it is
            the one that the adapter names.

    Returns:
        The model and its tokenizer. The tokenizer is None if there is no `tokenizer.json`.

    >>> gpt2, tokenizer = jt.load_pretrained("openai-community/gpt2")
    >>> jt.count_params(gpt2), tokenizer.encode("The capital")
    (124439808, [464, 3139])
    """
    if dtype not in ("float32", "bfloat16", jnp.float32, jnp.bfloat16):
        raise ValueError(f"dtype is 'float32' or 'bfloat16', not {dtype!r}.")
    files = PretrainedFiles(source, revision)
    adapter = find_adapter(files)
    if adapter is None and base is not None:
        raise ValueError(f"base= is for a PEFT adapter, and {source} holds none.")

    if adapter is None:
        stored = open_model(files)
        model = stored.read(jnp.dtype(dtype))
    else:
        stored = open_base(adapter, base, open_model)
        model = read_adapted_model(adapter, stored, jnp.dtype(dtype))
    tokenizer = _load_tokenizer(_files_of_tokenizer(files, stored))
    remember_tokenizer(model, tokenizer)
    return model, tokenizer


def fetch(source: str, revision: str | None = None) -> list[Path]:
    """Downloads every file that `load_pretrained` needs into the hub's cache.

    Returns:
        The paths of the config and of the weights.
    """
    files = PretrainedFiles(source, revision)
    adapter = find_adapter(files)
    stored = open_model(files) if adapter is None else open_base(adapter, None, open_model)
    files = _files_of_tokenizer(files, stored)
    if files.is_offline:
        # Without the hub, a tokenizer that is not cached may still exist. So that is an error.
        files.get("tokenizer.json")
    _load_tokenizer(files)
    return [stored.files.get("config.json"), *stored.weight_files]


def open_model(files: PretrainedFiles) -> StoredModel:
    """Reads a model's config, and gets its files of weights."""
    # The config is read first, so that an unsupported model fails before a long download.
    config_path = files.get("config.json")
    options = read_json_object(config_path)
    try:
        family, config = read_config(options)
    except KeyError as error:
        raise ValueError(f"Can't use {config_path}: it does not give {error}.") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"Can't use {config_path}: {error}") from error
    end_tokens = _read_end_tokens(files, config_path, config.vocab)
    config = dataclasses.replace(config, end_tokens=end_tokens)
    return StoredModel(files, family, config, _get_weight_files(files))


def _files_of_tokenizer(files: PretrainedFiles, model: StoredModel) -> PretrainedFiles:
    """Returns the files that were asked for, or the base's if an adapter has no tokenizer."""
    return files if files is model.files or files.get_optional("tokenizer.json") else model.files


def _read_end_tokens(files: PretrainedFiles, config_path: Path, vocab: int) -> tuple[int, ...]:
    """Returns the end tokens. As in transformers, a generation config overrides `config.json`."""
    path = files.get_optional(_GENERATION_CONFIG) or config_path
    options = read_json_object(path)
    try:
        return read_end_tokens(options, vocab)
    except ValueError as error:
        raise ValueError(f"Can't use {path}: {error}") from error


def _load_tokenizer(files: PretrainedFiles) -> PretrainedTokenizer | None:
    if path := files.get_optional("tokenizer.json"):
        return read_tokenizer(path, files)
    where = " in the cache, and the hub is out of reach" if files.is_offline else ""
    warnings.warn(
        f"{files.source} has no tokenizer.json{where}, so the tokenizer is None.", stacklevel=3
    )
    return None


def _get_weight_files(files: PretrainedFiles) -> list[Path]:
    """Returns the path of the one file of weights, or the paths of all its shards."""
    errors = []
    for name in _WEIGHT_FILES:
        try:
            path = files.get(name)
        except (FileNotFoundError, ConnectionError) as error:
            errors.append(error)
            continue
        is_index = name.endswith(".json")
        paths = [files.get(shard) for shard in _read_shard_names(path)] if is_index else [path]
        _warn_if_step_has_final_weights(files, paths)
        return paths
    errors[0].add_note("There are no shards either, and there is no pytorch_model.bin.")
    raise errors[0]


def _warn_if_step_has_final_weights(files: PretrainedFiles, paths: list[Path]) -> None:
    """Warns if a training checkpoint has a file of the finished model, as some of Pythia's do."""
    if not _TRAINING_STEP.search(files.revision or ""):
        return
    for path in paths:
        if files.is_same_as_on_main(path.name):
            warnings.warn(
                f"{path.name} of {files.source} is the same file at {files.revision!r} as on the "
                "main branch. Unless that step is the last, these are not its weights.",
                stacklevel=5,
            )
            return


def _read_shard_names(index_path: Path) -> list[str]:
    shard_by_tensor = read_json_object(index_path).get("weight_map")
    if not isinstance(shard_by_tensor, dict) or not shard_by_tensor:
        raise ValueError(f"{index_path} has no weight_map.")
    for name in shard_by_tensor.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise ValueError(f"{index_path} names {name!r}, which is not a file beside it.")
    return sorted(set(shard_by_tensor.values()))
