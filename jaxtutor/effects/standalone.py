"""Lets a tool call any model, whichever effects the model uses."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects.emit import Collect, Emit
from jaxtutor.effects.handlers import handler_of, requests_in
from jaxtutor.effects.random import Seed, as_key
from jaxtutor.effects.state import State, Stateful
from jaxtutor.tree.copies import with_own_modules
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.layer import Model, Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


def with_effects_handled(
    model: Any, key: jax.Array | None = None, *, return_state: bool = False
) -> Wrapper:
    """Wraps a model in the handlers that it needs in order to run.

    Args:
        model: Any model. Calling the result does not change it.
        key: Answers the model's Random requests. With None, they are left to a handler outside.
        return_state: If false, a call returns only the model's output. It starts from the model's
            State each time, and drops the Emits that no Collect takes. If true, a call returns the
            output and the model with its new State, as `fx.Stateful` does. Emits and the mutable
            variables of other libraries are then left to the caller.

    Returns:
        A layer that takes the same arguments as the model.
    """
    handled = Stateful(model) if return_state else Standalone(model)
    return handled if key is None else _with_all_keys_from(key, handled)


class Standalone(Wrapper):
    """A wrapper that calls its body without changing it, and needs no Collect or Stateful."""

    supports_kv_cache = True
    _hidden = Hidden.FROM_USERS

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = RunsOnCopy(with_optional_emits(self.body), with_own_modules)
        needs_stateful = any(isinstance(place.node, State) for place in _unanswered(model))
        with locating_errors_in(model, self):
            if needs_stateful:
                output, _ = Stateful(model)(*args, **kwargs)
                return output
            return model(*args, **kwargs)


class RunsOnCopy(Wrapper):
    """A wrapper that copies its body and its arguments at each call, and calls the copy.

    Some libraries let a mutable model change only inside the trace that made it. Flax NNX is one.
    This copy is made inside the trace that calls it.
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_USERS

    make_copy: Callable[[Any], Any] = static(repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        copy, args, kwargs = self.make_copy((self, args, kwargs))
        with locating_errors_in(copy, self):
            return copy.body(*args, **kwargs)


def _with_all_keys_from(key: jax.Array, model: Any) -> Seed:
    """Wraps a model in a Seed, and also mixes the key into any Seeds that the model holds.

    Otherwise, those Seeds would give the same random numbers at every step of a loop.
    """

    def mix_in_key(seed: Seed) -> Seed:
        own_key = as_key(seed.key)
        bits = jax.random.bits(key, dtype=jnp.uint32)
        return with_fields(seed, key=jax.random.fold_in(own_key, bits))

    model = select(model, Seed, allow_empty=True).apply(mix_in_key, resize=True)
    return Seed(model, key)


class OptionalEmit(Emit):
    """An Emit that drops its value if no Collect is there to take it."""

    supports_kv_cache = True
    _is_optional = True

    def __call__(self, value: Any) -> None:
        if self.link is not None:
            super().__call__(value)


def with_optional_emits(model: Model) -> Model:
    """Makes each unhandled Emit an `OptionalEmit`, so the model runs with or without a Collect."""
    emits = [place for place in _unanswered(model) if type(place.node) is Emit]
    return rewrite(model, emits, lambda _, emit: OptionalEmit(emit.channel))


def _unanswered(model: Any) -> list[Place]:
    """Returns the requests that have no handler in the model, and no link to one outside it."""
    requests = requests_in(Place(model))
    return [place for place in requests if place.node.link is None and not handler_of(place)]


def without_side_results(model: Model) -> Model:
    """Returns the model without any Collect or Stateful around it, so it gives only its output."""
    handlers = [place for place in Place(model).chain() if type(place.node) in (Collect, Stateful)]
    return rewrite(model, handlers, lambda _, handler: handler.body)
