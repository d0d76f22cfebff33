"""Puts the contents of one frame in rows, so that every line goes from a row to the next one."""

import dataclasses
from collections import defaultdict

from jaxtutor.explorer.diagram.layout.shapes import Hop, Shape


@dataclasses.dataclass(eq=False, repr=False)
class Spot:
    """A place in a row. It holds a shape, or is a point that a line passes through.

    Attributes:
        shape: The shape, or None for a point.
        row: The number of its row.
        above: The steps that arrive from the row above.
        below: The steps that leave for the row below.
        x: The position of its axis.
        y: The position of its top.
    """

    shape: Shape | None
    row: int = 0
    above: list["RowStep"] = dataclasses.field(default_factory=list)
    below: list["RowStep"] = dataclasses.field(default_factory=list)
    x: float = 0
    y: float = 0

    @property
    def left(self) -> float:
        """The room that it takes to the left of its axis."""
        return self.shape.left if self.shape else 0

    @property
    def right(self) -> float:
        """The room that it takes to the right of its axis, with its labels."""
        shape = self.shape
        if shape is None:
            return 0
        return max(shape.width - shape.left + shape.room_at_right, shape.caption_width)

    @property
    def height(self) -> float:
        """The height of its shape."""
        return self.shape.height if self.shape else 0


@dataclasses.dataclass(eq=False, repr=False)
class RowStep:
    """The piece of a source's line that joins two neighbouring rows."""

    source: Shape
    start: Spot
    end: Spot
    is_side_entry: bool = False
    """Whether the main way should enter its end by another step."""

    @property
    def start_offset(self) -> float:
        """How far from the axis of its start it leaves."""
        return self.start.shape.exits.get(self.source, 0) if self.start.shape else 0

    @property
    def end_offset(self) -> float:
        """How far from the axis of its end it arrives."""
        return self.end.shape.entries.get(self.source, 0) if self.end.shape else 0


class FrameRows:
    """The contents of one frame, in rows. The first and the last row hold only its ports.

    Attributes:
        rows: The spots of each row, in no particular order from left to right.
        entries: The port at which each source's line enters the frame.
        exits: The port at which each source's line leaves it.
        last_steps: The step with which each hop ends.
    """

    def __init__(self, frame: Shape, hops: list[Hop]) -> None:
        spots = {child: Spot(child) for child in frame.children}
        _choose_rows(spots, hops)
        last_row = max(spot.row for spot in spots.values()) + 1
        self.entries = {hop.source: Spot(None) for hop in hops if hop.start is None}
        self.exits = {hop.source: Spot(None, last_row) for hop in hops if hop.end is None}

        self.rows: list[list[Spot]] = [[] for _ in range(last_row + 1)]
        for spot in [*self.entries.values(), *spots.values(), *self.exits.values()]:
            self.rows[spot.row].append(spot)

        self.last_steps: dict[Hop, RowStep] = {}
        lines: dict[Shape, list[Spot]] = {}  # for each source, a spot in each row that it reaches
        for hop in hops:
            start = spots[hop.start] if hop.start else self.entries[hop.source]
            end = spots[hop.end] if hop.end else self.exits[hop.source]
            line = lines.setdefault(hop.source, [start])
            while line[-1].row < end.row - 1:
                point = Spot(None, line[-1].row + 1)
                self.rows[point.row].append(point)
                _join(hop.source, line[-1], point)
                line.append(point)
            self.last_steps[hop] = _join(hop.source, line[end.row - 1 - start.row], end)


def _join(source: Shape, start: Spot, end: Spot) -> RowStep:
    step = RowStep(source, start, end)
    start.below.append(step)
    end.above.append(step)
    return step


def _choose_rows(spots: dict[Shape, Spot], hops: list[Hop]) -> None:
    """Puts each shape as high as it can go, unless nothing holds it up. Then it goes low."""
    starts: dict[Shape | None, list[Shape | None]] = defaultdict(list)
    ends: dict[Shape | None, list[Shape | None]] = defaultdict(list)
    for hop in hops:
        starts[hop.end].append(hop.start)
        ends[hop.start].append(hop.end)

    fed_from_outside: set[Shape | None] = {None}
    for shape, spot in spots.items():
        spot.row = 1 + max((spots[start].row for start in starts[shape] if start), default=0)
        if fed_from_outside.intersection(starts[shape]):
            fed_from_outside.add(shape)
    exit_row = max(spot.row for spot in spots.values()) + 1
    for shape, spot in reversed(spots.items()):
        if shape not in fed_from_outside and ends[shape]:
            spot.row = min(spots[end].row if end else exit_row for end in ends[shape]) - 1
        # A small box that only leaves the frame would make it wider if it stood beside a large one.
        if not starts[shape] and ends[shape] == [None] and len(spots) > 1:
            spot.row = exit_row
