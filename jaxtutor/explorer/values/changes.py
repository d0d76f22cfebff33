"""Describes the changes between two trees, and gives the arrays that each change has to show."""

import numpy as np

from jaxtutor.explorer.protocol import ChangeData
from jaxtutor.tree.arrays import is_array, is_prng_key
from jaxtutor.tree.changes import Change
from jaxtutor.tree.interop.pytorch import is_tensor, on_host


def describe_change(change: Change) -> ChangeData:
    """Returns one row of the Changes tab."""
    return {
        "path": change.path,
        "kind": change.kind,
        "text": change.summary(),
        "size": change.size,
        "sides": sides_of(change),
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
    return after.astype(dtype) - before.astype(dtype)
