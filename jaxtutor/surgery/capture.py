"""Reads the activations that pass between a model's layers.

`capture` puts a `Tap` around each chosen layer, and a `Capture` around the whole model. When the
model is called, each tap emits its layer's output, and the `Capture` collects all of them. This
works for any model whose layers are callable pytrees.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from jaxtutor import nn
from jaxtutor.effects import Ask, Collect, Emit, Handler, Random, Request
from jaxtutor.effects.active_handler import active_handlers
from jaxtutor.effects.handlers import served_by
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.effects.threaded_call import replying_at_once
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.surgery.noticed_wrappers import refuse_if_noticed
from jaxtutor.surgery.repeated_capture import replayed_call
from jaxtutor.surgery.sites import is_input, sites_at
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES, is_eager
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.by_path import ByPath, InputPath, OutputPath
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.registry import is_ours
from jaxtutor.tree.rewrite import rewrite, with_own_variables
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import Where
from jaxtutor.tree.walk import Place


def capture(
    model: Any, where: Where, *, inputs: bool = False
) -> Callable[..., tuple[Any, dict[str, Any]]]:
    """Wraps a model so that a call also returns the activations of some of its layers.

    A layer that runs several times in one call gives a list of activations. A layer that never
    runs is left out. Inside a `Stack`, a scan or a vmap, a layer's activations are stacked into
    one array. Dropout is off, unless the model already holds a `Seed` for it.

    Repeated calls of a `jt.Transformer` are compiled for you, unless it holds code of your own.

    Args:
        model: Any model whose layers are callable pytrees.
        where: The layers to read, in any form that `jt.select` takes.
        inputs: If true, reads each layer's input instead of its output. `jt.patch` and `jt.sweep`
            use such a value to replace the layer's input.

    Returns:
        A model that takes the same arguments, and returns `(output, {path: activation})`.

    >>> logits, acts = jt.capture(model, "blocks.*.attention.pattern")(jnp.array([3, 1, 4]))
    >>> acts["blocks.0.attention.pattern"].shape  # head, query, key
    (4, 3, 3)
    """
    if _may_hold(model, Random):
        model = without_unseeded_dropout(model)
    model = with_own_variables(model)  # later changes to an NNX model must not reach the result
    sites = sites_at(model, where, inputs=inputs)
    return capture_sites(model, sites)


class Tap(nn.Wrapper):
    """A wrapper that emits the output or the input of its body, for an `fx.Collect` to gather.

    Attributes:
        body: The layer to read.
        emit: The request that sends the value to a Collect.
        label: The path under which `jt.capture` returns the value.
        reads_input: If true, the tap emits the body's input. Several inputs are emitted as a tuple.

    >>> _, log = fx.Collect(jt.select(model, "norm").apply(jt.Tap))(jnp.array([3, 1, 4]))
    >>> list(log)
    ['norm@Tap.emit']
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS

    emit: Emit = dataclasses.field(default_factory=Emit)
    label: str = nn.static(default="", repr=False)
    reads_input: bool = nn.static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the body, emits its output or its input, and returns its output."""
        output = self.body(*args, **kwargs)
        if not self.reads_input:
            self.emit(output)
        elif len(args) == 1:
            self.emit(args[0])
        else:
            self.emit(args)
        return output

    def __iter__(self) -> Iterator[Any]:
        # A model may loop over a list of layers, and never call the list. That must still work.
        return iter(self.body)  # type: ignore[call-overload]

    def __len__(self) -> int:
        return len(self.body)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self.body)

    def summary(self) -> str:
        """Returns "emits its input" if the tap does that, and otherwise an empty string."""
        return "emits its input" if self.reads_input else ""


class Capture(Collect):
    """A Collect that returns what the taps inside it emit, each value under its tap's label."""

    supports_kv_cache = True

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Calls the model, and returns its output together with `{path: activation}`."""
        if replay := replayed_call(self, args, kwargs):
            return replay()
        if not runs_only_our_code(self):
            return self._gather_from_users_code(args, kwargs)
        return self._gather(*args, **kwargs)

    def _gather_from_users_code(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Makes the call so that the user's code behaves as in a plain call, wherever it can."""
        places = list(Place(self.body).walk())
        taps = [place for place in places if self._is_own_tap(place.node)]
        refuse_if_noticed(self.body, taps, args, kwargs)
        if not taps or active_handlers() or not is_eager():
            return self._gather(*args, **kwargs)

        if not _may_need_tracing(places, taps):
            with replying_at_once():
                return self._gather(*args, **kwargs)
        try:
            return self._gather(*args, **kwargs)
        except NEEDS_VALUES:  # as `if x.sum() > 0` does
            pass
        with replying_at_once():
            return self._gather(*args, **kwargs)

    def _is_own_tap(self, node: Any) -> bool:
        return type(node) is Tap and self.serves(node.emit)

    def _gather(self, /, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        output, log = super().__call__(*args, **kwargs)
        return output, log_by_label(self, log)

    def _call_body(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the model, with handlers for any State or Emit of its own."""
        runnable = with_effects_handled(self.body)
        with locating_errors_in(runnable, self):
            return runnable(*args, **kwargs)

    def summary(self) -> str:
        """Returns the words that the explorer shows beside this layer."""
        return "gathers activations"


def _may_need_tracing(places: list[Place], taps: list[Place]) -> bool:
    """Returns whether a request may be inside a transformation, such as a scan or a vmap.

    An untraced call would then have to start again, and would run some of the user's code twice.
    """
    if any(not _is_plain_container(above.node) for tap in taps for above in tap.ancestors()):
        return True
    requests = [place for place in places if isinstance(place.node, Request)]
    threaded_count = sum(not isinstance(request.node, Ask) for request in requests)
    return threaded_count > len(taps) or any(type(place.node) is nn.Stack for place in places)


def _is_plain_container(node: Any) -> bool:
    """Returns whether a node is known to call its layers outside any transformation."""
    if type(node) in (list, tuple, dict):
        return True
    return is_ours(type(node)) and type(node) is not nn.Checkpoint


def capture_sites(model: Any, sites: Iterable[Place]) -> Capture:
    """Returns the model with a `Tap` at each site, and with a `Capture` around it."""
    channel = unused_channel(model)

    def add_tap(site: Place, layer: Any) -> Tap:
        return Tap(layer, Emit(channel), label=str(site.path), reads_input=is_input(site))

    model_with_taps = rewrite(model, sites, add_tap)
    return Capture(model_with_taps, channel)


def activation_shapes(
    model: Any, sites: Iterable[Place], /, *args: Any, **kwargs: Any
) -> dict[str, Any]:
    """Returns the shape and dtype of each site's activation in a call, without computing any."""

    def activations() -> dict[str, Any]:
        _, by_path = capture_sites(model, sites)(*args, **kwargs)
        return by_path

    return jax.eval_shape(activations)


def unused_channel(model: Any) -> str:
    """Returns a name for a channel of Emits that the model does not use yet.

    A Collect gathers only the Emits on its own channel. So new taps on this channel stay apart
    from the model's own Emits, and from the taps of an earlier capture.
    """
    places = Place(model).walk() if _may_hold(model, Capture) else ()
    captures = [place for place in places if isinstance(place.node, Capture)]
    return f"capture {len(captures)}"


def _may_hold(model: Any, node_class: type) -> bool:
    """Returns False if a Transformer surely has no such node. It is much faster than a walk."""
    if find_transformer(model) is None or not runs_only_our_code(model):
        return True

    def is_wanted(node: Any) -> bool:
        return issubclass(type(node), node_class)

    return any(is_wanted(leaf) for leaf in jax.tree.leaves(model, is_leaf=is_wanted))


def log_by_label(handler: Handler, log: dict[str, list[Any]]) -> ByPath:
    """Converts a handler's log to the form that `jt.capture` returns.

    Args:
        handler: The handler that made the log. Each request that it serves is a field of a
            wrapper that has a `label`, such as a `Tap`.
        log: The values that each request sent, under the path of the request.

    Returns:
        The same values, under the labels of the wrappers. If a request sent only one value, that
        value is not in a list.
    """
    by_label = ByPath()
    for request in served_by(handler):
        values = log.get(request.path)
        if not values or request.parent is None:
            continue
        wrapper = request.parent.node
        reads_input = isinstance(wrapper, Tap) and wrapper.reads_input
        path = InputPath(wrapper.label) if reads_input else OutputPath(wrapper.label)
        by_label[path] = values[0] if len(values) == 1 else values
    return by_label
