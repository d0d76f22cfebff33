"""Copies of models that change as they run, so that a trial call leaves the user's own alone."""

import copy
import functools
import gc
import inspect
import itertools
import sys
from types import MethodType
from typing import Any

import jax

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.closures import with_own_models
from jaxtutor.tree.interop.variables import mutable_module_classes
from jaxtutor.tree.layer import Lambda
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite, with_own_variables
from jaxtutor.tree.walk import Place


def isolated_copy(tree: Any) -> Any:
    """The tree with every mutable model in it copied, and every array shared.

    NNX lets an object change only in the trace that made it, so call this inside that trace.
    """
    kinds = mutable_module_classes()
    graphs, opaque, stack = [], [], [Place(tree)]
    while stack:
        place = stack.pop()
        if issubclass(type(place.node), kinds):
            graphs.append(place)
        elif isinstance(place.node, Lambda) or _is_opaque_callable(place.node):
            opaque.append(place)
        else:
            stack.extend(place.children())
    # One call for all, which keeps a weight that two of them share as one.
    clones = sys.modules["flax.nnx"].clone([at.node for at in graphs]) if graphs else []
    new = dict(zip(graphs, clones, strict=True)) | {at: _copied(at.node) for at in opaque}
    changed = [at for at in new if new[at] is not at.node]
    return with_own_variables(rewrite(tree, changed, lambda at, _: new[at]))


def _is_opaque_callable(node: Any) -> bool:
    return callable(node) and jax.tree_util.all_leaves([node])


def _copied(function: Any) -> Any:
    if isinstance(function, Lambda):
        inner = with_own_models(function.function, isolated_copy)
        return function if inner is function.function else with_fields(function, function=inner)
    if inspect.ismethod(function):
        return MethodType(_copied(function.__func__), _owner_copied(function.__self__))
    if type(function) is functools.partial:
        inner, args, keywords = isolated_copy((function.func, function.args, function.keywords))
        return functools.partial(inner, *args, **keywords)
    is_function = inspect.isroutine(function) or hasattr(function, "__wrapped__")
    return with_own_models(function, isolated_copy) if is_function else _owner_copied(function)


def _owner_copied(value: Any) -> Any:
    if inspect.isclass(value) or type(value).__module__.split(".")[0] in ("jax", "jaxlib", "numpy"):
        return value
    if not jax.tree_util.all_leaves([value]):
        return isolated_copy(value)
    try:
        return copy.deepcopy(value, {id(array): array for array in _arrays_in(value)})
    except Exception:  # such as one that holds a lock or a file
        return value


def _arrays_in(value: Any) -> list[Any]:
    queue, seen = [value], {id(value)}
    for item in itertools.islice(queue, 100_000):
        if not (
            is_array(item)
            or inspect.isclass(item)
            or inspect.isroutine(item)
            or inspect.ismodule(item)
        ):
            fresh = {id(it): it for it in gc.get_referents(item) if id(it) not in seen}
            seen.update(fresh)
            queue.extend(fresh.values())
    return [item for item in queue if isinstance(item, jax.Array)]
