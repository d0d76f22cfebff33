"""State and Stateful: a value that calls can update, in a model that never changes."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.effects.lift import handle, perform
from jaxtutor.effects.line import Call, Outcome, Wire
from jaxtutor.effects.protocol import Handler, Request, served_by, with_link
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import Node, static
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, rewrite


class InUse(Node):
    """Stands for a State's value while its handler runs. Read the value with `.get()`."""

    row: Any = None  # if layers are stacked, a scan or vmap over them slices out each one's number


class State(Request):
    """Holds an array, or a pytree of arrays.

    Use `get` and `set` during a call, and `value` to read what a `Stateful` returned.
    """

    effect = "State"
    value: Any
    # The first leaf's rank when it was built. Any axes beyond it come from stacking layers.
    rank: int = static(default=-1, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.rank < 0:
            object.__setattr__(self, "rank", _first_rank(self.value))

    def get(self) -> Any:
        wire, row = self.linked(), self._row()
        structure, types, _ = wire.detail
        return structure.unflatten(perform(Call(wire, "get", types, per_lane=False), row))

    def set(self, value: Any) -> None:
        wire, row = self.linked(), self._row()
        structure, types, _ = wire.detail
        leaves, given = jax.tree.flatten(value)
        if given != structure:
            raise ShapeError(self, f"holds {structure}, but was set to {given}.")
        for leaf, (shape, dtype) in zip(leaves, types, strict=True):
            if jnp.shape(leaf) != shape or not _fits(leaf, dtype):
                held = shape_text(jax.ShapeDtypeStruct(shape, dtype))
                raise ShapeError(self, f"holds {held}, but was set to {shape_text(leaf)}.")
        leaves = [jnp.asarray(leaf, dtype) for leaf, (_, dtype) in zip(leaves, types, strict=True)]
        perform(Call(wire, "set", writes=True), row, *leaves)

    def _row(self) -> Any:
        row = self.value.row
        if row is not None and row.ndim:
            raise ShapeError(
                self,
                "has more axes than it was built with. Scan or vmap over the stacked layers, "
                "or build a new fx.State.",
            )
        return np.int32(0) if row is None else row

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("value",)]

    def remedy(self) -> str:
        return "wrap the model in fx.Stateful(model)"


def _first_rank(value: Any) -> int:
    return next(map(np.ndim, jax.tree.leaves(value)), 0)


def _fits(leaf: Any, dtype: Any) -> bool:
    return jnp.result_type(leaf) == dtype or jnp.result_type(leaf, dtype) == dtype


def _stack_shape(state: State) -> tuple[int, ...]:
    extra = _first_rank(state.value) - state.rank
    return jnp.shape(jax.tree.leaves(state.value)[0])[:extra] if extra > 0 else ()


def _leaves(state: State) -> list[jax.Array]:
    """The value's leaves as arrays of a definite dtype, which a scan's carry must keep."""
    return [jnp.asarray(leaf, jnp.result_type(leaf)) for leaf in jax.tree.leaves(state.value)]


def _connect(place: Place, wire: Wire) -> Request:
    state, stack = place.node, _stack_shape(place.node)
    types = tuple((leaf.shape[len(stack) :], leaf.dtype) for leaf in _leaves(state))
    rows = jnp.arange(math.prod(stack)).reshape(stack) if stack else None
    detail = jax.tree.structure(state.value), types, stack
    return with_link(place, wire.about(detail), value=InUse(rows))


def _read_or_write(table: dict[str, Any], call: Call, args: Sequence[Any]) -> Outcome:
    (row, *new), old, stack = args, table[call.wire.path], call.wire.detail[2]
    # Only stacked state is indexed. Indexing a lone KV cache would copy it at every step.
    at = jnp.unravel_index(row, stack) if stack else ()
    if not call.writes:
        return table, [leaf[at] for leaf in old] if stack else old, {}
    if stack:
        new = [leaf.at[at].set(value) for leaf, value in zip(old, new, strict=True)]
    return {**table, call.wire.path: [jnp.asarray(leaf) for leaf in new]}, [], {}


class Stateful(Wrapper, Handler):
    """Returns its body's result, and the body with its new state.

    `in_while` allows State inside a `while_loop`.

    >>> class Total(nn.Layer):
    ...     total: fx.State
    ...     def __call__(self, x):
    ...         self.total.set(self.total.get() + x)
    ...         return x
    >>> _, updated = fx.Stateful(Total(fx.State(1.0)))(2.0)
    >>> updated.total.value.item()
    3.0
    """

    effect = "State"
    in_while: bool = static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        places = served_by(self)
        result, table, _ = handle(
            self,
            lambda wired: wired.body(*args, **kwargs),
            _connect,
            _read_or_write,
            {place.path: _leaves(place.node) for place in places},
            in_while=self.in_while,
            why_not_in_while="where an adaptive solver would also write at the steps it rejects. "
            "For a plain loop, use fx.Stateful(..., in_while=True).",
        )

        def update(place: Place, state: State) -> State:
            value = jax.tree.unflatten(jax.tree.structure(state.value), table[place.path])
            return dataclasses.replace(state, value=value)

        return result, rewrite(self, places, update).body

    def serves(self, request: Request) -> bool:
        return isinstance(request, State)

    def summary(self) -> str:
        return "keeps state"
