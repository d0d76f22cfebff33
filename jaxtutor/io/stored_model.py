"""Describes a pretrained model whose files are at hand, and whose weights are not read yet."""

import dataclasses
import zlib
from pathlib import Path

import numpy as np

from jaxtutor.io.families import Family
from jaxtutor.io.hub import PretrainedFiles
from jaxtutor.io.stored_tensors import StoredTensor
from jaxtutor.io.weights import UNEMBEDDING_NAME, build_model, list_tensors
from jaxtutor.surgery.lora_base import ModelSource, remember_source
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import Transformer

_BYTES_PER_READ = 2**22


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model in a folder or in the hub's cache.

    Attributes:
        files: Its files.
        family: Says how its tensors are named and laid out.
        config: The configuration that its `config.json` gives.
        weight_files: The paths of the files that hold its tensors.
    """

    files: PretrainedFiles
    family: Family
    config: TransformerConfig
    weight_files: list[Path]

    @property
    def source(self) -> ModelSource:
        """Where the model is, in a form that does not depend on the current folder."""
        if self.files.is_folder:
            return ModelSource(str(Path(self.files.source).expanduser().absolute()))
        return ModelSource(str(self.files.source), self.files.revision)

    def read(self, dtype: np.dtype) -> Transformer:
        """Reads the weights as `dtype`, and notes where they came from."""
        tensors = list_tensors(self.weight_files, self.family)
        model = build_model(tensors, self.family, self.config, dtype, self.weight_files[0].parent)
        remember_source(model, self.source)
        return model

    def tensors(self) -> dict[str, StoredTensor]:
        """Returns the tensors by their standard names. A tied table has both of its names."""
        tensors = list_tensors(self.weight_files, self.family)
        names = (embedding_name(self.family), UNEMBEDDING_NAME)
        table = tensors.get(names[0], tensors.get(names[1]))
        if self.config.tied and table is not None:
            return dict.fromkeys(names, table) | tensors
        return tensors


def embedding_name(family: Family) -> str:
    """Returns the standard name of the tensor that holds a family's token vectors."""
    return f"{family.layer_names['embedding']}.weight"


def checksum_of_files(paths: list[Path]) -> str:
    """Returns the CRC-32 of some files' bytes, as text."""
    checksum = 0
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(_BYTES_PER_READ):
                checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"
