"""Defines `State` and `Stateful`, with which a layer keeps a value from one call to the next.

A model never changes. During a call the handler holds the values, and afterwards it returns a new
model that has the latest ones.
"""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxtutor.effects.handlers import Handler, Request, served_by
from jaxtutor.effects.step_function import Call, Reply
from jaxtutor.effects.tree_spec import TreeSpec, TreeStructure
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import Node, static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

LayerIndex = tuple[jax.Array, ...]
"""Says which of several stacked layers a State belongs to. It is empty if none are stacked."""


class InUse(Node):
    """Takes the place of a State's value while its handler runs. Use `.get()` to read the value.

    Attributes:
        layer_index: The indices of all the stacked layers. A scan or a vmap over the layers slices
            these as it slices their weights, so each layer is left with its own index.
        spec: The shapes and dtypes of one layer's value.
    """

    layer_index: LayerIndex
    spec: TreeSpec = static(repr=False)


class State(Request):
    """A request that holds a value. During a call, use `get` and `set` to read it and change it.

    Attributes:
        value: An array, or a pytree of arrays. Read this field only outside a call, for example
            in the model that a `Stateful` has returned.
        rank: The number of axes that the first array had when the State was made. It is set for
            you. Any more axes than that come from stacking layers.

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
    rank: int = static(default=-1, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.rank < 0:
            leaves = jax.tree.leaves(self.value)
            object.__setattr__(self, "rank", np.ndim(leaves[0]) if leaves else 0)

    def get(self) -> Any:
        """Returns the value. After a `set` in the same call, that is the new value."""
        return self.perform(self._layer_index(), operation="get", in_vmap="shared")

    def set(self, value: Any) -> None:
        """Replaces the value.

        Args:
            value: The new value. It must have the structure, shapes and dtypes of the old one.
        """
        layer_index = self._layer_index()
        self.perform(layer_index, self._checked_value(value), operation="set", in_vmap="each")

    def in_use(self) -> Self:
        spec = TreeSpec.of(jax.tree.map(jnp.asarray, self.value))
        first_shape = spec.leaves[0].shape if spec.leaves else ()
        layer_axis_count = max(len(first_shape) - self.rank, 0)
        layer_index = tuple(jnp.indices(first_shape[:layer_axis_count]))
        spec_of_one_layer = spec.with_leading_axes(drop=layer_axis_count)
        return with_fields(self, value=InUse(layer_index, spec_of_one_layer))

    def _layer_index(self) -> LayerIndex:
        """Returns the index of this State's layer, or raises an error if it can't be used here."""
        self._checked_link()
        if any(index.ndim for index in self.value.layer_index):
            raise ShapeError(
                self,
                "has more axes than it was built with. Scan or vmap over the stacked layers, "
                "or build a new fx.State.",
            )
        return self.value.layer_index

    def _checked_value(self, value: object) -> Any:
        """Returns a new value with the old one's dtypes, or raises an error if it does not fit."""
        spec: TreeSpec = self.value.spec
        leaves, structure = TreeStructure.flatten(value)
        if structure != spec.structure:
            problem = f"holds {spec.structure.treedef}, but was set to {structure.treedef}."
            if structure.treedef == spec.structure.treedef:
                problem += " Their classes differ. If one was defined again, build the State again."
            raise ShapeError(self, problem)

        arrays = []
        for leaf, expected in zip(leaves, spec.leaves, strict=True):
            if jnp.shape(leaf) != expected.shape or not _promotes_to(expected.dtype, leaf):
                held = shape_text(jax.ShapeDtypeStruct(expected.shape, expected.dtype))
                raise ShapeError(self, f"holds {held}, but was set to {shape_text(leaf)}.")
            arrays.append(jnp.asarray(leaf, expected.dtype))
        return spec.structure.unflatten(arrays)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("value",)]

    def remedy(self) -> str:
        return "wrap the model in fx.Stateful(model)"


def _promotes_to(dtype: DTypeLike, leaf: Any) -> bool:
    """Returns whether a leaf has this dtype, or one that JAX would convert to it by itself."""
    return jnp.result_type(leaf) == dtype or jnp.result_type(leaf, dtype) == dtype


def _get_or_set(
    values: dict[str, Any], call: Call, layer_index: LayerIndex, new_value: Any = None
) -> Reply:
    """Replies to a State. This is the step function of `Stateful`, which keeps values by path."""
    value = values[call.path]
    # Only stacked values are indexed. Even an empty index would copy a KV cache at every step.
    is_stacked = len(layer_index) > 0

    if call.operation == "get":
        if is_stacked:
            value = jax.tree.map(lambda array: array[layer_index], value)
        return Reply(state=values, result=value)

    each_lane_has_own_layer = call.varies[0]
    if call.lanes and not each_lane_has_own_layer:
        raise call.refused(
            "is written by every lane of a vmap, and none comes last. Give each its "
            "own state by mapping over stacked layers, or move the handler inside the vmap."
        )
    if is_stacked:
        new_value = jax.tree.map(lambda old, new: old.at[layer_index].set(new), value, new_value)
    return Reply(state={**values, call.path: new_value})


class Stateful(Wrapper, Handler):
    """The handler of `State`. It returns its body's result, and the body with its new values.

    Attributes:
        in_while: Whether to allow a State inside a `while_loop`.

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
        first_values = {path: state.value for path, state in self.requests().items()}
        result, last_values, _ = self.thread(
            run=lambda wired: wired.body(*args, **kwargs),
            step=_get_or_set,
            state=first_values,
            in_while=self.in_while,
            why_not_in_while="where an adaptive solver would also write at the steps it rejects. "
            "For a plain loop, use fx.Stateful(..., in_while=True).",
        )

        def with_last_value(place: Place, state: State) -> State:
            return with_fields(state, value=last_values[place.path])

        updated = rewrite(self, served_by(self), with_last_value)
        return result, updated.body

    def summary(self) -> str:
        return "keeps state"
