"""Colours a diagram by the size of the gradient for each layer's weights."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.parameters import ParameterFinder, models_in_arguments
from jaxtutor.explorer.diagram.colouring.probed_call import activations_in
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, number_text
from jaxtutor.explorer.diagram.graph import FlowKind, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend, Shade
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.language import Prompt
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES
from jaxtutor.tree.arrays import is_array, is_inexact
from jaxtutor.tree.freezing import trainable_parameters
from jaxtutor.tree.parameters import weight_identity
from jaxtutor.tree.rewrite import replace_at
from jaxtutor.tree.walk import Place

_FROZEN = Shade("grey", 0.3, "frozen")


class _OwnedArray(NamedTuple):
    argument: str | None  # it is None for an array of the model itself
    place: Place


class GradientNorms:
    """Takes the gradient of a loss, and holds its norm for each weight.

    The loss of a language model is that of its next tokens. For any other model it is the output,
    if that is one number, or else the mean of the output's squares.

    Attributes:
        loss_name: Says in words what the loss is.
        loss: Its value.
        by_row: The norm for each parameter that is not frozen. Its key is the name of the argument
            that holds it, or None for the model itself, and the id of its row.
    """

    def __init__(self, outline: Outline, model_input: ModelInput, prompt: Prompt | None) -> None:
        self.loss_name = ""
        self._input = _with_jax_arrays(model_input)
        self._prompt = prompt
        arguments = models_in_arguments(outline.tree, model_input)
        self._models: dict[str | None, Any] = {None: outline.tree}
        self._models.update(arguments.items())

        # The places of a tied weight get one array, so that its gradient is the sum over its uses.
        groups: dict[Hashable, list[_OwnedArray]] = {}
        self._others: list[_OwnedArray] = []
        for name, model in self._models.items():
            trained = trainable_parameters(model)
            for place in trained:
                groups.setdefault(weight_identity(place), []).append(_OwnedArray(name, place))
            addresses = {place.address for place in trained}
            others = [place for place in Place(model).arrays() if place.address not in addresses]
            self._others += [_OwnedArray(name, place) for place in others]
        self._trained = list(groups.values())

        weights = [group[0].place.node for group in self._trained]
        other_arrays = [array.place.node for array in self._others]
        try:
            with jax.default_matmul_precision("highest"):
                loss, norms = Retraced(self._loss_and_norms)(weights, other_arrays)
        except NEEDS_VALUES:
            raise ValueError("There is no gradient, since this model can't be traced.") from None
        except Exception as error:
            raise ValueError(f"There is no gradient. {error_text(error)}") from None
        self.loss = float(loss)
        outlines = {None: outline} | {name: Outline(model) for name, model in arguments.items()}
        self.by_row = {
            (name, outlines[name].row_of(place).id): float(norm)
            for group, norm in zip(self._trained, jax.device_get(norms), strict=True)
            for name, place in group
        }

    def _loss_and_norms(self, weights: list[Any], other_arrays: list[Any]) -> tuple[Any, list[Any]]:
        # Only the norms leave the compiled code, so no copy of all the weights is returned.
        loss, gradients = jax.value_and_grad(self._loss)(weights, other_arrays)
        return loss, [_norm(gradient) for gradient in gradients]

    def _output(self, weights: list[Any], other_arrays: list[Any]) -> Any:
        """Makes the call, with these arrays in the model and in the models that it is given."""
        arrays: dict[str | None, dict[Place, Any]] = {name: {} for name in self._models}
        for (name, place), array in zip(self._others, other_arrays, strict=True):
            arrays[name][place] = array
        for group, weight in zip(self._trained, weights, strict=True):
            for name, place in group:
                arrays[name][place] = weight
        models = {name: replace_at(model, arrays[name]) for name, model in self._models.items()}

        names = self._input.argument_names(self._models[None])
        named_args = zip(names, self._input.args, strict=True)
        args = tuple(models.get(name, argument) for name, argument in named_args)
        kwargs = dict(self._input.kwargs)
        for place in Place(self._input.kwargs).children():
            kwargs[place.key] = models.get(place.step, place.node)
        return ModelInput(args, kwargs).run(models[None])

    def _loss(self, weights: list[Any], other_arrays: list[Any]) -> jax.Array:
        output = self._output(weights, other_arrays)
        while isinstance(output, tuple) and output:  # the rest is a state, a log or the like
            output = output[0]
        if self._prompt and is_array(output) and output.shape[:-1] == self._tokens().shape:
            self.loss_name = "the mean next-token loss"
            return self._next_token_loss(output, self._prompt)
        floats = [_widened(array) for array in activations_in(output) if is_inexact(array.dtype)]
        if not floats:
            raise ValueError("The model's output has no floating-point numbers.")
        count = sum(array.size for array in floats)
        if count == 1 and not jnp.iscomplexobj(floats[0]):
            self.loss_name = "the output"
            return floats[0].reshape(())
        self.loss_name = "the mean of the output's squares"
        return jnp.stack([jnp.sum((array * array.conj()).real) for array in floats]).sum() / count

    def _tokens(self) -> jax.Array:
        return jnp.asarray(self._input.args[0])

    def _next_token_loss(self, logits: jax.Array, prompt: Prompt) -> jax.Array:
        is_real = prompt.real_tokens()  # [..., seq]
        is_scored = is_real[..., :-1] & is_real[..., 1:]  # [..., seq - 1]
        if not is_scored.any():
            raise ValueError("The next-token loss needs a prompt of two tokens or more.")
        log_probabilities = jax.nn.log_softmax(_widened(logits[..., :-1, :]))
        targets = self._tokens()[..., 1:, None]
        losses = -jnp.take_along_axis(log_probabilities, targets, axis=-1)[..., 0]
        return jnp.where(is_scored, losses, 0).sum() / is_scored.sum()


def _with_jax_arrays(model_input: ModelInput) -> ModelInput:
    """Returns the input with JAX arrays, since a NumPy array can't be indexed by a tracer."""

    def converted(leaf: Any) -> Any:
        return jnp.asarray(leaf) if is_array(leaf) else leaf

    args = tuple(converted(argument) for argument in model_input.args)
    return ModelInput(args, model_input.kwargs)


