"""Colours a model's diagram as the Diagram tab would, and reads the numbers back."""

import pytest

from jaxtutor.explorer.diagram.graph import FlowKind
from jaxtutor.explorer.diagram.scene import shown_nodes
from jaxtutor.explorer.diagram.tracing import trace_flow
from jaxtutor.explorer.diagram.view import full_view, top_view
from jaxtutor.explorer.session import ExplorerSession

_FACTORS = {"K": 1e3, "M": 1e6, "G": 1e9}


class Painter:
    def __init__(self, model, *args, **kwargs):
        self.session = ExplorerSession(model, args, kwargs)

    def paint(self, colour_by, *, opened=None, values=False):
        """Returns the overlay with every layer shown, or with only some boxes opened."""
        inspection = self.session.inspection
        model_input = inspection.require_input() if inspection.shapes else None
        self.flow = flow = trace_flow(inspection.outline, model_input)
        view = full_view(flow) if opened is None else top_view(flow)
        for box_id in opened or ():
            view = view.opening(flow, box_id)
        colours = self.session.colours
        colours.choose(colour_by, inspection)
        return colours.overlay(inspection, flow, colours.chosen, shown_nodes(flow, view), values)

    def wrapper_id(self, path):
        """Returns the id of the outermost wrapper at a path."""
        nodes = self.flow.nodes.values()
        return next(n.id for n in nodes if n.path == path and n.kind == FlowKind.WRAPPER)


def paint(colour_by, model, *args, opened=None, values=False, **kwargs):
    return Painter(model, *args, **kwargs).paint(colour_by, opened=opened, values=values)


def number(shade):
    text = shade.text
    return float(text[:-1]) * _FACTORS[text[-1]] if text[-1] in _FACTORS else float(text)


def about(value):
    """Matches a number that was written with three digits."""
    return pytest.approx(float(value), rel=6e-3, abs=1e-30)


def legend_text(overlay):
    return " ".join([overlay.legend.title, *overlay.legend.notes])
