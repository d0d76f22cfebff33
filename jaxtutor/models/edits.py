"""Ready-made edits. Each returns a new model, in which every path is still valid."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.effects import Collect, Emit
from jaxtutor.effects.protocol import Request, served_by
from jaxtutor.models.transformer import transformer_in
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, rewrite

Model = TypeVar("Model")


def inference(model: Model) -> Model:
    """The model with dropout off.

    >>> jt.inference(nn.Dropout(0.5))(jnp.ones(3)).tolist()
    [1.0, 1.0, 1.0]
    """
    return select(model, nn.Dropout, allow_empty=True).set(nn.Dropout(0.0))


class Ablate(nn.Wrapper):
    """Sets the outputs of some attention heads to zero."""

    zeroed: tuple[int, ...] = nn.static()

    def __call__(self, x: Any) -> Float[Array, "*batch seq head dim"]:
        y = self.body(x)
        silent = jnp.array([head in self.zeroed for head in range(y.shape[-2])])
        return jnp.where(silent[:, None], 0, y)

    def summary(self) -> str:
        return f"head{'s' * (len(self.zeroed) > 1)} {', '.join(map(str, self.zeroed))} set to zero"


def ablate_heads(model: Model, heads: Iterable[tuple[int, int]]) -> Model:
    """The model with the output of each `(layer, head)` set to zero.

    >>> jt.select(jt.ablate_heads(model, [(1, 0), (1, 3)]), "blocks.1.attention.heads").get()
    Ablate(heads 0, 3 set to zero)
    """
    config = transformer_in(model).config
    by_layer = defaultdict(set)
    for pair in heads:
        try:
            layer, head = map(operator.index, pair)
        except (TypeError, ValueError):
            raise TypeError(f"Give (layer, head) pairs, as in [(0, 1)], not {pair!r}.") from None
        if not (0 <= layer < config.layers and 0 <= head < config.heads):
            raise IndexError(
                f"There is no head {head} in layer {layer}: the model has layers 0 to "
                f"{config.layers - 1}, each with heads 0 to {config.heads - 1}."
            )
        by_layer[layer].add(head)

    for layer, zeroed in by_layer.items():
        site = select(model, f"blocks.{layer}.attention.heads")
        body = site.get()
        if isinstance(body, Ablate):
            zeroed.update(body.zeroed)
            body = body.body
        model = site.set(Ablate(body, tuple(sorted(zeroed))))
    return model


class Tap(nn.Wrapper):
    """Emits its body's output."""

    emit: Emit
    name: str = nn.static()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = self.body(*args, **kwargs)
        self.emit(output)
        return output


class Capture(Collect):
    """Gathers what its taps emit, under their names."""

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        result, log = super().__call__(*args, **kwargs)
        found = {at.parent.node.name: log.get(at.path) for at in served_by(self) if at.parent}
        return result, {name: it[0] if len(it) == 1 else it for name, it in found.items() if it}

    def summary(self) -> str:
        return "gathers activations"


def capture(model: Any, where: Where) -> Callable[..., tuple[Any, dict[str, Any]]]:
    """A model that also returns `{path: output}` for each layer that `where` selects.

    A layer that runs several times in one call gives a list, and one that never runs is left out.

    >>> logits, acts = jt.capture(model, "blocks.*.attention.pattern")(jnp.array([3, 1, 4]))
    >>> acts["blocks.0.attention.pattern"].shape  # head, query, key
    (4, 3, 3)
    """
    found = select(model, where)._places
    layers = [at for at in found if callable(at.node) and not isinstance(at.node, Request)]
    if not layers:
        raise TypeError(
            f"Capture takes layers, but {found[0].path} is {shape_text(found[0].node)}. "
            "To read it, use jt.select(model, path).get()."
        )
    return tapped(model, layers)


def tapped(model: Any, layers: Iterable[Place]) -> Capture:
    # A channel of its own keeps these taps apart from the model's Emits, and from earlier taps.
    channel = f"capture {sum(isinstance(p.node, Capture) for p in Place(model).walk())}"
    with_taps = rewrite(model, layers, lambda place, node: Tap(node, Emit(channel), place.path))
    return Capture(with_taps, channel)
