"""Saves any model as one safetensors file, with its structure as JSON in the file's header."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

# Importing a module defines its classes. A file may name any of ours, and loading imports nothing.
from jaxtutor.data import tokenizers  # noqa: F401
from jaxtutor.io import families  # noqa: F401
from jaxtutor.io.structure import (
    Functions,
    Undefined,
    Unsavable,
    decode,
    encode,
    has_only_first_kinds,
)
from jaxtutor.surgery import ablation, linearize, lora  # noqa: F401
from jaxtutor.system.files import atomic_write
from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.interop.saving import is_linen_module
from jaxtutor.tree.walk import Place, type_name

# Version 1.1 only adds kinds of record. A file that needs none of them says 1.
VERSIONS = (1, 1.1)


def save(
    model: Any,
    path: str | os.PathLike[str],
    tokenizer: Any = None,
    *,
    functions: Functions | None = None,
) -> None:
    """Writes a model, edits and all. An older file there is replaced whole, or not at all.

    With a tokenizer, `load` returns `(model, tokenizer)`. A file holds no code, so a lambda in the
    model needs a name in `functions`.

    >>> jt.save(jt.ablate_heads(model, [(0, 1)]), "ablated.safetensors")
    >>> jt.diff(model, jt.load("ablated.safetensors"))
    + blocks.0.attention.heads@Ablate: Ablate(head 1 set to zero)
    """
    if isinstance(model, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise TypeError("The path comes second: jt.save(model, path, tokenizer).")
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as model.safetensors.")
    tree = model if tokenizer is None else (model, tokenizer)
    roots = Place(model), Place(tokenizer, bare_path="tokenizer")
    try:
        nodes, tensors = encode(tree, functions or {}, roots)
    except Unsavable as error:
        raise TypeError(_what_to_pass(error.node) or str(error)) from None
    version = VERSIONS[0] if has_only_first_kinds(nodes) else VERSIONS[-1]
    header = {"jaxtutor": json.dumps({"version": version, "nodes": nodes}, separators=(",", ":"))}
    try:
        with atomic_write(path, durable=True) as draft:
            safetensors.numpy.save_file(tensors, draft, header)
    except safetensors.SafetensorError as error:
        raise OSError(f"Could not write {path}, so it is as it was: {error}") from error


def _what_to_pass(node: Any) -> str | None:
    """Advice on the things that are easily taken for a model or a tokenizer that can be saved."""
    name = type_name(node)
    if hasattr(node, "encode") and hasattr(node, "decode"):
        return (
            f"A {name} can't be saved. Pass the tokenizer that jt.load_pretrained returns, or a "
            "jt.TextData's. Or leave it out, and save it with its own library."
        )
    if hasattr(node, "model") and hasattr(node, "losses"):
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
    if name == "TextData":
        return (
            "A TextData can't be saved. Pass its tokenizer: jt.save(model, path, data.tokenizer)."
        )
    if is_torch_module(node):
        return f"A {name} is a PyTorch module, which can't be saved. Use PyTorch's own format."
    return None


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Any:
    """What `save` wrote. It runs no code from the file, and imports nothing that the file names.

    Define or import your own layer classes first, and give your own functions by name.

    >>> def double(x):
    ...     return 2 * x
    >>> jt.save(nn.Lambda(double), "double.safetensors")
    >>> jt.load("double.safetensors", functions={"double": double})(21)
    42
    """
    path = Path(path).expanduser()
    if not path.is_file():
        is_hub_like = path.is_dir() or path.suffix != ".safetensors"
        hint = " For a Hugging Face name or folder, use jt.load_pretrained." * is_hub_like
        raise FileNotFoundError(f"{path} is not a file.{hint}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get("jaxtutor")
            if text is None:
                raise Undefined("jt.save did not write it. Try jt.load_pretrained on its folder.")
            saved = json.loads(text)
            if saved["version"] not in VERSIONS:
                raise Undefined(
                    f"it has format version {saved['version']}, and this jaxtutor reads up to "
                    f"version {VERSIONS[-1]}. Upgrade jaxtutor."
                )
            return decode(saved["nodes"], file.get_tensor, functions or {})
    except Undefined as error:
        raise ValueError(f"Can't load {path}: {error}") from None
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged, cut short or not a saved model: {error}") from error
