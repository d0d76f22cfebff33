"""Lets a wrapper stand in a model from another library, in the place of the layer that it wraps."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax

from jaxtutor.tree.interop.variables import mutable_module_classes
from jaxtutor.tree.node import Node
from jaxtutor.tree.seen_class import class_seen_by, layer_seen_by


class PassesForItsBody:
    """Makes `isinstance` see the class of a wrapper's body, if the body is another library's layer.

    Those libraries choose how to call a layer by its class. For example, Equinox's `Sequential`
    passes its state only to a `StatefulLayer`. `type(wrapper)` still gives the true class.
    For a body that is one of our own layers, see tree/seen_class.py.
    """

    if not TYPE_CHECKING:

        @property
        def __class__(self) -> type:
            body = vars(self).get("body")
            body_class = body.__class__
            is_foreign = jax.tree_util.is_tree_node(body_class) and not issubclass(body_class, Node)
            if is_foreign and callable(body):
                return body_class
            return class_seen_by(sys._getframe().f_back, self)

        def __eq__(self, other: object) -> bool:
            # A model may choose what to compute with `self.activation == jax.nn.relu`.
            asker = sys._getframe().f_back
            seen = layer_seen_by(asker, self)
            if jax.tree_util.is_tree_node(type(seen)):  # and so it is no bare function
                return NotImplemented
            return seen == layer_seen_by(asker, other)

        __hash__ = object.__hash__  # so that JAX's caches never take a wrapper for its body

        # Pickle and the two printers below would read `__class__`, so each is told the true class.

        def __reduce_ex__(self, protocol: int) -> Any:
            return object.__new__, (type(self),), vars(self)

        def __pdoc__(self, **options: Any) -> Any:
            import wadler_lindig as printer  # which Equinox prints with

            fields = printer.named_objs(_shown_fields(self), **options)
            opening = printer.TextDoc(f"{type(self).__name__}(")
            closing = printer.TextDoc(")")
            return printer.bracketed(opening, fields, printer.comma, closing, options["indent"])

        def __nnx_repr__(self) -> Iterator[Any]:
            from flax.nnx import reprlib

            yield reprlib.Object(type(self))
            for name, value in _shown_fields(self):
                yield reprlib.Attr(name, value)


def _shown_fields(wrapper: Any) -> list[tuple[str, Any]]:
    fields = dataclasses.fields(wrapper)
    return [(field.name, vars(wrapper)[field.name]) for field in fields if field.repr]


def changes_layer_in_place(method_name: str) -> bool:
    """Returns whether this is one of the methods with which NNX changes a layer's mode."""
    return method_name in ("eval", "train", "set_attributes")


def set_on_mutable_body(wrapper: Any, name: str, value: Any) -> None:
    """Sets an attribute on the NNX layer inside a wrapper, as that model's `.eval()` needs to.

    Any other assignment raises an error, because the wrapper itself is frozen.
    """
    is_own_field = any(field.name == name for field in dataclasses.fields(wrapper))
    has_mutable_body = isinstance(vars(wrapper).get("body"), mutable_module_classes())
    if is_own_field or not has_mutable_body:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    setattr(wrapper.body, name, value)
