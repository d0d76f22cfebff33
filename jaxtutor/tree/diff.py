"""Compares two pytrees, path by path."""

import dataclasses
import functools
import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.interop.pytorch import TensorType, contents, is_tensor, is_torch_module, on_host
from jaxtutor.tree.interop.variables import leaf_variable_classes
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import shape_text, type_text
from jaxtutor.tree.walk import Place, flatten_one_level, type_name

Pair = tuple[Place | None, Place | None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Change:
    """One node that was added, removed or changed.

    >>> [change] = jt.diff({"w": jnp.ones(4)}, {"w": jnp.ones(4).at[0].set(2)})
    >>> change.kind, change.path, change.size, change.largest, change.relative
    ('changed', 'w', 1, 1.0, 0.5)
    """

    kind: Literal["added", "removed", "changed"]
    path: str
    before: Any
    after: Any
    size: int
    """How many array elements were added, were removed, or differ."""
    largest: float | None = None
    """For numbers, and arrays of one shape: the largest absolute difference."""
    relative: float | None = None
    """For the same: the norm of the difference, over the norm of `before`."""

    def summary(self) -> str:
        """The change in a few words, without its path."""
        if self.kind != "changed":
            node = self.after if self.kind == "added" else self.before
            return _describe(node) + f", {self.size:,} values" * bool(self.size)
        before, after = _describe(self.before), _describe(self.after)
        if self.largest is None or before != after:
            return f"{before} → {after}"
        share = f" ({self.relative:.2%} of its norm)" * math.isfinite(self.relative or 0)
        return f"{self.size:,} of {before} differ, by up to {self.largest:.3g}{share}"

    def __repr__(self) -> str:
        sign = {"added": "+", "removed": "-", "changed": "~"}[self.kind]
        return f"{sign} {self.path or 'the root'}: {self.summary()}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """The changes from the tree `before` to the tree `after`. It is false if there are none.

    `added`, `removed` and `changed` map paths to changes, and a loop over it gives them all.

    >>> changes = jt.diff(model, jt.ablate_heads(model, [(0, 1)]))
    >>> [*changes.added], len(changes)
    (['blocks.0.attention.heads@Ablate'], 1)
    """

    added: dict[str, Change]
    removed: dict[str, Change]
    changed: dict[str, Change]
    before: Any = None
    after: Any = None

    def __iter__(self) -> Iterator[Change]:
        return iter([*self.added.values(), *self.removed.values(), *self.changed.values()])

    def __len__(self) -> int:
        return len(self.added) + len(self.removed) + len(self.changed)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "No differences."


def diff(before: Any, after: Any) -> Diff:
    """What was added, removed and changed, static fields included. NaN equals NaN.

    A new wrapper counts as one addition, and its body is still compared.

    >>> jt.diff({"w": jnp.ones(4), "b": 0}, {"w": jnp.ones(4).at[0].set(2), "c": jnp.ones(2)})
    + c: f32[2], 2 values
    - b: 0
    ~ w: 1 of f32[4] differ, by up to 1 (50.00% of its norm)
    """
    changes = _changes_in([(Place(before), Place(after))])
    added, removed, changed = (
        {it.path: it for it in changes if it.kind == kind}
        for kind in ("added", "removed", "changed")
    )
    return Diff(added, removed, changed, before, after)


def _changes_in(pairs: list[Pair]) -> list[Change]:
    """Every change at or below some pairs of places, of which either may be missing."""
    changes: list[Change] = []
    stack = pairs[::-1]
    while stack:
        old, new = stack.pop()
        if old is not None and new is not None and old.node is new.node:
            continue
        if new is not None and (old is None or old.node is None):
            changes.append(Change("added", new.path, None, new.node, _size(new)))
        elif old is not None and (new is None or new.node is None):
            changes.append(Change("removed", old.path, old.node, None, _size(old)))
        elif old is not None and new is not None:
            stack.extend(reversed(_compare_chains(old, new, changes)))
    return changes


def _compare_chains(old: Place, new: Place, changes: list[Change]) -> list[Pair]:
    """Notes how two nodes and their wrappers differ, and returns the pairs below them."""
    *old_wrappers, old_core = old.chain()
    *new_wrappers, new_core = new.chain()
    partners = _paired(old_wrappers, new_wrappers)
    kept_in_old_order = [partners[wrapper] for wrapper in old_wrappers if wrapper in partners]
    if kept_in_old_order != [wrapper for wrapper in new_wrappers if wrapper in kept_in_old_order]:
        old_tags = tuple(wrapper.tag for wrapper in old_wrappers)
        new_tags = tuple(wrapper.tag for wrapper in new_wrappers)
        changes.append(Change("changed", new.path, old_tags, new_tags, 0))
    below = []
    for wrapper in old_wrappers:
        if wrapper in partners:
            below += _compare(wrapper, partners[wrapper], changes)
        else:
            size = _own_size(wrapper)
            changes.append(Change("removed", wrapper.typed_path, wrapper.node, None, size))
    for wrapper in new_wrappers:
        if wrapper not in kept_in_old_order:
            size = _own_size(wrapper)
            changes.append(Change("added", wrapper.typed_path, None, wrapper.node, size))
    return below + _compare(old_core, new_core, changes)


def _paired(olds: list[Place], news: list[Place]) -> dict[Place, Place]:
    """Each old wrapper that is still there, with the new one that it became.

    Among several of one type, the unchanged ones pair up first. The rest pair up from the inside,
    since an edit adds its wrapper on the outside.
    """
    partners: dict[Place, Place] = {}
    for must_be_unchanged in (True, False):
        for old in reversed(olds):
            free = [new for new in reversed(news) if new not in partners.values()]
            alike = [new for new in free if type_name(new.node) == type_name(old.node)]
            if must_be_unchanged:
                alike = [new for new in alike if _is_unchanged_wrapper(old, new)]
            if alike and old not in partners:
                partners[old] = alike[0]
    return partners


def _is_unchanged_wrapper(old: Place, new: Place) -> bool:
    changes: list[Change] = []
    own_fields = _compare(old, new, changes)
    return not (changes or _changes_in(own_fields))


def _own_size(wrapper: Place) -> int:
    return sum(_size(child) for child in wrapper.children() if not child.is_wrapped)


def _compare(old: Place, new: Place, changes: list[Change]) -> list[Pair]:
    before, after = old.node, new.node
    if _is_numeric(before) and _is_numeric(after):
        changes += _compare_numbers(new.path, before, after)
        return []
    ours, theirs = (
        {at.step: at for at in _parts(side) if not at.is_wrapped} for side in (old, new)
    )
    is_same_kind = type(before) is type(after) or _are_plain_dicts(before, after)
    if not is_same_kind:
        same = False
    elif isinstance(before, jax.ShapeDtypeStruct):
        same = shape_text(before) == shape_text(after)
    elif isinstance(before, OrderedDict):
        same = [key for key in before if key in after] == [key for key in after if key in before]
    elif is_torch_module(before):
        same = before.extra_repr() == after.extra_repr()
    elif isinstance(before, leaf_variable_classes()):
        same = before.label == after.label
    elif _is_only_its_parts(before):
        same = True
    elif isinstance(before, np.ndarray):  # of text or objects
        same = np.array_equal(before, after)
    elif jax.tree_util.all_leaves([before]):
        same = bool(np.all(before == after))
    else:  # another library's node, whose static data we can compare but not name
        same = (
            ours.keys() != theirs.keys()
            or flatten_one_level(before)[1] == flatten_one_level(after)[1]
        )
    if not same:
        changes.append(Change("changed", new.path, before, after, max(_size(old), _size(new))))
        if not is_same_kind:
            return []
    return [(ours.get(step), theirs.get(step)) for step in ours | theirs]


def _parts(place: Place) -> list[Place]:
    if is_torch_module(place.node):
        return place.below(list(contents(place.node)), itertools.count())
    if type(place.node) is functools.partial:
        parts = [(name, getattr(place.node, name)) for name in ("func", "args", "keywords")]
        return place.below(parts, itertools.count())
    return place.children() + place.settings()


def _is_only_its_parts(node: Any) -> bool:
    is_container = isinstance(node, dict | list | tuple) or type(node) is functools.partial
    return is_container or dataclasses.is_dataclass(type(node))


def _are_plain_dicts(*nodes: Any) -> bool:
    return all(type(node) in (dict, ByPath) for node in nodes)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUMm"
    return (
        isinstance(value, jax.Array | float)
        or is_tensor(value)
        or (isinstance(value, int) and abs(value) < 2**63)
    )


def _compare_numbers(path: str, before: Any, after: Any) -> list[Change]:
    x, y = _on_host(before), _on_host(after)
    if x.shape != y.shape:
        return [Change("changed", path, before, after, max(x.size, y.size))]
    differs = (x != y) & ((x == x) | (y == y))
    if not differs.any() and _describe(before) == _describe(after):
        return []
    wide = np.complex128 if "c" in x.dtype.kind + y.dtype.kind else np.float64
    with np.errstate(all="ignore"):
        gaps = np.abs(x[differs].astype(wide) - y[differs].astype(wide))
        relative = np.linalg.norm(gaps) / np.linalg.norm(x.astype(wide)) if gaps.size else 0
    return [
        Change(
            "changed", path, before, after, gaps.size, float(gaps.max(initial=0)), float(relative)
        )
    ]


def _on_host(value: Any) -> np.ndarray:
    is_key = is_array(value) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    return on_host(jax.random.key_data(value) if is_key else value)


def _size(place: Place) -> int:
    return sum(math.prod(at.node.shape) for at in place.walk() if is_array(at.node))


def _describe(node: Any) -> str:
    if is_array(node):
        return shape_text(node)
    if is_tensor(node):
        return type_text(*TensorType.of(node))
    is_plain = isinstance(node, Node | str | int | float) or (
        type(node) is tuple and not _size(Place(node))
    )
    return repr(node) if is_plain else getattr(node, "__name__", type_name(node))
