"""Looks inside objects that JAX takes for leaves, such as PyTorch modules. They can only be read.

No library is imported here: if the user holds one of its objects, it is already loaded.
"""

import dataclasses
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import loaded_classes, variable_classes
from jaxtutor.tree.node import Node


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, loaded_classes("torch", "Tensor"))


def is_torch_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, loaded_classes("torch.nn", "Module"))


def box_classes() -> tuple[type, ...]:
    """Nodes that only put a label on one array."""
    named = loaded_classes("penzai.core.named_axes", "NamedArray", "NamedArrayView")
    frozen = loaded_classes("penzai.core.variables", "ParameterValue", "StateVariableValue")
    return variable_classes() + named + frozen


def on_host(value: Any) -> np.ndarray:
    if not is_tensor(value):
        return np.asarray(value)
    tensor = value.detach().cpu().resolve_conj()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16
    return (tensor.float() if is_narrow else tensor).numpy()


class TensorType(NamedTuple):
    """What `shape_text` needs to know of a tensor."""

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, tensor: Any) -> "TensorType":
        is_lazy = isinstance(
            tensor, loaded_classes("torch.nn.parameter", "UninitializedTensorMixin")
        )
        return cls((0,) if is_lazy else (*tensor.shape,), str(tensor.dtype).removeprefix("torch."))


def contents(node: Any) -> Iterable[tuple[Any, Any]]:
    """The parts of a leaf, by key. Of an arbitrary object, only if there are arrays among them."""
    if is_torch_module(node):
        parts = {**node._parameters, **node._buffers, **node._modules}
        return [(int(k) if k.isdecimal() else k, it) for k, it in parts.items() if it is not None]
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, list | tuple | deque):
        return enumerate(node)
    if inspect.isclass(node) or inspect.ismodule(node) or inspect.isroutine(node):
        return ()
    if issubclass(type(node), loaded_classes("flax.linen", "Module")):
        names = [it.name for it in dataclasses.fields(node) if it.name not in ("parent", "name")]
        bound = [("variables", node.variables)] if node.scope else []
        return [*((name, getattr(node, name)) for name in names), *bound]
    if dataclasses.is_dataclass(node):
        return [(it.name, getattr(node, it.name)) for it in dataclasses.fields(node) if it.repr]
    attributes = getattr(node, "__dict__", {})
    public = {name: it for name, it in attributes.items() if not name.startswith("_")}
    return public.items() if holds_arrays(public) else ()


def holds_arrays(tree: Any, larger_than: int = -1) -> bool:
    """Whether a layer or an array is among the first thousand nodes of a tree."""
    queue = [tree]
    for node in itertools.islice(queue, 1000):
        if is_array(node) or is_tensor(node):
            shape = node.shape if is_array(node) else TensorType.of(node).shape
            if np.prod(shape) > larger_than:
                return True
        elif is_torch_module(node) or isinstance(node, (Node, *variable_classes())):
            return True
        elif type(node) in (dict, list, tuple):
            queue.extend(itertools.islice(node.values() if type(node) is dict else node, 100))
        elif jax.tree_util.is_tree_node(type(node)):
            queue.extend(itertools.islice(jax.tree_util.flatten_one_level(node)[0], 100))
    return False
