"""Defines the graph of one call: which layers ran, inside which others, and what each one read."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from jaxtutor.explorer.diagram.watching import WatchedLayer
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.tracing.jax_internals.jaxprs import Equation


class FlowKind(StrEnum):
    """What a node of the graph stands for."""

    INPUT = "input"
    OUTPUT = "output"
    LAYER = "layer"
    HANDLER = "handler"
    WRAPPER = "wrapper"
    """It has no box. Its operations are drawn beside the box of the layer that it wraps."""
    FRAME = "frame"
    """A scan, a cond, a vmap or the like, or one part of a very long list of operations."""
    REQUEST = "request"
    OPERATION = "operation"
    STOP = "stop"
    """The point at which the call failed."""


_KINDS_WITH_CHILDREN = (FlowKind.LAYER, FlowKind.HANDLER, FlowKind.WRAPPER, FlowKind.FRAME)


class CountedEquation(NamedTuple):
    """An equation of the trace, and how many times it runs in one call."""

    equation: Equation
    run_count: int


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class FlowValue:
    """An array that goes from one node to others.

    Attributes:
        source: The node that makes it, which has no children.
        shape: Its shape.
        dtype: Its dtype.
        axes: The names of its last axes, if they are known.
        is_shape_unknown: Whether the model's code may see another shape, as it does in a vmap.
    """

    source: "FlowNode"
    shape: tuple[int, ...]
    dtype: Any
    axes: tuple[str, ...] = ()
    is_shape_unknown: bool = False

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class FlowNode:
    """A box, or something in a box.

    Attributes:
        kind: What it stands for.
        label: Its name in the drawing.
        detail: The fainter text after the name, such as a layer's type.
        parent: The box that it is in. The inputs, the outputs and the root have none.
        children: What is in a box, in the order of the call.
        id: A name that no other node has. For a layer's first call, it is the layer's path.
        layer: The layer or the request that was called.
        row_id: The row of the Structure tab that is picked when the node is.
        inputs: The arrays that it reads, if it is not a box.
        loop_inputs: The arrays that it reads from the previous turn of a loop.
        outputs: The arrays that a layer returns, or that an operation or an input gives.
        result: If a layer returns one array, that array as its caller sees it, even in a vmap.
        weights: The ids of the rows of the arrays that it reads from the model, if it is not a box.
        argument_weights: The same for models that are arguments, each with its argument's name.
        result_path: For an output, the path of its part of the result.
        equations: The equations that it stands for. A box has those that no arrow leads through.
        note: A remark to show beside it, such as "call 2 of 3".
        handler: The box of a request's handler, if that is part of the model.
        shares_with: The operations of other layers that read one of this operation's parameters.
        is_part: Whether it is a frame that only makes a long list shorter.
        has_failed: Whether the real call fails here, as it does at a request with no handler.
        has_run: False for a node that comes after the point at which the real call fails.
    """

    kind: FlowKind
    label: str
    detail: str = ""
    parent: "FlowNode | None" = None
    children: list["FlowNode"] = dataclasses.field(default_factory=list)
    id: str = ""
    layer: WatchedLayer | None = None
    row_id: str | None = None
    inputs: list[FlowValue] = dataclasses.field(default_factory=list)
    loop_inputs: list[FlowValue] = dataclasses.field(default_factory=list)
    outputs: list[FlowValue] = dataclasses.field(default_factory=list)
    result: FlowValue | None = None
    weights: set[str] = dataclasses.field(default_factory=set)
    argument_weights: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    result_path: str = ""
    equations: list[CountedEquation] = dataclasses.field(default_factory=list)
    note: str = ""
    handler: "FlowNode | None" = None
    shares_with: list["FlowNode"] = dataclasses.field(default_factory=list)
    is_part: bool = False
    has_failed: bool = False
    has_run: bool = True

    @property
    def is_box(self) -> bool:
        """Whether it is of a kind that holds other nodes."""
        return self.kind in _KINDS_WITH_CHILDREN

    @property
    def path(self) -> str | None:
        """The path of its layer or request, or None for any other node."""
        return self.layer.path if self.layer else None

    @property
    def core(self) -> "FlowNode":
        """For a wrapper, the layer inside it. For any other node, the node itself."""
        if self.kind != FlowKind.WRAPPER:
            return self
        inside = (node for node in self.walk() if node.kind != FlowKind.WRAPPER)
        return next((node for node in inside if node.path == self.path), self)

    def walk(self) -> Iterator["FlowNode"]:
        """Yields this node and every node in it, in the order of the call."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))

    def ancestors(self) -> Iterator["FlowNode"]:
        """Yields the boxes around this node, with the innermost first."""
        box = self.parent
        while box:
            yield box
            box = box.parent


@dataclasses.dataclass(eq=False, repr=False)
class Flow:
    """The graph of one call of a model.

    Attributes:
        outline: The rows of the model.
        inputs: A node for each array in the arguments.
        root: The box of the whole model.
        outputs: A node for each array in the result.
        nodes: Every node, by its id, in the order of the call.
        note: A remark about the whole drawing, such as why it ends early.
        runs: For each box that has been open, its children in runs that can be stacked.
    """

    outline: Outline
    inputs: list[FlowNode]
    root: FlowNode
    outputs: list[FlowNode]
    nodes: dict[str, FlowNode] = dataclasses.field(default_factory=dict)
    note: str = ""
    runs: dict[FlowNode, list[list[FlowNode]]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def readers(self) -> dict[FlowNode, list[FlowNode]]:
        """For each node whose arrays are read, the nodes that read them."""
        readers: dict[FlowNode, list[FlowNode]] = {}
        for node in self.nodes.values():
            for source in dict.fromkeys(value.source for value in node.inputs + node.loop_inputs):
                readers.setdefault(source, []).append(node)
        return readers

    def nodes_of_row(self, row_id: str) -> list[FlowNode]:
        """Returns the boxes and requests that stand for a row. There is one for each call."""
        kinds = (FlowKind.LAYER, FlowKind.HANDLER, FlowKind.REQUEST)
        return [
            node for node in self.nodes.values() if node.row_id == row_id and node.kind in kinds
        ]
