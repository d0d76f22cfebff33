"""Finds the layer in which NaN or inf first appears during a call.

The input and the output of every layer are checked while the model runs. Each check has a number:
`2 * n` for the input of layer `n`, and `2 * n + 1` for its output. A handler remembers the number
of the first check that fails.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.observe import Observer, observe
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tree.arrays import is_array, is_inexact
from jaxtutor.tree.walk import Place, type_name

# The severity of a value says which is the worst kind of number in it.
_ALL_FINITE = 0
_HAS_INF = 1
_HAS_NAN = 2

_NO_CHECK = -1  # stands for the number of the first failed check, while none has failed
_MOST_WEIGHTS_LISTED = 5


@dataclasses.dataclass(frozen=True, repr=False)
class Fault:
    """A report on the first layer to produce NaN or inf, as `jt.find_nan` returns it.

    Attributes:
        path: The path of that layer, or None if the model's input already held NaN or inf.
        kind: "NaN" or "inf".
        weights: The paths of the layer's arrays that hold NaN or inf. If the layer has none, these
            are the paths of such arrays anywhere in the model.
        message: The same facts, as text to read.

    >>> fault = jt.find_nan(nn.Sequential([nn.Linear(jnp.array([[jnp.inf]]))]), jnp.ones(1))
    >>> fault.path, fault.kind, fault.weights
    ('0', 'inf', ('0.weight',))
    """

    path: str | None
    kind: str
    weights: tuple[str, ...]
    message: str

    def __repr__(self) -> str:
        return self.message


def find_nan(model: Any, *args: Any, allow_inf: bool = False, **kwargs: Any) -> Fault | None:
    """Calls a model, and finds the first layer that produces NaN or inf.

    A `Stack` is run as a list of layers, so that the result can give the number of the layer.

    Args:
        model: Any model whose layers are callable pytrees.
        *args: The arguments to call the model with.
        allow_inf: If true, only NaN counts. Use this for a model that masks with -inf on purpose.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        A `Fault` that describes the layer, or None if no layer produces such a value.

    >>> jt.find_nan(nn.Sequential([jnp.negative, jnp.sqrt, jnp.square]), 4.0)
    1 (Lambda) is the first layer to produce NaN.
    """
    model = without_unseeded_dropout(unstacked(model))
    layers = [place for place in Place(model).walk() if is_layer(place)]
    layer_numbers = {layer: number for number, layer in enumerate(layers)}
    observed = observe(model, layer_numbers, _check_input_and_output, CheckFinite())
    finder = FirstFailureFinder(with_effects_handled(observed))
    first_inf_or_nan, first_nan = finder(*args, **kwargs).tolist()

    failed_check = first_nan if allow_inf else first_inf_or_nan
    if failed_check == _NO_CHECK:
        return None
    kind = "NaN" if failed_check == first_nan else "inf"
    culprit = _layer_to_blame(layers, failed_check)
    if culprit is None:
        return Fault(None, kind, (), f"The model's input already holds {kind}.")
    weights = _paths_of_non_finite_arrays(culprit) or _paths_of_non_finite_arrays(layers[0])
    return Fault(culprit.path, kind, weights, _message(culprit, kind, weights))


class CheckFinite(fx.Request):
    """A request that reports whether some values hold NaN or inf."""

    def __call__(self, check_number: int, values: Any) -> None:
        """Sends the number of this check and the severity of the values to the handler."""
        self.perform(check_number, _severity(values), in_vmap="each")


class FirstFailureFinder(nn.Wrapper, fx.Handler):
    """The handler of `CheckFinite`. It remembers which checks were the first to fail."""

    handles = CheckFinite

    def __call__(self, *args: Any, **kwargs: Any) -> Int[Array, "2"]:
        """Calls the model, and returns the numbers of two checks.

        They are the first check that found inf or NaN, and the first that found NaN. Each is -1 if
        there was no such check.
        """

        def call_model(copy: FirstFailureFinder) -> Any:
            return copy.body(*args, **kwargs)

        none_yet = jnp.full(2, _NO_CHECK)
        _, first_failures, _ = self.thread(call_model, _record_check, none_yet, in_while=True)
        return first_failures


def _check_input_and_output(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    check_finite = observer.requests
    layer_number = observer.label
    check_finite(2 * layer_number, (args, kwargs))
    output = observer.body(*args, **kwargs)
    check_finite(2 * layer_number + 1, output)
    return output


def _record_check(
    first_failures: Int[Array, "2"], call: fx.Call, check_number: Array, severity: Array
) -> fx.Reply:
    """Stores a check's number if it is the first to find inf or NaN, or the first to find NaN."""
    # Inside a vmap, the number and the severity have an entry for each element of the batch.
    has_failed = severity.max() >= jnp.array([_HAS_INF, _HAS_NAN])
    is_first = (first_failures == _NO_CHECK) & has_failed
    return fx.Reply(jnp.where(is_first, check_number.max(), first_failures))


def _severity(tree: Any) -> Int[Array, ""]:
    """Returns `_HAS_NAN`, `_HAS_INF` or `_ALL_FINITE`, for the worst number in a pytree."""
    severities: list[Array | int] = [_ALL_FINITE]
    for leaf in jax.tree.leaves(tree):
        is_number_or_array = is_array(leaf) or isinstance(leaf, float)
        if is_number_or_array and is_inexact(jnp.result_type(leaf)):
            without_nan = jnp.where(jnp.isinf(leaf).any(), _HAS_INF, _ALL_FINITE)
            severities.append(jnp.where(jnp.isnan(leaf).any(), _HAS_NAN, without_nan))
    return jnp.array(severities).max()


def _layer_to_blame(layers: list[Place], failed_check: int) -> Place | None:
    """Returns the layer that computed the first NaN or inf, or None if no layer did.

    Check number 2n tests the input of layer n, and check number 2n + 1 tests its output.
    """
    layer_number, is_output = divmod(failed_check, 2)
    layer = layers[layer_number]
    if is_output:
        return layer
    # No earlier layer returned this input, so the layer that made the call computed it itself.
    for above in layer.ancestors():
        if is_layer(above):
            return above
    return None


def _paths_of_non_finite_arrays(layer: Place) -> tuple[str, ...]:
    return tuple(leaf.path for leaf in layer.leaves() if _severity(leaf.node) != _ALL_FINITE)


def _message(culprit: Place, kind: str, weights: tuple[str, ...]) -> str:
    name = culprit.path or "The model"
    message = f"{name} ({type_name(culprit.node)}) is the first layer to produce {kind}."
    if not weights:
        return message
    listed = list(weights[:_MOST_WEIGHTS_LISTED])
    if len(weights) > _MOST_WEIGHTS_LISTED:
        listed.append("…")
    return f"{message} These hold NaN or inf: {', '.join(listed)}."
