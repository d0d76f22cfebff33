"""Decides when a capture may reuse the trace of an earlier one, and then does so.

That is safe only if the model holds none of the user's code. Such code may print, count its calls
or read a variable that has changed, so it must run at every call.
"""

from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.effects.active_handler import active_handlers
from jaxtutor.effects.threaded_call import replying_at_once
from jaxtutor.surgery.sites import OnInput
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.jax_internals.jaxprs import is_eager
from jaxtutor.tracing.replaying import Replayer
from jaxtutor.transformer.input_checks import checked_padding_mask
from jaxtutor.transformer.model import Transformer, find_transformer
from jaxtutor.tree.layer import Before
from jaxtutor.tree.walk import Place


def _gather(capture: Any, *args: jax.Array) -> Any:
    with replying_at_once():  # the call is being traced, so the handler need not trace it too
        return capture._gather(*args)


_replayer = Replayer(_gather)


def replayed_call(
    capture: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """Returns a function that gives the result of a `Capture`'s call, or None if none can."""
    is_debugging = jax.config.jax_disable_jit or jax.config.jax_debug_nans
    if is_debugging or active_handlers() or not is_eager():
        return None
    transformer = find_transformer(capture)
    if transformer is None or _sees_raw_arguments(capture) or not runs_only_our_code(capture):
        return None
    try:
        if _has_unsorted_dict(capture):
            return None  # JAX would sort it, and so change the order of the activations
        return _replayer.prepare(capture, *_checked_arguments(transformer, *args, **kwargs))
    except Exception:
        return None  # an ordinary call raises this error too, with its path and its shapes


def _sees_raw_arguments(capture: Any) -> bool:
    """Returns whether a wrapper reads or changes the tokens before the Transformer checks them."""
    wrappers = [place.node for place in Place(capture).chain()]
    return any(
        isinstance(wrapper, Before | OnInput) or vars(wrapper).get("reads_input")
        for wrapper in wrappers
    )


def _has_unsorted_dict(tree: Any) -> bool:
    def is_unsorted(node: Any) -> bool:
        return type(node) is dict and list(node) != sorted(node)

    return any(is_unsorted(leaf) for leaf in jax.tree.leaves(tree, is_leaf=is_unsorted))


def _checked_arguments(
    transformer: Transformer, /, tokens: Any, padding_mask: Any = None
) -> tuple[jax.Array, ...]:
    """Checks a Transformer's arguments as a plain call does. A trace can't see their values."""
    tokens = transformer._checked_tokens(tokens)
    if padding_mask is None:
        return (tokens,)
    return tokens, checked_padding_mask(transformer, padding_mask, tokens)
