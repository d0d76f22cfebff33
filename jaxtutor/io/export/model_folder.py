"""Replaces the model in a folder with a new one, and leaves every other file as it is."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from jaxtutor.io.saving import was_written_by_save
from jaxtutor.system.files import retry_while_locked

# transformers and PEFT read these. One that is left from an earlier save could change what loads.
_MODEL_FILES = re.compile(
    r"(generation_|adapter_)?config\.json|adapter_model\.(safetensors|bin)"
    r"|model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json"
)
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates",
)
# Nothing loads from a folder that has neither of these.
_CONFIG_FILES = ("config.json", "adapter_config.json")


def check_can_replace(folder: Path, *, has_tokenizer: bool) -> None:
    """Raises an error if saving to a folder would overwrite or orphan something else."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Name a folder, or use jt.save for one file.")
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        raise FileExistsError(
            f"{folder} is in the Hugging Face hub's cache. Every program that loads the original "
            "by its name would get this model instead. Choose another folder."
        )
    config_path = folder / "config.json"
    if "vision_config" in _json_object_or_empty(config_path):
        raise FileExistsError(
            f"The model in {folder} has an image encoder, which jaxtutor does not write, and "
            "which would be lost. Choose another folder."
        )
    if config_path.exists() and "model_type" not in _json_object_or_empty(config_path):
        raise FileExistsError(
            f"{config_path} is not a model's config, and would be lost. Choose another folder."
        )
    if was_written_by_save(folder / "model.safetensors"):
        raise FileExistsError(
            f"{folder / 'model.safetensors'} is from jt.save, and would be lost. Choose another "
            "folder."
        )
    old_tokenizer_files = [name for name in _TOKENIZER_FILES if (folder / name).exists()]
    if old_tokenizer_files and not has_tokenizer:
        raise FileExistsError(
            f"{folder} holds a tokenizer ({', '.join(old_tokenizer_files)}), which would load "
            "with the new model whether it fits or not. Pass the model's tokenizer, as in "
            "jt.save_pretrained(model, folder, tokenizer), or delete those files."
        )


@contextlib.contextmanager
def replacing_model_in(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to write to. When the block ends, its files go to `folder`.

    The files of an earlier model, adapter or tokenizer are then deleted. If the block raises an
    error, or a file can't be moved, `folder` stays as it was.
    """
    is_new = not folder.exists()
    name = uuid.uuid4().hex
    draft = folder / f".{name}.partial"
    draft.mkdir(parents=True)
    try:
        yield draft
        _flush_to_disk(draft)
        _swap_in(draft, folder, backup=folder / f".{name}.previous")
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _swap_in(draft: Path, folder: Path, backup: Path) -> None:
    """Moves the old files to `backup` and the new ones into `folder`, and then deletes `backup`."""
    new_names = sorted(path.name for path in draft.iterdir())
    old_names = sorted(_names_to_replace(folder, new_names))
    # The config leaves first and arrives last. So if the process is killed in between, loading
    # fails and does not mix two models, and the old files are still in `backup`.
    old_names.sort(key=lambda name: name not in _CONFIG_FILES)
    new_names.sort(key=lambda name: name in _CONFIG_FILES)
    moves = [(folder / name, backup / name) for name in old_names]
    moves += [(draft / name, folder / name) for name in new_names]

    backup.mkdir()
    started = []
    try:
        for source, target in moves:
            started.append((source, target))
            _move(source, target)
    except BaseException:  # an interrupt too
        for source, target in reversed(started):
            if not os.path.lexists(source):
                _move(target, source)
        backup.rmdir()
        raise
    shutil.rmtree(backup, ignore_errors=True)


def _names_to_replace(folder: Path, new_names: list[str]) -> set[str]:
    shards = _json_object_or_empty(folder / "model.safetensors.index.json").get("weight_map")
    listed_shards = shards.values() if isinstance(shards, dict) else ()
    shard_names = {name for name in listed_shards if str(name).endswith(".safetensors")}
    replaced = {*new_names, *_TOKENIZER_FILES, *shard_names}
    present = [path.name for path in folder.iterdir()]
    return {name for name in present if name in replaced or _MODEL_FILES.fullmatch(name)}


def _move(source: Path, target: Path) -> None:
    retry_while_locked(lambda: source.rename(target))


def _flush_to_disk(draft: Path) -> None:
    """Waits until the new files would survive a power cut, since the old ones are deleted next."""
    for path in draft.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _json_object_or_empty(path: Path) -> dict[str, object]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
