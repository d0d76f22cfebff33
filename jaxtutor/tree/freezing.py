"""Counts a tree's parameters, and freezes some of them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import jax

from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Address, Place


def trainable_parameters(tree: Any) -> list[Place]:
    root = Place(tree)
    frozen = {at.address for place in _frozen_places(root) for at in arrays_frozen_by(place)}
    return [place for place in parameters([root]) if place.address not in frozen]


def trainable(tree: Any) -> Any:
    """A mask for optax: the same tree, with True at each parameter that is not frozen.

    A frozen weight's gradient is zero, but without the mask weight decay would still move it.

    >>> mask = jt.trainable(jt.freeze(model, "embedding"))
    >>> mask.embedding, mask.norm.scale
    (False, True)
    """
    chosen = {place.address for place in trainable_parameters(tree)}
    return rewrite(tree, Place(tree).leaves(), lambda place, _: place.address in chosen)


def nearest_layer_of(array: Place) -> tuple[Place, str]:
    """The nearest layer that holds an array, and the array's path from that layer."""
    for above in array.ancestors():
        if is_callable(above.node):
            return above, _seen_from(above, array).path
    raise TypeError(
        f"{array.path} is in no layer, so there is no call to change. To train part of a plain "
        "tree, use jt.select(tree, where).partition()."
    )


def _seen_from(top: Place, place: Place) -> Place:
    """A place below `top`, as it would be if `top` were the root."""
    depth = len(place.address) - len(top.address)
    way_up = [place, *place.ancestors()][:depth]
    seen = Place(top.node)
    for below in reversed(way_up):
        seen = seen.child(below.node, below.key, below.address[-1], below.step)
    return seen


class Frozen(Wrapper):
    """Stops the gradient of some of its body's arrays. What is added later stays trainable."""

    supports_kv_cache = True

    held: tuple[str, ...] = static()
    until_merged: bool = static(default=False)  # `jt.lora` froze them, and merging thaws them

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        still = self._still()
        with locating_errors_in(still, self):
            return still.body(*args, **kwargs)

    def arrays(self) -> list[Place]:
        return arrays_frozen_by(Place(self))

    def _still(self) -> "Frozen":
        followed = [at for at in self.arrays() if isinstance(at.node, jax.core.Tracer)]
        return rewrite(self, followed, lambda _, array: jax.lax.stop_gradient(array))

    def _goes_with_body(self) -> bool:
        return all(path.startswith("@") for path in self.held)

    def _body_for(self, attribute: str) -> Any:
        return self._still().body

    def summary(self) -> str:
        return f"{', '.join(self.held)} frozen"


def _frozen_places(root: Place) -> list[Place]:
    return [place for place in root.walk() if isinstance(place.node, Frozen)]


def arrays_frozen_by(frozen: Place) -> list[Place]:
    """The arrays that a Frozen holds still."""
    return [array for arrays in _held_by_path(frozen).values() for array in arrays]


def _held_by_path(frozen: Place) -> dict[str, list[Place]]:
    # Its paths start at its body: a wrapper further out must not change what `@LoRA` means.
    body, inside = Place(frozen.node.body), frozen.chain()[1]
    index = patterns.Index()
    held = {}
    for path in frozen.node.held:
        found = patterns.find([body], path, index=index)
        held[path] = [index.at(inside, place.address) for place in found if is_array(place.node)]
    return held


def freeze(model: Any, where: Where = "") -> Any:
    """The model with no gradient for the parameters at or below `where`. `jt.train` skips them.

    >>> jt.count_params(model) - jt.count_params(jt.freeze(model, "embedding"), trainable=True)
    1040
    """
    return freeze_arrays(model, select(model, where).parameters()._places)


def freeze_arrays(model: Any, arrays: Iterable[Place], *, until_merged: bool = False) -> Any:
    frozen = {
        at.address
        for place in _frozen_places(Place(model))
        if until_merged or not place.node.until_merged
        for at in arrays_frozen_by(place)
    }
    holders: dict[Address, Place] = {}
    held = defaultdict(list)
    for array in arrays:
        if array.address not in frozen:
            holder, path = nearest_layer_of(array)
            holders[holder.address] = holder
            held[holder.address].append(path)
    return edited(
        model, holders.values(), lambda at, node: Frozen(node, (*held[at.address],), until_merged)
    )


def unfreeze(model: Any, where: Where = "") -> Any:
    """The model with the parameters at or below `where` trainable again.

    >>> jt.count_params(jt.unfreeze(jt.freeze(model), "norm"), trainable=True)
    32
    """
    chosen = {place.address for place in select(model, where).parameters()._places}

    def thaw(place: Place, node: Frozen) -> Any:
        still_frozen = _held_by_path(place)
        held = [
            path for path in node.held if any(at.address not in chosen for at in still_frozen[path])
        ]
        return with_fields(node, held=tuple(held)) if held else node.body

    return rewrite(model, _frozen_places(Place(model)), thaw)
