"""Defines the errors that a request can raise, and the reasons that several modules give."""

from jaxtutor.tree.errors import LocatedError


class Unhandled(LocatedError, RuntimeError):
    """The error for a request that is used with no handler around it.

    >>> try:
    ...     nn.Dropout(0.5)(jnp.ones(3))
    ... except fx.Unhandled as error:
    ...     print(str(error).partition(":")[0])
    rng has no handler for its Random request
    """


class Refused(LocatedError, RuntimeError):
    """The error for a request that is used inside a JAX transformation where it has no meaning.

    >>> class Repeat(nn.Wrapper):
    ...     def __call__(self, x):
    ...         return jax.lax.while_loop(lambda x: x < 9, self.body, x)
    >>> try:
    ...     fx.Seed(Repeat(nn.Dropout(0.5)), jax.random.key(0))(1.0)
    ... except fx.Refused as error:
    ...     print(str(error).partition(",")[0])
    rng is inside a while_loop (or an ODE solve)
    """


# Each reason is the rest of a sentence that starts with the request's path.

LANES_NEED_ONE_RESULT = (
    "differs between the lanes of a vmap that needs one result for all, as jacfwd and hessian do. "
    "Move the handler inside it."
)


def out_of_reach(transformation: str) -> str:
    """Returns the reason to refuse a request in a transformation that its handler can't enter."""
    if transformation.startswith("custom_"):
        name = transformation.removesuffix("_call")
        return (
            f"is inside a {name} function (or an ODE solve), whose own "
            "derivative rule would not see the answer. Move the handler inside it, or make the "
            "request outside it. For one key throughout an ODE solve, use "
            "fx.Seed(..., frozen=True)."
        )
    return (
        f"is inside {transformation}, which a handler can't reach into. Move the handler inside it."
    )
