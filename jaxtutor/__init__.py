"""See inside JAX models, and learn to build them.

import jaxtutor as jt
from jaxtutor import nn, effects as fx
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# A name's module is imported at first use, so this package alone loads neither JAX nor Jupyter.
_HOMES = {
    "FactoredMatrix": "surgery.heads.factored_matrix",
    "Tap": "surgery.capture",
    "TextData": "data.text",
    "Transformer": "transformer.model",
    "TransformerConfig": "transformer.config",
    "ablate": "surgery.ablation",
    "ablate_heads": "surgery.ablation",
    "activation_grads": "surgery.activation_grads",
    "activation_stats": "corpus.statistics",
    "attribution_patch": "surgery.attribution_patching",
    "capture": "surgery.capture",
    "check": "course.learner",
    "combine": "tree.partition",
    "composition_scores": "surgery.heads.composition",
    "corpus_activations": "corpus.activations",
    "count_params": "tree.counting",
    "dequantize": "surgery.quantizing",
    "diff": "tree.diff",
    "evaluate": "training.train",
    "explain_errors": "course.cell_errors",
    "find_nan": "surgery.nans",
    "find_view": "explorer.variables",
    "freeze": "tree.freezing",
    "generate": "generation.generate",
    "hint": "course.learner",
    "inference": "nn.inference",
    "installed": "course.libraries",
    "isolate": "surgery.isolate",
    "linearize": "surgery.linearize",
    "load": "io.saving",
    "load_pretrained": "io.pretrained",
    "logit_attribution": "surgery.attribution",
    "logit_lens": "surgery.lens",
    "lora": "surgery.lora",
    "merge_lora": "surgery.lora",
    "ov_matrices": "surgery.heads.matrices",
    "pad": "transformer.padding",
    "passed": "course.learner",
    "patch": "surgery.patching",
    "path_patch": "surgery.path_patching",
    "per_prompt": "surgery.positions",
    "progress": "course.learner",
    "qk_matrices": "surgery.heads.matrices",
    "quantize": "surgery.quantizing",
    "reinit": "surgery.reinit",
    "save": "io.saving",
    "save_pretrained": "io.export.save_pretrained",
    "select": "tree.select",
    "show": "explorer.show",
    "show_by_default": "explorer.default_display",
    "show_tokens": "explorer.results.show_tokens",
    "solution": "course.learner",
    "steer": "surgery.steering",
    "stream": "generation.generate",
    "sweep": "surgery.sweep",
    "to_html": "explorer.snapshot",
    "to_svg": "explorer.diagram.to_svg",
    "top_examples": "corpus.top_examples",
    "train": "training.train",
    "trainable": "tree.freezing",
    "unfreeze": "tree.freezing",
}
__all__ = list(_HOMES)


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from jaxtutor.server import CourseExtension

    return [{"module": "jaxtutor.server", "app": CourseExtension}]


if TYPE_CHECKING:
    from jaxtutor.corpus.activations import corpus_activations
    from jaxtutor.corpus.statistics import activation_stats
    from jaxtutor.corpus.top_examples import top_examples
    from jaxtutor.course.cell_errors import explain_errors
    from jaxtutor.course.learner import check, hint, passed, progress, solution
    from jaxtutor.course.libraries import installed
    from jaxtutor.data.text import TextData
    from jaxtutor.explorer.default_display import show_by_default
    from jaxtutor.explorer.diagram.to_svg import to_svg
    from jaxtutor.explorer.results.show_tokens import show_tokens
    from jaxtutor.explorer.show import show
    from jaxtutor.explorer.snapshot import to_html
    from jaxtutor.explorer.variables import find_view
    from jaxtutor.generation.generate import generate, stream
    from jaxtutor.io.export.save_pretrained import save_pretrained
    from jaxtutor.io.pretrained import load_pretrained
    from jaxtutor.io.saving import load, save
    from jaxtutor.nn.inference import inference
    from jaxtutor.surgery.ablation import ablate, ablate_heads
    from jaxtutor.surgery.activation_grads import activation_grads
    from jaxtutor.surgery.attribution import logit_attribution
    from jaxtutor.surgery.attribution_patching import attribution_patch
    from jaxtutor.surgery.capture import Tap, capture
    from jaxtutor.surgery.heads.composition import composition_scores
    from jaxtutor.surgery.heads.factored_matrix import FactoredMatrix
    from jaxtutor.surgery.heads.matrices import ov_matrices, qk_matrices
    from jaxtutor.surgery.isolate import isolate
    from jaxtutor.surgery.lens import logit_lens
    from jaxtutor.surgery.linearize import linearize
    from jaxtutor.surgery.lora import lora, merge_lora
    from jaxtutor.surgery.nans import find_nan
    from jaxtutor.surgery.patching import patch
    from jaxtutor.surgery.path_patching import path_patch
    from jaxtutor.surgery.positions import per_prompt
    from jaxtutor.surgery.quantizing import dequantize, quantize
    from jaxtutor.surgery.reinit import reinit
    from jaxtutor.surgery.steering import steer
    from jaxtutor.surgery.sweep import sweep
    from jaxtutor.training.train import evaluate, train
    from jaxtutor.transformer.config import TransformerConfig
    from jaxtutor.transformer.model import Transformer
    from jaxtutor.transformer.padding import pad
    from jaxtutor.tree.counting import count_params
    from jaxtutor.tree.diff import diff
    from jaxtutor.tree.freezing import freeze, trainable, unfreeze
    from jaxtutor.tree.partition import combine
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
