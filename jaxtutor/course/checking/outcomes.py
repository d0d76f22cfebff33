"""Describes what an answer did, in a form that can go to another process or into a file."""

import base64
import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree.arrays import is_prng_key, is_tracer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.shapes import shape_text

MOST_NUMBERS = 4_000_000
"""The size of the largest array that is kept. A larger one never matches anything."""

_MEMORY_ADDRESS = re.compile(r" at 0x\w+")


@dataclasses.dataclass(frozen=True)
class ReturnedLeaf:
    """One leaf of a pytree that an answer returned. Handouts store these fields by name.

    Attributes:
        path: Where the leaf is in the tree. It is empty if the leaf is the whole result.
        kind: The leaf's type as a message names it, such as "f32[3, 5]" or "str".
        content: Its numbers or its text. It is None if the leaf can't be compared.
        is_jax: Whether it was a JAX array.
        is_key: Whether it was a PRNG key. If so, `content` has the key's integers.
    """

    path: str
    kind: str
    content: np.ndarray | str | None = None
    is_jax: bool = False
    is_key: bool = False


@dataclasses.dataclass(frozen=True)
class Returned:
    """A pytree that an answer returned.

    Attributes:
        kind: The type of the whole tree, as a message names it.
        structure: The tree's structure, as text.
        leaves: Its leaves, in order.
        original: The tree itself. After `decode`, it is only the leaves' contents, by their paths.
    """

    kind: str
    structure: str
    leaves: list[ReturnedLeaf]
    original: Any = None


@dataclasses.dataclass(frozen=True)
class Raised:
    """An error that an answer raised.

    Attributes:
        fingerprint: Text that is the same for two answers that fail in the same way.
        text: The description that the learner is shown.
        starter_advice: What to do next, if the error came from a starter that is not filled in.
    """

    fingerprint: str
    text: str
    starter_advice: str | None = None


Outcome = Returned | Raised | bool | str | None
"""The reply to a question about an answer. `Topic` says which type each question gets."""


def has_numbers(leaf: object) -> bool:
    """Returns whether a leaf holds numbers to read. A key, a tracer and a bare shape do not."""
    if isinstance(leaf, jax.Array):
        return not (is_prng_key(leaf) or is_tracer(leaf) or leaf.is_deleted())
    if isinstance(leaf, np.ndarray | np.generic):
        # The second test accepts the types that JAX adds to NumPy, such as bfloat16.
        return leaf.dtype.kind in "biufc" or jax.dtypes.issubdtype(leaf.dtype, np.number)
    if isinstance(leaf, int):
        return abs(leaf) < 2**63  # NumPy can't hold a larger one
    return isinstance(leaf, float | complex)


def flatten(tree: Any) -> Returned:
    """Returns the outcome of an answer that returned this pytree."""
    tree = _with_plain_dicts(tree)
    # An answer may return several results as a list or as a tuple.
    comparable_tree = tuple(tree) if type(tree) is list else tree
    leaves_with_paths, structure = jax.tree.flatten_with_path(comparable_tree)
    return Returned(
        kind=shape_text(tree),
        structure=_MEMORY_ADDRESS.sub("", str(structure)),
        leaves=[
            _describe_leaf(jax.tree_util.keystr(path), leaf) for path, leaf in leaves_with_paths
        ],
        original=tree,
    )


def _with_plain_dicts(tree: Any) -> Any:
    """Turns each `ByPath` into a dict, so that a dict is as right as the result of `jt.capture`."""

    def is_by_path(node: object) -> bool:
        return isinstance(node, ByPath)

    if not any(is_by_path(node) for node in jax.tree.leaves(tree, is_leaf=is_by_path)):
        return tree
    return jax.tree.map(
        lambda node: dict(node) if is_by_path(node) else node, tree, is_leaf=is_by_path
    )


def _describe_leaf(path: str, leaf: Any) -> ReturnedLeaf:
    if is_tracer(leaf):
        return ReturnedLeaf(path, "a tracer that has leaked out of a transformation")
    kind = shape_text(leaf)
    is_key = is_prng_key(leaf) and isinstance(leaf, jax.Array)
    if is_key:
        leaf = jax.random.key_data(leaf)
    if has_numbers(leaf) and np.size(leaf) <= MOST_NUMBERS:
        return ReturnedLeaf(path, kind, np.array(leaf), isinstance(leaf, jax.Array), is_key)
    return ReturnedLeaf(path, kind, leaf if isinstance(leaf, str) else None)


def encode(outcome: Outcome) -> Any:
    """Returns an outcome as a JSON value. Handouts store these, so their keys must not change."""
    match outcome:
        case Returned(kind, structure, leaves):
            encoded_leaves = [_encode_leaf(leaf) for leaf in leaves]
            return {"kind": kind, "structure": structure, "leaves": encoded_leaves}
        case Raised(fingerprint, text, starter_advice):
            return {"mark": fingerprint, "text": text, "unwritten": starter_advice}
    return outcome


def decode(data: Any) -> Outcome:
    """Returns the outcome that `encode` turned into this JSON value."""
    match data:
        case {"kind": kind, "structure": structure, "leaves": encoded_leaves}:
            leaves = [_decode_leaf(fields) for fields in encoded_leaves]
            contents = {leaf.path: leaf.content for leaf in leaves}
            # If the whole result is one leaf, then that leaf's path is empty.
            return Returned(kind, structure, leaves, original=contents.get("", contents))
        case dict():
            return Raised(data["mark"], data["text"], data.get("unwritten"))
    return data


def _encode_leaf(leaf: ReturnedLeaf) -> dict[str, object]:
    fields = dict(vars(leaf))
    if isinstance(leaf.content, np.ndarray):
        array = leaf.content
        bytes_as_text = base64.b64encode(array.tobytes()).decode()
        fields["content"] = [array.dtype.name, array.shape, bytes_as_text]
    return fields


def _decode_leaf(fields: dict[str, Any]) -> ReturnedLeaf:
    leaf = ReturnedLeaf(**fields)
    match fields["content"]:
        case [dtype, shape, bytes_as_text]:
            array = np.frombuffer(base64.b64decode(bytes_as_text), jnp.dtype(dtype))
            return dataclasses.replace(leaf, content=array.reshape(shape))
    return leaf
