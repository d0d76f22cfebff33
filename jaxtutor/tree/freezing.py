"""Freezes some of a model's parameters, so that training leaves them as they are."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import jax

from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.layer import Model, Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Address, Place


def freeze(model: Model, where: Where = "") -> Model:
    """Freezes some parameters. Their gradient is then zero, and `jt.train` does not update them.

    Args:
        model: Any model.
        where: What to freeze, as for `jt.select`. By default it is the whole model.

    Returns:
        A new model.

    >>> jt.count_params(model) - jt.count_params(jt.freeze(model, "embedding"), trainable=True)
    1040
    """
    return freeze_arrays(model, select(model, where).parameters()._places)


def unfreeze(model: Model, where: Where = "") -> Model:
    """Makes frozen parameters trainable again.

    Args:
        model: Any model.
        where: What to unfreeze, as for `jt.select`. By default it is the whole model.

    Returns:
        A new model.

    >>> jt.count_params(jt.unfreeze(jt.freeze(model), "norm"), trainable=True)
    32
    """
    chosen = {place.address for place in select(model, where).parameters()._places}

    def without_chosen_arrays(place: Place, wrapper: Frozen) -> Any:
        still_frozen = tuple(
            path
            for path, arrays in _frozen_arrays_by_path(place).items()
            if any(array.address not in chosen for array in arrays)
        )
        return with_fields(wrapper, held=still_frozen) if still_frozen else wrapper.body

    return rewrite(model, _frozen_wrappers(model), without_chosen_arrays)


def trainable(tree: Any) -> Any:
    """Makes a mask for optax that marks the parameters that are not frozen.

    A frozen weight has a zero gradient, but without this mask weight decay would still change it.

    Args:
        tree: A model, or any other pytree.

    Returns:
        A tree with the same structure. Each trainable parameter is True, and any other leaf False.

    >>> mask = jt.trainable(jt.freeze(model, "embedding"))
    >>> mask.embedding, mask.norm.scale
    (False, True)
    """
    chosen = {place.address for place in trainable_parameters(tree)}
    return rewrite(tree, Place(tree).leaves(), lambda place, _: place.address in chosen)


class Frozen(Wrapper):
    """A wrapper that stops the gradient of some arrays in its body. Arrays added later still train.

    Attributes:
        held: The paths of the frozen arrays, starting from the body.
        until_merged: Whether `jt.lora` froze them, in which case `jt.merge_lora` unfreezes them.
    """

    supports_kv_cache = True
    _changes_only_weights = True
    _hidden = Hidden.FROM_LAYERS

    held: tuple[str, ...] = static()
    until_merged: bool = static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        stopped = self._with_gradients_stopped()
        with locating_errors_in(stopped, self):
            return stopped.body(*args, **kwargs)

    def arrays(self) -> list[Place]:
        """Returns the places of the frozen arrays, starting from this wrapper."""
        return arrays_frozen_by(Place(self))

    def summary(self) -> str:
        return f"{', '.join(self.held)} frozen"

    def _with_gradients_stopped(self) -> "Frozen":
        traced = [place for place in self.arrays() if is_tracer(place.node)]
        return rewrite(self, traced, lambda _, array: jax.lax.stop_gradient(array))

    def _goes_with_body(self) -> bool:
        # A path that starts with a tag, as `@LoRA.up` does, is a field of a wrapper inside.
        return all(patterns.is_tag(path) for path in self.held)

    def _body_for(self, attribute: str) -> Any:
        return self._with_gradients_stopped().body


def freeze_arrays(model: Model, arrays: Iterable[Place], *, until_merged: bool = False) -> Model:
    """Returns the model with a `Frozen` around the nearest layer of each of these arrays."""
    # What the user freezes must stay frozen after `jt.merge_lora`, so LoRA's freezing is no cover.
    already_frozen = {
        array.address
        for wrapper in _frozen_wrappers(model)
        if until_merged or not wrapper.node.until_merged
        for array in arrays_frozen_by(wrapper)
    }
    layers: dict[Address, Place] = {}
    paths_by_layer: dict[Address, list[str]] = defaultdict(list)
    for array in arrays:
        if array.address not in already_frozen:
            layer, path = nearest_layer_of(array)
            layers[layer.address] = layer
            paths_by_layer[layer.address].append(path)

    def wrap(place: Place, layer: Any) -> Frozen:
        return Frozen(layer, tuple(paths_by_layer[place.address]), until_merged)

    return edited(model, layers.values(), wrap)


def trainable_parameters(tree: Any) -> list[Place]:
    """Returns the places of the parameters that are not frozen."""
    frozen = {
        array.address for wrapper in _frozen_wrappers(tree) for array in arrays_frozen_by(wrapper)
    }
    return [place for place in parameters([Place(tree)]) if place.address not in frozen]


def arrays_frozen_by(wrapper: Place) -> list[Place]:
    """Returns the places of the arrays that the `Frozen` at this place freezes."""
    return [array for arrays in _frozen_arrays_by_path(wrapper).values() for array in arrays]


def nearest_layer_of(array: Place) -> tuple[Place, str]:
    """Returns the nearest layer that holds an array, and the array's path from that layer."""
    for ancestor in array.ancestors():
        if is_callable(ancestor.node):
            return ancestor, path_between(ancestor, array)
    raise TypeError(
        f"{array.path} is in no layer, so there is no call to change. To train part of a plain "
        "tree, use jt.select(tree, where).partition()."
    )


def path_between(top: Place, place: Place) -> str:
    """Returns the path that a place would have if its ancestor `top` were the root."""
    depth = len(place.address) - len(top.address)
    way_up = [place, *place.ancestors()][:depth]
    current = Place(top.node)
    for child in reversed(way_up):
        current = current.child(child.node, child.key, child.address[-1], child.step)
    return current.path


def _frozen_wrappers(tree: Any) -> list[Place]:
    return [place for place in Place(tree).walk() if isinstance(place.node, Frozen)]


def _frozen_arrays_by_path(wrapper: Place) -> dict[str, list[Place]]:
    # The search starts from the body alone, since a wrapper further out could also match `@LoRA`.
    body_as_root = Place(wrapper.node.body)
    body_in_tree = wrapper.chain()[1]
    cache = patterns.ChildCache()
    arrays_by_path = {}
    for path in wrapper.node.held:
        found = patterns.find([body_as_root], path, cache=cache)
        addresses = [place.address for place in found if is_array(place.node)]
        arrays_by_path[path] = [cache.at(body_in_tree, address) for address in addresses]
    return arrays_by_path
