"""Writes a diagram as SVG. The widget, a saved notebook and `jt.to_svg` all show this drawing."""

import json
from typing import Literal, NamedTuple

from jaxtutor.explorer.diagram import appearance, placing
from jaxtutor.explorer.diagram.appearance import Appearance, appearance_of, types_text
from jaxtutor.explorer.diagram.graph import Flow, FlowNode
from jaxtutor.explorer.diagram.layout.shapes import Point, Shape
from jaxtutor.explorer.diagram.lines import arrowhead, number, rounded_line
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend, Shade
from jaxtutor.explorer.diagram.placing import Placement, place
from jaxtutor.explorer.diagram.scene import DiagramScene, ShownArrow, ShownItem, ShownWire
from jaxtutor.explorer.diagram.stream import stream_arrows
from jaxtutor.explorer.diagram.text_width import fitted, text_width
from jaxtutor.explorer.diagram.view import MAX_SHOWN_NODES, DiagramView
from jaxtutor.rendering.palette import FIGURE_COLOURS, PALETTE, effect_colour
from jaxtutor.rendering.templates import render
from jaxtutor.system.garbage import garbage_collector_paused

Theme = Literal["page", "light", "dark", "either"]
"""With "page", the colours are the CSS variables of the widget. With "either", the drawing has
variables of its own, which follow the colour scheme of the page that shows it as an image."""

_MARGIN = 4
_FOOTER_LINE_HEIGHT = 20
_SWATCH_WIDTH = 18
_SWATCH_GAP = 14
_MIN_FOOTER_WIDTH = 420
_MAX_ATTRIBUTE_LENGTH = 10_000


class _DrawnBox(NamedTuple):
    item: ShownItem
    look: Appearance
    shape: Shape
    has_run: bool


class _DrawnArrow(NamedTuple):
    source: FlowNode
    sink: FlowNode
    path: str
    text: str
    style: Literal["plain", "stream", "back", "in stack"]


class _DrawnWire(NamedTuple):
    wire: ShownWire
    points: list[Point]
    label: str
    colour: str
    rows: str


class _FooterEntry(NamedTuple):
    x: float
    y: float
    text: str
    shade: Shade | None = None


@garbage_collector_paused()
def draw(
    flow: Flow,
    view: DiagramView,
    overlay: Overlay | None = None,
    theme: Theme = "light",
    name: str | None = None,
) -> str:
    """Returns the SVG of a graph.

    Args:
        flow: The graph.
        view: Which boxes are open.
        overlay: The colours and the thumbnails of the boxes.
        theme: Where the other colours come from.
        name: What to call the whole model.
    """
    overlay = overlay or Overlay()
    scene = DiagramScene(flow, view)
    if len(scene.items) > 2 * MAX_SHOWN_NODES:
        raise ValueError(f"A diagram shows at most {2 * MAX_SHOWN_NODES:,} boxes. Open fewer.")
    looks = {item: appearance_of(item, flow, overlay, name) for item in scene.items}
    stream = stream_arrows(flow, scene)
    placement = place(scene, looks, stream)
    page = placement.page

    footer, footer_width = _footer(flow.note, overlay.legend, page)
    height = max([page.height, *(entry.y + _MARGIN * 2 for entry in footer)])
    boxes = [
        _DrawnBox(item, looks[item], placement.shapes[item], item.node.has_run)
        for item in scene.items
    ]
    svg = render(
        "explorer/diagram/templates/diagram.svg",
        width=round(max(page.width, footer_width)),
        height=round(height),
        title=fitted(name or flow.root.core.detail, 100),
        boxes=boxes,
        arrows=_arrows(scene, placement, looks, stream),
        captions=[
            (placement.shapes[item], text, item.is_stack)
            for item, text in placement.captions.items()
        ],
        wires=_wires(scene, placement),
        ties=placement.ties,
        footer=footer,
        colours=_colours(theme),
        schemes={"light": _colours("light"), "dark": _colours("dark")} if theme == "either" else {},
        has_background=theme != "page",
        sizes=appearance,
        offsets=placing,
        number=number,
        rounded_line=rounded_line,
        attribute=_attribute,
    )
    return str(svg)


