"""Makes digests of what a run's loss and optimiser compute, to notice if they change.

A digest covers every operation and constant of a trace. An upgrade of a library can change the
trace, and with it the digest. In that case the numbers of starting_values.py are compared instead.
"""

import contextlib
import hashlib
import importlib.metadata
import re
from typing import Any

import jax
import optax

from jaxtutor import __version__
from jaxtutor.tracing.dataflow import Array, Dataflow
from jaxtutor.tracing.jax_internals.jaxprs import is_jaxpr
from jaxtutor.tracing.jax_internals.primitive_names import is_about_sharding
from jaxtutor.training.loss_checks.loss_trace import LossTrace
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.objective import call_loss
from jaxtutor.training.optimizer import extra_arguments
from jaxtutor.training.step import TrainingStep
from jaxtutor.tree.arrays import keys_as_integers
from jaxtutor.tree.interop.training import DISTRIBUTIONS
from jaxtutor.tree.sharding import checksum

_STORED_DIGITS = 8


def library_versions() -> str:
    """Returns the name and version of each installed library that a trace may depend on."""
    versions = [f"jaxtutor {__version__}"]
    for name in ("jax", "optax", *DISTRIBUTIONS):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(versions)


def loss_digest(step: TrainingStep, batch: Any) -> str:
    """Returns a digest of how the loss, its gradient and the model's new state are computed.

    It leaves out the metrics and the layout, since a resumed run may change those.
    """
    arrays = step.arrays

    def loss_and_gradient(all_arrays: ArraysByPath, batch: Any, key: jax.Array) -> Any:
        def loss_of(params: ArraysByPath) -> tuple[jax.Array, ArraysByPath]:
            model = arrays.build_model(all_arrays | params)
            output, model = call_loss(step.loss, model, batch, key, training=True)
            return output.value, arrays.new_state(model, output.statistics)

        params = {path: all_arrays[path] for path in arrays.params}
        return jax.value_and_grad(loss_of, has_aux=True)(params)

    trace = LossTrace(loss_and_gradient, arrays.get(arrays.places), batch)
    return _digest(trace.flow)[:_STORED_DIGITS]


def optimizer_digest(step: TrainingStep) -> str:
    """Returns a digest of how the optimiser computes its first state and an update."""

    def first_update(params: ArraysByPath, gradient: ArraysByPath, _key: jax.Array) -> Any:
        state = step.optimizer.init(params)
        extras = extra_arguments(0.0, gradient, loss_at=optax.tree.norm)
        return step.optimizer.update(gradient, state, params, **extras)

    params = step.state_factory.abstract.weights.params
    trace = LossTrace(first_update, params, params)
    return _digest(trace.flow)[:_STORED_DIGITS]


def _digest(flow: Dataflow) -> str:
    """Returns a digest of a trace's outputs.

    The digest of each array comes from those of the arrays that it is computed from. So the names
    of variables don't count, and nor does the order of independent operations.
    """
    digests = {array: f"input {index}" for index, array in enumerate(flow.inputs)}

    def describe(array: Array) -> str:
        if array not in digests:
            digests[array] = f"constant {checksum([keys_as_integers(array.value)])}"
        return f"{digests[array]} {array.dtype} {array.shape}"

    for operation in flow.needed_for(flow.outputs):
        settings = {
            name: _setting_as_text(value)
            for name, value in sorted(operation.settings.items())
            if not is_about_sharding(name)  # which may change with the number of devices
        }
        inputs = [describe(array) for array in operation.inputs]
        for index, array in enumerate(operation.outputs):
            digests[array] = _sha256(f"{operation.name} {settings} {inputs} {index}")
    return _sha256(str([describe(array) for array in flow.outputs]))


def _setting_as_text(setting: object) -> str:
    """Returns text for one setting of an operation, which is the same in every process."""
    if is_jaxpr(setting):
        return _digest(Dataflow(setting))
    if isinstance(setting, tuple | list):
        return str([_setting_as_text(item) for item in setting])
    return "a function" if callable(setting) else without_addresses(repr(setting))


def without_addresses(text: str) -> str:
    """Removes the memory addresses from a `repr`, since they differ from process to process."""
    return re.sub(r"0x[0-9a-f]+", "", text)


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
