"""Defines arrays whose axes have names, for code in which axis numbers are too easy to mix up.

>>> from jaxtutor.nn import named
>>> x = named.wrap(jnp.ones((4, 3)), "head", "seq")
>>> x.sum("head") * x[{"head": 2}]
NamedArray(f32[seq 3])
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.node import Node, static
from jaxtutor.tree.partition import partition
from jaxtutor.tree.shapes import shape_text

__all__ = ["NamedArray", "dot", "nmap", "wrap"]


def _operator(function: Any, swap: bool = False) -> Any:
    """Returns a method such as `__add__`, or with `swap` a method such as `__radd__`."""

    def method(self: "NamedArray", *others: Any) -> "NamedArray":
        for other in others:
            if not _is_named(other) and np.ndim(other) > len(self.positional_shape):
                raise ValueError(f"{shape_text(other)} has no names to match with {self}. Wrap it.")
        operands = (*others, self) if swap else (self, *others)
        return nmap(function)(*operands)

    return method


def _reduction(function: Any) -> Any:
    """Returns a method such as `sum`, which takes the names of the axes to reduce."""

    def method(self: "NamedArray", *names: str) -> "NamedArray":
        names = names or self.names
        if len(names) != 1 and function in (jnp.argmax, jnp.argmin):
            raise ValueError(f"{function.__name__} takes one name, not {names}.")
        first_axes = 0 if len(names) == 1 else tuple(range(len(names)))
        return nmap(lambda x: function(x, axis=first_axes))(self.untag(*names))

    method.__name__ = function.__name__
    method.__qualname__ = f"NamedArray.{function.__name__}"
    method.__doc__ = f"Applies `jnp.{function.__name__}` over the given axes, or all named ones."
    return method


class NamedArray(Node):
    """An array in which the last axes have names. Make one with `wrap`.

    The axes before those are called positional. `vmap` and `scan` work along the first of them.

    Attributes:
        data: The plain array.
        names: The names, which are kept sorted. So two arrays with the same names have the same
            pytree structure.
        lengths: The sizes of the named axes. They are set for you, to detect a `vmap` over one.

    >>> x = nn.named.wrap(jnp.arange(6).reshape(2, 3), "head", "seq")
    >>> x.sum("head").unwrap("seq").tolist(), x[{"seq": 0}].unwrap("head").tolist()
    ([3, 5, 7], [0, 3])
    """

    data: Any
    names: tuple[str, ...] = static()
    lengths: tuple[int, ...] = static(default=(), repr=False)

    def __post_init__(self) -> None:
        positional_count = self.data.ndim - len(self.names)
        object.__setattr__(self, "lengths", self.data.shape[positional_count:])

    @property
    def positional_shape(self) -> tuple[int, ...]:
        """The sizes of the axes that have no name."""
        if self.names and self.data.shape[-len(self.names) :] != self.lengths:
            raise ValueError(
                f"An array named {self.names}, of sizes {self.lengths}, became "
                f"{shape_text(self.data)}. Untag an axis to scan or vmap over, and keep it first."
            )
        return self.data.shape[: self.data.ndim - len(self.names)]

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each named axis."""
        named_shape = self.data.shape[len(self.positional_shape) :]
        return dict(zip(self.names, named_shape, strict=True))

    @property
    def dtype(self) -> Any:
        """The dtype of the plain array."""
        return self.data.dtype

    def tag(self, *names: str) -> "NamedArray":
        """Returns the array with these names, in order, on all of its positional axes."""
        if len(names) != len(self.positional_shape):
            raise ValueError(f"{self} has {len(self.positional_shape)} axes to name, not {names}.")
        return _with_sorted_names(self.data, names + self.names)

    def untag(self, *names: str) -> "NamedArray":
        """Returns the array with these named axes as its first positional axes, in this order."""
        self._check_names(names)
        axes = [len(self.positional_shape) + self.names.index(name) for name in names]
        other_names = tuple(name for name in self.names if name not in names)
        return NamedArray(jnp.moveaxis(self.data, axes, range(len(names))), other_names)

    def unwrap(self, *names: str) -> jax.Array:
        """Returns the plain array, with its axes in this order. You must give every name."""
        plain = self.untag(*names)
        if plain.names:
            raise ValueError(f"To unwrap {self}, also give the order of {plain.names}.")
        return plain.data

    def rename(self, **new_names: str) -> "NamedArray":
        """Returns the array with new names for some axes, as in `x.rename(query="key")`."""
        self._check_names(new_names)
        names = tuple(new_names.get(name, name) for name in self.names)
        return _with_sorted_names(self.data, names)

    def __getitem__(self, index: Mapping[str, Any]) -> "NamedArray":
        """Indexes by `{name: index}`. An integer drops the axis, and a slice keeps it.

        A named array of integers gathers along the axis.
        """
        names, indices = self._plain_indices(index)
        return _with_sorted_names(self.data[(..., *indices)], names)

    @property
    def at(self) -> "_Updater":
        """Updates a part by name, as in `x.at[{"head": 2}].set(row)`. There is also `.add`."""
        return _Updater(self)

    def _plain_indices(self, index: Mapping[str, Any]) -> tuple[tuple[str, ...], list[jax.Array]]:
        """Returns the names that the result has, and an array of indices for each named axis."""
        if not isinstance(index, Mapping):
            raise TypeError(f"Index {self} by name, as in x[{{'seq': 0}}], not by {index!r}.")
        self._check_names(index)
        indices = []
        for name, size in self.sizes.items():
            indices.append(_as_named_indices(index.get(name, slice(None)), name, size))
        names = tuple(sorted(_common_sizes(indices)))
        return names, [_with_axis_for_each(names, array) for array in indices]

    def _check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                raise ValueError(f"{self} has no axis named {name!r}.")

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"data": self.names}

    def summary(self) -> str:
        return shape_text(self.data, self.names)

    def __bool__(self) -> bool:
        return bool(self.unwrap())

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.asarray(self.unwrap(), *args, **kwargs)

    __array_ufunc__ = None  # so NumPy leaves `numpy_array + named` to `__radd__`

    sum, mean, var, std = map(_reduction, (jnp.sum, jnp.mean, jnp.var, jnp.std))
    max, min, argmax, argmin = map(_reduction, (jnp.max, jnp.min, jnp.argmax, jnp.argmin))
    any, all = map(_reduction, (jnp.any, jnp.all))

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swap=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swap=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swap=True)
    __truediv__ = _operator(operator.truediv)
    __rtruediv__ = _operator(operator.truediv, swap=True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, swap=True)
    __floordiv__, __mod__ = _operator(operator.floordiv), _operator(operator.mod)
    __and__, __or__ = _operator(operator.and_), _operator(operator.or_)
    __neg__, __abs__, __invert__ = map(_operator, (operator.neg, operator.abs, operator.invert))
    __lt__, __le__, __eq__ = map(_operator, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_operator, (operator.gt, operator.ge, operator.ne))


