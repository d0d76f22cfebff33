"""Reads a marked jaxpr into boxes, with one node for each equation."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from jaxtutor.explorer.diagram.graph import CountedEquation, FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.marking import MarkedCall, Marker, call_number_of, marker_of
from jaxtutor.tracing.jax_internals import costs, markers
from jaxtutor.tracing.jax_internals.control_flow import (
    CondEquation,
    ScanEquation,
    WhileEquation,
    called_jaxpr,
    read_control_flow,
)
from jaxtutor.tracing.jax_internals.jaxprs import (
    Atom,
    Equation,
    Jaxpr,
    is_literal,
    primitive_name,
    without_values,
)

MAX_EQUATIONS = 300_000

VMAP_LABEL = "vmap"
BACKWARD_LABEL = "backward pass"

Values = Sequence[FlowValue | None]
"""What some variables hold. None stands for a constant."""


class _Stopped(Exception):
    """Ends the reading at the point where the call failed."""


class JaxprReader:
    """Builds the graph of a marked jaxpr. simplifying.py then makes it fit to be drawn.

    Attributes:
        calls: The call that each box of a layer stands for.
        results: The nodes that stand for the markers of results, each with its marker.
        handler_secrets: For each handler, a node that stands for all that it keeps for itself.
        stop: The node at which the call failed, if it did.
    """

    def __init__(self, calls: list[MarkedCall]) -> None:
        self._calls = calls
        self._equation_count = 0
        self._has_markers: dict[int, bool] = {}
        self._last_arguments: list[FlowValue] = []
        self.calls: dict[FlowNode, MarkedCall] = {}
        self.results: dict[FlowNode, Marker] = {}
        self.handler_secrets: dict[FlowNode, FlowNode] = {}
        self.stop: FlowNode | None = None

    def read(self, jaxpr: Jaxpr, inputs: Values, top: FlowNode) -> Values:
        """Adds a jaxpr's nodes to a box, and returns its outputs. A failed call has none."""
        try:
            return self._read_jaxpr(jaxpr, inputs, top, run_count=1)
        except _Stopped:
            return []

    def _read_jaxpr(self, jaxpr: Jaxpr, inputs: Values, box: FlowNode, run_count: int) -> Values:
        jaxpr = without_values(jaxpr)
        values: dict[Atom, FlowValue | None] = dict(zip(jaxpr.invars, inputs, strict=True))

        def read(atoms: Sequence[Atom]) -> Values:
            return [None if is_literal(atom) else values.get(atom) for atom in atoms]

        open_boxes: list[tuple[Hashable, FlowNode]] = []
        for equation in jaxpr.eqns:
            self._equation_count += 1
            if self._equation_count > MAX_EQUATIONS:
                raise ValueError(f"This call has over {MAX_EQUATIONS:,} equations. Show a part.")
            parent = self._box_for(equation, box, open_boxes)
            outputs = self._read_equation(equation, read(equation.invars), parent, run_count)
            values.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    # Boxes

    def _box_for(
        self, equation: Equation, outer: FlowNode, open_boxes: list[tuple[Hashable, FlowNode]]
    ) -> FlowNode:
        """Returns the box that an equation is in. Boxes are closed and opened as needed."""
        box = outer
        depth = 0
        for scope in markers.scopes_around(equation):
            if box.kind == FlowKind.REQUEST:
                break
            if depth < len(open_boxes) and open_boxes[depth][0] == scope:
                _, box = open_boxes[depth]
            else:
                del open_boxes[depth:]
                box = self._open_box(scope, box)
                open_boxes.append((scope, box))
            depth += 1
        del open_boxes[depth:]
        return box

    def _open_box(self, scope: markers.OpenScope, parent: FlowNode) -> FlowNode:
        """Returns a new box for a scope, or the parent if the scope is not worth a box."""
        if scope.transformation is not None:
            labels = {markers.VMAP: VMAP_LABEL, markers.BACKWARD_PASS: BACKWARD_LABEL}
            if scope.name in labels:
                return _add_node(parent, FlowKind.FRAME, labels[scope.name])
            return parent
        number = call_number_of(scope.name)
        if number is None or number >= len(self._calls):
            return parent

        call = self._calls[number]
        layer = call.layer
        if not layer.has_row and not layer.path:  # Linen's top module
            parent.detail = layer.type_name
            return parent
        if layer.is_request:
            kind = FlowKind.REQUEST
        elif layer.wrapper_count:
            kind = FlowKind.WRAPPER
        else:
            kind = FlowKind.HANDLER if layer.effect else FlowKind.LAYER
        node = _add_node(parent, kind, layer.label)
        node.detail = f"{layer.type_name} {call.operation}".strip()
        node.layer = layer
        if layer.is_request:
            handlers = (box for box in node.ancestors() if box.kind == FlowKind.HANDLER)
            node.handler = next((box for box in handlers if box.path == layer.handler_path), None)
        self.calls[node] = call
        return node

    # Equations

    def _read_equation(
        self, equation: Equation, inputs: Values, box: FlowNode, run_count: int
    ) -> Values:
        marker = marker_of(equation)
        if marker == Marker.STOP:
            self._stop_in(box)
        if box.kind == FlowKind.REQUEST:
            return self._read_in_request(equation, marker, inputs, box)
        if marker:
            return [self._read_marker(equation, marker, inputs[0], box)]

        match read_control_flow(equation):
            case ScanEquation() as scan:
                return self._read_scan(scan, inputs, box, run_count)
            case CondEquation() as cond:
                return self._read_cond(cond, equation, inputs, box, run_count)
            case WhileEquation() as loop:
                return self._read_while(loop, inputs, box, run_count)

        body = called_jaxpr(equation)
        if body is not None and (not markers.is_library_function(body) or self._is_marked(body)):
            return self._read_jaxpr(body, inputs, box, run_count)
        match costs.bodies_of(equation):  # as those of a `shard_map`
            case [body] if self._is_marked(body) and _has_same_variables(body, equation):
                frame = _add_node(box, FlowKind.FRAME, primitive_name(equation))
                run_count *= costs.runs_of_body(equation)
                return self._read_jaxpr(body, inputs, frame, run_count)

        node = _add_operation(box, markers.short_name(equation), inputs, equation.outvars)
        node.equations.append(CountedEquation(equation, run_count))
        return node.outputs

    def _is_marked(self, jaxpr: Jaxpr) -> bool:
        """Returns whether a layer is called anywhere in a jaxpr."""
        if id(jaxpr) not in self._has_markers:
            self._has_markers[id(jaxpr)] = any(
                marker_of(equation) or any(map(self._is_marked, costs.bodies_of(equation)))
                for equation in without_values(jaxpr).eqns
            )
        return self._has_markers[id(jaxpr)]

    def _read_marker(
        self, equation: Equation, marker: Marker, value: FlowValue | None, box: FlowNode
    ) -> FlowValue | None:
        if marker == Marker.ARGUMENT:
            self._last_arguments += _present([value])
        if marker not in (Marker.RESULT, Marker.PART_OF_RESULT):
            return value
        node = _add_operation(box, "unchanged", [value], equation.outvars)
        self.results[node] = marker
        box.outputs += node.outputs
        self._note_size_of_vmap(box, node.outputs[0])
        return node.outputs[0]

    def _note_size_of_vmap(self, box: FlowNode, result: FlowValue) -> None:
        """Labels the vmap around a layer. Its size is the axis that the layer did not see."""
        seen = self.calls[box].result_shape if box in self.calls else None
        if not seen or 0 in seen or len(result.shape) != len(seen) + 1:
            return
        frames = [frame for frame in box.ancestors() if frame.kind == FlowKind.FRAME]
        vmaps = [frame for frame in frames if frame.label == VMAP_LABEL]
        if len(vmaps) == 1:
            vmaps[0].detail = f"× {result.size // math.prod(seen):,}"

    def _read_in_request(
        self, equation: Equation, marker: Marker | None, inputs: Values, request: FlowNode
    ) -> Values:
        """Reads a marker of a request, or an equation with which its handler replies."""
        request.inputs += _present(inputs)
        is_result = marker in (Marker.RESULT, Marker.PART_OF_RESULT)
        source = request
        if request.handler and not is_result:
            # The wire stands for this. Otherwise a handler's state would add arrows everywhere.
            secret = FlowNode(FlowKind.OPERATION, "")
            source = self.handler_secrets.setdefault(request.handler, secret)
        outputs = [_value_of(source, variable) for variable in equation.outvars]
        if is_result:
            request.outputs += outputs
        return outputs

    def _stop_in(self, box: FlowNode) -> None:
        """Adds the node at which the flow ends. It takes all that was still on its way."""
        if box.kind == FlowKind.REQUEST and box.parent:
            box.outputs.append(FlowValue(box, (), None))
            box = box.parent
        leaves = [node for node in box.walk() if not node.is_box]
        used = {value.source for leaf in leaves for value in leaf.inputs}
        waiting = [value for leaf in leaves if leaf not in used for value in leaf.outputs]
        self.stop = _add_node(box, FlowKind.STOP, "stopped here")
        self.stop.inputs = waiting + [
            value for value in self._last_arguments if value.source not in used
        ]
        raise _Stopped

    # Control flow

    def _read_scan(self, scan: ScanEquation, inputs: Values, box: FlowNode, runs: int) -> Values:
        frame = _add_node(box, FlowKind.FRAME, "scan")
        frame.detail = f"× {scan.length:,}"
        constants, first_carries, scanned = scan.split_inputs(inputs)
        _, carry_variables, _ = scan.split_inputs(without_values(scan.body).invars)
        carries = _add_carries(frame, first_carries, carry_variables)
        body_inputs = [*constants, *carries, *scanned]
        outputs = self._read_jaxpr(scan.body, body_inputs, frame, runs * scan.length)
        for carry, next_carry in zip(carries, outputs, strict=False):
            carry.source.loop_inputs += _present([next_carry])
        return outputs

    def _read_while(self, loop: WhileEquation, inputs: Values, box: FlowNode, runs: int) -> Values:
        frame = _add_node(box, FlowKind.FRAME, "while")
        condition_constants, body_constants, first_carries = loop.split_inputs(inputs)
        carry_variables = without_values(loop.body).invars[len(body_constants) :]
        carries = _add_carries(frame, first_carries, carry_variables)
        condition = _add_node(frame, FlowKind.FRAME, "condition")
        goes_on = self._read_jaxpr(
            loop.condition, [*condition_constants, *carries], condition, runs
        )
        outputs = self._read_jaxpr(loop.body, [*body_constants, *carries], frame, runs)
        results = []
        for carry, next_carry, variable in zip(carries, outputs, carry_variables, strict=True):
            carry.source.loop_inputs += _present([next_carry])
            results += _add_operation(frame, "last", [next_carry, *goes_on], [variable]).outputs
        return results

    def _read_cond(
        self, cond: CondEquation, equation: Equation, inputs: Values, box: FlowNode, runs: int
    ) -> Values:
        frame = _add_node(box, FlowKind.FRAME, "cond")
        index, *operands = inputs
        by_branch = []
        for number, branch in enumerate(cond.branches):
            branch_frame = _add_node(frame, FlowKind.FRAME, f"branch {number}")
            if len(cond.branches) == 2:
                branch_frame.detail = "if true" if number else "if false"
            results = self._read_jaxpr(branch, operands, branch_frame, runs)
            if len(results) == 1:  # so that a branch that computes nothing is drawn too
                results = [self._read_marker(equation, Marker.RESULT, results[0], branch_frame)]
            by_branch.append(results)
        return [
            _add_operation(frame, "choose", [*choices, index], [variable]).outputs[0]
            for variable, *choices in zip(equation.outvars, *by_branch, strict=True)
        ]


