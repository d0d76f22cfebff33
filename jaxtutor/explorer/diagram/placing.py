"""Turns a scene into shapes and lines with positions."""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

from jaxtutor.explorer.diagram.appearance import (
    NOTE_HEIGHT,
    SMALL_FONT_SIZE,
    Appearance,
    types_text,
)
from jaxtutor.explorer.diagram.graph import FlowKind, FlowValue
from jaxtutor.explorer.diagram.layout.arrange import arrange, corners
from jaxtutor.explorer.diagram.layout.shapes import Link, Point, Shape, common_frame
from jaxtutor.explorer.diagram.layout.side_lines import SIDE_LINE_SPACING, SideLines
from jaxtutor.explorer.diagram.scene import DiagramScene, ShownArrow, ShownItem, ShownWire
from jaxtutor.explorer.diagram.text_width import fitted, text_width

CAPTION_OFFSET = 9
WIRE_LABEL_OFFSET = 10
SHARING_LABEL = "shared weights"

_TITLE_HEIGHT = 22
_STACK_SHADOW = 6
_UNHANDLED_WIRE_LENGTH = 22
_MAX_WIRE_LABEL_LENGTH = 24
_MAX_CAPTION_LENGTH = 70


class SideLine(NamedTuple):
    """A line that runs beside the flow. Its label stands at its last point."""

    points: list[Point]
    label: str


@dataclasses.dataclass
class Placement:
    """Where everything in a scene is.

    Attributes:
        page: The shape around all the others.
        shapes: The shape of each item.
        arrows: The points of each arrow. One inside a stack has none.
        captions: The shapes of the arrays that leave an item, where they are worth writing.
        wires: Each wire, from its handler's port.
        ties: The lines between layers that share weights.
    """

    page: Shape
    shapes: dict[ShownItem, Shape]
    arrows: dict[ShownArrow, list[Point]]
    captions: dict[ShownItem, str]
    wires: dict[ShownWire, SideLine]
    ties: list[SideLine]


def place(
    scene: DiagramScene, looks: dict[ShownItem, Appearance], stream: set[ShownArrow]
) -> Placement:
    """Lays a scene out. The arrows of the stream are made straight before any others."""
    page = Shape()
    shapes: dict[ShownItem, Shape] = {}
    for item in scene.items:
        frame = shapes[item.parent] if item.parent else page
        shapes[item] = frame.add(_shape_for(item, looks[item]))

    links: dict[ShownArrow, Link] = {}
    leaving: dict[ShownItem, list[FlowValue]] = defaultdict(list)
    for arrow, values in scene.arrows.items():
        source = scene.item_of(arrow.source)
        sink = scene.item_of(arrow.sink)
        if source is not sink:
            links[arrow] = shapes[source], shapes[sink]
            leaving[source] += values
    for item, values in leaving.items():
        shapes[item].importance = max(_importance_of(value) for value in values)
    captions = _captions(scene, leaving, looks)
    for item, caption in captions.items():
        shapes[item].caption_width = CAPTION_OFFSET + text_width(caption, SMALL_FONT_SIZE)

    loops = dict.fromkeys(link for arrow, link in links.items() if arrow.goes_back)
    ties = [(shapes[first], shapes[second]) for first, second in scene.pairs_that_share_weights()]
    _make_room_for_side_lines(scene, shapes, list(loops), ties)
    forward = dict.fromkeys(link for arrow, link in links.items() if not arrow.goes_back)
    points = arrange(page, forward, {links[arrow] for arrow in stream if arrow in links})

    side_lines = SideLines()
    loop_points = {link: _line_between(side_lines, *link, lane=("loop", link)) for link in loops}
    arrows = {
        arrow: (loop_points if arrow.goes_back else points)[link] for arrow, link in links.items()
    }
    tie_lines = [
        SideLine(_line_between(side_lines, first, second, lane=("tie", first)), SHARING_LABEL)
        for first, second in ties
    ]
    wires = _wires(scene, shapes, side_lines)
    return Placement(page, shapes, arrows, captions, wires, tie_lines)


def _shape_for(item: ShownItem, look: Appearance) -> Shape:
    if item.children:
        title_height = _TITLE_HEIGHT + (NOTE_HEIGHT if look.note else 0)
        return Shape(height=title_height, title_widths=look.title_widths, cost=2)
    width, height = look.size
    room_at_right = _STACK_SHADOW if item.is_stack else 0
    return Shape(width, height, cost=0.2 if look.is_minor else 1, room_at_right=room_at_right)


def _importance_of(value: FlowValue) -> float:
    """Ranks an array as the main one: floats, then indices, then masks, and more axes first."""
    is_float = "float" in str(value.dtype)
    is_side_input = value.dtype == bool or value.source.kind == FlowKind.REQUEST
    return int(is_float) - int(is_side_input) - 1 / (2 + len(value.shape))


