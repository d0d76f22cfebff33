"""State and Stateful: a value that calls can update, in a model that never changes."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.effects.form import Form, Structure
from jaxtutor.effects.handlers import Handler, Request, served_by
from jaxtutor.effects.line import Call, Reply
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import Node, static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text


class InUse(Node):
    """Stands for a State's value while its handler runs. Read the value with `.get()`."""

    at: tuple[Any, ...]  # if layers are stacked, a scan or vmap over them slices out each's index
    form: Form = static(repr=False)


class State(Request):
    """Holds an array, or a pytree of arrays.

    Use `get` and `set` during a call, and `value` to read what a `Stateful` returned.

    >>> class Delay(nn.Layer):
    ...     last: fx.State
    ...     def __call__(self, x):
    ...         before = self.last.get()
    ...         self.last.set(x)
    ...         return before
    >>> y, delay = fx.Stateful(Delay(fx.State(1.0)))(5.0)
    >>> y.item(), delay.last.value.item()
    (1.0, 5.0)
    """

    supports_kv_cache = True

    value: Any
    # The first leaf's rank when it was built. Any axes beyond it come from stacking layers.
    rank: int = static(default=-1, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.rank < 0:
            object.__setattr__(self, "rank", _first_rank(self.value))

    def get(self) -> Any:
        """The value, as the latest `set` of this call left it."""
        return self.perform(self._index(), operation="get", in_vmap="shared")

    def set(self, value: Any) -> None:
        """Replaces the value with one of the same shapes and dtypes."""
        at = self._index()
        structure, types = self.value.form.structure, self.value.form.types
        leaves, given = Structure.flatten(value)
        if given != structure:
            problem = f"holds {structure.treedef}, but was set to {given.treedef}."
            if given.treedef == structure.treedef:
                problem += " Their classes differ. If one was defined again, build the State again."
            raise ShapeError(self, problem)
        for leaf, (shape, dtype) in zip(leaves, types, strict=True):
            if jnp.shape(leaf) != shape or not _fits(leaf, dtype):
                held = shape_text(jax.ShapeDtypeStruct(shape, dtype))
                raise ShapeError(self, f"holds {held}, but was set to {shape_text(leaf)}.")
        leaves = [jnp.asarray(leaf, dtype) for leaf, (_, dtype) in zip(leaves, types, strict=True)]
        self.perform(at, structure.treedef.unflatten(leaves), operation="set", in_vmap="each")

    def in_use(self) -> Self:
        whole = Form.of(jax.tree.map(jnp.asarray, self.value))
        shape = whole.types[0][0] if whole.types else ()
        stack = shape[: max(len(shape) - self.rank, 0)]
        return with_fields(
            self, value=InUse((*jnp.indices(stack),), whole.with_axes(drop=len(stack)))
        )

    def _index(self) -> tuple[Any, ...]:
        self._linked()
        if any(index.ndim for index in self.value.at):
            raise ShapeError(
                self,
                "has more axes than it was built with. Scan or vmap over the stacked layers, "
                "or build a new fx.State.",
            )
        return self.value.at

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("value",)]

    def remedy(self) -> str:
        return "wrap the model in fx.Stateful(model)"


def _first_rank(value: Any) -> int:
    return next(map(np.ndim, jax.tree.leaves(value)), 0)


def _fits(leaf: Any, dtype: Any) -> bool:
    return jnp.result_type(leaf) == dtype or jnp.result_type(leaf, dtype) == dtype


def _read_or_write(
    table: dict[str, Any], call: Call, at: tuple[Any, ...], new: Any = None
) -> Reply:
    old = table[call.path]
    # Only stacked state is indexed. Indexing a lone KV cache would copy it at every step.
    if call.operation == "get":
        return Reply(table, jax.tree.map(lambda leaf: leaf[at], old) if at else old)
    if call.lanes and not call.varies[0]:
        raise call.refused(
            "is written by every lane of a vmap, and none comes last. Give each its "
            "own state by mapping over stacked layers, or move the handler inside the vmap."
        )
    if at:
        new = jax.tree.map(lambda leaf, row: leaf.at[at].set(row), old, new)
    return Reply({**table, call.path: new})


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

    supports_kv_cache = True
    handles = State
    in_while: bool = static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        result, table, _ = self.thread(
            lambda wired: wired.body(*args, **kwargs),
            _read_or_write,
            {path: state.value for path, state in self.requests().items()},
            in_while=self.in_while,
            why_not_in_while="where an adaptive solver would also write at the steps it rejects. "
            "For a plain loop, use fx.Stateful(..., in_while=True).",
        )
        new = rewrite(self, served_by(self), lambda at, it: with_fields(it, value=table[at.path]))
        return result, new.body

    def summary(self) -> str:
        return "keeps state"
