"""See inside JAX models, and learn to build them.

import jaxtutor as jt
from jaxtutor import nn, effects as fx
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# A name's module is imported at first use, so this package alone loads neither JAX nor Jupyter.
_HOMES = {
    "TextData": "training.text",
    "Transformer": "models.transformer",
    "TransformerConfig": "models.transformer",
    "ablate_heads": "models.edits",
    "capture": "models.edits",
    "check": "course.learner",
    "count_params": "tree.params",
    "evaluate": "training.trainer",
    "generate": "models.generate",
    "hint": "course.learner",
    "inference": "models.edits",
    "load_pretrained": "models.pretrained",
    "progress": "course.learner",
    "select": "tree.select",
    "show": "explorer.view",
    "to_html": "explorer.snapshot",
    "train": "training.trainer",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from jaxtutor.course.learner import check, hint, progress
    from jaxtutor.explorer.snapshot import to_html
    from jaxtutor.explorer.view import show
    from jaxtutor.models.edits import ablate_heads, capture, inference
    from jaxtutor.models.generate import generate
    from jaxtutor.models.pretrained import load_pretrained
    from jaxtutor.models.transformer import Transformer, TransformerConfig
    from jaxtutor.training.text import TextData
    from jaxtutor.training.trainer import evaluate, train
    from jaxtutor.tree.params import count_params
    from jaxtutor.tree.select import select
else:

    def __getattr__(name: str) -> Any:
        if name in ("nn", "effects"):
            return importlib.import_module(f"jaxtutor.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'jaxtutor' has no attribute {name!r}")
        return getattr(importlib.import_module(f"jaxtutor.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "effects", "nn"]
