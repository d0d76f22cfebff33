"""Finds where NaN or inf first appears in a call."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.observe import Observer, observe
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.walk import Place, type_name


@dataclasses.dataclass(frozen=True, repr=False)
class Fault:
    """The first layer to produce NaN or inf. `path` is None if the model's input held it.

    >>> fault = jt.find_nan(nn.Sequential([nn.Linear(jnp.array([[jnp.inf]]))]), jnp.ones(1))
    >>> fault.path, fault.kind, fault.weights
    ('0', 'inf', ('0.weight',))
    """

    path: str | None
    kind: str  # "NaN" or "inf"
    weights: tuple[str, ...]  # the arrays that are not finite, in that layer or else in the model
    message: str

    def __repr__(self) -> str:
        return self.message


def _badness(tree: Any) -> Array:
    """2 for any NaN, else 1 for any inf, else 0."""
    leaves = [it for it in jax.tree.leaves(tree) if is_array(it) or isinstance(it, float)]
    floats = [it for it in leaves if jnp.issubdtype(jnp.result_type(it), jnp.inexact)]
    grades = [jnp.maximum(2 * jnp.isnan(it).any(), jnp.isinf(it).any()) for it in floats]
    return jnp.array([0, *grades]).max()


class Check(fx.Request):
    def __call__(self, event: int, values: Any) -> None:
        self.perform(event, _badness(values), in_vmap="each")


def _check_input_and_output(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    check, number = observer.requests, observer.label
    check(2 * number, (args, kwargs))
    output = observer.body(*args, **kwargs)
    check(2 * number + 1, output)
    return output


def _keep_firsts(firsts: Array, call: fx.Call, event: Array, badness: Array) -> fx.Reply:
    """Keeps the first event with inf or NaN, and the first with NaN."""
    is_first = (firsts < 0) & (badness.max() >= jnp.array([1, 2]))
    return fx.Reply(jnp.where(is_first, event.max(), firsts))


class Watching(nn.Wrapper, fx.Handler):
    handles = Check

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        def run(wired: Watching) -> Any:
            return wired.body(*args, **kwargs)

        return self.thread(run, _keep_firsts, jnp.full(2, -1), in_while=True)[1]


def find_nan(model: Any, *args: Any, allow_inf: bool = False, **kwargs: Any) -> Fault | None:
    """The first layer to produce NaN or inf in `model(*args)`, or None if none does.

    Set `allow_inf` for a model that masks with -inf on purpose. Stacks are run as lists.

    >>> jt.find_nan(nn.Sequential([jnp.negative, jnp.sqrt, jnp.square]), 4.0)
    1 (Lambda) is the first layer to produce NaN.
    """
    model = without_unseeded_dropout(unstacked(model))
    layers = [at for at in Place(model).walk() if is_layer(at)]
    numbers = {at: number for number, at in enumerate(layers)}
    watched = observe(model, numbers, _check_input_and_output, Check())
    first, first_nan = Watching(with_effects_handled(watched))(*args, **kwargs).tolist()
    event = first_nan if allow_inf else first
    if event < 0:
        return None
    kind, place = "NaN" if event == first_nan else "inf", layers[event // 2]
    # A bad input that no layer returned was computed by the caller.
    culprit = place if event % 2 else next(filter(is_layer, place.ancestors()), None)
    if culprit is None:
        return Fault(None, kind, (), f"The model's input already holds {kind}.")
    weights = _bad_arrays(culprit) or _bad_arrays(layers[0])
    name = f"{culprit.path or 'The model'} ({type_name(culprit.node)})"
    message = f"{name} is the first layer to produce {kind}."
    if weights:
        message += f" These hold NaN or inf: {', '.join(weights[:5])}{', …' * (len(weights) > 5)}."
    return Fault(culprit.path, kind, weights, message)


def _bad_arrays(place: Place) -> tuple[str, ...]:
    return tuple(at.path for at in place.leaves() if _badness(at.node))
