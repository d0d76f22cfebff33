"""Defines layers, which are the nodes that can be called, and wrappers, which go around a layer.

Edits and effect handlers are wrappers. That is why these classes are here, and not in `nn`.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import jax

from jaxtutor.tree.errors import locate, producer_of, remember_producer
from jaxtutor.tree.interop import wrappers as interop
from jaxtutor.tree.node import Node, static
from jaxtutor.tree.seen_class import Hidden

Model = TypeVar("Model")
"""In a signature, says that a function returns the same kind of model that it takes."""


def _with_located_errors(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a layer's `__call__`, so that an error from inside it says where it was raised."""

    @functools.wraps(call)
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # IPython and pytest leave this frame out
        # An error names the layer that produced its input.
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
    """The base class of layers. A subclass becomes a frozen dataclass that JAX sees as a pytree.

    Declare the fields, and define `__call__`. You can also define `axes`, `summary`, `buffers`,
    `with_setting`, `wraps` and `supports_kv_cache`, which tell the tools more about the layer.

    >>> class Scale(nn.Layer):
    ...     factor: jax.Array
    ...     def __call__(self, x):
    ...         return self.factor * x
    >>> jax.grad(lambda layer: layer(3.0))(Scale(2.0)).factor.item()
    3.0
    """

    def __init_subclass__(cls, **options: Any) -> None:
        if "__call__" in vars(cls):
            cls.__call__ = _with_located_errors(cls.__call__)  # type: ignore[method-assign]
        super().__init_subclass__(**options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")


class Wrapper(Layer, interop.PassesForItsBody):
    """A layer that goes around another layer and has the same path, so wrapping changes no path.

    You can read the body's attributes and items through the wrapper, as in `self.linear.weight`.
    If the body is a layer from another library, `isinstance` also sees the body's class.
    Inside a layer's own methods, it sees the class of any body that a tool's edit has wrapped.

    Attributes:
        body: The layer inside.

    >>> class Negated(nn.Wrapper):
    ...     def __call__(self, x):
    ...         return -self.body(x)
    >>> edited = jt.select(model, "norm").apply(Negated)
    >>> jt.select(edited, "norm.scale").get().shape, edited.norm.eps
    ((16,), 1e-05)
    """

    wraps = "body"
    body: Callable[..., Any]

    _changes_only_weights: ClassVar[bool] = False
    """Whether this wrapper neither reads nor replaces its body's activations."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # This comes last, because a frozen dataclass refuses a class that has a `__setattr__`.
        cls.__setattr__ = interop.set_on_mutable_body  # type: ignore[method-assign]

    def _goes_with_body(self) -> bool:
        """Returns whether to remove this wrapper too, when the wrapper inside it is removed."""
        return False

    @classmethod
    def _after_removal(cls, tree: Any) -> Any:
        """Returns a tree that has lost wrappers of this class, without what only they needed."""
        return tree

    def _body_for(self, attribute: str) -> Any:
        """Returns the body to read an attribute from, with any change that this wrapper makes."""
        return self.body

    if not TYPE_CHECKING:  # or the type checker would accept any misspelt attribute

        def __getattr__(self, name: str) -> Any:
            if name == "__name__":  # a model may read the name of a function that it holds
                return self.body.__name__
            if name.startswith("_") or name == "body":
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            body = self.body if interop.changes_layer_in_place(name) else self._body_for(name)
            return getattr(body, name)

        def __getitem__(self, index: Any) -> Any:
            return self.body[index]

        def __iter__(self) -> Any:
            name = type(self).__name__
            body_name = type(self.body).__name__
            raise TypeError(
                f"Taking the layers out of {name}({body_name}) would lose the {name}. "
                f"Select the {body_name} itself, by its type."
            )


class Identity(Layer):
    """A layer that returns its input. It gives an activation a path, to capture it or to edit it.

    >>> net = nn.Sequential([lambda x: x + 1, nn.Identity(), lambda x: x * 10])
    >>> output, activations = jt.capture(net, nn.Identity)(jnp.array(2))
    >>> output.item(), activations["1"].item()
    (30, 3)
    """

    supports_kv_cache = True

    def __call__(self, x: Any) -> Any:
        return x


class Lambda(Layer):
    """A layer that applies a function. Unlike a bare function, it can be an argument of `jax.jit`.

    Attributes:
        function: The function. It has no parameters to train.

    >>> relu = nn.Lambda(jax.nn.relu)
    >>> relu, relu(jnp.array([-1.0, 2.0])).tolist()
    (Lambda(relu), [0.0, 2.0])
    """

    function: Callable[..., Any] = static()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def summary(self) -> str:
        """Returns the function's name."""
        return getattr(self.function, "__name__", "")


def as_layer(value: Any) -> Any:
    """Puts a bare function in a `Lambda`, and returns any other value as it is."""
    is_bare_function = callable(value) and jax.tree_util.all_leaves([value])
    return Lambda(value) if is_bare_function else value


class Before(Wrapper):
    """A wrapper that runs `layer` on the first argument, and passes the result to its body."""

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS

    layer: Callable[..., Any]

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self.body(self.layer(x), *args, **kwargs)


class After(Wrapper):
    """A wrapper that runs `layer` on its body's output."""

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS

    layer: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.layer(self.body(*args, **kwargs))
