"""Sorts a model's arrays into parameters, state and fixed arrays, and rebuilds the model from them.

The trainer holds arrays in dicts by path, and not in the lists that `partition` gives. The
optimiser, the checkpoints and the display all need to know each array's name.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects import State
from jaxtutor.tree.arrays import is_array, is_prng_key, keys_as_integers
from jaxtutor.tree.freezing import trainable_parameters
from jaxtutor.tree.interop.variables import is_state_variable
from jaxtutor.tree.parameters import is_statistic, parameters, weight_identity
from jaxtutor.tree.rewrite import edited, replace_at
from jaxtutor.tree.walk import Place, type_name

ArraysByPath = dict[str, Any]
"""Some of a model's arrays, by path. A random key is held as its integers, like any other array."""

_MOST_PATHS_IN_WARNING = 5


class ModelArrays:
    """A model, and the role that each of its arrays has in training.

    Attributes:
        original: The model as it was before training.
        places: The place of each array, by path. A tied weight is listed at its first path only.
        first_paths: For every path that holds an array, the path under which `places` lists it.
        params: The paths of the arrays that the optimiser changes.
        state: The paths of the arrays that the model changes as it runs.
        fixed: The paths of the arrays that nothing changes, such as frozen weights.
    """

    def __init__(self, model: Any) -> None:
        self.original = _with_state_as_arrays(model)
        self._all_places = Place(self.original).arrays()

        first_places: dict[object, Place] = {}
        self.first_paths: dict[str, str] = {}
        for place in self._all_places:
            first_place = first_places.setdefault(weight_identity(place), place)
            self.first_paths[place.path] = first_place.path
        self.places = {place.path: place for place in first_places.values()}

        trainable = {place.path for place in trainable_parameters(self.original)}
        self.params = [path for path in self.places if path in trainable]
        self.state = [path for path, place in self.places.items() if _is_state(place)]
        self.fixed = sorted(self.places.keys() - trainable - set(self.state))
        if not self.params:
            raise _nothing_to_train_error(self.original)

    def treat_as_state(self, paths: Iterable[str]) -> None:
        """Moves some arrays from `params` or `fixed` to `state`, because the loss updates them."""
        state = {self.first_paths[path] for path in paths}.union(self.state)
        self.state = [path for path in self.places if path in state]
        self.params = [path for path in self.params if path not in state]
        self.fixed = [path for path in self.fixed if path not in state]

    def get(self, paths: Iterable[str], model: Any = None) -> ArraysByPath:
        """Returns the arrays at some paths of the original model, or of one with its structure."""
        if model is None:
            places = self.places
        else:
            places = {place.path: place for place in Place(model).arrays()}
        return {path: keys_as_integers(places[path].node) for path in paths}

    def build_model(self, arrays: Mapping[str, Any]) -> Any:
        """Returns the model with these arrays in place of its own, each in its original dtype."""

        def new_array(place: Place, old: Any) -> Any:
            return _in_dtype_of(arrays[self.first_paths[place.path]], old)

        places = [place for place in self._all_places if self.first_paths[place.path] in arrays]
        return edited(self.original, places, new_array)

    def new_state(self, model: Any, statistics: ArraysByPath) -> ArraysByPath:
        """Returns the state after a call of the loss.

        Args:
            model: The model that `call_loss` returned, which has the new values of its `fx.State`.
            statistics: The `statistics` of the `LossOutput`, which other libraries' layers update.
        """
        state = self.get(self.state, model)
        for path in state.keys() & statistics.keys():
            state[path] = keys_as_integers(statistics[path]).astype(state[path].dtype)
        return state

    def warn_of_untrained_numbers(self) -> None:
        """Warns of Python numbers and integer arrays that the user may expect to be trained."""
        paths = [
            place.path
            for place in Place(self.original).leaves()
            if _looks_like_untrained_weight(place) and place.path not in self.state
        ]
        if paths:
            listed = ", ".join(paths[:_MOST_PATHS_IN_WARNING])
            warnings.warn(
                f"Only floating-point arrays are trained, so these will not change: {listed}. "
                "If one is a weight, write it as in jnp.array(0.0).",
                stacklevel=3,
            )


def _with_state_as_arrays(model: Any) -> Any:
    """Turns each Python number in a model's state into an array, which a step can update."""
    arrays = {
        place: jnp.asarray(place.node)
        for place in Place(model).leaves()
        if isinstance(place.node, int | float) and _is_state(place)
    }
    return replace_at(model, arrays)


def _is_state(place: Place) -> bool:
    holders = [ancestor.node for ancestor in place.ancestors()]
    return any(isinstance(holder, State) or is_state_variable(holder) for holder in holders)


def _nothing_to_train_error(model: Any) -> Exception:
    if parameters([Place(model)]):
        return ValueError(
            "Every parameter is frozen. Use jt.unfreeze, or add adapters with jt.lora."
        )
    return TypeError(f"This {type_name(model)} holds no floating-point JAX or NumPy arrays.")


def _looks_like_untrained_weight(place: Place) -> bool:
    is_integer_array = is_array(place.node) and jnp.issubdtype(place.node.dtype, jnp.signedinteger)
    is_python_number = type(place.node) in (int, float)
    if not (is_integer_array or is_python_number):
        return False
    # Inside a layer, such a number is probably an option, and not a weight.
    is_in_layer = any(type(above.node) not in (dict, list, tuple) for above in place.ancestors())
    return not is_in_layer and not is_statistic(place)


def _in_dtype_of(new: Any, old: Any) -> Any:
    if is_prng_key(old):
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(old))
    return new.astype(jax.dtypes.canonicalize_dtype(old.dtype))
