"""Checks that a model does the same operations when its layers are watched.

A watched layer is inside a wrapper. A model that tests `type(layer)` may then take another way
with no error, and the explorer would show a call which the user never makes.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.nn.expert_dispatch import with_dense_experts
from jaxtutor.surgery.observe import Observer
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.jax_internals import costs, markers
from jaxtutor.tracing.jax_internals.jaxprs import (
    is_literal,
    literal_value,
    primitive_name,
    without_values,
)
from jaxtutor.tree.arrays import is_prng_key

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


class _Operations(NamedTuple):
    """How often a call does each operation that computes something, and its constant numbers."""

    counts: Counter[str]
    numbers: set[str]


def _operations_of_call(model: Any, model_input: ModelInput) -> _Operations:
    call = model_input.as_function_of_arrays(with_dense_experts(model))  # as when watched
    with jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(call.function())(*call.array_types)

    found = _Operations(Counter(), set())
    equations = list(without_values(jaxpr).eqns)
    for equation in equations:  # which grows during the loop
        bodies = costs.bodies_of(equation)
        equations += [inner for body in bodies for inner in body.eqns]
        if not bodies and not markers.only_rearranges(equation):
            found.counts[f"{primitive_name(equation)} {costs.readable_params(equation)}"] += 1
        for atom in filter(is_literal, equation.invars):
            value = literal_value(atom)
            if np.ndim(value) == 0 and not is_prng_key(value):
                number = complex(np.asarray(value).item())
                found.numbers.add(repr(number))  # as text, since NaN != NaN
    return found
