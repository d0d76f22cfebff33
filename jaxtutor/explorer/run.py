"""Calls a model on the explorer's input, for real or in a trace, and leaves both as they were."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row
from jaxtutor.surgery.observe import Hook, observe
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.copies import isolated_copy
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.walk import Place


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    """What a model is called with."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def to(self, model: Any) -> Any:
        """The result of a call that can't change the model or the input."""
        return self.spare().inside_trace(model)

    def inside_trace(self, model: Any) -> Any:
        model, args, kwargs = isolated_copy((model, self.args, self.kwargs))
        return model(*args, **kwargs)

    def spare(self, kinds: Any = (jax.Array, np.ndarray)) -> "Input":
        """With copies of its arrays, for a function that donates them or writes into them."""
        both = self.args, self.kwargs
        arrays = [at for at in Place(both).walk() if isinstance(at.node, kinds)]
        return Input(*edited(both, arrays, lambda _, array: array.copy()))

    def trace(self, model: Any) -> None:
        """Goes through a call without computing anything."""
        staged = self.spare(np.ndarray).staged(model, inputs_too=False)
        jax.eval_shape(staged.function(), *staged.blanks)

    def staged(self, model: Any, *, inputs_too: bool) -> "Staged":
        """Without `inputs_too` the input stays concrete, so that a model can check token ids."""
        whole = {"model": model, "args": self.args, "kwargs": self.kwargs}
        places = [
            at
            for top in Place(whole).children()
            for at in top.walk()
            if is_array(at.node)
            if inputs_too or top.key == "model" or isinstance(at.node, jax.ShapeDtypeStruct)
        ]
        return Staged(whole, places)


@dataclasses.dataclass(frozen=True, eq=False)
class Staged:
    """A call as a function of its arrays, so that no weight becomes a constant in a jaxpr."""

    whole: dict[str, Any]
    places: list[Place]

    @property
    def arrays(self) -> list[Any]:
        return [at.node for at in self.places]

    @property
    def blanks(self) -> list[Any]:
        """Shapes in place of the arrays, which also serve for one that has been donated."""
        return [_stand_in(array) for array in self.arrays]

    def function(self) -> Callable[..., list[Any]]:
        def model(*arrays: Any) -> list[Any]:
            given = dict(zip(self.places, arrays, strict=True))
            whole = rewrite(self.whole, given, lambda at, _: given[at])
            output = Input(whole["args"], whole["kwargs"]).inside_trace(whole["model"])
            return [at.node for at in Place(output).walk() if is_array(at.node)]

        return model


def _stand_in(array: Any) -> jax.ShapeDtypeStruct:
    sharding = None if isinstance(array, jax.core.Tracer) else getattr(array, "sharding", None)
    return jax.ShapeDtypeStruct(
        array.shape,
        jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True),
        sharding=sharding if isinstance(sharding, jax.NamedSharding) else None,
        weak_type=getattr(array, "weak_type", False),
    )


def layer_rows(outline: Outline) -> list[Row]:
    """The rows whose calls can be watched."""
    return [
        row
        for row in outline.rows.values()
        if not row.is_array and is_layer(row.chain[0]) and not inspect.isclass(row.node)
        if not (row.parent and row.parent.is_read_only) and "static" not in row.marks
    ]


def observe_layers(outline: Outline, hook: Hook) -> Any:
    """Returns the model with an Observer on every layer. Its label is the id of the layer's row.

    JAX's caches keep the labels, so a label must not hold the row itself.
    """
    return observe(outline.tree, {row.chain[0]: row.id for row in layer_rows(outline)}, hook)


def error_text(error: BaseException) -> str:
    notes = [it for it in getattr(error, "__notes__", ()) if "For simplicity, JAX" not in it]
    text = "\n".join([f"{type(error).__name__}: {error}", *notes])
    return text.replace(" Run jt.show(model, input) to see every shape.", "")[:2000]
