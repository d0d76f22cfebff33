"""The mapping that captures, sweeps, lenses and attributions come in."""

from typing import Any

import jax


class InputPath(str):
    """The path of a layer whose input was captured, and not its output.

    It equals the plain path. The mark is on the key so that it survives a dict comprehension, and
    `jt.patch` and `jt.sweep` put the value back where it came from.
    """

    __slots__ = ()


class ByPath(dict[str, Any]):
    """A dict that keeps its order through JAX, which would sort `blocks.10` before `blocks.2`."""


# Each key goes with its type, so that `jax.jit` tells captured inputs from captured outputs.
_Keys = tuple[tuple[type[str], str], ...]


def _flatten(results: ByPath) -> tuple[list[tuple[Any, Any]], _Keys]:
    children = [(jax.tree_util.DictKey(path), value) for path, value in results.items()]
    return children, tuple((type(path), path) for path in results)


def _unflatten(keys: _Keys, values: Any) -> ByPath:
    return ByPath(zip((path for _, path in keys), values, strict=True))


jax.tree_util.register_pytree_with_keys(ByPath, _flatten, _unflatten)
