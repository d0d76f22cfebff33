"""The messages of the Diagram tab.

`make generated` translates this file into TypeScript. The keys are JSON, so they are in camelCase.
"""

from typing import Literal, NotRequired, TypedDict

from jaxtutor.explorer.protocol import TextArguments

TYPESCRIPT_FILE = "src/diagram/protocol.ts"


class ViewData(TypedDict):
    """The ids in a `DiagramView`. The browser holds them, and sends them with each request."""

    opened: list[str]
    separate: list[str]


class NodeChange(TypedDict):
    """Opens a box, folds it, or opens the boxes around it."""

    kind: Literal["open", "fold", "reveal"]
    node: str


class RowChange(TypedDict):
    """Opens the boxes around whatever stands for a row of the Structure tab."""

    kind: Literal["revealRow"]
    row: str
    use: NotRequired[int]
    """Which use of the row is meant, counting from 0."""


class WholeChange(TypedDict):
    """Opens every box, or folds every box."""

    kind: Literal["openAll", "foldAll"]


ViewChange = NodeChange | RowChange | WholeChange
"""Something that the user does to the boxes."""


class LegendData(TypedDict):
    """Says what the colours mean."""

    title: str
    samples: list[tuple[str, float, str]]
    """The name of a colour, its strength from 0 to 1, and the value that it stands for."""
    notes: list[str]


class DiagramData(TypedDict):
    """A drawing, and what the toolbar shows beside it."""

    svg: str
    view: ViewData
    target: str | None
    """The id of the node that the change was about, if it was about one that exists."""
    colourChoices: list[tuple[str, str]]
    """The id and the label of each entry in the menu "Colour by"."""
    colour: str
    legend: LegendData | None
    colourError: str | None
    """Why the colours or the values are missing from the drawing."""


class FoundBox(TypedDict):
    """A node that matches a query."""

    node: str
    path: str | None
    """The path of its layer, or of the nearest layer around it."""
    row: str | None
    """The id of its row, if it has a row of its own."""


class FoundBoxes(TypedDict):
    """The first nodes that match a query, in the order of the call, and the number of all."""

    boxes: list[FoundBox]
    total: int


class BoxDetails(TypedDict):
    """What the side panel says about a node that has no row of its own, such as an operation."""

    label: str
    detail: str
    reads: list[str]
    """The types of the arrays that come into it."""
    gives: list[str]
    weights: list[str]
    """The ids of the rows of the first few arrays that it reads from the model."""


class DiagramArguments(TypedDict):
    """Says what to draw. With no view, the kernel chooses which boxes are open."""

    view: ViewData | None
    change: ViewChange | None
    values: bool
    """Whether to show a thumbnail of each layer's output."""


class SvgFileArguments(TypedDict):
    """Says what to draw for a file."""

    view: ViewData
    values: bool
    theme: Literal["light", "dark"]


class ColourArguments(TypedDict):
    """Names an entry in the menu "Colour by"."""

    choice: str


class BoxArguments(TypedDict):
    """Names one node by its id."""

    node: str


class DiagramOperations(TypedDict):
    """The arguments and the result of each function in jaxtutor/explorer/diagram/operations.py."""

    diagram: tuple[DiagramArguments, DiagramData]
    diagram_file: tuple[SvgFileArguments, str]
    colour_diagram: tuple[ColourArguments, None]
    find_boxes: tuple[TextArguments, FoundBoxes]
    inspect_box: tuple[BoxArguments, BoxDetails]
