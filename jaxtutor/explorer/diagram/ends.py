"""Makes the nodes at the two ends of a diagram, for the arguments and for the result."""

import itertools
from typing import Any

import jax

from jaxtutor.explorer.diagram.graph import FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.held_models import is_model
from jaxtutor.explorer.diagram.reading import Values
from jaxtutor.explorer.diagram.watching import named_arguments
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.tracing.jax_internals.jaxprs import Jaxpr, without_values
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.walk import Place, type_name

_MAX_PARTS = 6


def input_nodes(outline: Outline, model_input: ModelInput) -> tuple[list[FlowNode], Values]:
    """Returns a node for each argument, and a value for each array that the trace takes."""
    values: list[FlowValue | None] = []
    for place in Place(outline.tree).arrays():
        weight = FlowNode(FlowKind.OPERATION, "", weights={outline.row_of(place).id})
        values.append(FlowValue(weight, place.node.shape, place.node.dtype))

    nodes = []
    for name, argument in named_arguments(outline.tree, model_input):
        places = Place(argument).arrays()
        if is_model(argument):
            values += _weights_of_argument(name, argument)
            continue
        whole = FlowNode(FlowKind.INPUT, name, detail=type_name(argument))
        for place in places:
            node = whole
            if len(places) <= _MAX_PARTS:
                node = FlowNode(FlowKind.INPUT, f"{name}.{place.path}" if place.path else name)
            if not node.outputs:
                nodes.append(node)
            dtype = jax.dtypes.canonicalize_dtype(place.node.dtype, allow_extended_dtype=True)
            node.outputs.append(FlowValue(node, place.node.shape, dtype))
            values.append(node.outputs[-1])
    return nodes, values


def _weights_of_argument(name: str, model: Any) -> list[FlowValue]:
    """Returns a value for each array of a model that is an argument. They get no arrows."""
    outline = Outline(model)
    values = []
    for place in Place(model).arrays():
        weight = FlowNode(FlowKind.OPERATION, "")
        weight.argument_weights.add((name, outline.row_of(place).id))
        values.append(FlowValue(weight, place.node.shape, place.node.dtype))
    return values


def result_parts(result: Any) -> list[tuple[str, int]]:
    """Splits a result into the parts that get a node each.

    Returns:
        For each part, its path and the number of its arrays.
    """

    def parts_of(place: Place) -> list[tuple[str, int]]:
        node = place.node
        is_opened = isinstance(node, tuple) or (place.parent is None and type(node) in (dict, list))
        if is_opened and len(node) <= _MAX_PARTS:
            return [part for child in place.children() for part in parts_of(child)]
        return [(place.path, len(place.arrays()))]

    return parts_of(Place(result))


def output_nodes(
    outline: Outline, parts: list[tuple[str, int]], values: Values, jaxpr: Jaxpr
) -> list[FlowNode]:
    """Returns a node for each part of the result. Its `outputs` give the types of its arrays."""
    array_types = [atom.aval for atom in without_values(jaxpr).outvars]
    remaining = zip(values, array_types, strict=True)
    nodes = []
    for path, array_count in parts:
        node = FlowNode(FlowKind.OUTPUT, f"output.{path}" if path else "output", result_path=path)
        for value, array_type in itertools.islice(remaining, array_count):
            node.outputs.append(FlowValue(node, array_type.shape, array_type.dtype))
            if value is not None:
                node.inputs.append(value)
        nodes.append(node)
    if len(nodes) == 1 and find_transformer(outline.tree):
        nodes[0].label = "logits"
    return nodes