def _has_same_variables(body: Jaxpr, equation: Equation) -> bool:
    return (len(body.invars), len(body.outvars)) == (len(equation.invars), len(equation.outvars))


def _present(values: Values) -> list[FlowValue]:
    return [value for value in values if value is not None]


def _value_of(source: FlowNode, variable: Atom) -> FlowValue:
    array_type: Any = variable.aval
    return FlowValue(source, getattr(array_type, "shape", ()), getattr(array_type, "dtype", None))


def _add_node(parent: FlowNode, kind: FlowKind, label: str) -> FlowNode:
    node = FlowNode(kind, label, parent=parent)
    parent.children.append(node)
    return node


def _add_operation(box: FlowNode, label: str, inputs: Values, results: Sequence[Atom]) -> FlowNode:
    node = _add_node(box, FlowKind.OPERATION, label)
    node.inputs = _present(inputs)
    node.outputs = [_value_of(node, variable) for variable in results]
    return node


def _add_carries(frame: FlowNode, first: Values, variables: Sequence[Atom]) -> list[FlowValue]:
    """Adds a node for each array that a loop passes from one turn to the next."""
    return [
        _add_operation(frame, "carry", [value], [variable]).outputs[0]
        for value, variable in zip(first, variables, strict=True)
    ]


def simple_equations(counted: CountedEquation) -> Iterator[CountedEquation]:
    """Yields an equation or, if it runs other jaxprs, the equations in those."""
    bodies = costs.bodies_of(counted.equation)
    if not bodies:
        yield counted
    run_count = counted.run_count * costs.runs_of_body(counted.equation)
    for body in bodies:
        for equation in body.eqns:
            yield from simple_equations(CountedEquation(equation, run_count))
