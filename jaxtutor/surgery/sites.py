"""Finds the sites of a model. A site is where a tool reads or replaces an activation.

A site is either the output or the input of one layer. It includes the earlier edits of that layer,
so that a capture sees what a patch did, and a later patch overrides an earlier one.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from jaxtutor import nn
from jaxtutor.effects import Handler, Request
from jaxtutor.tree.by_path import InputPath
from jaxtutor.tree.interop.functions import is_an_option
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.registry import is_ours
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import Selection, Where, select, select_each
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Address, Place


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Site(Place):
    """The place of a layer together with the edits around it.

    Attributes:
        label: The path of the layer that the user chose, inside those edits. It is an `InputPath`
            if the site is the layer's input.
    """

    label: str = ""

    @property
    def path(self) -> str:
        """The path under which a tool reports this site."""
        return self.label


def is_layer(place: Place) -> bool:
    """Returns whether a place holds a layer or a function. A request does not count as one."""
    node = place.node
    return is_callable(node) and not isinstance(node, Request) and not is_an_option(node)


def is_input(site: Place) -> bool:
    """Returns whether a site is a layer's input. Otherwise it is the layer's output."""
    return isinstance(site.path, InputPath)


def sites_at(model: Any, where: Where, *, inputs: bool = False) -> list[Place]:
    """Returns the site of each layer at `where`: its output, or its input if `inputs` is true."""
    return _sites_in(select(model, where), inputs)


def values_by_site(
    model: Any, values: Mapping[str, Any], *, inputs: bool = False
) -> dict[Place, Any]:
    """Converts `{path: value}` to `{site: value}`. A path with wildcards gives several sites.

    Args:
        model: The model that the paths refer to.
        values: The value for each path. A path that `jt.capture` marked as an input gives a site
            that is an input.
        inputs: If true, every site is an input.
    """
    if not isinstance(values, Mapping):
        raise TypeError(f"Give {{path: value}}, as from jt.capture, not {shape_text(values)}.")
    by_site = {}
    for path, selection in zip(values, select_each(model, values), strict=True):
        for site in _sites_in(selection, inputs or isinstance(path, InputPath)):
            by_site[site] = values[path]
    addresses = {site.address for site in by_site}
    if len(addresses) < len(by_site):
        raise ValueError("Two of the paths name the same layer.")
    return by_site


class OnInput(nn.Wrapper):
    """A wrapper that patches the input of its body.

    Attributes:
        patch: A layer that takes the input and returns a new one. If the body has several inputs,
            this layer takes and returns a tuple of them.
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS

    patch: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the body with the patched input."""
        if len(args) == 1:
            return self.body(self.patch(args[0]), **kwargs)
        return self.body(*self.patch(args), **kwargs)

    def summary(self) -> str:
        """Returns the words that the explorer shows beside this layer."""
        return "input patched"


def wrap_site(site: Place, layer: Any, wrap: Callable[[Any], nn.Wrapper]) -> nn.Wrapper:
    """Returns the layer with a wrapper that changes the activation at its site.

    Args:
        site: Says whether to change the layer's output or its input.
        layer: The layer at that site.
        wrap: Puts a layer in a wrapper that changes the layer's output.
    """
    if is_input(site):
        return OnInput(layer, wrap(nn.Identity()))  # the Identity's output is the layer's input
    return wrap(layer)


def _sites_in(selection: Selection, inputs: bool) -> list[Place]:
    """Returns a site for each selected layer, or raises a TypeError if no layer is selected."""
    selected = selection._places
    layers = [place for place in selected if is_layer(place) and not _is_in_static_field(place)]
    if not layers:
        first = selected[0]
        raise TypeError(
            f"Only layers have activations, but {first.path} is {shape_text(first.node)}. "
            "To read or change it, use jt.select(model, path)."
        )
    selected_addresses = {layer.address for layer in layers}
    return [_site_of(layer, selected_addresses, inputs) for layer in layers]


def _is_in_static_field(place: Place) -> bool:
    return any(index < 0 for index in place.address)  # static fields have negative indices


def _site_of(layer: Place, selected_addresses: set[Address], inputs: bool) -> Site:
    place = _outermost_edit(layer, selected_addresses)
    label = layer.path
    if inputs:
        place = _inside_input_patches(place)
        label = InputPath(label)
    return Site(
        node=place.node,
        parent=place.parent,
        key=place.key,
        address=place.address,
        bare_path=place.bare_path,
        step=place.step,
        label=label,
    )


def _outermost_edit(layer: Place, selected_addresses: set[Address]) -> Place:
    """Returns the outermost of the edits around a layer, or the layer itself if it has none.

    It stops inside an edit that was selected too, because that edit gets a site of its own.
    """
    place = layer
    while place.parent is not None and place.is_wrapped:
        wrapper = place.parent
        if not is_edit(wrapper) or wrapper.address in selected_addresses:
            break
        place = wrapper
    return place


def _inside_input_patches(place: Place) -> Place:
    """Returns the place just inside the innermost `OnInput`, where the input is fully patched."""
    for wrapper, body in itertools.pairwise(place.chain()):
        if not is_edit(wrapper):
            break
        if isinstance(wrapper.node, OnInput):
            place = body
    return place


def is_edit(wrapper: Place) -> bool:
    """Returns whether a wrapper is of a kind that our tools add, such as a Patch or a LoRA."""
    return is_ours(type(wrapper.node)) and not isinstance(wrapper.node, nn.Residual | Handler)
