"""Defines what is laid out: shapes, the links that go down between them, and side lines."""

import dataclasses
from collections.abc import Iterator

Point = tuple[float, float]


@dataclasses.dataclass(eq=False, repr=False)
class Shape:
    """A box, or a frame around other shapes.

    A shape has a vertical *axis*, on which its main line enters and leaves. A box is centred on it.

    Attributes:
        width: The width of a box. The layout sets that of a frame.
        height: The same for the height. For a frame, it starts as the height of the title.
        children: What is in a frame, in an order in which every link goes forwards.
        title_widths: The widths of a frame's title on one line, and on two.
        cost: How much the shape lengthens a way that goes through it.
        importance: Of the lines that enter a frame, the one from the most important shape is main.
            Below 0, the shape's line is a minor one.
        room_at_right: The room to keep free at the right, for labels.
        caption_width: The width of the text beside the line that leaves a box.
        side_line_count: How many side lines end at its right edge.
        lane_count: How many side lines run down inside a frame's right edge.
        left: The distance from the left edge to the axis.
        x: The position of the axis. It is relative to the parent's until the layout is finished.
        y: The position of the top edge.
        row_bottom: How far below its top edge the row that it is in ends.
        has_two_line_title: Whether the title is too wide to fit on one line.
        entries: For a frame, where each source's line comes in, measured from the axis.
        exits: The same for the lines that leave it.
    """

    width: float = 0
    height: float = 0
    parent: "Shape | None" = None
    children: list["Shape"] = dataclasses.field(default_factory=list)
    title_widths: tuple[float, float] = (0, 0)
    cost: float = 1
    importance: float = 0
    room_at_right: float = 0
    caption_width: float = 0
    side_line_count: int = 0
    lane_count: int = 0

    left: float = 0
    x: float = 0
    y: float = 0
    row_bottom: float = 0
    has_two_line_title: bool = False
    entries: dict["Shape", float] = dataclasses.field(default_factory=dict)
    exits: dict["Shape", float] = dataclasses.field(default_factory=dict)

    @property
    def left_edge(self) -> float:
        """The position of the left edge."""
        return self.x - self.left

    @property
    def right_edge(self) -> float:
        """The position of the right edge."""
        return self.left_edge + self.width

    def add(self, child: "Shape") -> "Shape":
        """Puts a shape last in this frame, and returns it."""
        child.parent = self
        self.children.append(child)
        return child

    def with_ancestors(self) -> list["Shape"]:
        """Returns this shape and the frames around it, with the innermost first."""
        shapes = [self]
        while shapes[-1].parent:
            shapes.append(shapes[-1].parent)
        return shapes

    def walk(self) -> Iterator["Shape"]:
        """Yields this shape and all shapes in it. A frame comes before its contents."""
        stack = [self]
        while stack:
            shape = stack.pop()
            yield shape
            stack.extend(reversed(shape.children))


Link = tuple[Shape, Shape]
"""A line from one box down to another."""


@dataclasses.dataclass(frozen=True)
class Hop:
    """The part of a link that is directly inside one frame.

    Attributes:
        source: The box at which the whole link starts. Links with one source share their line.
        start: The child at which the part starts, or None if it enters at the frame's top.
        end: The child at which the part ends, or None if it leaves at the frame's bottom.
    """

    source: Shape
    start: Shape | None
    end: Shape | None


def common_frame(first: Shape, second: Shape) -> Shape:
    """Returns the innermost frame that is around two shapes."""
    around_second = set(second.with_ancestors()[1:])
    return next(frame for frame in first.with_ancestors()[1:] if frame in around_second)
