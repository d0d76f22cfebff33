"""Sums up what a trace computes, so that two calls can be compared whatever their order."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxtutor.tracing.jax_internals import costs, markers
from jaxtutor.tracing.jax_internals.jaxprs import (
    Jaxpr,
    is_literal,
    literal_value,
    primitive_name,
    without_values,
)
from jaxtutor.tree.arrays import is_prng_key


class OperationCounts(NamedTuple):
    """How often a call does each operation that computes something, and its constant numbers."""

    counts: Counter[str]
    numbers: set[str]


def operations_in(jaxpr: Jaxpr) -> OperationCounts:
    """Returns the operations of a jaxpr, with those inside its loops and its inner calls."""
    found = OperationCounts(Counter(), set())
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
