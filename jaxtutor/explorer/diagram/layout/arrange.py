"""Lays out all the frames of a drawing, and joins the pieces of each link."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from jaxtutor.explorer.diagram.layout.columns import place_in_columns
from jaxtutor.explorer.diagram.layout.routing import route
from jaxtutor.explorer.diagram.layout.rows import FrameRows
from jaxtutor.explorer.diagram.layout.shapes import Hop, Link, Point, Shape, common_frame

PADDING = 12
LANE_SPACING = 10
TITLE_LINE_HEIGHT = 14


def arrange(page: Shape, links: Iterable[Link], main_links: set[Link]) -> dict[Link, list[Point]]:
    """Sets the size of each frame and the position of each shape. Returns the points of each link.

    Args:
        page: The outermost frame. Its top left corner is put at (0, 0).
        links: The lines to draw. Each goes to a box that comes later in the page than its start.
        main_links: Those by which the main way should enter a shape, if the shape has one.
    """
    hops_of_link = {link: list(_hops_of(*link)) for link in links}
    hops_in_frame: dict[Shape, dict[Hop, None]] = defaultdict(dict)  # as ordered sets
    for frame, hop in itertools.chain(*hops_of_link.values()):
        hops_in_frame[frame][hop] = None

    main_hops = {hop for link in main_links for _, hop in hops_of_link.get(link, ())}

    shapes = list(page.walk())
    points_in_frame = {}
    for shape in reversed(shapes):
        if shape.children:
            points_in_frame[shape] = _arrange_frame(shape, list(hops_in_frame[shape]), main_hops)
        else:
            shape.left = shape.width / 2

    page.x = page.left
    for shape in shapes:
        if shape.parent:
            shape.x += shape.parent.x
            shape.y += shape.parent.y

    def points_of(hops: list[tuple[Shape, Hop]]) -> list[Point]:
        return corners(
            (frame.x + x, frame.y + y)
            for frame, hop in hops
            for x, y in points_in_frame[frame][hop]
        )

    return {link: points_of(hops) for link, hops in hops_of_link.items()}


def _hops_of(source: Shape, sink: Shape) -> Iterator[tuple[Shape, Hop]]:
    """Yields the parts of a link: out of some frames, across one frame, and into others."""
    common = common_frame(source, sink)
    way_out = list(itertools.takewhile(lambda shape: shape is not common, source.with_ancestors()))
    way_in = list(itertools.takewhile(lambda shape: shape is not common, sink.with_ancestors()))
    for child, frame in itertools.pairwise(way_out):
        yield frame, Hop(source, child, None)
    yield common, Hop(source, way_out[-1], way_in[-1])
    for frame, child in itertools.pairwise(reversed(way_in)):
        yield frame, Hop(source, None, child)


def _arrange_frame(frame: Shape, hops: list[Hop], main_hops: set[Hop]) -> dict[Hop, list[Point]]:
    """Lays out one frame whose children have their sizes. Positions are from its axis and top."""
    frame_rows = FrameRows(frame, hops)
    has_main_entry = {hop.end for hop in hops if hop in main_hops}
    for hop, step in frame_rows.last_steps.items():
        has_a_rival = hop.end in has_main_entry and hop not in main_hops
        step.is_side_entry = has_a_rival or step.end_offset != 0
    place_in_columns(frame_rows)
    spots = list(itertools.chain(*frame_rows.rows))
    frame.entries = {source: port.x for source, port in frame_rows.entries.items()}
    frame.exits = {source: port.x for source, port in frame_rows.exits.items()}

    left = min(spot.x - spot.left for spot in spots) - PADDING
    right = max(spot.x + spot.right for spot in spots) + PADDING + frame.lane_count * LANE_SPACING
    # The title is in the top left corner, and must end before the first line that comes in.
    title_end = min(frame.entries.values(), default=right)
    one_line, two_lines = frame.title_widths
    frame.has_two_line_title = title_end - one_line < left - 2 * PADDING
    left = min(left, title_end - (two_lines if frame.has_two_line_title else one_line))
    title_height = frame.height + (TITLE_LINE_HEIGHT if frame.has_two_line_title else 0)

    points_of_step, frame.height = route(frame_rows, top=title_height)
    frame.left = -left
    frame.width = right - left
    for spot in spots:
        if spot.shape:
            spot.shape.x = spot.x
            spot.shape.y = spot.y

    points = {}
    for hop, last_step in frame_rows.last_steps.items():
        steps = [last_step]
        while steps[-1].start.shape is None and steps[-1].start.above:
            steps += steps[-1].start.above
        points[hop] = corners(point for step in reversed(steps) for point in points_of_step[step])
    return points


def corners(points: Iterable[Point]) -> list[Point]:
    """Returns the points of a line that has only right angles, without those on a straight part."""
    kept: list[Point] = []
    for point in points:
        while len(kept) >= 2 and _are_in_line(kept[-2], kept[-1], point):
            kept.pop()
        kept.append(point)
    return kept


def _are_in_line(*points: Point) -> bool:
    xs, ys = zip(*points, strict=True)
    return max(xs) - min(xs) < 0.01 or max(ys) - min(ys) < 0.01
