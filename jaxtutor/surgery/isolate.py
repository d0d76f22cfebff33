"""Takes one layer out of a model, so that it can be run alone."""

from collections.abc import Iterable, Iterator
from typing import Any

from jaxtutor.effects import Ask, Collect, Emit, Handler, Provide
from jaxtutor.effects.ask import OptionalAsk
from jaxtutor.effects.handlers import handler_of, requests_in
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import stacks_above, unstacked
from jaxtutor.surgery.capture import unused_channel
from jaxtutor.surgery.observe import Observer, Packed, observe
from jaxtutor.surgery.sites import sites_at
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.rewrite import with_own_variables
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


def isolate(model: Any, path: str, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Takes one layer out of a model, together with the input that it gets in one call.

    Args:
        model: Any model whose layers are callable pytrees.
        path: The path of the layer, which must run exactly once in the call.
        *args: The arguments to call the model with.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        The layer and its input. The layer runs alone, because its Asks keep the answers that they
        got in this call. If it has several inputs, they are returned as a tuple. The layer keeps
        those that were passed by name, such as a padding mask.

    >>> attention, x = jt.isolate(model, "blocks.1.attention", jnp.array([3, 1, 4]))
    >>> attention(x).shape
    (3, 16)
    """
    if not select(model, path, allow_empty=True):
        model = unstacked(model)  # the path may give the number of a layer in a Stack
    model = without_unseeded_dropout(model)
    site, *other_sites = sites_at(model, path)
    if other_sites or stacks_above(site):
        raise ValueError(f"{path!r} stands for several layers. Name one, as in 'blocks.0.mlp'.")

    handlers = {ask.name: handler for ask, handler in _asks_answered_outside(site)}
    calls = _record_calls(model, site, args, kwargs)
    if len(calls) != 1:
        raise ValueError(f"{path} runs {len(calls)} times in this call, so it has no one input.")
    inputs, named_inputs, answers = calls[0].unpack()

    layer = site.node
    if named_inputs:
        layer = WithKeywords(layer, named_inputs)
    if answers:
        fixed = [name for name, handler in handlers.items() if not _is_parameter(handler, name)]
        layer = Provide(layer, answers, tuple(fixed))
    layer_input = inputs[0] if len(inputs) == 1 else inputs
    return with_own_variables(layer), layer_input


class WithKeywords(Wrapper):
    """A wrapper that passes some arguments to its body by name, unless a call gives its own."""

    _hidden = Hidden.FROM_LAYERS

    keywords: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the body, with the stored arguments added."""
        return self.body(*args, **(self.keywords | kwargs))

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """Returns the stored arguments, which are not parameters."""
        return [("keywords",)]


def _asks_answered_outside(layer: Place) -> Iterator[tuple[Ask, Handler]]:
    """Yields each Ask in a layer that a handler outside that layer answers, with that handler."""
    for request in requests_in(layer):
        if not isinstance(request.node, Ask):
            continue
        handler = handler_of(request)
        if handler is not None and len(handler.address) < len(layer.address):
            yield request.node, handler.node


def outside_asks(layer: Place) -> dict[str, Ask]:
    """Returns new Asks, by name, that get the answers which a layer gets from outside itself."""
    asks = {}
    for ask, _ in _asks_answered_outside(layer):
        ask_class = OptionalAsk if isinstance(ask, OptionalAsk) else Ask
        asks[ask.name] = ask_class(ask.name)
    return asks


def _record_calls(
    model: Any, site: Place, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Packed]:
    """Calls the model, and returns `(args, kwargs, answers to the Asks)` for a layer's calls."""
    channel = unused_channel(model)
    asks = outside_asks(site)
    observed = observe(model, {site: site.path}, _emit_inputs_and_answers, (Emit(channel), asks))
    _, log = Collect(with_effects_handled(observed), channel)(*args, **kwargs)
    return [call for calls in log.values() for call in calls]


def _emit_inputs_and_answers(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    emit, asks = observer.requests
    answers = {name: ask() for name, ask in asks.items()}
    emit(Packed.pack((args, kwargs, answers)))
    return observer.body(*args, **kwargs)


def _is_parameter(handler: Handler, ask_name: str) -> bool:
    """Returns whether a handler's answer to an Ask is a parameter, which training may change."""
    if isinstance(handler, Provide):
        return ask_name not in handler.fixed
    return ask_name == "embedding"  # a Transformer computes its other answers from the tokens
