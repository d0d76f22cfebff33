"""Defines `jt.to_svg`, which draws a model's diagram without a browser."""

from typing import Any, Literal

from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.diagram.drawing import draw
from jaxtutor.explorer.diagram.graph import Flow
from jaxtutor.explorer.diagram.scene import shown_nodes
from jaxtutor.explorer.diagram.tracing import trace_flow
from jaxtutor.explorer.diagram.view import DiagramView, view_to_depth
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.tree.select import Where, select


class SVGText(str):
    """The text of an SVG file. A notebook shows it as the picture."""

    def _repr_svg_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text("<a diagram, as SVG>")  # or a saved notebook would hold it twice


def to_svg(
    model: Any,
    /,
    *args: Any,
    depth: int = 1,
    open: Where | None = None,
    colour_by: Any = None,
    values: bool = False,
    theme: Literal["light", "dark"] = "light",
    tokenizer: Tokenizer | None = None,
    **kwargs: Any,
) -> str:
    """Returns the diagram of one call of a model, as the text of an SVG file.

    Args:
        model: Any model or function.
        *args: An input to call it with. A Transformer needs none.
        depth: How many levels of layers to show. With 1, they are the model's own children.
        open: The layers to open as well: a path, a pattern or a type, or a list of those.
        colour_by: "parameters", "flops", "activations", "gradients" or "nan". Or a mapping from
            paths to numbers or arrays, such as a sweep. Or another model to compare with.
        values: Whether each box shows a thumbnail of its output.
        theme: Whether the picture is for a light page or a dark one.
        tokenizer: With a tokenizer, the input can be text.
        **kwargs: The keyword arguments of the call.

    Returns:
        A string, which a notebook shows as the picture. A layer's box has the attribute
        `data-path`, and an arrow has `data-from` and `data-to`.

    >>> svg = jt.to_svg(model, open="blocks.1.attention")
    >>> 'data-path="blocks.1.attention.pattern"' in svg
    True
    """
    if theme not in ("light", "dark"):
        raise ValueError(f'theme is "light" or "dark", not {theme!r}.')
    if not isinstance(depth, int) or depth < 1:
        raise ValueError(f"depth counts levels of layers, so it is 1 or more, not {depth!r}.")
    session = ExplorerSession(model, args, kwargs, tokenizer)
    inspection = session.inspection
    flow = trace_flow(inspection.outline, inspection.model_input)
    view = view_to_depth(flow, depth)
    if open is not None:
        for where in open if isinstance(open, list | tuple) else [open]:
            view = _opening(flow, view, where)
    colours = session.colours
    colours.choose(colour_by, inspection)
    overlay = colours.overlay(inspection, flow, colours.chosen, shown_nodes(flow, view), values)
    return SVGText(draw(flow, view, overlay, theme=theme))


def _opening(flow: Flow, view: DiagramView, where: Any) -> DiagramView:
    """Opens the layers at `where`. A module of Linen or Haiku is named by its exact path."""
    boxes = [node for node in flow.nodes.values() if node.is_box and node.layer]
    found = [box for box in boxes if isinstance(where, str) and box.path == where]
    if not found:
        outline = flow.outline
        row_ids = {outline.row_of(place).id for place in select(outline.tree, where)._places}
        found = [box for box in boxes if box.row_id in row_ids]
    if not found:
        raise ValueError(f"open={where!r} names no layer that this call uses.")
    return view.opening_each(found)
