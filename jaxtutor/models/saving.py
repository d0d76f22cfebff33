"""Saves any model as one safetensors file, with its structure as JSON in the file's header."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

# Importing a module defines its layers. A file may name any of ours, and loading imports nothing.
from jaxtutor.models import ablation, derivatives, families, lora, tokenizers  # noqa: F401
from jaxtutor.tree.structure import Functions, Undefined, decode, encode

VERSION = 1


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

        jt.save(model, "tuned.safetensors", tokenizer)
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("The model comes first: jt.save(model, path).")
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as model.safetensors.")
    nodes, tensors = encode(model if tokenizer is None else (model, tokenizer), functions or {})
    header = {"jaxtutor": json.dumps({"version": VERSION, "nodes": nodes}, separators=(",", ":"))}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
        mode = (path if path.exists() else partial).stat().st_mode
        safetensors.numpy.save_file(tensors, partial, header)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)  # safetensors may make a file that only its owner can read
        partial.replace(path)
    except safetensors.SafetensorError as error:
        raise OSError(f"Could not write {path}, so it is as it was: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Any:
    """What `save` wrote. It runs no code from the file, and imports nothing that the file names.

    Define or import your own layer classes first, and give your own functions by name.

        model, tokenizer = jt.load("tuned.safetensors", functions={"double": double})
    """
    path = Path(path).expanduser()
    if not path.is_file():
        hint = " For a Hugging Face folder, use jt.load_pretrained." * path.is_dir()
        raise FileNotFoundError(f"{path} is not a file.{hint}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get("jaxtutor")
            if text is None:
                raise Undefined("jt.save did not write it. Try jt.load_pretrained on its folder.")
            saved = json.loads(text)
            if saved["version"] != VERSION:
                raise Undefined(
                    f"it has format version {saved['version']}, and this jaxtutor reads version "
                    f"{VERSION}. Upgrade jaxtutor."
                )
            return decode(saved["nodes"], file.get_tensor, functions or {})
    except Undefined as error:
        raise ValueError(f"Can't load {path}: {error}") from None
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged, cut short or not a saved model: {error}") from error
