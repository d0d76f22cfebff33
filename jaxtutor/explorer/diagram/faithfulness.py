"""Checks that a model does the same operations when its layers are watched.

A watched layer is inside a wrapper. A model that tests `type(layer)` may then take another way
with no error, and the diagram would be that of a call which the user never makes.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.explorer.diagram.watching import WatchedLayer, watch_layers
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.jax_internals import costs, markers
from jaxtutor.tracing.jax_internals.jaxprs import Jaxpr, primitive_name, without_values


def is_changed_by_watching(outline: Outline, model_input: ModelInput) -> bool:
    """Returns whether a call works both plain and watched, but with different operations."""
    if runs_only_our_code((outline.tree, model_input.args, model_input.kwargs)):
        return False
    try:
        plain = _operations_of_call(outline.tree, model_input)
        watched = _operations_of_call(*watch_layers(outline, model_input, _only_call))
        # A model may choose its operations at random, or count its calls.
        return plain != watched and plain == _operations_of_call(outline.tree, model_input)
    except Exception:  # a call that fails is drawn with care in any case
        return False


def _only_call(layer: WatchedLayer, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return call(*args, **kwargs)


def _operations_of_call(model: Any, model_input: ModelInput) -> Counter[str]:
    call = model_input.as_function_of_arrays(model)
    with jax.disable_jit(False):
        return _operations_in(jax.make_jaxpr(call.function())(*call.array_types))


def _operations_in(jaxpr: Jaxpr) -> Counter[str]:
    """Counts the operations that compute something, by name, at any depth."""
    counts: Counter[str] = Counter()
    for equation in without_values(jaxpr).eqns:
        bodies = costs.bodies_of(equation)
        for body in bodies:
            counts.update(_operations_in(body))
        if not bodies and not markers.only_rearranges(equation):
            counts[primitive_name(equation)] += 1
    return counts
