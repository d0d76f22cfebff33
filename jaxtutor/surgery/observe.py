"""Watches the calls of a model's layers. Every tool that looks inside a run is built on this."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Self

from jaxtutor import nn
from jaxtutor.tree.node import Node
from jaxtutor.tree.partition import Skeleton, partition
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place

Hook = Callable[..., Any]
"""`hook(observer, *args, **kwargs)` calls `observer.body` and returns its output."""


class Observer(nn.Wrapper):
    """Passes each call of its body through a hook, which sees the input and the output."""

    hook: Hook = nn.static(repr=False)
    label: Any = nn.static()  # tells the hook which layer this is
    requests: Any = None  # what the hook needs to send values out of a trace, such as an Emit

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.hook(self, *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        # A model may loop over a list of layers, and never call the list. That must still work.
        return iter(self.body)  # type: ignore[call-overload]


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
    """A pytree whose only leaves are arrays. In this form an Emit can carry any value."""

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
