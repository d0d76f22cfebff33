"""Checks that the base which an adapter would name really has the model's weights.

A model's record of where it came from proves nothing. The model may have been trained or edited
since, and the folder or the hub's branch may hold other weights by now. So the files are read.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxtutor.io.adapters.config import CONFIG_NAME
from jaxtutor.io.adapters.modules import is_in_mixture
from jaxtutor.io.export.fitting import fit_to_config
from jaxtutor.io.export.model_tensors import untied_tensors
from jaxtutor.io.export.observed_config import observed_config
from jaxtutor.io.export.plain_model import PlainModel
from jaxtutor.io.export.safetensors_writer import TensorView
from jaxtutor.io.families import Family
from jaxtutor.io.hub import PretrainedFiles
from jaxtutor.io.pretrained import open_model
from jaxtutor.io.stored_model import StoredModel, checksum_of_files
from jaxtutor.io.stored_tensors import StoredTensor
from jaxtutor.io.weights import UNEMBEDDING_NAME, tensor_names_for
from jaxtutor.surgery.lora_base import ModelSource
from jaxtutor.tree.walk import Place


class BaseOfAdapter(NamedTuple):
    """The base model that an adapter names, and how the adapted model relates to it.

    Attributes:
        source: Where the base is.
        checksum: The checksum of its files of weights.
        family: Its family.
        model: The adapted model, with exactly the weights that the base has.
        changed: The standard names of the tensors in which the model differs from the base.
        both_are_tied: Whether the model and the base both tie the unembedding to the embedding.
    """

    source: ModelSource
    checksum: str
    family: Family
    model: PlainModel
    changed: set[str]
    both_are_tied: bool


class UnsuitableBaseError(ValueError):
    """The error for a base on which no adapter gives the model's logits. Its text says why."""


def checked_base(model: PlainModel, source: ModelSource) -> BaseOfAdapter:
    """Compares a model with the one at `source`, or raises an `UnsuitableBaseError`."""
    stored = _open(source)
    if stored.family.text_part:
        raise UnsuitableBaseError("it also reads images, and this is only its language model")
    if stored.config.end_tokens != model.transformer.config.end_tokens:
        raise UnsuitableBaseError("it has other end tokens")

    # An adapter can give a tied base an unembedding of its own, so that may differ.
    is_tied = observed_config(model.transformer).tied
    model, differences = fit_to_config(model, dataclasses.replace(stored.config, tied=is_tied))
    if differences:
        raise UnsuitableBaseError(f"it differs at {model.original_path(differences[0].path)}")

    base_tensors = stored.tensors()
    tensors = untied_tensors(model.transformer, stored.family)
    changed = {name for name in tensors if not _is_equal(tensors[name], base_tensors.get(name))}
    for weight in Place(model.transformer).leaves():
        can_be_replaced = weight.path not in model.adapters and not is_in_mixture(weight)
        names = tensor_names_for(weight, stored.family)
        if weight.path == "embedding" and is_tied:
            names.append(UNEMBEDDING_NAME)
        if not can_be_replaced and changed.intersection(names):
            raise UnsuitableBaseError(f"it has other values at {model.original_path(weight.path)}")

    checksum = checksum_of_files(stored.weight_files)
    both_are_tied = is_tied and stored.config.tied
    return BaseOfAdapter(stored.source, checksum, stored.family, model, changed, both_are_tied)


def _open(source: ModelSource) -> StoredModel:
    try:
        files = PretrainedFiles(source.name, source.revision)
        holds_adapter = files.get_optional(CONFIG_NAME) is not None
        stored = None if holds_adapter else open_model(files)
        if stored is not None:
            stored.tensors()  # this finds a damaged file
    except (OSError, ValueError) as error:
        raise UnsuitableBaseError(f"it can't be opened: {str(error).rstrip('.')}") from error
    if stored is None:
        raise UnsuitableBaseError("it holds an adapter itself")
    return stored


def _is_equal(view: TensorView, stored: StoredTensor | None) -> bool:
    """Returns whether loading a stored tensor in a weight's dtype gives that weight."""
    if stored is None or stored.shape != view.shape:
        return False
    loaded = np.empty(view.shape, view.values.dtype)
    stored.read_into(loaded)
    return np.array_equal(loaded.reshape(view.values.shape), view.values)
