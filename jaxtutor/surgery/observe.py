"""Runs a function of ours around each call of some layers, to see their inputs and outputs.

The explorer, `jt.find_nan`, `jt.isolate` and `jt.activation_grads` are all built on this.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Self

from jaxtutor import nn
from jaxtutor.tree.node import Node
from jaxtutor.tree.partition import Skeleton, partition
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.walk import Place

Hook = Callable[..., Any]
"""A function `hook(observer, *args, **kwargs)` that calls `observer.body` and returns an output."""


class Observer(nn.Wrapper):
    """A wrapper that lets a hook make each call of its body.

    Attributes:
        hook: The function that calls the body, and so sees its input and its output.
        label: Any hashable value. It tells the hook which layer this is.
        requests: The requests that the hook uses to send values out of a trace, such as an Emit.
    """

    _hidden = Hidden.FROM_USERS

    hook: Hook = nn.static(repr=False)
    label: Any = nn.static()
    requests: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Passes the call to the hook."""
        return self.hook(self, *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        # A model may loop over a list of layers, and never call the list. That must still work.
        return iter(self.body)  # type: ignore[call-overload]

    def __len__(self) -> int:
        return len(self.body)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self.body)


def observe(model: Any, labels: Mapping[Place, Hashable], hook: Hook, requests: Any = None) -> Any:
    """Returns the model with an `Observer` around some of its layers.

    Args:
        model: Any model.
        labels: The layers to observe, each with the label for its observer.
        hook: The function that every observer calls.
        requests: A request, or a pytree of them. Each observer gets its own.
    """

    def wrap(place: Place, layer: Any) -> Observer:
        return Observer(layer, hook, labels[place], requests)

    return rewrite(model, labels, wrap)


class Packed(Node):
    """Any value, stored as a pytree whose leaves are all arrays, so that an Emit can carry it.

    Attributes:
        arrays: The arrays in the value.
        skeleton: The rest of the value.
    """

    arrays: list[Any]
    skeleton: Skeleton = nn.static()

    @classmethod
    def pack(cls, tree: Any) -> Self:
        """Packs a tree that may also hold strings, functions or Python numbers."""
        arrays, skeleton = partition(tree)
        return cls(arrays, skeleton)

    def unpack(self) -> Any:
        """Returns the tree that was packed."""
        return self.skeleton.combine(self.arrays)
