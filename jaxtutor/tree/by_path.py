"""Defines `ByPath`, the dict of results that captures, sweeps, lenses and attributions return."""

from collections.abc import Iterable
from typing import Any

import jax

from jaxtutor.tree.arrays import is_tracer


class _MarkedPath(str):
    """A path that also says whether its value was a layer's input or a layer's output.

    The mark is on the key, so that it survives a dict comprehension. A marked path equals the
    plain string. An input path never equals an output path, so a merged dict keeps both, and
    `jax.jit` does not take one for the other.
    """

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _MarkedPath) and type(other) is not type(self):
            return False
        other_as_plain = str(other) if isinstance(other, str) else other
        return str(self) == other_as_plain

    def __ne__(self, other: object) -> bool:
        return not self == other


class InputPath(_MarkedPath):
    """The path of a layer whose input was captured. A patch puts its value back as the input."""

    __slots__ = ()


class OutputPath(_MarkedPath):
    """The path of a layer whose output was captured."""

    __slots__ = ()


class ByPath(dict[str, Any]):
    """A dict from paths to values, which keeps its order when it passes through JAX.

    JAX would sort a plain dict, and put `blocks.10` before `blocks.2`. A lookup ignores a path's
    mark if it has to, so `outputs[path] - inputs[path]` works.

    Attributes:
        origin: What the tool that made it knows about it, such as its axes. See surgery/results/.
        was_traced: Whether it has been through `jax.jit` or the like. Then `origin` may be that of
            an earlier argument, because JAX reuses the structure of a function's first result.
    """

    origin: Any = None
    was_traced: bool = False

    def __missing__(self, path: str) -> Any:
        if isinstance(path, _MarkedPath):
            return self[str(path)]
        raise KeyError(path)

    def __contains__(self, path: object) -> bool:
        return super().__contains__(str(path) if isinstance(path, _MarkedPath) else path)

    def get(self, path: str, default: Any = None) -> Any:
        return self[path] if path in self else default  # noqa: SIM401


class _Keys(tuple[tuple[bool, str], ...]):
    """Holds each path with whether it is an input, so that `jax.jit` traces again if that changes.

    The attributes take no part in `==`, so `jax.tree.map` can combine the results of any two tools.
    """

    origin: Any = None
    was_traced: bool = False


def _flatten(results: ByPath) -> tuple[list[tuple[Any, Any]], _Keys]:
    children = [(jax.tree_util.DictKey(path), value) for path, value in results.items()]
    keys = _Keys((isinstance(path, InputPath), path) for path in results)
    keys.origin = results.origin
    keys.was_traced = results.was_traced
    return children, keys


def _unflatten(keys: _Keys, values: Iterable[Any]) -> ByPath:
    paths = [path for _, path in keys]
    results = ByPath(zip(paths, values, strict=True))
    if keys.origin is not None:
        results.origin = keys.origin
        results.was_traced = keys.was_traced or any(map(is_tracer, results.values()))
    return results


jax.tree_util.register_pytree_with_keys(ByPath, _flatten, _unflatten)
