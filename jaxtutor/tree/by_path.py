"""The mapping that captures, sweeps, lenses and attributions come in."""

from typing import Any

import jax


class _MarkedPath(str):
    """A path that says which side of its layer was captured. It equals the plain path.

    The mark is on the key so that it survives a dict comprehension. The two sides are unequal, so
    that neither a merged dict nor `jax.jit` takes one for the other.
    """

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        is_other_side = isinstance(other, _MarkedPath) and type(other) is not type(self)
        return not is_other_side and str(self) == (str(other) if isinstance(other, str) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class InputPath(_MarkedPath):
    """`jt.patch` and `jt.sweep` put its value back as the layer's input."""

    __slots__ = ()


class OutputPath(_MarkedPath):
    __slots__ = ()


class ByPath(dict[str, Any]):
    """A dict that keeps its order through JAX, which would sort `blocks.10` before `blocks.2`.

    A path of either side finds its layer's value, as in `outputs[path] - inputs[path]`.
    """

    def __missing__(self, path: str) -> Any:
        if isinstance(path, _MarkedPath):
            return self[str(path)]
        raise KeyError(path)

    def __contains__(self, path: object) -> bool:
        return super().__contains__(str(path) if isinstance(path, _MarkedPath) else path)

    def get(self, path: str, default: Any = None) -> Any:
        return self[path] if path in self else default  # noqa: SIM401


# Each key goes with its side, so that `jax.jit` tells captured inputs from anything else.
_Keys = tuple[tuple[bool, str], ...]


def _flatten(results: ByPath) -> tuple[list[tuple[Any, Any]], _Keys]:
    children = [(jax.tree_util.DictKey(path), value) for path, value in results.items()]
    return children, tuple((isinstance(path, InputPath), path) for path in results)


def _unflatten(keys: _Keys, values: Any) -> ByPath:
    return ByPath(zip((path for _, path in keys), values, strict=True))


jax.tree_util.register_pytree_with_keys(ByPath, _flatten, _unflatten)
