"""Random and Seed: a fresh key at every use."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects.answer import Answer
from jaxtutor.effects.handlers import Handler, Request, requests_in
from jaxtutor.effects.line import Call, Reply
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


class Random(Request):
    """Asks for randomness. Call it to get a fresh key.

    >>> class Dice(nn.Layer):
    ...     rng: fx.Random
    ...     def __call__(self):
    ...         return jax.random.uniform(self.rng()), jax.random.uniform(self.rng())
    >>> first, second = fx.Seed(Dice(fx.Random()), jax.random.key(0))()
    >>> bool(first == second)
    False
    """

    supports_kv_cache = True

    def __call__(self) -> jax.Array:
        key = self.perform(operation="key", in_vmap="each")
        for axis in jax.sharding.get_abstract_mesh().manual_axes:  # each shard of a shard_map
            key = jax.random.fold_in(key, jax.lax.axis_index(axis))
        return key

    def remedy(self) -> str:
        return "wrap the model in fx.Seed(model, key), or turn dropout off with jt.inference(model)"


def _next_key(state: tuple[jax.Array, jax.Array], call: Call) -> Reply:
    seed, count = state
    key = jax.random.fold_in(seed, count)
    return Reply((seed, count + 1), jax.random.split(key, call.lanes) if call.lanes else key)


class Seed(Wrapper, Handler):
    """Gives every use of a Random in its body a different key, all derived from `key`.

    `in_while` allows a new key at each step of a `while_loop`. `frozen` gives each request one
    key for the whole call, which is what the vector field of an ODE solve needs.

    >>> noisy = fx.Seed(nn.Dropout(0.5), jax.random.key(0))
    >>> sorted(set(noisy(jnp.ones(100)).tolist()))
    [0.0, 2.0]
    """

    supports_kv_cache = True
    handles = Random
    key: jax.Array
    in_while: bool = static(default=False)
    frozen: bool = static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def run(wired: Seed) -> Any:
            return wired.body(*args, **kwargs)

        key = as_key(self.key)
        if self.frozen:
            return self.answer(
                run, lambda path, _: jax.random.fold_in(key, jnp.uint32(zlib.crc32(path.encode())))
            )
        return self.thread(
            run,
            _next_key,
            (key, jnp.uint32(0)),
            in_while=self.in_while,
            why_not_in_while="where an adaptive solver would see new noise at every trial step. "
            "Use fx.Seed(..., frozen=True) for one key, or in_while=True for a key a step.",
        )[0]

    def summary(self) -> str:
        return "one key a request" if self.frozen else "a fresh key at each use"


def numbered(layer: Any, index: jax.Array) -> Any:
    """One of several stacked layers. They share a path, so a frozen Seed gave them one key."""
    linked = [at for at in requests_in(Place(layer)) if isinstance(at.node.link, Answer)]
    return rewrite(
        layer,
        [at for at in linked if isinstance(at.node, Random)],
        lambda _, it: with_fields(it, link=Answer(jax.random.fold_in(it.link.value, index))),
    )


def as_key(key: Any) -> jax.Array:
    """One typed key, from `jax.random.key` or the older `jax.random.PRNGKey`."""
    if is_array(key) and key.dtype == jnp.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (is_array(key) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0):
        raise TypeError(
            f"Expected one random key, as from jax.random.key(0), not {shape_text(key)}."
        )
    return key
