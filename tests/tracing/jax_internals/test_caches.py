"""Each test fails if JAX changes how it keeps the traces of a function."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxtutor.tracing.jax_internals.caches import (
    forget_traces_of,
    functions_being_traced,
    with_traces_of_its_own,
)


def never(x):
    return False


def unchanged(x, *_):
    return x


# Each of these takes a function, and returns another that calls it through a transformation.
TRANSFORMATIONS = {
    "jit": jax.jit,
    "jit with options": functools.partial(jax.jit, donate_argnums=0),
    "scan": lambda function: lambda x: lax.scan(function, x, length=1),
    "true branch": lambda function: lambda x: lax.cond(True, function, unchanged, x),
    "false branch": lambda function: lambda x: lax.cond(True, unchanged, function, x),
    "switch": lambda function: lambda x: lax.switch(0, [unchanged, function], x),
    "while body": lambda function: lambda x: lax.while_loop(never, function, x),
    "while condition": lambda function: lambda x: lax.while_loop(function, unchanged, x),
}


def spy_for(name, seen):
    """Returns a function that suits the transformation, and records each time it is traced."""

    def spy(x, *_):
        seen.append(functions_being_traced())
        return {"scan": (x, None), "while condition": False}.get(name, x)

    return spy


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_the_function_that_is_being_traced_is_found(name):
    seen = []
    spy = spy_for(name, seen)
    TRANSFORMATIONS[name](spy)(jnp.ones(2))
    assert spy in seen[0]
    assert functions_being_traced() == []


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_function_is_traced_again_only_after_its_traces_are_forgotten(name):
    seen = []
    spy = spy_for(name, seen)
    transformed = TRANSFORMATIONS[name](spy)
    transformed(jnp.ones(2))
    transformed(jnp.ones(2))
    assert len(seen) == 1
    forget_traces_of(spy)
    transformed(jnp.ones(2))
    assert len(seen) == 2


def test_only_a_jit_with_options_can_empty_its_own_cache():
    # If this fails, `forget_traces_of` no longer needs to ask the garbage collector.
    seen = []
    spy = spy_for("jit", seen)
    with_options = jax.jit(spy, donate_argnums=0)
    with_options(jnp.ones(2))
    jax.jit(spy).clear_cache()
    with_options(jnp.ones(2))
    assert len(seen) == 1


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_context_can_keep_its_traces_to_itself(name):
    seen = []
    function = TRANSFORMATIONS[name](spy_for(name, seen))
    counts = []
    for context in (with_traces_of_its_own(), with_traces_of_its_own(), contextlib.nullcontext()):
        with context:
            function(jnp.ones(()))
        counts.append(len(seen))
    assert 0 < counts[0] < counts[1] < counts[2]
