"""Remembers which masks are plain causal masks, because a fused kernel has a faster way for those.

Under `jit`, a mask's values can't be read. But a JAX array never changes, so it is enough to know
that this very array was made as a causal mask. Any edit of a mask makes another array.
"""

import weakref

import jax.numpy as jnp
from jaxtyping import Array, Bool

_causal_masks_by_id: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def causal_mask(length: int) -> Bool[Array, "query key"]:
    """Returns a mask that lets each position see itself and all earlier ones."""
    mask = jnp.tri(length, dtype=bool)
    remember_as_causal(mask)
    return mask


def remember_as_causal(mask: Bool[Array, "query key"]) -> None:
    """Records that a mask lets each position see itself and all earlier ones, and nothing else."""
    _causal_masks_by_id[id(mask)] = mask


def is_known_as_causal(mask: Bool[Array, "*batch query key"]) -> bool:
    """Returns whether this very array was given to `remember_as_causal`."""
    return _causal_masks_by_id.get(id(mask)) is mask
