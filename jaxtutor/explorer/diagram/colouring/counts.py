"""Colours a diagram by parameters or by FLOPs. Neither needs a run."""

import math
from collections.abc import Mapping

from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.parameters import ParameterFinder
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, count_text
from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend
from jaxtutor.explorer.outline.row import Row
from jaxtutor.nn.expert_dispatch import Experts
from jaxtutor.tracing.jax_internals import costs, markers
from jaxtutor.tracing.jax_internals.jaxprs import primitive_name


def parameter_overlay(canvas: Canvas, finder: ParameterFinder) -> Overlay:
    """Colours each folded box by the number of parameters that it holds or reads."""
    weights = {node: finder.parameters_of(node) for node in canvas.folded}
    counts = {
        node: sum(math.prod(parameter.row.array_type[0]) for parameter in parameters)
        for node, parameters in weights.items()
    }
    roots = {"The model": canvas.flow.outline.root}
    roots |= {f"The argument {name}": outline.root for name, outline in finder.arguments.items()}
    notes = [_total_in_words(owner, root) for owner, root in roots.items() if root.params]
    readers = [node for node in canvas.folded if node.kind != FlowKind.WRAPPER]
    uses = [parameter.identity for node in readers for parameter in weights[node]]
    if len(set(uses)) < len(uses):
        notes.append("A weight that several boxes use counts in each of them.")
    return _overlay_of_counts(canvas, counts, "Parameters", notes)


def _total_in_words(owner: str, root: Row) -> str:
    if root.frozen_params:
        return f"{owner} has {root.params:,}, of which {root.frozen_params:,} are frozen."
    return f"{owner} has {root.params:,}."


class FlopTotals:
    """Holds the FLOPs of every node in a graph, as XLA counts them.

    Attributes:
        by_node: Under the id of each node, its FLOPs and those of all that is in it.
        uncounted: The names of the operations for which XLA has no count.
    """

    def __init__(self, flow: Flow) -> None:
        self.by_node: dict[str, float] = {}
        self.uncounted: set[str] = set()
        self._counter = costs.FlopCounter()
        for node in reversed(flow.nodes.values()):  # so that a box comes after what is in it
            steps = [child for child in node.children if not _is_branch(child)]
            branches = [child for child in node.children if _is_branch(child)]
            own_flops = self._own_flops(node) * _share_that_runs(flow, node)
            total = own_flops + sum(self.by_node[step.id] for step in steps)
            costliest_branch = max((self.by_node[branch.id] for branch in branches), default=0)
            self.by_node[node.id] = total + costliest_branch

    def _own_flops(self, node: FlowNode) -> float:
        total = 0.0
        for equation, run_count in node.equations:
            flops = 0 if costs.is_free(equation) else self._counter.flops_of(equation)
            if flops is None and not markers.only_rearranges(equation):
                self.uncounted.add(primitive_name(equation))
            total += run_count * (flops or 0)
        return total


def _share_that_runs(flow: Flow, node: FlowNode) -> float:
    """Returns how much of a node's work a plain call does. A watched call runs every expert."""
    share = 1.0
    for box in node.ancestors():
        row = flow.outline.rows.get(box.path) if box.path and box.kind == FlowKind.LAYER else None
        if row and isinstance(row.node, Experts) and box.result:
            share *= row.node.share_of_work(box.result.shape[:-1])
    return share


def flop_overlay(canvas: Canvas, totals: FlopTotals, subject: str) -> Overlay:
    """Colours each folded box by its FLOPs.

    Args:
        canvas: The nodes to colour.
        totals: The counts.
        subject: What they are for, such as "8 tokens".
    """
    nodes = canvas.flow.nodes.values()
    total = count_text(totals.by_node[canvas.flow.root.id])
    has_stopped = any(node.kind == FlowKind.STOP for node in nodes)
    extent = "The call does {} before it stops." if has_stopped else "The whole call does {}."
    notes = [f"{extent.format(total)} A multiply-add counts as 2."]
    if any(_is_frame(node, "scan") for node in nodes):
        notes.append("All turns of a scan are added up.")
    if any(_is_frame(node, "cond") for node in nodes):
        notes.append("A cond counts as its costliest branch.")
    if any(_is_frame(node, "while") for node in nodes):
        notes.append("A while loop counts as one turn.")
    if totals.uncounted:
        notes.append(f"XLA has no count for {', '.join(sorted(totals.uncounted))}.")
    counts = {node: totals.by_node[node.id] for node in canvas.folded}
    return _overlay_of_counts(canvas, counts, f"FLOPs for {subject}", notes)


def _is_frame(node: FlowNode, label: str) -> bool:
    return node.kind == FlowKind.FRAME and node.label == label


def _is_branch(node: FlowNode) -> bool:
    return (
        node.kind == FlowKind.FRAME and node.parent is not None and _is_frame(node.parent, "cond")
    )


def _overlay_of_counts(
    canvas: Canvas, counts: Mapping[FlowNode, float], subject: str, notes: list[str]
) -> Overlay:
    counts = {node: count for node, count in counts.items() if count}
    scale = ShadeScale(canvas.painted_values(counts), as_text=count_text)
    shades = {node.id: scale.shade(count) for node, count in counts.items()}
    return Overlay(shades, legend=OverlayLegend(scale.title(subject), scale.samples(), notes))
