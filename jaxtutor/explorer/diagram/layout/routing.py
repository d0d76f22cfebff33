"""Spaces the rows of a frame, and finds the corners of each line in the gaps between them."""

import dataclasses
from collections import defaultdict

from jaxtutor.explorer.diagram.layout.rows import FrameRows, RowStep, Spot
from jaxtutor.explorer.diagram.layout.shapes import Point, Shape

_PLAIN_GAP = 20
_GAP_AT_PORTS = 10
_CAPTION_HEIGHT = 14
_TRACK_SPACING = 9
_ROOM_FOR_ARROWHEAD = 12
_ENTRY_SPACING = 14
_MAX_HEIGHT_TO_CENTRE = 64


@dataclasses.dataclass
class _Crossing:
    """One source's line in a gap: where it comes in at the top, and where it must go out."""

    start_x: float
    end_xs: dict[RowStep, float]

    @property
    def span(self) -> tuple[float, float]:
        """The ends of its horizontal part."""
        xs = [self.start_x, *self.end_xs.values()]
        return min(xs), max(xs)


def route(frame_rows: FrameRows, top: float) -> tuple[dict[RowStep, list[Point]], float]:
    """Sets the `y` of every spot, starting from `top`.

    Returns:
        The points of each step, and the position of the frame's bottom.
    """
    rows = frame_rows.rows
    points: dict[RowStep, list[Point]] = {}
    row_bottom = top
    for number, row in enumerate(rows[1:], start=1):
        from_side = _steps_from_side(row)
        crossings = _crossings(row, from_side)
        tracks = _assign_tracks(crossings)

        first_track = row_bottom + _TRACK_SPACING
        if any(spot.shape and spot.shape.caption_width for spot in rows[number - 1]):
            first_track += _CAPTION_HEIGHT
        track_count = 1 + max(tracks.values(), default=-1)
        row_top = first_track + track_count * _TRACK_SPACING + _ROOM_FOR_ARROWHEAD - 3
        if not track_count:
            is_at_ports = number in (1, len(rows) - 1)
            gap = _GAP_AT_PORTS if is_at_ports else _PLAIN_GAP
            row_top = first_track - _TRACK_SPACING + gap
        row_bottom = _place_row(row, row_top)

        for source, crossing in crossings.items():
            track_y = first_track + tracks.get(source, 0) * _TRACK_SPACING
            for step, end_x in crossing.end_xs.items():
                corners = [(crossing.start_x, track_y), (end_x, track_y)]
                points[step] = [_start_of(step), *corners, (end_x, step.end.y)]
        for step in from_side:
            points[step] = _points_from_side(step)
    return points, row_bottom


def _place_row(row: list[Spot], top: float) -> float:
    """Centres the spots of a low row, or puts those of a high one at its top. Returns its end."""
    height = max((spot.height for spot in row), default=0)
    for spot in row:
        spot.y = top + (height - spot.height) / 2 if height <= _MAX_HEIGHT_TO_CENTRE else top
        if spot.shape:
            spot.shape.row_bottom = top + height - spot.y
    return top + height


def _start_of(step: RowStep) -> Point:
    return step.start.x + step.start_offset, step.start.y + step.start.height


def _is_box(spot: Spot) -> bool:
    return spot.shape is not None and not spot.shape.children


def _steps_from_side(row: list[Spot]) -> set[RowStep]:
    """Chooses the steps that go down beside their box, and enter it from the side."""
    chosen: set[RowStep] = set()
    taken: list[tuple[float, float]] = []
    for spot in filter(_is_box, row):
        for step in sorted(spot.above, key=lambda step: abs(_start_of(step)[0] - spot.x)):
            start_x, _ = _start_of(step)
            span = _span_from_side(start_x, spot)
            if span is None or any(_overlap(span, other) for other in taken):
                continue
            blockers = [
                other
                for other in row
                if other is not spot
                and _overlap(span, (other.x - other.left, other.x + other.right))
            ]
            goes_on = [
                other
                for other in blockers
                if not other.shape and other.x == start_x and other.above[0].start is step.start
            ]
            has_other_entry = any(other not in chosen for other in spot.above if other is not step)
            if blockers == goes_on and (goes_on or has_other_entry):
                chosen.add(step)
                taken.append(span)
    return chosen


def _span_from_side(start_x: float, spot: Spot) -> tuple[float, float] | None:
    """Returns the room that a line needs to enter a box from the side, or None if it can't."""
    assert spot.shape is not None
    margin = _ROOM_FOR_ARROWHEAD
    if start_x < spot.x - spot.left - margin:
        return start_x - margin, spot.x - spot.left
    right_edge = spot.x + spot.shape.width / 2
    if start_x > right_edge + margin and not spot.shape.room_at_right:
        return right_edge, start_x + margin
    return None


def _points_from_side(step: RowStep) -> list[Point]:
    start_x, start_y = _start_of(step)
    end = step.end
    middle = end.y + end.height / 2
    edge = end.x - end.left if start_x < end.x else end.x + end.left
    return [(start_x, start_y), (start_x, middle), (edge, middle)]


def _overlap(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return first[0] <= second[1] and second[0] <= first[1]


def _crossings(row: list[Spot], from_side: set[RowStep]) -> dict[Shape, _Crossing]:
    """Returns, by their sources, the lines that enter the spots of a row from above."""
    crossings: dict[Shape, _Crossing] = {}
    for spot in row:
        steps = [step for step in spot.above if step not in from_side]
        for step, end_x in _entry_positions(spot, steps).items():
            start_x, _ = _start_of(step)
            crossings.setdefault(step.source, _Crossing(start_x, {})).end_xs[step] = end_x
    return crossings


def _entry_positions(spot: Spot, steps: list[RowStep]) -> dict[RowStep, float]:
    """Spreads the lines along the top of a box. The nearest one gets the middle."""
    if not _is_box(spot) or not steps:
        return {step: spot.x + step.end_offset for step in steps}
    steps = sorted(steps, key=lambda step: _start_of(step)[0])
    distances = [abs(_start_of(step)[0] - spot.x) for step in steps]
    middle = distances.index(min(distances))
    most_on_a_side = max(middle, len(steps) - 1 - middle, 1)
    spacing = min(_ENTRY_SPACING, 0.7 * spot.left / most_on_a_side)
    return {step: spot.x + (index - middle) * spacing for index, step in enumerate(steps)}


def _assign_tracks(crossings: dict[Shape, _Crossing]) -> dict[Shape, int]:
    """Gives each line that goes sideways a height in the gap, at which it meets no other."""

    def order(source: Shape) -> tuple[bool, float]:
        # Of two lines that go the same way, the one in front turns first. They then don't cross.
        crossing = crossings[source]
        goes_right = crossing.span[1] > crossing.start_x
        return goes_right, -crossing.start_x if goes_right else crossing.start_x

    bent = [source for source, crossing in crossings.items() if _is_bent(crossing)]
    tracks: dict[Shape, int] = {}
    spans: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for source in sorted(bent, key=order):
        low, high = crossings[source].span
        span = low - _TRACK_SPACING, high + _TRACK_SPACING
        in_the_way = [
            track for track, taken in spans.items() if any(_overlap(span, other) for other in taken)
        ]
        tracks[source] = 1 + max(in_the_way, default=-1)
        spans[tracks[source]].append((low, high))
    return tracks


def _is_bent(crossing: _Crossing) -> bool:
    low, high = crossing.span
    return high - low > 0.01
