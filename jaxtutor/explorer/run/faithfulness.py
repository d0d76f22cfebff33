"""Checks that a model does the same operations when its layers are watched.

A watched layer is inside a wrapper. A model that tests `type(layer)` may then take another way
with no error, and the explorer would show a call which the user never makes.
"""

from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.nn.expert_dispatch import with_dense_experts
from jaxtutor.surgery.observe import Observer
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.operation_counts import OperationCounts, operations_in

Watch = Callable[[], tuple[Any, ModelInput]]
"""A function that returns a watched model, with the input to call it with."""


def is_changed_by(watch: Watch, model: Any, model_input: ModelInput) -> bool:
    """Returns whether a call works both plain and watched, but with other operations or numbers."""
    if runs_only_our_code((model, model_input.args, model_input.kwargs)):
        return False
    try:
        plain = _operations_of_call(model, model_input)
        watched = _operations_of_call(*watch())
        # A model may choose its operations at random, or count its calls.
        return plain != watched and plain == _operations_of_call(model, model_input)
    except Exception:  # the caller meets this error too, and explains it
        return False


def only_call(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    """Calls an observer's body. As a hook, it adds nothing to a trace."""
    return observer.body(*args, **kwargs)


def _operations_of_call(model: Any, model_input: ModelInput) -> OperationCounts:
    call = model_input.as_function_of_arrays(with_dense_experts(model))  # as when watched
    with jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(call.function())(*call.array_types)
    return operations_in(jaxpr)
