"""Describes the changes between two trees, and gives the arrays that each change has to show."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.protocol import ChangeData
from jaxtutor.system.plurals import counted
from jaxtutor.tree.arrays import is_array, is_prng_key, subtract
from jaxtutor.tree.changes import Change
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.pytorch import is_tensor, on_host

_MAX_LINKED_ROWS = 500


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FreezingChange(Change):
    """Stands for many `Frozen` wrappers that were all added, or all removed, for one reason."""

    members: tuple[Change, ...] = ()

    def summary(self) -> str:
        wrappers = [_changed_node(member) for member in self.members]
        arrays = [place.node for wrapper in wrappers for place in wrapper.arrays()]
        parameters = counted(sum(math.prod(array.shape) for array in arrays), "parameter")
        if wrappers[0].until_merged:
            state = "frozen by LoRA" if self.kind == "added" else "no longer frozen by LoRA"
        else:
            state = "frozen" if self.kind == "added" else "no longer frozen"
        return f"{len(wrappers):,} layers {state}, with {parameters}"


def with_freezing_merged(changes: Iterable[Change]) -> list[Change]:
    """Returns the changes with all freezing as one, at the end. One LoRA freezes every layer."""
    merged = []
    freezing: dict[tuple[str, bool], list[Change]] = defaultdict(list)
    for change in changes:
        node = _changed_node(change)
        is_of_wrapper_alone = change.kind != "changed" and change.size == 0
        if type(node) is Frozen and is_of_wrapper_alone:
            freezing[change.kind, node.until_merged].append(change)
        else:
            merged.append(change)
    for first, *others in freezing.values():
        if others:
            members = (first, *others)
            merged.append(FreezingChange(first.kind, "**@Frozen", None, None, 0, members=members))
        else:
            merged.append(first)
    return merged


def _changed_node(change: Change) -> Any:
    return change.before if change.kind == "removed" else change.after


def path_in_new_tree(change: Change) -> str:
    """Returns where a change is in the new tree. Another item may have a removed item's path."""
    return change.path if change.holder_path is None else change.holder_path


def describe_change(change: Change, outline: Outline) -> ChangeData:
    """Returns one row of the Changes tab. The outline is that of the new tree."""
    members = change.members if isinstance(change, FreezingChange) else (change,)
    rows = [outline.row_at(path_in_new_tree(member)) for member in members[:_MAX_LINKED_ROWS]]
    return {
        "path": change.path,
        "kind": change.kind,
        "text": change.summary(),
        "size": change.size,
        "sides": sides_of(change),
        "rows": list(dict.fromkeys(row.id for row in rows)),
    }


def sides_of(change: Change) -> list[str]:
    """Returns those of "difference", "before" and "after" for which a change has an array."""
    nodes = {"before": change.before, "after": change.after}
    sides = [side for side, node in nodes.items() if is_array(node) or is_tensor(node)]
    have_same_shape = len(sides) == 2 and change.largest is not None
    if have_same_shape and not is_prng_key(change.after):
        return ["difference", *sides]
    return sides


def difference(change: Change) -> np.ndarray:
    """Returns `after - before`, in float32 or in a wider type."""
    before = on_host(change.before)
    after = on_host(change.after)
    # NumPy gives the kind "V" to JAX's narrow types, such as bfloat16, and can't promote them.
    native_dtypes = [array.dtype for array in (before, after) if array.dtype.kind != "V"]
    dtype = np.result_type(np.float32, *native_dtypes)
    if dtype == np.float64:
        return subtract(after, before)
    return after.astype(dtype) - before.astype(dtype)
