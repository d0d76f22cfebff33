"""Reads what passes between a model's layers, in our models and in any built from pytrees."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jaxtutor import nn
from jaxtutor.effects import Ask, Collect, Emit, Provide
from jaxtutor.effects.handlers import handler_of, requests_in, served_by
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import stacks_above, unstacked
from jaxtutor.surgery.observe import Observer, Packed, observe
from jaxtutor.surgery.sites import is_input, layers_at
from jaxtutor.tree.by_path import ByPath, InputPath, OutputPath
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.rewrite import rewrite, with_own_variables
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


class Tap(nn.Wrapper):
    """Emits its body's output, or its input, for an `fx.Collect` to gather.

    >>> _, log = fx.Collect(jt.select(model, "norm").apply(jt.Tap))(jnp.array([3, 1, 4]))
    >>> [*log]
    ['norm@Tap.emit']
    """

    supports_kv_cache = True

    emit: Emit = dataclasses.field(default_factory=Emit)
    label: str = nn.static(default="", repr=False)
    reads_input: bool = nn.static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = self.body(*args, **kwargs)
        self.emit((args[0] if len(args) == 1 else args) if self.reads_input else output)
        return output

    def __iter__(self) -> Iterator[Any]:
        # A model may loop over a list of layers, and never call the list. That must still work.
        return iter(self.body)  # type: ignore[call-overload]

    def summary(self) -> str:
        """Says so if it emits the input."""
        return "emits its input" if self.reads_input else ""


class Capture(Collect):
    """Gathers what its taps emit, under their labels."""

    supports_kv_cache = True

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        result, log = super().__call__(*args, **kwargs)
        return result, by_label(self, log)

    def _call_body(self, /, *args: Any, **kwargs: Any) -> Any:
        alone = with_effects_handled(self.body)
        with locating_errors_in(alone, self):
            return alone(*args, **kwargs)

    def summary(self) -> str:
        return "gathers activations"


def by_label(handler: Any, log: dict[str, list[Any]]) -> ByPath:
    """A log under the labels of the layers that wrote it, with lone values out of their lists."""
    results = ByPath()
    for request in served_by(handler):
        if request.parent and (values := log.get(request.path)):
            watcher = request.parent.node
            is_of_input = isinstance(watcher, Tap) and watcher.reads_input
            path = InputPath(watcher.label) if is_of_input else OutputPath(watcher.label)
            results[path] = values[0] if len(values) == 1 else values
    return results


def capture(
    model: Any, where: Where, *, inputs: bool = False
) -> Callable[..., tuple[Any, dict[str, Any]]]:
    """A model that also returns `{path: output}`, or the input, for each layer at `where`.

    A layer that runs several times in one call gives a list, and one that never runs is left out.
    Inside a `Stack`, scan or vmap, its outputs come stacked. Dropout is off, unless the model
    already holds a `Seed` for it. `jt.patch` and `jt.sweep` put captured inputs back as inputs.

    >>> logits, acts = jt.capture(model, "blocks.*.attention.pattern")(jnp.array([3, 1, 4]))
    >>> acts["blocks.0.attention.pattern"].shape  # head, query, key
    (4, 3, 3)
    """
    model = with_own_variables(without_unseeded_dropout(model))
    return tapped(model, layers_at(model, where, inputs=inputs))


def _free_channel(model: Any) -> str:
    """A channel of their own keeps taps apart from the model's Emits, and from earlier taps."""
    return f"capture {sum(isinstance(at.node, Capture) for at in Place(model).walk())}"


def tapped(model: Any, sites: Iterable[Place]) -> Capture:
    channel = _free_channel(model)

    def tap(site: Place, layer: Any) -> Tap:
        return Tap(layer, Emit(channel), str(site.path), reads_input=is_input(site))

    return Capture(rewrite(model, sites, tap), channel)


def isolate(model: Any, path: str, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """One layer that runs alone, and the input that it gets when the model is called on `args`.

    The layer's Asks are answered as they were in that call. Several inputs come as a tuple.

    >>> attention, x = jt.isolate(model, "blocks.1.attention", jnp.array([3, 1, 4]))
    >>> attention(x).shape
    (3, 16)
    """
    model = without_unseeded_dropout(
        model if select(model, path, allow_empty=True) else unstacked(model)
    )
    place, *others = layers_at(model, path)
    if others or stacks_above(place):
        raise ValueError(f"{path!r} stands for several layers. Name one, as in 'blocks.0.mlp'.")
    outside = {
        at.node.name: handler.node
        for at in requests_in(place)
        if isinstance(at.node, Ask) and (handler := handler_of(at))
        if len(handler.address) < len(place.address)
    }
    channel = _free_channel(model)
    requests = Emit(channel), {name: Ask(name) for name in outside}
    observed = with_effects_handled(
        observe(model, {place: path}, _emit_inputs_and_answers, requests)
    )
    _, log = Collect(observed, channel)(*args, **kwargs)
    if len(calls := [call for calls in log.values() for call in calls]) != 1:
        raise ValueError(f"{path} runs {len(calls)} times in this call, so it has no one input.")
    inputs, answers = calls[0].unpack()
    fixed = tuple(name for name, handler in outside.items() if not _trains(handler, name))
    part = Provide(place.node, answers, fixed) if answers else place.node
    return with_own_variables(part), inputs[0] if len(inputs) == 1 else inputs


def _trains(handler: Any, name: str) -> bool:
    return name not in handler.fixed if isinstance(handler, Provide) else name == "embedding"


def _emit_inputs_and_answers(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    emit, asks = observer.requests
    answers = {name: ask() for name, ask in asks.items()}
    emit(Packed.pack((args, answers)))
    return observer.body(*args, **kwargs)