class _Updater:
    """The object that `NamedArray.at` returns. It remembers the index until `set` or `add`."""

    def __init__(self, array: NamedArray, index: Any = None) -> None:
        self.array = array
        self.index = index

    def __getitem__(self, index: Mapping[str, Any]) -> "_Updater":
        return _Updater(self.array, index)

    def set(self, value: Any) -> NamedArray:
        return self._update("set", value)

    def add(self, value: Any) -> NamedArray:
        return self._update("add", value)

    def _update(self, method: str, value: Any) -> NamedArray:
        names, indices = self.array._plain_indices(self.index)
        part = self.array[self.index]
        if not _is_named(value):  # a plain vector can be matched only if the part has one axis
            value = wrap(value, *names) if np.ndim(value) == len(names) == 1 else wrap(value)
        has_extra_axes = len(value.positional_shape) > len(part.positional_shape)
        named_axes_fit = value.sizes.items() <= part.sizes.items()
        if has_extra_axes or not named_axes_fit:
            raise ValueError(f"The part to update is {part}, but the value is {value}.")
        update = getattr(self.array.data.at[(..., *indices)], method)
        return NamedArray(update(_with_axis_for_each(names, value)), self.array.names)


def wrap(array: Any, *names: str) -> NamedArray:
    """Makes a named array from a plain one.

    Args:
        array: The plain array.
        *names: A name for every axis. If you give none, all axes stay positional.

    Returns:
        The named array.

    >>> nn.named.wrap(jnp.zeros((4, 3)), "head", "seq").sizes
    {'head': 4, 'seq': 3}
    """
    plain = NamedArray(jnp.asarray(array), ())
    return plain.tag(*names) if names else plain


