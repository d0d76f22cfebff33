"""Layers: the nodes that can be called. Edits and handlers build on them, so they live here."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import jax

from jaxtutor.tree.errors import locate, producer_of, remember_producer
from jaxtutor.tree.interop.variables import mutable_module_classes
from jaxtutor.tree.node import Node, static

Model = TypeVar("Model")
"""In a signature, says that a function returns the same kind of model that it takes."""

_MODE_SWITCHES = ("eval", "train", "set_attributes")  # NNX's, which change a module in place


def _locating_errors(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # IPython and pytest leave this frame out
        producer = producer_of(args[0]) if args else None
        try:
            output = call(self, *args, **kwargs)
        except Exception as error:
            locate(error, self, args, producer)
            raise
        remember_producer(output, self)
        return output

    return __call__


class Layer(Node):
    """A part of a model. Subclassing makes a frozen dataclass that JAX sees as a pytree.

    Define `__call__`. The hooks `axes`, `summary`, `buffers`, `with_setting` and `wraps` are
    optional, and tell the other tools more about the layer.

    >>> class Scale(nn.Layer):
    ...     factor: jax.Array
    ...     def __call__(self, x):
    ...         return self.factor * x
    >>> jax.grad(lambda layer: layer(3.0))(Scale(2.0)).factor.item()
    3.0
    """

    def __init_subclass__(cls, **options: Any) -> None:
        if "__call__" in vars(cls):
            cls.__call__ = _locating_errors(cls.__call__)  # type: ignore[method-assign]
        super().__init_subclass__(**options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")


class Wrapper(Layer):
    """A layer that shares the path of its `body`, so that wrapping moves nothing.

    The body's attributes and items show through it too, for code that reads `self.linear.weight`.
    So does the class of another library's layer, for code that asks `isinstance`.

    >>> class Negated(nn.Wrapper):
    ...     def __call__(self, x):
    ...         return -self.body(x)
    >>> edited = jt.select(model, "norm").apply(Negated)
    >>> jt.select(edited, "norm.scale").get().shape, edited.norm.eps
    ((16,), 1e-05)
    """

    wraps = "body"
    body: Callable[..., Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Only now, since a frozen dataclass refuses a class that already has one.
        cls.__setattr__ = _set_on_mutable_body  # type: ignore[method-assign,assignment]

    def _goes_with_body(self) -> bool:
        """Whether this is about the wrapper just inside it, and means nothing without that."""
        return False

    def _body_for(self, attribute: str) -> Any:
        """The body to read an attribute from, with any change that this wrapper makes to it."""
        return self.body

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name == "body":
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            body = self.body if name in _MODE_SWITCHES else self._body_for(name)
            return getattr(body, name)

        @property
        def __class__(self) -> type:
            kind = vars(self).get("body").__class__
            is_foreign = jax.tree_util.is_tree_node(kind) and not issubclass(kind, Node)
            return kind if is_foreign and callable(self.body) else type(self)

        def __reduce_ex__(self, protocol: int) -> Any:
            return object.__new__, (type(self),), vars(self)  # pickle would go by `__class__`

        def __pdoc__(self, **options: Any) -> Any:
            import wadler_lindig as wl  # Equinox's printer, which would go by `__class__` too

            shown = [(it.name, vars(self)[it.name]) for it in dataclasses.fields(self) if it.repr]
            begin, end = wl.TextDoc(f"{type(self).__name__}("), wl.TextDoc(")")
            fields = wl.named_objs(shown, **options)
            return wl.bracketed(begin, fields, wl.comma, end, options["indent"])

        def __nnx_repr__(self) -> Any:
            from flax.nnx import reprlib  # NNX's printer, which also goes by `__class__`

            yield reprlib.Object(type(self))
            for field in dataclasses.fields(self):
                if field.repr:
                    yield reprlib.Attr(field.name, vars(self)[field.name])

        def __getitem__(self, index: Any) -> Any:
            return self.body[index]

        def __iter__(self) -> Any:
            name, body = type(self).__name__, type(self.body).__name__
            raise TypeError(
                f"Taking the layers out of {name}({body}) would lose the {name}. "
                f"Select the {body} itself, by its type."
            )


def _set_on_mutable_body(wrapper: Wrapper, name: str, value: Any) -> None:
    """A wrapper is frozen, but an NNX layer inside it can be set, as its model's `.eval()` does."""
    is_own_field = any(field.name == name for field in dataclasses.fields(wrapper))
    if is_own_field or not isinstance(vars(wrapper).get("body"), mutable_module_classes()):
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    setattr(wrapper.body, name, value)


class Identity(Layer):
    """Returns its input. It gives an activation a path, to capture it or to edit it.

    >>> net = nn.Sequential([lambda x: x + 1, nn.Identity(), lambda x: x * 10])
    >>> output, acts = jt.capture(net, nn.Identity)(jnp.array(2))
    >>> output.item(), acts["1"].item()
    (30, 3)
    """

    supports_kv_cache = True

    def __call__(self, x: Any) -> Any:
        return x


class Lambda(Layer):
    """Applies a function that has no parameters. Unlike a bare function, it can pass `jax.jit`.

    >>> relu = nn.Lambda(jax.nn.relu)
    >>> relu, relu(jnp.array([-1.0, 2.0])).tolist()
    (Lambda(relu), [0.0, 2.0])
    """

    function: Callable[..., Any] = static()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def summary(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", "")


def as_layer(value: Any) -> Any:
    """Puts a bare function in a `Lambda`, since `jax.jit` takes no function as a leaf."""
    return Lambda(value) if callable(value) and jax.tree_util.all_leaves([value]) else value


class Before(Wrapper):
    """Runs `layer` on the body's first argument."""

    supports_kv_cache = True

    layer: Callable[..., Any]

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self.body(self.layer(x), *args, **kwargs)


class After(Wrapper):
    """Runs `layer` on the body's output."""

    supports_kv_cache = True

    layer: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.layer(self.body(*args, **kwargs))