def _widened(array: Any) -> jax.Array:
    """Returns an array with 32 bits or more, since a sum in bfloat16 would be far off."""
    array = jnp.asarray(array)
    return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array


def _norm(gradient: jax.Array) -> jax.Array:
    """Returns the Euclidean norm, even of a gradient whose squares would vanish or overflow."""
    sizes = jnp.abs(_widened(gradient))
    largest = sizes.max(initial=0)
    unit = jnp.where(jnp.isfinite(largest) & (largest > 0), largest, 1)
    return unit * jnp.sqrt(jnp.sum(jnp.square(sizes / unit)))


def gradient_overlay(canvas: Canvas, finder: ParameterFinder, gradients: GradientNorms) -> Overlay:
    """Colours each folded box by the root mean square of the gradient for its weights."""
    sizes: dict[FlowNode, float] = {}
    shades: dict[str, Shade] = {}
    uses: list[Hashable] = []
    has_frozen = False
    for node in canvas.folded:
        parameters = finder.parameters_of(node)
        trained = [one for one in parameters if (one.argument, one.row.id) in gradients.by_row]
        has_frozen |= 0 < len(trained) < len(parameters)
        if count := sum(row.node.size for _, row in trained):
            norms = [gradients.by_row[argument, row.id] for argument, row in trained]
            norm = math.nan if any(map(math.isnan, norms)) else math.hypot(*norms)
            sizes[node] = norm / math.sqrt(count)
            if node.kind != FlowKind.WRAPPER:
                uses += [parameter.identity for parameter in trained]
        elif parameters:
            shades[node.id] = _FROZEN

    scale = ShadeScale(canvas.painted_values(sizes))
    samples = scale.samples() + ([_FROZEN] if shades else [])
    shades |= {node.id: scale.shade(size) for node, size in sizes.items()}
    notes = [f"The loss is {gradients.loss_name}, which is {number_text(gradients.loss)}."]
    if has_frozen:
        notes.append("Frozen weights are left out.")
    if len(set(uses)) < len(uses):
        notes.append("The gradient for a shared weight is the sum over all its uses.")
    title = scale.title("Root mean square of the gradient for each layer's weights")
    return Overlay(shades, legend=OverlayLegend(title, samples, notes))