def nmap(function: Callable[..., Any], *, outer: bool = False) -> Callable[..., Any]:
    """Makes a function of plain arrays work on named arrays, as `jax.vmap` does for one axis.

    Args:
        function: The function. It sees only the positional axes, and is mapped over the named ones.
        outer: By default, one argument must have all the names, so a misspelt name is an error.
            With True, the arguments may have different names, and give an outer product.

    Returns:
        A function that takes named arrays, and returns named arrays.

    >>> x = nn.named.wrap(jnp.zeros((4, 2)), "head", "key")
    >>> nn.named.nmap(jax.nn.softmax)(x.untag("key")).tag("key")[{"head": 0}].unwrap("key").tolist()
    [0.5, 0.5]
    """

    @functools.wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        arrays, skeleton = partition((args, kwargs), _is_named, is_leaf=_is_named)
        names = tuple(sorted(_common_sizes(arrays)))
        if not outer and names and all(array.names != names for array in arrays):
            raise ValueError(
                f"None of {', '.join(map(repr, arrays))} has all the names. If you mean an outer "
                "product, use nmap(function, outer=True)."
            )

        def on_plain_arrays(*plain_arrays: jax.Array) -> Any:
            args, kwargs = skeleton.combine(plain_arrays)
            result = function(*args, **kwargs)
            if any(map(_is_named, jax.tree.leaves(result, _is_named))):
                raise TypeError("nmap's function made a named array. Pass it in as an argument.")
            return result

        vmapped: Callable[..., Any] = on_plain_arrays
        for name in names:  # the vmap for the last name is outermost, and takes the last axis
            in_axes = tuple(-1 if name in array.names else None for array in arrays)
            vmapped = jax.vmap(vmapped, in_axes, out_axes=-1)
        result = vmapped(*(array.data for array in arrays))
        return jax.tree.map(lambda leaf: NamedArray(jnp.asarray(leaf), names), result)

    return mapped


def dot(a: NamedArray, b: NamedArray, *names: str) -> NamedArray:
    """Multiplies two arrays, and sums over some axes.

    Args:
        a: An array in which every axis has a name.
        b: Another such array.
        *names: The axes to sum over. Any other axis that both arrays have is matched by its name.

    Returns:
        An array that has all the axes that were not summed over.

    >>> q = nn.named.wrap(jnp.ones((5, 8)), "query", "dim")
    >>> nn.named.dot(q, q.rename(query="key"), "dim")
    NamedArray(f32[key 5, query 5])
    """
    if not names or a.positional_shape or b.positional_shape:
        raise ValueError(f"dot takes two fully named arrays and the names to sum, not {a}, {b}.")
    _common_sizes([a, b])  # which checks that the sizes agree
    contract = functools.partial(jnp.tensordot, axes=len(names))
    return nmap(contract, outer=True)(a.untag(*names), b.untag(*names))


def _is_named(value: object) -> bool:
    return isinstance(value, NamedArray)


def _common_sizes(arrays: Iterable[NamedArray]) -> dict[str, int]:
    """Returns the size of every named axis in some arrays, or raises an error if two disagree."""
    sizes: dict[str, int] = {}
    for array in arrays:
        for name, size in array.sizes.items():
            if sizes.setdefault(name, size) != size:
                raise ValueError(f"{name!r} has size {sizes[name]}, but {size} in {array}.")
    return sizes


def _with_sorted_names(data: jax.Array, names: tuple[str, ...]) -> NamedArray:
    """Names the last axes of an array, and moves them into alphabetical order."""
    if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"Axis names must be different strings, not {names}.")
    sorted_names = tuple(sorted(names))
    last_axes = range(-len(names), 0)
    old_axes = [last_axes[names.index(name)] for name in sorted_names]
    return NamedArray(jnp.moveaxis(data, old_axes, last_axes), sorted_names)


def _with_axis_for_each(sorted_names: tuple[str, ...], array: NamedArray) -> jax.Array:
    """Returns the plain array, with a new axis of size 1 for each of the names that it lacks."""
    named_shape = tuple(array.sizes.get(name, 1) for name in sorted_names)
    return array.data.reshape(array.positional_shape + named_shape)


def _as_named_indices(index: Any, name: str, size: int) -> NamedArray:
    """Converts an index for one axis to a named array of integers, and checks it."""
    if isinstance(index, slice):
        return wrap(jnp.arange(size)[index], name)
    named = index if _is_named(index) else wrap(index)
    if named.positional_shape or not jnp.issubdtype(named.dtype, jnp.integer):
        raise ValueError(f"Index {name!r} by an integer, a slice or named integers, not {named}.")
    given = index.data if _is_named(index) else index
    if not is_tracer(given):
        numbers = np.asarray(given)
        outside = numbers[(numbers < -size) | (numbers >= size)]
        if outside.size:
            raise IndexError(f"Index {outside[0]} is outside {name!r}, of size {size}.")
    return named