def _attribute(text: str) -> str:
    """Returns a path or an id in a form that XML can hold."""
    return fitted(text, _MAX_ATTRIBUTE_LENGTH)


def _colours(theme: Theme) -> dict[str, str]:
    if theme in ("page", "either"):
        return {name: f"var(--{name})" for name in [*PALETTE, *FIGURE_COLOURS["light"]]}
    shades = {
        name: colour.on_dark if theme == "dark" else colour.on_light
        for name, colour in PALETTE.items()
    }
    return shades | FIGURE_COLOURS[theme]


def _arrows(
    scene: DiagramScene,
    placement: Placement,
    looks: dict[ShownItem, Appearance],
    stream: set[ShownArrow],
) -> list[_DrawnArrow]:
    """Returns the arrows. Those of the stream come last, so that they cover their branches."""
    arrows = []
    for arrow, values in scene.arrows.items():
        points = placement.arrows.get(arrow)
        text = types_text(values)
        if points is None:
            item = scene.item_of(arrow.source)
            path = _line_in_stack(item, looks[item], placement.shapes[item], arrow.source)
            arrows.append(_DrawnArrow(arrow.source, arrow.sink, path, text, "in stack"))
            continue
        is_straight = len(points) == 2
        path = rounded_line(points)
        if is_straight and arrow in stream:
            arrows.append(_DrawnArrow(arrow.source, arrow.sink, path, text, "stream"))
        else:
            path += arrowhead(points)
            style: Literal["back", "plain"] = "back" if arrow.goes_back else "plain"
            arrows.append(_DrawnArrow(arrow.source, arrow.sink, path, text, style))
    return sorted(arrows, key=lambda arrow: arrow.style == "stream")


def _line_in_stack(item: ShownItem, look: Appearance, shape: Shape, source: FlowNode) -> str:
    """Returns the short line from the cell of one layer in a stack to the next cell."""
    index = [member.core for member in item.members].index(source)
    pitch = look.cell_pitch
    x = shape.x + (index + 1 - len(item.members) / 2) * pitch
    y = shape.y + (shape.height + look.text_height) / 2 - 6 - appearance.CELL_HEIGHT / 2
    return rounded_line([(x - pitch / 10, y), (x + pitch / 10, y)])


def _wires(scene: DiagramScene, placement: Placement) -> list[_DrawnWire]:
    wires = []
    for wire, requests in scene.wires.items():
        points, label = placement.wires[wire]
        colour = effect_colour(wire.effect) if wire.handler else "red"
        rows = json.dumps(list(dict.fromkeys(request.row_id for request in requests)))
        wires.append(_DrawnWire(wire, points, label, colour, rows))
    return wires


def _footer(
    note: str, legend: OverlayLegend | None, page: Shape
) -> tuple[list[_FooterEntry], float]:
    """Puts a note and a legend below the drawing, in lines. Returns them, and their width."""
    lines: list[list[tuple[str, Shade | None]]] = []
    if legend:
        lines.append([(word, None) for word in legend.title.split()])
        lines.append([(sample.text, sample) for sample in legend.samples])
        lines.append([(word, None) for sentence in legend.notes for word in sentence.split()])
    lines.append([(word, None) for word in note.split()])

    limit = max(page.width, _MIN_FOOTER_WIDTH) - 3 * _MARGIN
    entries: list[_FooterEntry] = []
    y = page.height - _MARGIN
    width = 0.0
    for line in lines:
        x = limit  # so that the first part starts a new line
        for text, shade in line:
            text = fitted(text, 100)
            needed = text_width(f"{text} ", appearance.SMALL_FONT_SIZE)
            needed += _SWATCH_WIDTH + _SWATCH_GAP if shade else 0
            if x + needed > limit:
                x = 3 * _MARGIN
                y += _FOOTER_LINE_HEIGHT
            if shade is None and entries and entries[-1].y == y:
                entries[-1] = entries[-1]._replace(text=f"{entries[-1].text} {text}")
            else:
                entries.append(_FooterEntry(x, y, text, shade))
            x += needed
            width = max(width, x + 2 * _MARGIN)
    return entries, width
