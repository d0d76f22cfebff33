"""Finds the parameters of a box, whether they are in the model or in a model that it is given."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from jaxtutor.explorer.diagram.colouring.canvas import Canvas, rows_held_by
from jaxtutor.explorer.diagram.graph import FlowKind, FlowNode
from jaxtutor.explorer.diagram.held_models import is_model
from jaxtutor.explorer.diagram.watching import named_arguments
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.tree.parameters import weight_identity


class OwnedParameter(NamedTuple):
    """The row of a parameter, after the name of its argument. That is None for the model's own."""

    argument: str | None
    row: Row

    @property
    def identity(self) -> Hashable:
        """A value that is equal for two parameters only if they are one tied weight."""
        return weight_identity(self.row.place)


def models_in_arguments(model: Any, model_input: ModelInput | None) -> dict[str, Any]:
    """Returns the arguments that are models, as the first of `loss(model, batch)` is, by name."""
    arguments = named_arguments(model, model_input) if model_input else []
    return {name: argument for name, argument in arguments if is_model(argument)}


class ParameterFinder:
    """Finds the parameters that the nodes of a diagram hold or read.

    Attributes:
        arguments: The rows of each argument that is a model, under its name.
    """

    def __init__(self, canvas: Canvas, model_input: ModelInput | None) -> None:
        self._canvas = canvas
        models = models_in_arguments(canvas.flow.outline.tree, model_input)
        self.arguments = {name: Outline(model) for name, model in models.items()}

    def parameters_of(self, node: FlowNode) -> list[OwnedParameter]:
        """Returns a node's parameters, with one for each tied weight."""
        found = [OwnedParameter(None, row) for row in self._canvas.weights_of(node)]
        if node.kind != FlowKind.OUTPUT:
            found += self._in_arguments(node)
        return list({one.identity: one for one in found if one.row.is_weight}.values())

    def _in_arguments(self, node: FlowNode) -> Iterable[OwnedParameter]:
        read = {weight for inner in node.walk() for weight in inner.argument_weights}
        for name, row_id in sorted(read):
            yield OwnedParameter(name, self.arguments[name].rows[row_id])
        if not (node.is_box and node.layer) or node.layer.has_row:
            return
        name, _, path = node.layer.path.partition(".")
        if name in self.arguments and path in self.arguments[name].rows:
            held = rows_held_by(node.layer, self.arguments[name].rows[path])
            yield from (OwnedParameter(name, row) for row in held)
