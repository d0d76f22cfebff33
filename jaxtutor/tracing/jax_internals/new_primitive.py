"""Defines a primitive that has a side effect, so that JAX does not remove, move or repeat it."""

import concurrent.futures
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir


def effectful_primitive(
    name: str,
    *,
    output_shapes: Callable[..., Sequence[jax.ShapeDtypeStruct]],
    vmap_rule: Callable[..., tuple[Sequence[Any], Sequence[int | None]]],
    jvp_rule: Callable[..., tuple[Sequence[Any], Sequence[Any]]],
    on_run: Callable[..., NoReturn],
) -> core.Primitive:
    """Defines a primitive that can be traced, but not run. An interpreter must replace it.

    Bind it with `shared_token()` as its first input. A rule that binds it again must pass on the
    token that the rule was given. Each function below also gets the parameters of `bind`, by name.

    Args:
        name: Its name in a printed jaxpr.
        output_shapes: Returns the shape and the dtype of each output.
        vmap_rule: Takes the vmap's axis, which has a `size`, then the inputs, and then the mapped
            axis of each input. Returns the outputs and their mapped axes. JAX calls it even if no
            input is mapped.
        jvp_rule: Takes the inputs and their tangents. Returns the outputs and their tangents.
        on_run: Raises an error. It is called if JAX tries to run or to compile the primitive.

    Returns:
        The primitive. Its `bind` returns a list of outputs.
    """

    def abstract_eval(*input_types: Any, **params: Any) -> tuple[list[Any], Any]:
        output_types = [jax.typeof(shape) for shape in output_shapes(**params)]
        return output_types, side_effects()

    primitive = core.Primitive(name)
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(abstract_eval)
    primitive.def_impl(on_run)
    mlir.register_lowering(primitive, on_run)
    batching.fancy_primitive_batchers[primitive] = vmap_rule
    ad.primitive_jvps[primitive] = jvp_rule
    return primitive


@functools.cache
def side_effects() -> Any:
    """Returns the effects of a debug callback. JAX allows these inside all of its control flow."""
    return jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects


def new_token() -> Any:
    """Returns a mutable array, which JAX calls a ref. Nothing reads it or writes to it."""
    return jax.new_ref(jnp.zeros((), jnp.int32), kind="no_grad_no_remat")


@functools.cache
def shared_token() -> Any:
    """Returns a token that belongs to no trace. It is the same one at every call.

    The gradient of a `scan` moves an operation out of the loop if its inputs are the same at every
    step. It does not do that to an operation that takes a ref.
    """

    def make_token() -> Any:
        # If the caller allowed these in a `with` block, that does not hold for this thread.
        with jax.no_tracing(False), jax.no_execution(False), jax.transfer_guard("allow"):
            return new_token()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # a new thread is inside no trace
        return pool.submit(make_token).result()


def is_differentiated(tangent: Any) -> bool:
    """Returns whether a tangent that a JVP rule was given can be anything but zero."""
    if isinstance(tangent, ad.Zero):
        return False
    return jax.typeof(tangent).dtype != jax.dtypes.float0  # the dtype of an integer's tangent


def zero_tangent(output: Any) -> Any:
    """Returns the tangent that a JVP rule gives to an output that is a constant."""
    return ad.Zero(jax.typeof(output).to_tangent_aval())
