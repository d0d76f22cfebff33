"""Finds where a model is built differently from the one that a `config.json` would give."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor import nn
from jaxtutor.io.export.plain_model import does_nothing
from jaxtutor.io.export.safetensors_writer import DTYPE_CODES
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, type_name

# A setting such as 1 / sqrt(size) may change in its last digits on its way through the file.
_RELATIVE_TOLERANCE = 1e-9


class Difference(NamedTuple):
    """One node or setting that the format can't hold.

    Attributes:
        path: Where it is.
        found: What the model has there, as text.
        expected: What transformers would build there, as text.
    """

    path: str
    found: str
    expected: str


def differences(found: Place, expected: Place) -> Iterator[Difference]:
    """Yields the differences between two models in all but the values and dtypes of weights."""
    if does_nothing(found.node) and does_nothing(expected.node):
        return
    if isinstance(expected.node, jax.ShapeDtypeStruct):
        if not _is_weight_of_shape(found.node, expected.node.shape):
            yield Difference(found.path, _text(found.node), _text(expected.node))
        return
    if type(found.node) is not type(expected.node):
        path = found.typed_path if isinstance(found.node, nn.Wrapper) else found.path
        yield Difference(path, _text(found.node), _text(expected.node))
        return

    for setting, expected_setting in zip(found.settings(), expected.settings(), strict=True):
        is_only_a_record = isinstance(setting.node, TransformerConfig)
        if not is_only_a_record and not is_same_setting(setting.node, expected_setting.node):
            path = f"{found.bare_path}.{setting.step}"
            yield Difference(path, setting_text(setting.node), setting_text(expected_setting.node))

    children = found.children()
    expected_children = expected.children()
    if len(children) != len(expected_children):
        yield Difference(found.path, f"{len(children)} long", f"{len(expected_children)}")
        return
    for child, expected_child in zip(children, expected_children, strict=True):
        yield from differences(child, expected_child)


def is_same_setting(first: Any, second: Any) -> bool:
    """Returns whether two settings are equal, apart from the last digits of a float."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(is_same_setting, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return math.isclose(first, second, rel_tol=_RELATIVE_TOLERANCE)
    return bool(first == second)


def setting_text(value: Any) -> str:
    """Returns a setting as a message shows it."""
    return getattr(value, "__name__", None) or repr(value)


def _is_weight_of_shape(node: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(node, np.ndarray) and node.shape == shape and node.dtype.name in DTYPE_CODES


def _text(node: Any) -> str:
    if node is None:
        return "None"
    if isinstance(node, np.ndarray | jax.ShapeDtypeStruct):
        return shape_text(node)
    return type_name(node)