def _captions(
    scene: DiagramScene,
    leaving: dict[ShownItem, list[FlowValue]],
    looks: dict[ShownItem, Appearance],
) -> dict[ShownItem, str]:
    """Chooses the shapes to write beside the arrows. A shape is written where it changes."""
    arriving: dict[ShownItem, set[str]] = defaultdict(set)
    readers: dict[ShownItem, list[ShownItem]] = defaultdict(list)
    for arrow, values in scene.arrows.items():
        source = scene.item_of(arrow.source)
        sink = scene.item_of(arrow.sink)
        if source is not sink:
            readers[source].append(sink)
            arriving[sink].update(types_text([value]) for value in values)
            arriving[sink].update(types_text([_without_axes(value)]) for value in values)

    captions = {}
    latest = ""
    for item in scene.items:
        has_own_text = item.node.kind in (FlowKind.INPUT, FlowKind.REQUEST)
        if item not in leaving or has_own_text:
            continue
        values = leaving[item]
        text = types_text(values)
        is_new = any(types_text([value]) not in arriving[item] for value in values)
        if is_new and text not in ("", latest) and not _is_told_below(item, readers[item], looks):
            captions[item] = fitted(text, _MAX_CAPTION_LENGTH)
            latest = text
    return captions


def _without_axes(value: FlowValue) -> FlowValue:
    return dataclasses.replace(value, axes=())


def _is_told_below(
    item: ShownItem, readers: list[ShownItem], looks: dict[ShownItem, Appearance]
) -> bool:
    """Returns whether the shape stands in an output, or after a layer that only names an array."""
    if any(reader.node.kind == FlowKind.OUTPUT for reader in readers):
        return True
    only_names = [reader.node.is_box and looks[reader].is_minor for reader in readers]
    return item.node.kind == FlowKind.OPERATION and all(only_names)


def wire_label(wire: ShownWire) -> str:
    """Returns the text beside a wire."""
    name = fitted(wire.name, _MAX_WIRE_LABEL_LENGTH)
    node = wire.item.node
    is_named_already = node.kind == FlowKind.REQUEST and name in (node.label, wire.effect)
    if wire.handler is None:
        return "no handler" if is_named_already else f"{name}: no handler"
    return "" if is_named_already else name


def _make_room_for_side_lines(
    scene: DiagramScene, shapes: dict[ShownItem, Shape], loops: list[Link], ties: list[Link]
) -> None:
    lanes: dict[Shape, set[object]] = defaultdict(set)

    def add_end(shape: Shape, label: str, length: float = WIRE_LABEL_OFFSET) -> None:
        shape.side_line_count += 1
        room = length + text_width(label, SMALL_FONT_SIZE)
        shape.room_at_right = max(shape.room_at_right, room)
        if not shape.children and shape.side_line_count > 1:
            shape.height = max(shape.height, shape.side_line_count * SIDE_LINE_SPACING + 4)

    for wire in scene.wires:
        if wire.handler is None:
            add_end(shapes[wire.item], wire_label(wire), _UNHANDLED_WIRE_LENGTH)
        else:
            add_end(shapes[wire.item], wire_label(wire))
            lanes[shapes[scene.item_of(wire.handler)]].add(wire.name)
    for source, sink in loops:
        add_end(source, "")
        add_end(sink, "")
        lanes[common_frame(source, sink)].add((source, sink))
    for first, second in ties:
        add_end(first, "")
        add_end(second, SHARING_LABEL)
        lanes[common_frame(first, second)].add(first)
    for frame, frame_lanes in lanes.items():
        frame.lane_count = len(frame_lanes)


def _line_between(side_lines: SideLines, first: Shape, second: Shape, lane: object) -> list[Point]:
    frame = common_frame(first, second)
    way_out = side_lines.to_lane(first, frame, lane)
    way_in = side_lines.to_lane(second, frame, lane)
    return corners([*way_out, *reversed(way_in)])


def _wires(
    scene: DiagramScene, shapes: dict[ShownItem, Shape], side_lines: SideLines
) -> dict[ShownWire, SideLine]:
    """Runs each wire from a port on its handler's edge. That is level with its first request."""
    ports: dict[tuple[Shape, str], Point] = {}
    wires = {}
    for wire in scene.wires:
        shape = shapes[wire.item]
        if wire.handler is None:
            x, y = side_lines.end_at(shape)
            points = [(x + shape.room_at_right, y), (x, y)]
        else:
            frame = shapes[scene.item_of(wire.handler)]
            way_in = side_lines.to_lane(shape, frame, wire.name)[::-1]
            lane_x, y = way_in[0]
            port = ports.setdefault((frame, wire.name), (frame.right_edge, y))
            points = corners([port, (lane_x, port[1]), *way_in])
        wires[wire] = SideLine(points, wire_label(wire))
    return wires
