"""Defines `Node`, the base class of every part of a model: a frozen dataclass that is a pytree."""

import copy
import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax

from jaxtutor.tree.registry import saveable

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False, repr: bool = True) -> Any:
    """Marks a field of a layer as a setting.

    A setting is not a leaf of the pytree. It is a constant to `jax.jit`, so it must be hashable.

    Args:
        default: The value to use when the constructor is given none.
        kw_only: Whether the constructor takes this field only by name.
        repr: Whether the layer's summary shows this field.

    Returns:
        A dataclass field.

    >>> class Power(nn.Layer):
    ...     exponent: int = nn.static(default=2)
    >>> jax.tree.leaves(Power())
    []
    """
    return dataclasses.field(default=default, kw_only=kw_only, repr=repr, metadata={"static": True})


def with_fields(node: T, **fields: Any) -> T:
    """Returns a copy of a frozen object, with new values in some fields.

    Unlike `dataclasses.replace`, this does not run the constructor again.
    """
    new_node = copy.copy(node)
    for name, value in fields.items():
        object.__setattr__(new_node, name, value)
    return new_node


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
class Node:
    """A part of a model. Each subclass becomes a frozen dataclass, and is registered with JAX."""

    wraps: ClassVar[str | None] = None
    """The name of the field that has the same path as this node. For a `Wrapper` it is "body".

    Containers set it too, so that a path says `blocks.0` and not `blocks.layers.0`.
    """

    supports_kv_cache: ClassVar[bool] = False
    """Whether this class's own code is still right when `jt.generate` shows it one token at a time.

    A subclass does not inherit this, because a subclass may change what the layer does.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _refuse_nodes_that_are_not_fields(cls)
        cls.supports_kv_cache = vars(cls).get("supports_kv_cache", False)
        cls._original_call = _call_method_of(cls)  # type: ignore[attr-defined]
        # Comparing by identity keeps a node hashable, which `jax.jit(model)` needs.
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        _register_as_pytree(cls)
        saveable(cls)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Returns names for the last axes of each array field, and of each sublayer's output.

        The explorer and error messages show these names. A patch uses them to find the "seq" and
        "head" axes.
        """
        return {}

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """Returns the fields whose arrays are not parameters, as in `[("mean",)]`.

        Each item is the sequence of keys that leads to one. `jt.train` does not update a buffer,
        and `jt.count_params`, `jt.lora` and `jt.reinit` skip it.
        """
        return ()

    def with_setting(self, name: str, value: Any) -> Self:
        """Returns a copy with a new value in one static field. `jt.select(...).set` calls this.

        Override it to update other fields as well, or to refuse the change.
        """
        return with_fields(self, **{name: value})

    def summary(self) -> str:
        """Returns a few words for the explorer and `repr` to show beside the class's name."""
        return ", ".join(f"{name} {value}" for name, value in settings(self).items())

    def _why_no_child(self, step: str) -> str:
        """Returns advice for the error about a path that names a child that this node lacks."""
        return ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.summary()})"

    def __treescope_repr__(self, path: str | None, subtree_renderer: Any) -> Any:
        from jaxtutor.tree.interop.treescope_rendering import render

        return render(self, path, subtree_renderer)


def _register_as_pytree(cls: Any) -> None:
    """Tells JAX how to take a node apart into children and settings, and how to rebuild it.

    `jax.tree_util.register_dataclass` is not used, for two reasons. It treats two classes with the
    same fields as one structure, so `jax.jit` could run one class's code for the other. It also
    runs the constructor again at each `jit` or `grad`.
    """
    fields = dataclasses.fields(cls)
    setting_names = [field.name for field in fields if field.metadata.get("static")]
    child_names = [field.name for field in fields if field.name not in setting_names]
    child_keys = [jax.tree_util.GetAttrKey(name) for name in child_names]

    def flatten(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
        children = [getattr(node, name) for name in child_names]
        setting_values = [getattr(node, name) for name in setting_names]
        return children, tuple(setting_values)

    def flatten_with_keys(node: Node) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, setting_values = flatten(node)
        return list(zip(child_keys, children, strict=True)), setting_values

    def unflatten(setting_values: Iterable[Any], children: Iterable[Any]) -> Node:
        node = object.__new__(cls)
        vars(node).update(zip(setting_names, setting_values, strict=True))
        vars(node).update(zip(child_names, children, strict=True))
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def settings(node: Node) -> dict[str, str]:
    """Returns the values of a node's static fields as text, without those marked `repr=False`."""
    texts = {}
    for field in dataclasses.fields(node):  # type: ignore[arg-type]
        if field.metadata.get("static") and field.repr:
            value = getattr(node, field.name)
            texts[field.name] = getattr(value, "__name__", None) or repr(value)
    return texts


def has_original_call(cls: type[Node]) -> bool:
    """Returns whether a class still has the `__call__` that it was defined with."""
    return _call_method_of(cls) is vars(cls)["_original_call"]


def _call_method_of(cls: type) -> object:
    for base in cls.__mro__:
        if "__call__" in vars(base):
            return vars(base)["__call__"]
    return None


def _refuse_nodes_that_are_not_fields(cls: type) -> None:
    for name, value in vars(cls).items():
        if isinstance(value, Node) and name not in inspect.get_annotations(cls):
            raise TypeError(
                f"{cls.__name__}.{name} is not a field, so it would not be part of the tree. "
                f"Annotate it, as in `{name}: {type(value).__name__} = ...`."
            )
