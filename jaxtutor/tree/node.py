"""The base class of everything in a model: a frozen dataclass that JAX sees as a pytree."""

import copy
import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax

from jaxtutor.tree.registry import saveable

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False, repr: bool = True) -> Any:
    """Marks a field as a setting: hashable, fixed under `jax.jit`, and not a leaf.

    >>> class Power(nn.Layer):
    ...     exponent: int = nn.static(default=2)
    >>> jax.tree.leaves(Power())
    []
    """
    return dataclasses.field(default=default, kw_only=kw_only, repr=repr, metadata={"static": True})


def with_fields(node: T, **fields: Any) -> T:
    """A copy with new fields. Unlike `dataclasses.replace`, it reruns no constructor."""
    new = copy.copy(node)
    for name, value in fields.items():
        object.__setattr__(new, name, value)
    return new


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
class Node:
    """Subclassing makes a frozen dataclass and registers it with JAX."""

    wraps: ClassVar[str | None] = None
    """The field that shares this node's path, as a `Wrapper`'s is "body"."""

    supports_kv_cache: ClassVar[bool] = False
    """Whether this class's own code is still right when `jt.generate` shows it one token at a time.

    A subclass does not inherit it, since a subclass may change what the layer does.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.supports_kv_cache = vars(cls).get("supports_kv_cache", False)
        cls._original_call = _call_method_of(cls)  # type: ignore[attr-defined]
        for name, value in vars(cls).items():
            if isinstance(value, Node) and name not in inspect.get_annotations(cls):
                raise TypeError(
                    f"{cls.__name__}.{name} is not a field, so it would not be part of the tree. "
                    f"Annotate it, as in `{name}: {type(value).__name__} = ...`."
                )
        # Comparing by identity keeps a node hashable, which `jax.jit(model)` needs.
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        _register(cls)
        saveable(cls)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Names for the last axes of each array field and each sublayer's output, by field.

        The explorer and errors show them, and patches find the "seq" and "head" axes by them.
        """
        return {}

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """The parts that hold no parameters, each as the keys to it, as in `[("mean",)]`.

        Their arrays are not counted, adapted or redrawn, and `jt.train` does not update them.
        """
        return ()

    def with_setting(self, name: str, value: Any) -> Self:
        """A copy with a new static field, for `jt.select(...).set`.

        Override it to keep other fields in step, or to refuse.
        """
        return with_fields(self, **{name: value})

    def summary(self) -> str:
        """A few words for the explorer and `repr` to show beside the type."""
        return ", ".join(f"{name} {value}" for name, value in settings(self).items())

    def _why_no_child(self, step: str) -> str:
        """Sentences for the error about a path that takes this step from here."""
        return ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.summary()})"

    def __treescope_repr__(self, path: str | None, subtree_renderer: Any) -> Any:
        from jaxtutor.tree.interop.treescope_rendering import render

        return render(self, path, subtree_renderer)


def has_original_call(cls: type[Node]) -> bool:
    """Returns whether a class still has the `__call__` that it was defined with."""
    return _call_method_of(cls) is vars(cls)["_original_call"]


def _call_method_of(cls: type) -> Any:
    methods = [vars(base)["__call__"] for base in cls.__mro__ if "__call__" in vars(base)]
    return methods[0] if methods else None


def _register(cls: Any) -> None:
    """Makes a dataclass a pytree node whose class is part of its structure.

    `jax.tree_util.register_dataclass` would not do. It treats two classes with the same fields as
    one structure, so `jax.jit` could run one class's code for the other. It would also rerun the
    constructor at each `jit` or `grad`.
    """
    fields = dataclasses.fields(cls)
    setting_names = [field.name for field in fields if field.metadata.get("static")]
    child_names = [field.name for field in fields if field.name not in setting_names]
    child_keys = [jax.tree_util.GetAttrKey(name) for name in child_names]

    def flatten(node: Any) -> Any:
        children = [getattr(node, name) for name in child_names]
        return children, tuple([getattr(node, name) for name in setting_names])

    def flatten_with_keys(node: Any) -> Any:
        children, setting_values = flatten(node)
        return list(zip(child_keys, children, strict=True)), setting_values

    def unflatten(setting_values: Any, children: Any) -> Any:
        node = object.__new__(cls)
        vars(node).update(zip(setting_names, setting_values, strict=True))
        vars(node).update(zip(child_names, children, strict=True))
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def settings(node: Node) -> dict[str, str]:
    """A node's static fields, as text."""
    values = {
        field.name: getattr(node, field.name)
        for field in dataclasses.fields(node)  # type: ignore[arg-type]
        if field.metadata.get("static") and field.repr
    }
    return {name: getattr(value, "__name__", None) or repr(value) for name, value in values.items()}
