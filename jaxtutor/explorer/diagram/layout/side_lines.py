"""Finds the way from the right edge of a box to a lane inside the right edge of a frame."""

from collections import Counter

from jaxtutor.explorer.diagram.layout.arrange import LANE_SPACING, corners
from jaxtutor.explorer.diagram.layout.shapes import Point, Shape

SIDE_LINE_SPACING = 15

_CLEARANCE = 6
_DETOUR_SPACING = 3
_MAX_DETOURS_APART = 3
_HEIGHT_OF_TITLE = 28


class SideLines:
    """Hands out the places at which side lines meet shapes, after the shapes have been arranged."""

    def __init__(self) -> None:
        self._line_counts: Counter[Shape] = Counter()
        self._lanes: dict[Shape, list[object]] = {}

    def end_at(self, shape: Shape) -> Point:
        """Returns the next free point on a shape's right edge."""
        index = self._line_counts[shape]
        self._line_counts[shape] += 1
        middle = shape.y + (_HEIGHT_OF_TITLE if shape.children else shape.height / 2)
        offset = (index - (shape.side_line_count - 1) / 2) * SIDE_LINE_SPACING
        return shape.right_edge, middle + offset

    def to_lane(self, shape: Shape, frame: Shape, lane: object) -> list[Point]:
        """Returns the points of a line from a shape to a lane. It goes below what is in its way.

        Args:
            shape: Where the line starts.
            frame: A frame around that shape.
            lane: Any value. The lines with equal values end in the same lane.
        """
        lanes = self._lanes.setdefault(frame, [])
        if lane not in lanes:
            lanes.append(lane)
        lane_x = frame.right_edge - (1 + lanes.index(lane)) * LANE_SPACING

        detour = self._line_counts[shape] % _MAX_DETOURS_APART * _DETOUR_SPACING
        points = [self.end_at(shape)]
        while shape is not frame and shape.parent:
            _, y = points[-1]
            if any(_is_in_the_way(sibling, shape, y) for sibling in shape.parent.children):
                x = shape.right_edge + shape.room_at_right + _CLEARANCE + detour
                points += [(x, y), (x, shape.y + shape.row_bottom + _CLEARANCE + detour)]
            shape = shape.parent
        return corners([*points, (lane_x, points[-1][1])])


def _is_in_the_way(other: Shape, shape: Shape, y: float) -> bool:
    is_at_that_height = other.y - _DETOUR_SPACING < y < other.y + other.height + _DETOUR_SPACING
    return is_at_that_height and other.left_edge > shape.left_edge
