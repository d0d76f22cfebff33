"""Looks inside objects that JAX takes for leaves, such as PyTorch modules and Linen modules.

What is found in them can be read, but not replaced.
"""

import dataclasses
import inspect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.pytorch import TensorType, is_tensor, is_torch_module, module_items
from jaxtutor.tree.interop.variables import loaded_classes, variable_classes
from jaxtutor.tree.node import Node

_MAX_NODES_SEARCHED = 1000
_MAX_CHILDREN_SEARCHED = 100


def contents(node: Any) -> Iterable[tuple[Any, Any]]:
    """Returns what a leaf holds, as `(key, value)` pairs.

    An object of an unknown class is opened only if its public attributes hold arrays.
    """
    if is_torch_module(node):
        return module_items(node)
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, list | tuple | deque):
        return enumerate(node)
    if inspect.isclass(node) or inspect.ismodule(node) or inspect.isroutine(node):
        return ()
    if issubclass(type(node), loaded_classes("flax.linen", "Module")):
        return _linen_items(node)
    if dataclasses.is_dataclass(node):
        names = [field.name for field in dataclasses.fields(node) if field.repr]
        return [(name, getattr(node, name)) for name in names]
    attributes = getattr(node, "__dict__", {})
    public = {name: value for name, value in attributes.items() if not name.startswith("_")}
    return public.items() if holds_arrays(public) else ()


def _linen_items(module: Any) -> list[tuple[str, Any]]:
    names = [field.name for field in dataclasses.fields(module)]
    items = [(name, getattr(module, name)) for name in names if name not in ("parent", "name")]
    if module.scope:  # the module is bound to its variables
        items.append(("variables", module.variables))
    return items


def holds_arrays(tree: Any, larger_than: int = -1) -> bool:
    """Returns whether a layer or an array is among the first thousand nodes of a tree.

    Args:
        tree: Any object.
        larger_than: An array counts only if it has more elements than this.
    """
    queue = [tree]
    for node in itertools.islice(queue, _MAX_NODES_SEARCHED):
        if is_array(node) or is_tensor(node):
            shape = node.shape if is_array(node) else TensorType.of(node).shape
            if math.prod(shape) > larger_than:
                return True
        elif is_torch_module(node) or isinstance(node, (Node, *variable_classes())):
            return True
        else:
            queue.extend(itertools.islice(_children(node), _MAX_CHILDREN_SEARCHED))
    return False


def _children(node: Any) -> Iterable[Any]:
    if type(node) is dict:
        return node.values()
    if type(node) in (list, tuple):
        return node
    if jax.tree_util.is_tree_node(type(node)):
        children, _ = jax.tree_util.flatten_one_level(node)
        return children
    return ()
