"""Writes a line that has right angles as the data of an SVG path."""

import math

from jaxtutor.explorer.diagram.layout.shapes import Point

_CORNER_RADIUS = 6
_HEAD_LENGTH = 5.5
_HEAD_HALF_WIDTH = 3.2


def number(value: float) -> str:
    """Writes a position to a tenth of a pixel."""
    return f"{value:.1f}".removesuffix(".0")


def _point(point: Point) -> str:
    return f"{number(point[0])} {number(point[1])}"


def _towards(start: Point, end: Point, distance: float) -> Point:
    """Returns the point at a distance from `start` on the way to `end`, but not past halfway."""
    length = math.dist(start, end)
    share = min(distance / length, 0.5) if length else 0
    return start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])


def rounded_line(points: list[Point]) -> str:
    """Returns the path through some points, with its corners rounded."""
    parts = [f"M{_point(points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        start = _towards(corner, before, _CORNER_RADIUS)
        end = _towards(corner, after, _CORNER_RADIUS)
        parts.append(f"L{_point(start)}Q{_point(corner)} {_point(end)}")
    parts.append(f"L{_point(points[-1])}")
    return "".join(parts)


def arrowhead(points: list[Point]) -> str:
    """Returns the path of a head for the end of a line.

    It is not an SVG marker, since a marker needs an id, and several drawings can share a page.
    """
    (from_x, from_y), (x, y) = points[-2:]
    length = math.dist(points[-2], points[-1]) or 1
    along_x = (x - from_x) / length
    along_y = (y - from_y) / length
    base_x = x - _HEAD_LENGTH * along_x
    base_y = y - _HEAD_LENGTH * along_y
    one_side = base_x - _HEAD_HALF_WIDTH * along_y, base_y + _HEAD_HALF_WIDTH * along_x
    other_side = base_x + _HEAD_HALF_WIDTH * along_y, base_y - _HEAD_HALF_WIDTH * along_x
    return f"M{_point(one_side)}L{_point((x, y))}L{_point(other_side)}"
