"""Loads a pretrained model from the Hugging Face hub or from a folder."""

import json
import math
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.models import gpt2
from jaxtutor.models.tokenizers import PretrainedTokenizer
from jaxtutor.models.transformer import Transformer, TransformerConfig
from jaxtutor.tree.walk import Place, is_array, rewrite


def load_pretrained(source: str | os.PathLike[str]) -> tuple[Transformer, PretrainedTokenizer]:
    """A GPT-2 model in float32, and its tokenizer.

    `source` is a name on the hub, or a folder that holds `config.json`, `model.safetensors` and
    `tokenizer.json`. A download is kept in the hub's cache, and works offline from then on.

        model, tokenizer = jt.load_pretrained("openai-community/gpt2")
    """
    config = _read_config(_fetch(source, "config.json"))  # first, to fail before a long download
    tokenizer = PretrainedTokenizer(_fetch(source, "tokenizer.json"))
    return _read_weights(_fetch(source, "model.safetensors"), config), tokenizer


def _fetch(source: str | os.PathLike[str], name: str) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise FileNotFoundError(f"The folder {folder} has no {name}.")
        return folder / name
    if not isinstance(source, str) or folder.exists() or source.startswith((".", "/", "~")):
        raise FileNotFoundError(f"{folder} is not a folder. Give the one that holds config.json.")

    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(source, name))
    except errors.LocalEntryNotFoundError as error:
        raise ConnectionError(
            f"Could not get {name} of {source!r}: the hub is out of reach or refused it, and it is "
            "not in the cache. Check the name and the network, or give the model's folder."
        ) from error
    except (errors.HFValidationError, errors.HfHubHTTPError) as error:
        raise FileNotFoundError(
            f"{source!r} is not a folder, and the hub gave no {name} for it: {error}"
        ) from error


def _read_config(path: Path) -> TransformerConfig:
    try:
        options = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    family = options.get("model_type") if isinstance(options, dict) else None
    if family != "gpt2":
        raise ValueError(f"{path} has model_type {family!r}. Only 'gpt2' can be loaded.")
    return gpt2.read_config(options)


def _read_weights(path: Path, config: TransformerConfig) -> Transformer:
    import safetensors

    outline = jax.eval_shape(lambda: Transformer.init(config, jax.random.key(0)))
    names = gpt2.tensor_names(config)
    try:
        file: Any = safetensors.safe_open(path, framework="numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or cut short. Download it again. ({error})") from error
    stored = {name.removeprefix("transformer."): name for name in file.keys()}  # noqa: SIM118
    if f"h.{config.layers}.ln_1.weight" in stored:
        raise ValueError(f"{path} has more layers than the {config.layers} in config.json.")

    def load(place: Place, like: jax.ShapeDtypeStruct) -> jax.Array:
        name = names[place.path]
        if name not in stored:
            raise ValueError(f"{path} has no tensor {name}, which {place.path} needs.")
        tensor, shape = file.get_tensor(stored[name]), _stored_shape(place)
        if tensor.shape != shape:
            raise ValueError(
                f"{name} in {path} is {tensor.shape}, but config.json implies {shape}."
            )
        if place.key == "weight":  # GPT-2 stores [inputs, outputs]
            tensor = tensor.T
        return jnp.asarray(tensor.reshape(like.shape), jnp.float32)

    with file:
        return rewrite(outline, [at for at in Place(outline).walk() if is_array(at.node)], load)


def _stored_shape(place: Place) -> tuple[int, ...]:
    """A Linear's named axes are merged in the checkpoint."""
    layer, shape = place.parent.node if place.parent else None, place.node.shape
    if not isinstance(layer, nn.Linear):
        return shape
    outputs = math.prod(shape[: len(layer.outputs)])
    return (outputs,) if place.key == "bias" else (math.prod(shape) // outputs, outputs)
