"""Computes the gradient of a metric with respect to a model's activations.

`jax.grad` differentiates only with respect to arguments, and an activation is not an argument. So
we pass in zeros as an argument, and add them to the activation. That changes no result, and the
gradient for the zeros equals the gradient for the activation.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.handlers import served_by
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.axes import axes_at
from jaxtutor.surgery.capture import activation_shapes, log_by_label
from jaxtutor.surgery.metric import Metric, apply_metric
from jaxtutor.surgery.observe import Observer, observe
from jaxtutor.surgery.results.origin import LAYER, Tool, with_origin
from jaxtutor.surgery.sites import sites_at
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.node import Node
from jaxtutor.tree.select import Where
from jaxtutor.tree.walk import Place


def activation_grads(
    model: Any, where: Where, *args: Any, metric: Metric, **kwargs: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Computes the activations of some layers, and the gradient of a metric for each of them.

    Args:
        model: Any model whose layers are callable pytrees.
        where: The layers to read, in any form that `jt.select` takes. A layer whose output is not
            a floating-point array is left out.
        *args: The arguments to call the model with.
        metric: A function from the model's output to one number.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        `{path: activation}`, as `jt.capture` returns it, and `{path: gradient}` in the same form.
        `jt.show` draws either as a grid, once `jax.tree.map` has left a number for each head or
        position.

    >>> acts, grads = jt.activation_grads(model, "blocks.*", [3, 1, 4], metric=lambda y: y[-1, 7])
    >>> grads["blocks.0"].shape == acts["blocks.0"].shape
    True
    """
    runnable = without_unseeded_dropout(model)
    sites = sites_at(runnable, where)
    activations, gradients = grads_at_sites(runnable, sites, metric, args, kwargs)

    axes = {site.path: (LAYER,) * len(stacks_above(site)) + axes_at(site) for site in sites}
    tokens = args[0] if args else kwargs.get("tokens")
    return (
        with_origin(activations, Tool.GRADIENTS, axes, model, tokens=tokens),
        with_origin(gradients, Tool.GRADIENTS, axes, model, tokens=tokens),
    )


def grads_at_sites(
    model: Any, sites: list[Place], metric: Metric, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[ByPath, ByPath]:
    """Returns the activations at some sites and their gradients, as `activation_grads` does."""
    shapes = activation_shapes(model, sites, *args, **kwargs)
    labels = {site: site.path for site in sites if _is_differentiable(shapes.get(site.path))}
    if not labels:
        raise ValueError(f"{sites[0].path} does not give a floating-point array in this call.")

    observed = observe(model, labels, _add_zeros_to_output, AddZeros())
    supplier = ZeroSupplier(with_effects_handled(observed))
    request_paths = _request_path_by_label(supplier)
    zeros = {path: _zeros_for(shapes[label]) for label, path in request_paths.items()}

    def measure(zeros: dict[str, Array]) -> tuple[Array, ByPath]:
        output, log = supplier(zeros, *args, **kwargs)
        return apply_metric(metric, output), log_by_label(supplier, log)

    grads_of_zeros, records = jax.grad(measure, has_aux=True)(zeros)

    activations = ByPath()
    gradients = ByPath()
    for label, path in request_paths.items():
        activations[label] = _activations_in(records[label])
        gradients[label] = _gradients_for(records[label], grads_of_zeros[path])
    return activations, gradients


class AddZeros(fx.Request):
    """A request to add zeros to an activation. A `ZeroSupplier` answers it."""

    def __call__(self, activation: Array) -> Array:
        """Returns the activation plus the zeros."""
        return self.perform(activation, in_vmap="each")


class ZeroSupplier(nn.Wrapper, fx.Handler):
    """The handler of `AddZeros`. It has one long vector of zeros for each request."""

    handles = AddZeros

    def __call__(
        self, zeros: dict[str, Array], /, *args: Any, **kwargs: Any
    ) -> tuple[Any, dict[str, list[Any]]]:
        """Calls the model with `args` and `kwargs`.

        Args:
            zeros: A vector under the path of each request. It has a zero for every element of
                every activation that the request will send.
            *args: The arguments to call the model with.
            **kwargs: The keyword arguments to call the model with.

        Returns:
            The model's output, and a log that holds an `ActivationRecord` for each activation.
        """
        supplies = {path: _Supply(vector, used=0) for path, vector in zeros.items()}
        output, _, log = self.thread(lambda copy: copy.body(*args, **kwargs), _add_zeros, supplies)
        return output, log


class ActivationRecord(Node):
    """One activation, with a note of which zeros were added to it.

    Attributes:
        activation: The output of one call of a layer.
        zero_indices: For each element of the activation, the index of its zero in the long vector.
    """

    activation: Array
    zero_indices: Array


class _Supply(NamedTuple):
    """The zeros for one request, and how many of them it has used so far."""

    zeros: Array
    used: Array | int


def _add_zeros_to_output(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    add_zeros = observer.requests
    return add_zeros(observer.body(*args, **kwargs))


def _add_zeros(supplies: dict[str, _Supply], call: fx.Call, activation: Array) -> fx.Reply:
    """Answers one `AddZeros` request with the next unused zeros of its vector.

    No zero is used twice. So a layer that runs several times, as it does in a scan or a vmap, gets
    a separate gradient for each time.
    """
    supply = supplies[call.path]
    zeros = jax.lax.dynamic_slice_in_dim(supply.zeros, supply.used, activation.size)
    zeros = zeros.reshape(activation.shape).astype(activation.dtype)
    zero_indices = supply.used + jnp.arange(activation.size).reshape(activation.shape)
    supplies = {**supplies, call.path: _Supply(supply.zeros, supply.used + activation.size)}
    return fx.Reply(supplies, activation + zeros, ActivationRecord(activation, zero_indices))


def _request_path_by_label(supplier: ZeroSupplier) -> dict[str, str]:
    """Returns the path of each `AddZeros` request, under the label of the observer holding it."""
    requests = served_by(supplier)
    return {request.parent.node.label: request.path for request in requests if request.parent}


def _is_differentiable(captured: Any) -> bool:
    """Returns whether a layer gave a floating-point array each time that it ran."""
    for value in captured if isinstance(captured, list) else [captured]:
        activation = value.value if isinstance(value, fx.Maybe) else value
        if not is_array(activation) or not jnp.issubdtype(activation.dtype, jnp.floating):
            return False
    return True


def _zeros_for(captured: Any) -> Array:
    """Returns a vector with a zero for every element of every activation of one layer."""
    activations = jax.tree.leaves(captured)
    size = sum(math.prod(activation.shape) for activation in activations)
    return jnp.zeros(size, jnp.result_type(jnp.float32, *activations))


def _activations_in(records: Any) -> Any:
    """Replaces each `ActivationRecord` in a pytree with its activation."""

    def activation_of(leaf: Any) -> Any:
        return leaf.activation if _is_record(leaf) else leaf

    return jax.tree.map(activation_of, records, is_leaf=_is_record)


def _gradients_for(records: Any, grads_of_zeros: Array) -> Any:
    """Replaces each `ActivationRecord` in a pytree with the gradient for its activation."""

    def gradient_of(leaf: Any) -> Any:
        return grads_of_zeros[leaf.zero_indices] if _is_record(leaf) else leaf

    return jax.tree.map(gradient_of, records, is_leaf=_is_record)


def _is_record(node: object) -> bool:
    return isinstance(node, ActivationRecord)
