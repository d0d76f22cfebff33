"""Lets one hook see every call of a layer, whichever library the layer comes from."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from jaxtutor.effects import Request
from jaxtutor.explorer.diagram.held_models import HeldModels, is_model
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowRole
from jaxtutor.explorer.run.faithfulness import is_changed_by
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.run.observed_layers import can_be_observed
from jaxtutor.explorer.run.watched_requests import watched_request
from jaxtutor.surgery.observe import Observer
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.jax_internals.caches import with_traces_of_its_own
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.module_calls import (
    ModuleName,
    is_module_library_loaded,
    watching_modules,
)
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place, type_name


class WatchedLayer(NamedTuple):
    """Names a layer, a wrapper or a request. It holds only text, since JAX's caches keep it.

    Attributes:
        path: Its path. A wrapper has the path of its body.
        label: The last step of the path.
        type_name: The name of its class.
        has_row: Whether the path is the id of a row. A Linen or Haiku module has no row.
        wrapper_count: How many watched wrappers are between it and the innermost layer.
        is_request: Whether it is a request.
        effect: The name of its effect, if it is a request or a handler.
        handler_path: The path of a request's handler, or None if the tree has none for it.
    """

    path: str
    label: str
    type_name: str
    has_row: bool = True
    wrapper_count: int = 0
    is_request: bool = False
    effect: str = ""
    handler_path: str | None = None


LayerHook = Callable[[WatchedLayer, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""A function `hook(layer, call, args, kwargs)` that returns `call(*args, **kwargs)`."""


def watch_layers(
    outline: Outline,
    model_input: ModelInput,
    hook: LayerHook,
    *,
    requests: bool = False,
    inside_wrappers: bool = True,
) -> tuple[Any, ModelInput]:
    """Returns a model and an input for it, with which a hook makes every call of a layer.

    Args:
        outline: The model's rows. If it is a function, the models inside it are watched.
        model_input: What to call the model with. Layers among these arguments are watched too.
        hook: It is called for the model itself, and for each layer, wrapper and module in it.
        requests: Whether the hook also makes each use of a request.
        inside_wrappers: Whether to watch a wrapper and its body apart. If not, they are one layer.
    """
    watch = functools.partial(_watched, hook=hook, requests=requests, inside=inside_wrappers)

    def watch_if_model(name: str, value: Any) -> Any:
        return watch(Outline(value), prefix=name) if is_model(value) else value

    model = watch(outline, prefix=None)
    held = held_models_of(outline.tree, model_input)
    if held.by_name and isinstance(model, Observer):
        watched_models = {name: watch_if_model(name, one) for name, one in held.by_name.items()}
        model = with_fields(model, body=held.function_with(watched_models))
    if is_module_library_loaded() and not runs_only_our_code(outline.tree):
        model = Observer(model, _with_module_hook(hook), None)

    names = model_input.argument_names(outline.tree)
    args = tuple(map(watch_if_model, names, model_input.args))
    keywords = Place(model_input.kwargs).children()
    kwargs = {place.key: watch_if_model(place.step, place.node) for place in keywords}
    return model, ModelInput(args, kwargs)


def is_changed_by_watching(outline: Outline, model_input: ModelInput) -> bool:
    """Returns whether `watch_layers` makes a call do other operations, or use other numbers."""

    def hook(layer: WatchedLayer, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return call(*args, **kwargs)

    watch = functools.partial(watch_layers, outline, model_input, hook)
    return is_changed_by(watch, outline.tree, model_input)


def watch_only_root(model: Any, hook: LayerHook) -> Any:
    """Returns a model with which a hook makes only the outermost call."""

    def call_model(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        return hook(observer.label, observer.body, args, kwargs)

    return Observer(model, call_model, WatchedLayer("", "model", _name_of(model)))


def named_arguments(model: Any, model_input: ModelInput) -> list[tuple[str, Any]]:
    """Returns each argument of a call after its name, with the keyword arguments last."""
    arguments = list(zip(model_input.argument_names(model), model_input.args, strict=True))
    return arguments + [(place.step, place.node) for place in Place(model_input.kwargs).children()]


def held_models_of(function: Any, model_input: ModelInput) -> HeldModels:
    """Returns the models inside a function, with names that none of its arguments has."""
    return HeldModels(function, [name for name, _ in named_arguments(function, model_input)])


def _watched(
    outline: Outline, *, prefix: str | None, hook: LayerHook, requests: bool, inside: bool
) -> Any:
    """Returns a tree with its layers watched. An argument's paths start with a prefix."""
    layers: dict[Place, WatchedLayer] = {}
    for row in outline.rows.values():
        for place, layer in _layers_in_row(row, requests, inside):
            layers[place] = layer if prefix is None else _in_argument(layer, prefix)

    def observer_hook(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        return hook(observer.label, observer.body, args, kwargs)

    def watch(place: Place, node: Any) -> Any:
        layer = layers[place]
        if not isinstance(node, Request):
            return Observer(node, observer_hook, layer)
        return watched_request(
            node, lambda perform, *args, **options: hook(layer, perform, args, options)
        )

    return rewrite(outline.tree, layers, watch)


def _in_argument(layer: WatchedLayer, name: str) -> WatchedLayer:
    """Returns a layer whose paths start with the name of the argument that it is in."""

    def prefixed(path: str) -> str:
        return f"{name}.{path}" if path else name

    return layer._replace(
        path=prefixed(layer.path),
        label=layer.label if layer.path else name,
        has_row=False,
        handler_path=None if layer.handler_path is None else prefixed(layer.handler_path),
    )


def _layers_in_row(row: Row, requests: bool, inside: bool) -> Iterator[tuple[Place, WatchedLayer]]:
    """Yields a row's wrappers and its layer or request, with the innermost first."""
    effect = row.effect or ""
    is_request = row.role == RowRole.REQUEST
    if requests and is_request:
        request = WatchedLayer(row.id, row.label, effect, is_request=True, effect=effect)
        yield row.place, request._replace(handler_path=row.handlers[0] if row.handlers else None)
    if not can_be_observed(row):
        return
    places = [
        place
        for place in row.chain
        if is_layer(place) and type(place.node) is not Frozen and not inspect.isclass(place.node)
    ]
    if not inside or not places:
        places = [row.outer_place]
    for count, place in enumerate(reversed(places), start=1 if is_request else 0):
        name = _name_of(place.node) if inside else row.type_label
        own_effect = "" if count else effect
        yield place, WatchedLayer(row.id, row.label, name, wrapper_count=count, effect=own_effect)


def _name_of(layer: Any) -> str:
    """Returns the name of a layer's class, or that of a function."""
    is_function = not jax.tree_util.is_tree_node(type(layer))
    name = getattr(layer, "__name__", None) if is_function else None
    return name if isinstance(name, str) and name.isidentifier() else type_name(layer)


def _with_module_hook(hook: LayerHook) -> Callable[..., Any]:
    """Returns an observer's hook, under which `hook` sees the modules of Linen and Haiku."""

    def module_hook(name: ModuleName, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        layer = WatchedLayer(name.path, name.label, name.type_name, has_row=False)
        return hook(layer, call, args, kwargs)

    def call_model(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        # Nothing in the key of JAX's caches shows that modules are watched. So a `jax.jit` in the
        # model would skip the hook, or keep what the hook did for the user's own later calls.
        with with_traces_of_its_own(), watching_modules(module_hook):
            return observer.body(*args, **kwargs)

    return call_model
