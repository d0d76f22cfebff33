"""The edits made in the explorer. The tree and its code both come from this one record."""

import dataclasses
import functools
from typing import Any

from jaxtutor.models.ablation import Ablate, ablate_heads
from jaxtutor.models.transformer import Transformer
from jaxtutor.tree.patterns import steps
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


@dataclasses.dataclass(frozen=True, order=True)
class Site:
    """One block's attention, in the transformer at the path `model`."""

    model: str
    layer: int

    @property
    def heads_path(self) -> str:
        return f"{self.model}.blocks.{self.layer}.attention.heads".removeprefix(".")

    def zeroed_in(self, tree: Any) -> list[int]:
        ablations = select(tree, self.heads_path, allow_empty=True).of_type(Ablate).get()
        return sorted({head for ablation in ablations for head in ablation.zeroed})


def site_at(tree: Any, place: Place) -> tuple[Site, int] | None:
    """For a block, or a node in a block's attention: that attention, and its number of heads."""
    owner = next((up for up in place.ancestors() if isinstance(up.node, Transformer)), None)
    if owner is None:
        return None
    keys = [key for key in steps(place.bare_path)[len(steps(owner.bare_path)) :] if key[0] != "@"]
    match keys:
        case ["blocks", layer] | ["blocks", layer, "attention", *_] if layer.isdigit():
            site = Site(owner.bare_path, int(layer))
            if select(tree, site.heads_path, allow_empty=True):
                return site, owner.node.config.heads
    return None


@dataclasses.dataclass(frozen=True)
class Edits:
    ablated: frozenset[tuple[Site, int]] = frozenset()

    def with_head(self, site: Site, head: int, zeroed: bool) -> "Edits":
        return Edits(self.ablated | {(site, head)} if zeroed else self.ablated - {(site, head)})

    def apply(self, tree: Any) -> Any:
        for path, pairs in self._by_model().items():
            tree = select(tree, path).apply(functools.partial(ablate_heads, heads=pairs))
        return tree

    def code(self) -> str:
        lines = [
            f"jt.select(model, {path!r}).apply(lambda part: jt.ablate_heads(part, {pairs}))"
            if path
            else f"jt.ablate_heads(model, {pairs})"
            for path, pairs in self._by_model().items()
        ]
        body = "".join(f"    model = {line}\n" for line in lines)
        return f"import jaxtutor as jt\n\ndef edit(model):\n{body}    return model\n"

    def paths(self) -> list[str]:
        return sorted({site.heads_path for site, _ in self.ablated})

    def _by_model(self) -> dict[str, list[tuple[int, int]]]:
        pairs: dict[str, list[tuple[int, int]]] = {}
        for site, head in sorted(self.ablated):
            pairs.setdefault(site.model, []).append((site.layer, head))
        return pairs
