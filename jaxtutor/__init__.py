"""See inside JAX models, and learn to build them.

import jaxtutor as jt
from jaxtutor import nn, effects as fx
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# A name's module is imported at first use, so this package alone loads neither JAX nor Jupyter.
_HOMES = {
    "Tap": "models.capture",
    "TextData": "training.text",
    "Transformer": "models.transformer",
    "TransformerConfig": "models.config",
    "ablate": "models.ablation",
    "ablate_heads": "models.ablation",
    "activation_grads": "models.derivatives",
    "capture": "models.capture",
    "check": "course.learner",
    "combine": "tree.select",
    "count_params": "tree.params",
    "diff": "tree.diff",
    "evaluate": "training.trainer",
    "explain_errors": "course.cell_errors",
    "find_nan": "models.nans",
    "freeze": "tree.params",
    "generate": "models.generate",
    "hint": "course.learner",
    "inference": "models.inference",
    "installed": "course.libraries",
    "isolate": "models.capture",
    "linearize": "models.derivatives",
    "load": "models.saving",
    "load_pretrained": "models.pretrained",
    "logit_attribution": "models.lens",
    "logit_lens": "models.lens",
    "lora": "models.lora",
    "merge_lora": "models.lora",
    "pad": "models.transformer",
    "passed": "course.learner",
    "patch": "models.patching",
    "progress": "course.learner",
    "reinit": "models.reinit",
    "save": "models.saving",
    "select": "tree.select",
    "show": "explorer.show",
    "show_by_default": "explorer.default",
    "solution": "course.learner",
    "stream": "models.generate",
    "sweep": "models.sweep",
    "to_html": "explorer.snapshot",
    "train": "training.trainer",
    "trainable": "tree.params",
    "unfreeze": "tree.params",
}
__all__ = list(_HOMES)


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from jaxtutor.server import CourseExtension

    return [{"module": "jaxtutor.server", "app": CourseExtension}]


if TYPE_CHECKING:
    from jaxtutor.course.cell_errors import explain_errors
    from jaxtutor.course.learner import check, hint, passed, progress, solution
    from jaxtutor.course.libraries import installed
    from jaxtutor.explorer.default import show_by_default
    from jaxtutor.explorer.show import show
    from jaxtutor.explorer.snapshot import to_html
    from jaxtutor.models.ablation import ablate, ablate_heads
    from jaxtutor.models.capture import Tap, capture, isolate
    from jaxtutor.models.config import TransformerConfig
    from jaxtutor.models.derivatives import activation_grads, linearize
    from jaxtutor.models.generate import generate, stream
    from jaxtutor.models.inference import inference
    from jaxtutor.models.lens import logit_attribution, logit_lens
    from jaxtutor.models.lora import lora, merge_lora
    from jaxtutor.models.nans import find_nan
    from jaxtutor.models.patching import patch
    from jaxtutor.models.pretrained import load_pretrained
    from jaxtutor.models.reinit import reinit
    from jaxtutor.models.saving import load, save
    from jaxtutor.models.sweep import sweep
    from jaxtutor.models.transformer import Transformer, pad
    from jaxtutor.training.text import TextData
    from jaxtutor.training.trainer import evaluate, train
    from jaxtutor.tree.diff import diff
    from jaxtutor.tree.params import count_params, freeze, trainable, unfreeze
    from jaxtutor.tree.select import combine, select
else:

    def __getattr__(name: str) -> Any:
        if name in ("nn", "effects"):
            return importlib.import_module(f"jaxtutor.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'jaxtutor' has no attribute {name!r}")
        return getattr(importlib.import_module(f"jaxtutor.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "effects", "nn"]
