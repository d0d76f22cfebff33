"""Defines `Stack`, which runs many similar layers with a `lax.scan`, and so compiles only one."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from jaxtutor.effects.compiled_call import call_compiled
from jaxtutor.effects.random import with_own_frozen_keys
from jaxtutor.nn.combinators import Sequential
from jaxtutor.tree.diff import diff
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer, Model, as_layer
from jaxtutor.tree.node import static
from jaxtutor.tree.select import select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, type_name


class Stacked(Layer):
    """The base class of layers that store several similar layers as one, along a first axis."""

    _axis_name: ClassVar[str] = "layer"

    each: Any
    length: int = static()

    def __getitem__(self, index: int) -> Any:
        self._check_layer_axis()
        index = range(self.length)[index]  # this raises an IndexError, which a JAX array would not
        return jax.tree.map(lambda leaf: leaf[index], self.each)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.length))

    def __len__(self) -> int:
        return self.length

    def _check_layer_axis(self) -> None:
        """Raises a `ShapeError` if an edit has put in an array that lacks the layer axis."""

        def has_layer_axis(leaf: Any) -> bool:
            return jnp.shape(leaf)[:1] == (self.length,)

        if all(has_layer_axis(leaf) for leaf in jax.tree.leaves(self.each)):
            return
        wrong = next(place for place in Place(self).leaves() if not has_layer_axis(place.node))
        problem = f"has {self.length} layers, but {wrong.path} is {shape_text(wrong.node)}."
        raise ShapeError(self, f"{problem} Every array in a Stack leads with the layer axis.")


class Stack(Stacked):
    """A layer that runs like a `Sequential`, but stores its layers as one. Make it with `Stack.of`.

    Attributes:
        each: One layer that holds the arrays of all. Every array has the layer axis first.
        length: The number of layers.

    >>> stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    >>> jt.select(stacked, "blocks.each.mlp.up.weight").get().shape  # layer, hidden, width
    (2, 64, 16)
    >>> jt.diff(model, jt.select(stacked, "blocks").apply(nn.Sequential))
    No differences.
    """

    supports_kv_cache = True

    each: Any
    length: int = static()

    @classmethod
    def of(cls, layers: Iterable[Any]) -> Self:
        """Stacks some layers.

        Args:
            layers: One layer or more. They may differ only in the values of their arrays.

        Returns:
            A Stack that runs them in order.
        """
        layers = [as_layer(layer) for layer in layers]
        _check_can_be_stacked(layers)
        each = jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers)
        return cls(each, len(layers))

    def __call__(self, x: Any) -> Any:
        self._check_layer_axis()
        return call_compiled(_scan_layers, self, jax.tree.map(jnp.asarray, x))

    def summary(self) -> str:
        return f"{self.length} × {type_name(self.each)}, scanned"

    def _why_no_child(self, step: str) -> str:
        return (
            " The layers of a Stack share the path `each`. "
            "To number them, use jt.select(model, nn.Stack).apply(nn.Sequential)."
        )


def _scan_layers(stack: Stack, x: Any) -> Any:
    """Passes `x` through each layer of the stack in turn."""

    # This must be a new function at each call, or JAX would reuse an old trace of it.
    def apply_layer(x: Any, layer_and_index: tuple[Any, jax.Array]) -> tuple[Any, None]:
        layer, index = layer_and_index
        layer = with_own_frozen_keys(layer, index)
        return layer(x), None

    indices = jnp.arange(stack.length)
    y, _ = jax.lax.scan(apply_layer, x, (stack.each, indices))
    return y


def _check_can_be_stacked(layers: list[Any]) -> None:
    if not layers:
        raise ValueError("A Stack takes one layer or more.")
    # `eval_shape` replaces each array by its shape and dtype, so `diff` ignores the values.
    first, *others = [jax.eval_shape(lambda layer: layer, layer) for layer in layers]
    for index, other in enumerate(others, start=1):
        if change := next(iter(diff(first, other)), None):
            raise ValueError(
                f"Layer {index} is not built like layer 0, so they can't be stacked: {change}\n"
                "Edit them all alike. If two kinds alternate, stack nn.Sequential pairs."
            )


def unstacked(model: Model) -> Model:
    """Returns the model with a `Sequential` in the place of each Stack."""
    while stacks := select(model, Stack, allow_empty=True):
        model = stacks.nth(0).apply(Sequential)  # the outermost one, whose axis comes first
    return model


def stacks_above(place: Place) -> tuple[int, ...]:
    """Returns the lengths of the Stacks and Experts around a place, with the outermost first.

    These are the sizes of the first axes of every array at that place.
    """
    return tuple(len(stack) for stack in _stacks_around(place))


def stack_axis_names(place: Place) -> tuple[str, ...]:
    """Returns a name, "layer" or "expert", for each of the axes that `stacks_above` counts."""
    return tuple(stack._axis_name for stack in _stacks_around(place))


def _stacks_around(place: Place) -> list[Stacked]:
    stacks = [above.node for above in place.ancestors() if isinstance(above.node, Stacked)]
    return stacks[::-1]
