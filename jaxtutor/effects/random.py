"""Defines `Random` and `Seed`, with which a layer gets a new random key whenever it needs one."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects.active_handler import current_shard_map_axes
from jaxtutor.effects.handlers import Handler, Request, requests_in
from jaxtutor.effects.step_function import Call, Reply
from jaxtutor.effects.value_link import ValueLink
from jaxtutor.tree.arrays import is_array, is_prng_key
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


class Random(Request):
    """A request for a random key. Each call of it returns a different key.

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
        for axis in current_shard_map_axes():  # in a `shard_map`, each shard gets its own key
            key = jax.random.fold_in(key, jax.lax.axis_index(axis))
        return key

    def remedy(self) -> str:
        return "wrap the model in fx.Seed(model, key), or turn dropout off with jt.inference(model)"


def _next_key(state: tuple[jax.Array, jax.Array], call: Call) -> Reply:
    """Replies to a Random. This is the step function of `Seed`, and its state counts the uses."""
    root_key, count = state
    key = jax.random.fold_in(root_key, count)
    new_state = (root_key, count + 1)
    if call.lanes:  # in a vmap, each lane gets its own key
        key = jax.random.split(key, call.lanes)
    return Reply(state=new_state, result=key)


def _key_for_path(root_key: jax.Array, path: str) -> jax.Array:
    path_hash = zlib.crc32(path.encode())
    return jax.random.fold_in(root_key, jnp.uint32(path_hash))


class Seed(Wrapper, Handler):
    """The handler of `Random`. It gives a different key to every use of a Random in its body.

    Attributes:
        key: The key from which all the others are derived.
        in_while: Whether to allow a Random inside a `while_loop`. It gets a new key at each step.
        frozen: Whether each Random gets one key for the whole call instead. Use it when repeated
            calls must see the same noise, as they must in an ODE solver.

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
            return self.answer(run, value=lambda path, request: _key_for_path(key, path))
        result, _, _ = self.thread(
            run,
            step=_next_key,
            state=(key, jnp.uint32(0)),
            in_while=self.in_while,
            why_not_in_while="where an adaptive solver would see new noise at every trial step. "
            "Use fx.Seed(..., frozen=True) for one key, or in_while=True for a key a step.",
        )
        return result

    def summary(self) -> str:
        return "one key a request" if self.frozen else "a fresh key at each use"


def with_own_frozen_keys(layer: Any, index: jax.Array) -> Any:
    """Returns one layer of a Stack, with its index folded into the keys from any frozen Seed.

    A frozen Seed derives each key from a path, and all the layers of a Stack have the same path.
    """

    def with_own_key(_: Place, request: Any) -> Random:
        key = jax.random.fold_in(request.link.value, index)
        return with_fields(request, link=ValueLink(key))

    frozen_requests = [
        place
        for place in requests_in(Place(layer))
        if isinstance(place.node, Random) and isinstance(place.node.link, ValueLink)
    ]
    return rewrite(layer, frozen_requests, with_own_key)


def as_key(key: Any) -> jax.Array:
    """Returns one key as `jax.random.key` makes it. It also takes one from the older `PRNGKey`."""
    is_old_key = is_array(key) and key.dtype == jnp.uint32 and key.ndim == 1
    if is_old_key:
        key = jax.random.wrap_key_data(key)
    if not (is_prng_key(key) and key.ndim == 0):
        raise TypeError(
            f"Expected one random key, as from jax.random.key(0), not {shape_text(key)}."
        )
    return key
