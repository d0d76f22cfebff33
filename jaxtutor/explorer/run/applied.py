"""Shows a function with its weights, as in `jt.show(module.apply, variables, x)`, as one model."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static
from jaxtutor.tree.walk import Place


class Applied(Wrapper):
    """A model that calls a function with some weights first. The weights are its `body`."""

    function: Callable[..., Any] = static(repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.body, *args, **kwargs)

    def summary(self) -> str:
        owner = getattr(self.function, "__self__", None)
        name = getattr(self.function, "__name__", "")
        return name if owner is None else f"{type(owner).__name__}.{name}"


def with_weights_as_model(
    tree: Any, args: tuple[Any, ...], *, has_keywords: bool
) -> tuple[Any, tuple[Any, ...]]:
    """Joins a function with its first argument, if that is a dict of dicts of weights.

    Returns:
        The tree to show, and the arguments to call it with.
    """
    is_plain_function = callable(tree) and not jax.tree_util.is_tree_node(type(tree))
    has_other_input = len(args) > 1 or has_keywords
    if is_plain_function and args and has_other_input and _is_dict_of_weights(args[0]):
        return Applied(args[0], tree), args[1:]
    return tree, args


def _is_dict_of_weights(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    is_nested = all(isinstance(part, Mapping) for part in value.values())
    return is_nested and bool(Place(value).arrays())
