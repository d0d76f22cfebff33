"""Saves any model as one safetensors file, and loads it again.

The arrays are the file's tensors. The rest of the model is JSON in the file's header, in the form
that records.py describes.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from jaxtutor.data.text import TextData
from jaxtutor.data.tokenizers import Tokenizer

# A file may name any of jaxtutor's classes and functions, and loading imports nothing. So the
# imports that are marked `noqa` are here only to define them.
from jaxtutor.io import config_options  # noqa: F401
from jaxtutor.io.allowed_names import FunctionsByName
from jaxtutor.io.deserializing import UnloadableError, deserialize
from jaxtutor.io.records import FORMAT_VERSIONS, Record, format_version_for
from jaxtutor.io.serializing import UnsavableError, serialize
from jaxtutor.surgery import ablation, linearize, lora, steering  # noqa: F401
from jaxtutor.system.files import atomic_write
from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.interop.saving import is_linen_module
from jaxtutor.tree.walk import Place, type_name

_HEADER_KEY = "jaxtutor"
_PRETRAINED_CONFIGS = ("config.json", "adapter_config.json")
_PRETRAINED_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)")


def save(
    model: Any,
    path: str | os.PathLike[str],
    tokenizer: Tokenizer | None = None,
    *,
    functions: FunctionsByName | None = None,
) -> None:
    """Writes a model to a file, together with any edits that were made to it.

    If saving fails, an older file at the same path stays as it was.

    Args:
        model: A model or any other pytree. It may be from Flax, Equinox, Haiku or Penzai.
        path: The file to write, such as "model.safetensors".
        tokenizer: A tokenizer to save with the model. `load` then returns `(model, tokenizer)`.
        functions: A name for each lambda or nested function in the model, as `{name: function}`.
            A file holds no code, so it stores only those names.

    >>> jt.save(jt.ablate_heads(model, [(0, 1)]), "ablated.safetensors")
    >>> jt.diff(model, jt.load("ablated.safetensors"))
    + blocks.0.attention.heads@Ablate: Ablate(head 1 set to zero)
    """
    if isinstance(model, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise TypeError("The path comes second: jt.save(model, path, tokenizer).")
    _check_is_not_pretrained(Path(path).expanduser())
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as model.safetensors.")

    tree = model if tokenizer is None else (model, tokenizer)
    # Paths start at the model, so that its tensors have the same names with or without a tokenizer.
    roots = [Place(model), Place(tokenizer, bare_path="tokenizer")]
    try:
        records, tensors = serialize(tree, functions or {}, roots)
    except UnsavableError as error:
        raise TypeError(_advice_for(error.node) or str(error)) from None

    try:
        with atomic_write(path, durable=True) as draft:
            safetensors.numpy.save_file(tensors, draft, _make_header(records))
    except safetensors.SafetensorError as error:
        raise OSError(f"Could not write {path}, so it is as it was: {error}") from error


def load(path: str | os.PathLike[str], *, functions: FunctionsByName | None = None) -> Any:
    """Reads a model from a file that `save` wrote.

    It runs no code from the file, and imports nothing that the file names. So if the model has
    layers of your own, define or import their classes first.

    Args:
        path: The file to read.
        functions: Each function of your own that the model holds, as `{name: function}`.

    Returns:
        The model, or `(model, tokenizer)` if it was saved with a tokenizer.

    >>> def double(x):
    ...     return 2 * x
    >>> jt.save(nn.Lambda(double), "double.safetensors")
    >>> jt.load("double.safetensors", functions={"double": double})(21)
    42
    """
    path = Path(path).expanduser()
    if not path.is_file():
        message = f"{path} is not a file."
        if path.is_dir() or path.suffix != ".safetensors":
            message += " For a Hugging Face name or folder, use jt.load_pretrained."
        raise FileNotFoundError(message)
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            records = _records_in_header(file.metadata() or {})
            return deserialize(records, file.get_tensor, functions or {})
    except UnloadableError as error:
        raise ValueError(f"Can't load {path}: {error}") from None
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged, cut short or not a saved model: {error}") from error


def was_written_by_save(path: Path) -> bool:
    """Returns whether a file exists, and `save` wrote it."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return _HEADER_KEY in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def _check_is_not_pretrained(path: Path) -> None:
    """Raises an error if a file holds the weights of a model or an adapter for transformers."""
    has_config = any((path.parent / name).is_file() for name in _PRETRAINED_CONFIGS)
    is_weights = _PRETRAINED_WEIGHTS.fullmatch(path.name) and path.is_file()
    if has_config and is_weights and not was_written_by_save(path):
        raise FileExistsError(
            f"{path} holds the weights of the pretrained model in its folder, and transformers "
            "can't read what jt.save writes. Name another file, or use jt.save_pretrained."
        )


def _make_header(records: list[Record]) -> dict[str, str]:
    content = {"version": format_version_for(records), "nodes": records}
    return {_HEADER_KEY: json.dumps(content, separators=(",", ":"))}


def _records_in_header(header: dict[str, str]) -> list[Record]:
    if _HEADER_KEY not in header:
        raise UnloadableError("jt.save did not write it. Try jt.load_pretrained on its folder.")
    content = json.loads(header[_HEADER_KEY])
    if content["version"] not in FORMAT_VERSIONS:
        raise UnloadableError(
            f"it has format version {content['version']}, and this jaxtutor reads up to "
            f"version {FORMAT_VERSIONS[-1]}. Upgrade jaxtutor."
        )
    return content["nodes"]


def _advice_for(node: object) -> str | None:
    """Says what to save instead, if this object is often passed to `save` by mistake."""
    name = type_name(node)
    is_tokenizer = hasattr(node, "encode") and hasattr(node, "decode")
    is_training_run = hasattr(node, "model") and hasattr(node, "losses")
    if is_tokenizer:
        return (
            f"A {name} can't be saved. Pass the tokenizer that jt.load_pretrained returns, or a "
            "jt.TextData's. Or leave it out, and save it with its own library."
        )
    if is_training_run:
        return (
            "A training run is a model and its losses, and a file holds a model. Pass that: "
            "jt.save(run.model, path). To keep the losses and the optimiser's state, so that "
            "training can go on, give jt.train a checkpoint_dir."
        )
    if is_linen_module(type(node)):
        return (
            f"A {name} is a Linen module, which holds no weights. Save its variables, and build "
            "the module again to apply them."
        )
    if isinstance(node, TextData):
        return (
            "A TextData can't be saved. Pass its tokenizer: jt.save(model, path, data.tokenizer)."
        )
    if is_torch_module(node):
        return f"A {name} is a PyTorch module, which can't be saved. Use PyTorch's own format."
    return None
