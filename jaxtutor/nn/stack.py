"""Many layers of one shape, run by a `lax.scan` that compiles only one of them."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxtutor.effects.calling import call_compiled
from jaxtutor.effects.random import numbered
from jaxtutor.nn.combinators import Sequential
from jaxtutor.tree.diff import diff
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer, Model, as_layer
from jaxtutor.tree.node import static
from jaxtutor.tree.select import select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, type_name


class Stack(Layer):
    """Runs like a `Sequential`, but holds one layer whose arrays all lead with a layer axis.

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
        """Stacks layers that differ only in the values of their arrays."""
        if not (layers := [as_layer(layer) for layer in layers]):
            raise ValueError("A Stack takes one layer or more.")
        first, *rest = (jax.eval_shape(lambda it: it, layer) for layer in layers)
        for index, layer in enumerate(rest, 1):
            if change := next(iter(diff(first, layer)), None):
                raise ValueError(
                    f"Layer {index} is not built like layer 0, so they can't be stacked: {change}\n"
                    "Edit them all alike. If two kinds alternate, stack nn.Sequential pairs."
                )
        return cls(jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers), len(layers))

    def __call__(self, x: Any) -> Any:
        self._check()
        return call_compiled(_scan_layers, self, jax.tree.map(jnp.asarray, x))

    def __getitem__(self, index: int) -> Any:
        self._check()
        index = range(self.length)[index]
        return jax.tree.map(lambda leaf: leaf[index], self.each)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.length))

    def __len__(self) -> int:
        return self.length

    def _check(self) -> None:
        if all(jnp.shape(leaf)[:1] == (self.length,) for leaf in jax.tree.leaves(self.each)):
            return
        odd = next(at for at in Place(self).leaves() if jnp.shape(at.node)[:1] != (self.length,))
        problem = f"has {self.length} layers, but {odd.path} is {shape_text(odd.node)}."
        raise ShapeError(self, f"{problem} Every array in a Stack leads with the layer axis.")

    def summary(self) -> str:
        return f"{self.length} × {type_name(self.each)}, scanned"

    def _why_no_child(self, step: str) -> str:
        return (
            " The layers of a Stack share the path `each`. "
            "To number them, use jt.select(model, nn.Stack).apply(nn.Sequential)."
        )


def _scan_layers(stack: Stack, x: Any) -> Any:
    # This is a new function at each call. JAX would reuse its trace of one that it had seen.
    def step(x: Any, layer_and_index: tuple[Any, jax.Array]) -> tuple[Any, None]:
        return numbered(*layer_and_index)(x), None

    return jax.lax.scan(step, x, (stack.each, jnp.arange(stack.length)))[0]


def unstacked(model: Model) -> Model:
    while stacks := select(model, Stack, allow_empty=True):
        model = stacks.nth(0).apply(Sequential)  # the outermost first, since its axis leads
    return model


def stacks_above(place: Place) -> tuple[int, ...]:
    """The lengths of the Stacks around a place, which are the first axes of its arrays."""
    return tuple(len(up.node) for up in place.ancestors() if isinstance(up.node, Stack))[::-1]
