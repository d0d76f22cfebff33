"""Finds the places in a model where a tool reads or replaces an activation."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxtutor import nn
from jaxtutor.effects import Handler, Request
from jaxtutor.tree.by_path import InputPath
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.registry import is_ours
from jaxtutor.tree.select import Selection, Where, select, select_each
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


def is_layer(place: Place) -> bool:
    return is_callable(place.node) and not isinstance(place.node, Request)


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Site(Place):
    """A layer together with the edits around it, under the path that the layer was picked by."""

    label: str = ""  # an InputPath, if the site is the layer's input

    @property
    def path(self) -> str:
        return self.label


def is_input(site: Place) -> bool:
    return isinstance(site.path, InputPath)


class OnInput(nn.Wrapper):
    """Passes its body's input through a patch. Several inputs go through as one tuple."""

    supports_kv_cache = True

    patch: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1:
            return self.body(self.patch(args[0]), **kwargs)
        return self.body(*self.patch(args), **kwargs)

    def summary(self) -> str:
        return "input patched"


def layers_at(model: Any, where: Where, *, inputs: bool = False) -> list[Place]:
    """The layers at `where`. One picked by type, as by `mlp@MLP`, comes with its earlier edits."""
    return _sites(select(model, where), inputs)


def sites_of(model: Any, values: Mapping[str, Any], *, inputs: bool = False) -> dict[Place, Any]:
    """Each value under the sites that its path names. Captured inputs stay inputs."""
    if not isinstance(values, Mapping):
        raise TypeError(f"Give {{path: value}}, as from jt.capture, not {shape_text(values)}.")
    sites = {}
    for path, selection in zip(values, select_each(model, values), strict=True):
        for site in _sites(selection, inputs or isinstance(path, InputPath)):
            sites[site] = values[path]
    if len({site.address for site in sites}) < len(sites):
        raise ValueError("Two of the paths name the same layer.")
    return sites


def _sites(selection: Selection, inputs: bool) -> list[Place]:
    found = selection._places
    if not (layers := [at for at in found if is_layer(at) and min(at.address, default=0) >= 0]):
        raise TypeError(
            f"Only layers have activations, but {found[0].path} is {shape_text(found[0].node)}. "
            "To read or change it, use jt.select(model, path)."
        )
    taken = {layer.address for layer in layers}
    sites: list[Place] = []
    for layer in layers:
        at = layer
        while (
            at.parent and at.is_wrapped and _is_edit(at.parent) and at.parent.address not in taken
        ):
            at = at.parent
        label = layer.path
        if inputs:
            at, label = _inside_input_patches(at), InputPath(label)
        sites.append(Site(at.node, at.parent, at.key, at.address, at.bare_path, at.step, label))
    return sites


def _inside_input_patches(place: Place) -> Place:
    """Where the input is as the earlier patches left it."""
    chain = place.chain()
    for wrapper, body in zip(chain, chain[1:], strict=False):
        if not _is_edit(wrapper):
            break
        if isinstance(wrapper.node, OnInput):
            place = body
    return place


def _is_edit(wrapper: Place) -> bool:
    return is_ours(type(wrapper.node)) and not isinstance(wrapper.node, nn.Residual | Handler)
