"""Takes any pytree apart into arrays by path, and puts it back together."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects import State
from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import trainable_parameters
from jaxtutor.tree.interop.variables import is_state_variable
from jaxtutor.tree.parameters import is_statistic, parameters, weight_identity
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.walk import Place, type_name

Arrays = dict[str, Any]
"""By path. A random key is held as its bits, so that every one is a plain array."""


class Parts:
    """The optimiser changes `params`, the model changes `state`, and nothing changes `fixed`."""

    def __init__(self, model: Any) -> None:
        numbers = [at for at in Place(model).leaves() if isinstance(at.node, int | float)]
        # A State may start as a Python number, which could not be carried from step to step.
        self.original = model = rewrite(
            model, filter(_changes, numbers), lambda _, it: jnp.asarray(it)
        )
        firsts: dict[Any, Place] = {}
        # A variable that stands at two paths is one weight, and goes by the first.
        self._names = {
            at: firsts.setdefault(weight_identity(at), at).path for at in _arrays_in(model)
        }
        self.names = {at.path: name for at, name in self._names.items()}
        trainable = {at.path for at in trainable_parameters(model)}
        self.places = {at.path: at for at in firsts.values()}
        self.params = [path for path in self.places if path in trainable]
        self.state = [path for path, at in self.places.items() if _changes(at)]
        self.fixed = sorted(self.places.keys() - trainable - {*self.state})
        if self.params:
            return
        if parameters([Place(model)]):
            raise ValueError(
                "Every parameter is frozen. Use jt.unfreeze, or add adapters with jt.lora."
            )
        raise TypeError(f"This {type_name(model)} holds no floating-point JAX or NumPy arrays.")

    def treat_as_state(self, paths: Iterable[str]) -> None:
        """Makes these arrays state, since the loss turns out to update them."""
        names = {self.names[path] for path in paths}.union(self.state)
        self.state = [path for path in self.places if path in names]
        self.params = [path for path in self.params if path not in names]
        self.fixed = [path for path in self.fixed if path not in names]

    def is_key(self, path: str) -> bool:
        return _is_key(self.places[self.names[path]].node)

    def new_state(self, model: Any, statistics: Arrays) -> Arrays:
        """The state after a call, from the model that Stateful gave and from the loss's Score."""
        state = self.arrays(self.state, model)
        for path in state.keys() & statistics.keys():
            state[path] = _bits(statistics[path]).astype(state[path].dtype)
        return state

    def arrays(self, paths: list[str], model: Any = None) -> Arrays:
        """Some arrays of the original model, or of one that is built like it."""
        places = self.places if model is None else {at.path: at for at in _arrays_in(model)}
        return {path: _bits(places[path].node) for path in paths}

    def model(self, arrays: Mapping[str, Any]) -> Any:
        """The model with these arrays in place of its own, each in the dtype that it had."""
        places = [at for at, name in self._names.items() if name in arrays]
        return edited(self.original, places, lambda at, old: _like(arrays[self._names[at]], old))

    def layers(self) -> list[str]:
        """For each of `params`, the layer to report it under. There are few enough to plot."""
        steps = [patterns.steps(self.places[path].bare_path) for path in self.params]
        for depth in (3, 2, 1):
            names = [".".join((it[:-1] or it)[:depth]) or "model" for it in steps]
            if len({*names}) <= 100:
                break
        return names

    def warn_of_untrained(self) -> None:
        """In a layer these are its settings, but in a plain dict they may be meant as weights."""

        def is_suspect(at: Place) -> bool:
            is_whole = is_array(at.node) and jnp.issubdtype(at.node.dtype, jnp.signedinteger)
            is_bare = all(type(up.node) in (dict, list, tuple) for up in at.ancestors())
            is_number = is_whole or type(at.node) in (int, float)
            return is_bare and is_number and at.path not in self.state and not is_statistic(at)

        if paths := [at.path for at in Place(self.original).leaves() if is_suspect(at)]:
            warnings.warn(
                f"Only floating-point arrays are trained, so these will not change: "
                f"{', '.join(paths[:5])}. If one is a weight, write it as in jnp.array(0.0).",
                stacklevel=3,
            )


def _arrays_in(model: Any) -> list[Place]:
    return [place for place in Place(model).walk() if is_array(place.node)]


def _changes(place: Place) -> bool:
    return any(isinstance(up.node, State) or is_state_variable(up.node) for up in place.ancestors())


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _bits(array: Any) -> Any:
    return jax.random.key_data(array) if _is_key(array) else array


def _like(new: Any, old: Any) -> Any:
    if _is_key(old):
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(old))
    return new.astype(jax.dtypes.canonicalize_dtype(old.dtype))
