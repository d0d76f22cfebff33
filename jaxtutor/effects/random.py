"""Random and Seed: a fresh key at every use."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects.ask import Answer
from jaxtutor.effects.lift import handle, perform
from jaxtutor.effects.line import Call, Outcome
from jaxtutor.effects.protocol import Handler, Request, connected, released, with_link
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static
from jaxtutor.tree.select import select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, is_array


class Random(Request):
    """Asks for randomness. Call it to get a fresh key."""

    effect = "Random"

    def __call__(self) -> jax.Array:
        link = self.linked()
        if isinstance(link, Answer):
            key = link.value
        else:
            [key] = perform(Call(link, "key", results=(((), link.detail),)))
        for axis in jax.sharding.get_abstract_mesh().manual_axes:  # each shard of a shard_map
            key = jax.random.fold_in(key, jax.lax.axis_index(axis))
        return key

    def remedy(self) -> str:
        return "wrap the model in fx.Seed(model, key), or turn dropout off with jt.inference(model)"


def _next_key(state: tuple[jax.Array, jax.Array], call: Call, _: Sequence[Any]) -> Outcome:
    seed, count = state
    key = jax.random.fold_in(seed, count)
    return (seed, count + 1), [jax.random.split(key, call.lanes) if call.lanes else key], {}


class Seed(Wrapper, Handler):
    """Gives every use of a Random in its body a different key, all derived from `key`.

    `in_while` allows a new key at each step of a `while_loop`. `frozen` gives each request one
    key for the whole call, which is what the vector field of an ODE solve needs.

    >>> noisy = fx.Seed(nn.Dropout(0.5), jax.random.key(0))
    >>> sorted(set(noisy(jnp.ones(100)).tolist()))
    [0.0, 2.0]
    """

    effect = "Random"
    key: jax.Array
    in_while: bool = static(default=False)
    frozen: bool = static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key = as_key(self.key)
        if self.frozen:

            def connect(place: Place) -> Request:
                own_key = jax.random.fold_in(key, zlib.crc32(place.path.encode()))
                return with_link(place, Answer(own_key))

            with connected(self, connect) as wired:
                return released(self, wired.body(*args, **kwargs))
        return handle(
            self,
            lambda wired: wired.body(*args, **kwargs),
            lambda place, wire: with_link(place, wire.about(key.dtype)),
            _next_key,
            (key, jnp.uint32(0)),
            in_while=self.in_while,
            why_not_in_while="where an adaptive solver would see new noise at every trial step. "
            "Use fx.Seed(..., frozen=True) for one key, or in_while=True for a key a step.",
        )[0]

    def serves(self, request: Request) -> bool:
        return isinstance(request, Random)

    def summary(self) -> str:
        return "one key a request" if self.frozen else "a fresh key at each use"


def seeded(model: Any, key: jax.Array) -> Seed:
    """The model for one step of a loop: all its draws depend on `key`, even under its own Seeds."""

    def vary(seed: Seed) -> Seed:
        salted = jax.random.fold_in(as_key(seed.key), jax.random.bits(key, dtype=jnp.uint32))
        return dataclasses.replace(seed, key=salted)

    return Seed(select(model, Seed, allow_empty=True).apply(vary, resize=True), key)


def as_key(key: Any) -> jax.Array:
    """One typed key, from `jax.random.key` or the older `jax.random.PRNGKey`."""
    if is_array(key) and key.dtype == jnp.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (is_array(key) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0):
        raise TypeError(
            f"Expected one random key, as from jax.random.key(0), not {shape_text(key)}."
        )
    return key
