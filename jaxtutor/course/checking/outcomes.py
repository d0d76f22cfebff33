"""What an answer did, in a form that can be compared in another process or kept in a file."""

import base64
import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.shapes import shape_text

MOST_NUMBERS = 4_000_000
"""Of a larger array only the shape is kept, so it matches nothing."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    path: str
    kind: str  # as a message names it, such as "f32[3, 5]" or "str"
    content: np.ndarray | str | None = None  # None if it is nothing that can be compared
    is_jax: bool = False
    is_key: bool = False


@dataclasses.dataclass(frozen=True)
class Returned:
    """A pytree that was returned."""

    kind: str
    structure: str
    leaves: list[Leaf]
    original: Any = None  # the tree itself, or once it has travelled, its leaves by path


@dataclasses.dataclass(frozen=True)
class Failure:
    """An exception that was raised."""

    mark: str  # the same for two answers that fail in the same way
    text: str
    unwritten: str | None = None  # advice, if it came from a starter


Outcome = Returned | Failure | bool | str | None


def _is_key(leaf: Any) -> bool:
    return is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def has_numbers(leaf: Any) -> bool:
    """Unlike a key, a tracer, or a shape without values."""
    if isinstance(leaf, jax.Array):
        return not (_is_key(leaf) or isinstance(leaf, jax.core.Tracer) or leaf.is_deleted())
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc" or jax.dtypes.issubdtype(leaf.dtype, np.number)
    return isinstance(leaf, float | complex) or isinstance(leaf, int) and abs(leaf) < 2**63


def _leaf(path: str, leaf: Any) -> Leaf:
    if isinstance(leaf, jax.core.Tracer):
        return Leaf(path, "a tracer that has leaked out of a transformation")
    kind, is_key = shape_text(leaf), _is_key(leaf) and isinstance(leaf, jax.Array)
    if is_key:
        leaf = jax.random.key_data(leaf)
    if has_numbers(leaf) and np.size(leaf) <= MOST_NUMBERS:
        return Leaf(path, kind, np.array(leaf), isinstance(leaf, jax.Array), is_key)
    return Leaf(path, kind, leaf if isinstance(leaf, str) else None)


def _is_by_path(node: Any) -> bool:
    return isinstance(node, ByPath)


def flatten(tree: Any) -> Returned:
    # A dict of the same activations is as right as what `jt.capture` gives.
    if any(map(_is_by_path, jax.tree.leaves(tree, is_leaf=_is_by_path))):
        tree = jax.tree.map(
            lambda it: dict(it) if _is_by_path(it) else it, tree, is_leaf=_is_by_path
        )
    # Several results may come back as a list or as a tuple.
    leaves, structure = jax.tree.flatten_with_path(tuple(tree) if type(tree) is list else tree)
    return Returned(
        shape_text(tree),
        re.sub(r" at 0x\w+", "", str(structure)),
        [_leaf(jax.tree_util.keystr(path), leaf) for path, leaf in leaves],
        tree,
    )


def encode(outcome: Outcome) -> Any:
    """As JSON."""

    def of_leaf(leaf: Leaf) -> dict[str, Any]:
        if not isinstance(array := leaf.content, np.ndarray):
            return vars(leaf)
        data = base64.b64encode(array.tobytes()).decode()
        return vars(leaf) | {"content": [array.dtype.name, array.shape, data]}

    if isinstance(outcome, Returned):
        leaves = [*map(of_leaf, outcome.leaves)]
        return {"kind": outcome.kind, "structure": outcome.structure, "leaves": leaves}
    return vars(outcome) if isinstance(outcome, Failure) else outcome


def decode(data: Any) -> Outcome:
    def to_leaf(fields: dict[str, Any]) -> Leaf:
        match fields["content"]:
            case [dtype, shape, text]:
                array = np.frombuffer(base64.b64decode(text), jnp.dtype(dtype)).reshape(shape)
                return dataclasses.replace(Leaf(**fields), content=array)
        return Leaf(**fields)

    match data:
        case {"kind": kind, "structure": structure, "leaves": encoded}:
            leaves = [*map(to_leaf, encoded)]
            by_path = {leaf.path: leaf.content for leaf in leaves}
            return Returned(kind, structure, leaves, by_path.get("", by_path))
        case dict():
            return Failure(**data)
    return data
