"""Copies a model that changes as it runs, so that a trial call leaves the user's model alone."""

import copy
import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import jax

from jaxtutor.tree.closures import reachable_from, with_own_models
from jaxtutor.tree.interop.variables import clone_modules, mutable_module_classes, variable_classes
from jaxtutor.tree.layer import Lambda
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import replace_at, with_own_variables
from jaxtutor.tree.walk import Place


def isolated_copy(tree: Any) -> Any:
    """Returns a copy of a tree that shares its arrays, but nothing that a call could change.

    This goes further than `with_own_variables`: it also looks inside functions and other objects.
    NNX lets an object change only in the trace that made it, so call this inside that trace.
    """
    module_types = mutable_module_classes()
    modules: list[Place] = []
    callables: list[Place] = []
    stack = [Place(tree)]
    while stack:
        place = stack.pop()
        if issubclass(type(place.node), module_types):
            modules.append(place)
        elif isinstance(place.node, Lambda) or _is_callable_leaf(place.node):
            callables.append(place)
        else:
            stack.extend(place.children())

    module_copies = clone_modules([place.node for place in modules])
    copies = dict(zip(modules, module_copies, strict=True))
    for place in callables:
        new_callable = _copy_callable(place.node)
        if new_callable is not place.node:
            copies[place] = new_callable
    return with_own_variables(replace_at(tree, copies))


def with_own_modules(tree: Any) -> Any:
    """Returns `with_own_variables(tree)`, in which functions have their own NNX modules too.

    Unlike `isolated_copy`, this shares all other objects, so a hook can still keep notes in one.
    """
    module_types = mutable_module_classes()
    copies = {}
    for place in Place(tree).walk() if module_types else ():
        node = place.node
        function = node.function if type(node) is Lambda else node
        if not _is_callable_leaf(function):
            continue
        new_function = with_own_models(function, isolated_copy, module_types)
        if new_function is not function:
            copies[place] = new_function if function is node else Lambda(new_function)
    return with_own_variables(replace_at(tree, copies))


def _is_callable_leaf(node: object) -> bool:
    return callable(node) and jax.tree_util.all_leaves([node])


def _is_jax_array(value: object) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, variable_classes())


def _copy_callable(function: Callable[..., Any]) -> Any:
    """Copies a Lambda, a method, a partial, a function or a callable object, if it needs a copy."""
    if isinstance(function, Lambda):
        inner = with_own_models(function.function, isolated_copy)
        return function if inner is function.function else with_fields(function, function=inner)
    if inspect.ismethod(function):
        return MethodType(_copy_callable(function.__func__), _copy_object(function.__self__))
    if type(function) is functools.partial:
        inner, args, keywords = isolated_copy((function.func, function.args, function.keywords))
        return functools.partial(inner, *args, **keywords)
    if inspect.isroutine(function) or hasattr(function, "__wrapped__"):
        return with_own_models(function, isolated_copy)
    return _copy_object(function)


def _copy_object(value: Any) -> Any:
    """Copies an object of any class. Its JAX arrays are shared, since they can't change."""
    library = type(value).__module__.partition(".")[0]
    if inspect.isclass(value) or library in ("jax", "jaxlib", "numpy"):
        return value
    if not jax.tree_util.all_leaves([value]):
        return isolated_copy(value)
    module_types = mutable_module_classes()

    def should_open(held: object) -> bool:
        return not inspect.isroutine(held) and not issubclass(type(held), module_types)

    reached = reachable_from(value, should_open).objects.values()
    # `deepcopy` takes the copy of an object from `memo`, if it finds the object's id there.
    memo = {id(held): held for held in reached if _is_jax_array(held)}
    modules = [held for held in reached if issubclass(type(held), module_types)]
    memo.update(zip(map(id, modules), clone_modules(modules), strict=True))
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # for example, it holds a lock or an open file
        return value
