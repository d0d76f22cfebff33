"""Finds a PEFT adapter's files, and the base model that it belongs on."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import safetensors

from jaxtutor.io.adapters.config import CONFIG_NAME, WEIGHTS_NAME, AdapterConfig
from jaxtutor.io.hub import PretrainedFiles
from jaxtutor.io.stored_model import StoredModel, checksum_of_files
from jaxtutor.io.stored_tensors import list_safetensors

BASE_FOLDER = "base_of_adapter"
"""The folder inside an adapter's own, to which its base is written if that exists nowhere else."""

BASE_CHECKSUM_KEY = "jaxtutor_base_crc32"
"""The entry of an adapter's safetensors header that holds the checksum of its base's weights."""

_PICKLED_WEIGHTS_NAME = "adapter_model.bin"

ModelOpener = Callable[[PretrainedFiles], StoredModel]
"""A function that reads a model's config, and gets its files of weights."""


@dataclasses.dataclass(frozen=True)
class StoredAdapter:
    """A LoRA adapter in a folder or in the hub's cache.

    Attributes:
        files: Its files.
        config: Its options.
        weights_path: The path of the file that holds its tensors.
    """

    files: PretrainedFiles
    config: AdapterConfig
    weights_path: Path


class _FilesOfInnerBase(PretrainedFiles):
    """The files in the `BASE_FOLDER` of an adapter."""

    def __init__(self, adapter_files: PretrainedFiles) -> None:
        vars(self).update(vars(adapter_files))

    def get(self, name: str) -> Path:
        return super().get(f"{BASE_FOLDER}/{name}")


def find_adapter(files: PretrainedFiles) -> StoredAdapter | None:
    """Returns the adapter among some files, or None if they are only a model's."""
    try:
        files.get("config.json")
    except (FileNotFoundError, ConnectionError):
        # An adapter usually has no config.json. If this is none, the first error says the most.
        with contextlib.suppress(ConnectionError):
            if adapter := _adapter_in(files):
                return adapter
        raise
    return _adapter_in(files)


def open_base(
    adapter: StoredAdapter, base: str | os.PathLike[str] | None, open_model: ModelOpener
) -> StoredModel:
    """Returns the model to put an adapter on.

    Args:
        adapter: The adapter.
        base: The base that the user named, or None for the one that the adapter names.
        open_model: Opens a model's files.
    """
    if base is not None:
        files = PretrainedFiles(base)
        if not _is_same_place(files, adapter.files):
            _refuse_adapter_as_base(files)
        return open_model(files)

    if adapter.files.get_optional("config.json") and _has_weights(adapter.files):
        return _model_beside(adapter, open_model)
    named = _open_named_base(adapter, open_model)
    with safetensors.safe_open(adapter.weights_path, framework="numpy") as file:
        checksum = (file.metadata() or {}).get(BASE_CHECKSUM_KEY)
    if checksum is not None and checksum != checksum_of_files(named.weight_files):
        raise ValueError(
            f"The adapter in {adapter.files.source} was saved for {named.source.name}, whose "
            f"weights have changed since. {_how_to_name_a_base(adapter)} That also lets you use "
            "the changed one."
        )
    return named


def is_inner_base(model: StoredModel) -> bool:
    """Returns whether a model was opened from inside an adapter's folder."""
    return isinstance(model.files, _FilesOfInnerBase)


def _is_same_place(first: PretrainedFiles, second: PretrainedFiles) -> bool:
    """Returns whether two sets of files are in one folder, or under one name on the hub."""
    if first.is_folder and second.is_folder:
        return Path(first.source).expanduser().samefile(Path(second.source).expanduser())
    return first.source == second.source


def _adapter_in(files: PretrainedFiles) -> StoredAdapter | None:
    config_path = files.get_optional(CONFIG_NAME)
    if config_path is None:
        # On the hub each name costs a request, and PEFT always writes the config.
        for name in (WEIGHTS_NAME, _PICKLED_WEIGHTS_NAME) if files.is_folder else ():
            if files.get_optional(name):
                raise ValueError(
                    f"{files.source} holds a PEFT adapter ({name}) without its {CONFIG_NAME}. "
                    "Put that file back, or delete the adapter."
                ) from None
        return None

    try:
        options = json.loads(config_path.read_bytes())
        config = AdapterConfig.checked(options)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Can't use the PEFT adapter's {config_path}: {error}") from None
    try:
        weights_path = files.get(WEIGHTS_NAME)
    except FileNotFoundError as error:
        error.add_note(f"A pickled {_PICKLED_WEIGHTS_NAME} is never read. Save it again with PEFT.")
        raise
    list_safetensors(weights_path)  # a damaged file then fails before the base is downloaded
    return StoredAdapter(files, config, weights_path)


def _has_weights(files: PretrainedFiles) -> bool:
    names = ("model.safetensors", "pytorch_model.bin")
    return any(files.get_optional(name + end) for name in names for end in ("", ".index.json"))


def _model_beside(adapter: StoredAdapter, open_model: ModelOpener) -> StoredModel:
    """Returns the model that shares an adapter's folder, unless the adapter names another one.

    transformers puts the adapter on the model beside it, and PEFT puts it on the one that it names.
    If the two differ, the one beside it may already have the adapter merged into it.
    """
    beside = open_model(adapter.files)
    try:
        named = _open_named_base(adapter, open_model)
    except (OSError, ValueError):  # there is no other model to choose
        return beside
    own_tensors = beside.tensors()
    named_tensors = named.tensors()
    has_same_names = own_tensors.keys() == named_tensors.keys()
    if has_same_names and all(own_tensors[n].has_values_of(named_tensors[n]) for n in own_tensors):
        return beside
    raise ValueError(
        f"{adapter.files.source} holds both a model and a PEFT adapter, but the adapter is for "
        f"{named.source.name}, which has other weights. {_how_to_name_a_base(adapter)} If the "
        "model there has the adapter merged into it, delete the adapter's two files."
    )


def _open_named_base(adapter: StoredAdapter, open_model: ModelOpener) -> StoredModel:
    source = adapter.config.base
    if source is None:
        raise ValueError(
            f"The adapter in {adapter.files.source} does not name its base model. "
            f"{_how_to_name_a_base(adapter)}"
        )
    try:
        # A base inside the adapter's folder moves with it, so its stored path may be out of date.
        if re.split(r"[/\\]", source.name)[-1] == BASE_FOLDER:
            inner_files = _FilesOfInnerBase(adapter.files)
            if inner_files.get_optional("config.json"):
                return open_model(inner_files)
        is_folder = Path(source.name).expanduser().is_dir()
        files = PretrainedFiles(source.name, None if is_folder else source.revision)
        _refuse_adapter_as_base(files)
        return open_model(files)
    except (FileNotFoundError, ConnectionError) as error:
        raise type(error)(
            f"The adapter in {adapter.files.source} is for the base model {source.name!r}, which "
            f"can't be opened. {_how_to_name_a_base(adapter)} The cause: {error}"
        ) from error


def _refuse_adapter_as_base(files: PretrainedFiles) -> None:
    if files.get_optional(CONFIG_NAME):
        raise ValueError(
            f"The base model {files.source} holds an adapter itself. Load it, merge it with "
            "jt.merge_lora, write that with jt.save_pretrained, and pass the new folder as base=."
        )


def _how_to_name_a_base(adapter: StoredAdapter) -> str:
    call = f"jt.load_pretrained({str(adapter.files.source)!r}, base=...)"
    return f"Give the base's folder or its name on the hub, as in {call}."
