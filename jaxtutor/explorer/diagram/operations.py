"""Defines what the Diagram tab can ask for. `DiagramOperations` lists the arguments."""

import dataclasses
from typing import Literal

from jaxtutor.explorer.diagram import protocol
from jaxtutor.explorer.diagram.drawing import draw
from jaxtutor.explorer.diagram.finding import has_own_row, nearest_path
from jaxtutor.explorer.diagram.overlay import OverlayLegend
from jaxtutor.explorer.diagram.tab import tab_of
from jaxtutor.explorer.diagram.view import DiagramView, first_view
from jaxtutor.explorer.outline.search import needs_values
from jaxtutor.explorer.registry import operation
from jaxtutor.explorer.session import ExplorerSession

MAX_LISTED_BOXES = 2000


def _as_view(data: protocol.ViewData) -> DiagramView:
    return DiagramView(frozenset(data["opened"]), frozenset(data["separate"]))


def _describe_legend(legend: OverlayLegend) -> protocol.LegendData:
    samples = [(shade.colour, shade.strength, shade.text) for shade in legend.samples]
    return {"title": legend.title, "samples": samples, "notes": list(legend.notes)}


@operation
def diagram(
    session: ExplorerSession,
    view: protocol.ViewData | None,
    change: protocol.ViewChange | None,
    values: bool,
) -> protocol.DiagramData:
    """Makes a change to a view, and draws the result."""
    inspection = session.inspection
    colours = session.colours
    tab = tab_of(inspection)
    new_view = first_view(tab.flow) if view is None else _as_view(view)
    target = None
    if change is not None:
        new_view, target = tab.changed(new_view, change)

    painted = tab.paint(inspection, colours, new_view, values)
    legend = painted.overlay.legend
    # The page draws the legend itself, so that it stays in sight however tall the drawing is.
    overlay = dataclasses.replace(painted.overlay, legend=None)
    svg = draw(tab.flow, new_view, overlay, theme="page", name=session.name)
    tab.last_painted = painted
    tab.still_picture = None
    return {
        "svg": svg,
        "view": {"opened": sorted(new_view.opened), "separate": sorted(new_view.separate)},
        "target": target,
        "colourChoices": [(choice.id, choice.label) for choice in colours.choices(inspection)],
        "colour": colours.current(inspection),
        "legend": _describe_legend(legend) if legend else None,
        "colourError": painted.error,
    }


@operation
def diagram_file(
    session: ExplorerSession, view: protocol.ViewData, values: bool, theme: Literal["light", "dark"]
) -> str:
    """Returns a view as an SVG file, which has its own colours and its legend."""
    tab = tab_of(session.inspection)
    painted = tab.paint(session.inspection, session.colours, _as_view(view), values)
    return draw(tab.flow, painted.view, painted.overlay, theme=theme, name=session.name)


@operation
def colour_diagram(session: ExplorerSession, choice: str) -> None:
    """Chooses what the next drawings are coloured by."""
    if all(offered.id != choice for offered in session.colours.choices(session.inspection)):
        raise ValueError(f"This diagram can't be coloured by {choice!r}.")
    session.colours.chosen = choice


@operation
def find_boxes(session: ExplorerSession, text: str) -> protocol.FoundBoxes:
    """Returns the nodes that match a query."""
    if needs_values(text):
        session.check_values()
    found = tab_of(session.inspection).finder.search(text)
    boxes: list[protocol.FoundBox] = [
        {
            "node": node.id,
            "path": nearest_path(node),
            "row": node.row_id if has_own_row(node) else None,
        }
        for node in found[:MAX_LISTED_BOXES]
    ]
    return {"boxes": boxes, "total": len(found)}


@operation
def inspect_box(session: ExplorerSession, node: str) -> protocol.BoxDetails:
    """Returns what the side panel says about a node that has no row of its own."""
    return tab_of(session.inspection).describe_node(node)
