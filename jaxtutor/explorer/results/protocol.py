"""The pictures of results, as the kernel sends them to the browser.

`make generated` translates this file into TypeScript. The keys are JSON, so they are in camelCase.
"""

from typing import Literal, NotRequired, TypedDict

TYPESCRIPT_FILE = "src/results/protocol.ts"

ShownNumber = float | Literal["nan", "inf", "-inf"]
"""A number. JSON has no form for the three that are not finite."""


class ScaleData(TypedDict):
    """A colour scale. It is clear at zero, full blue at `radius`, and full red at minus that."""

    radius: float
    """The size of the largest finite value, so that no colour is cut off."""
    isSigned: bool
    """Whether the legend has the red half."""
    label: str
    """What the colour stands for."""
    specials: list[Literal["nan", "inf", "-inf"]]
    """Those of the values that are not finite, which have colours of their own."""


class CellData(TypedDict):
    """One cell of a grid."""

    value: ShownNumber
    """The number that gives the cell its colour."""
    description: str
    """What the cell is, and its exact value. It is shown on hover."""
    text: NotRequired[str]
    """What is written in the cell, such as a token."""
    isBold: NotRequired[bool]
    path: NotRequired[str]
    """The id of the explorer's row that a click picks."""
    head: NotRequired[int]
    position: NotRequired[int]


class GridData(TypedDict):
    """A table of coloured cells, with a label for each row and each column."""

    title: str
    rowTitle: str
    columnTitle: str
    rowLabels: list[str]
    columnLabels: list[str]
    cells: list[list[CellData | None]]
    """The rows. A row has null where it lacks one of the columns."""


class GridFigureData(TypedDict):
    """One grid or several, which share a colour scale."""

    kind: Literal["grids"]
    title: str
    subtitle: str
    grids: list[GridData]
    extras: list[tuple[str, CellData]]
    """Labelled cells that belong in no grid, such as the embedding's share of a logit."""
    scale: ScaleData
    notes: list[str]


class ColouredTextData(TypedDict):
    """A text with a value for each token."""

    kind: Literal["text"]
    tokens: list[str]
    """The label of each token, as `token_label` gives it."""
    texts: NotRequired[list[str]]
    """What to write for each token, if that is not its label. See `running_texts`."""
    values: list[ShownNumber]
    scale: ScaleData


class AttentionTextData(TypedDict):
    """A text with the attention patterns of one head or several."""

    kind: Literal["attention"]
    tokens: list[str]
    texts: NotRequired[list[str]]
    heads: list[int | None]
    """The number of each head, or null if it is not known."""
    weights: str
    """The `[head, query, key]` weights, as float32 in base64."""
    scale: ScaleData


class ExampleData(TypedDict):
    """One of a unit's top examples: a token, and those around it."""

    value: str
    """The unit's value at that token, as it is written."""
    source: str
    """Which text of the corpus it is in."""
    start: int
    """The position in that text of the first of `tokens`."""
    peak: int
    """The index of the example's own token in `tokens`."""
    tokens: list[str]
    texts: list[str]
    values: list[ShownNumber]


class ExamplesData(TypedDict):
    """The top examples of one unit, which share a colour scale."""

    kind: Literal["examples"]
    title: str
    subtitle: str
    examples: list[ExampleData]
    scale: ScaleData


FigureData = GridFigureData | ColouredTextData | AttentionTextData | ExamplesData
"""Any picture of a result."""


# The widget that `jt.show` and `jt.show_tokens` return for such a picture


class ChoiceData(TypedDict):
    """A drop-down list that chooses which part of a result is drawn."""

    name: Literal["example", "position", "page", "unit"]
    label: str
    options: list[str]
    chosen: int


class PickMessage(TypedDict):
    """Tells the kernel that the user clicked a cell."""

    kind: Literal["pick"]
    path: str
    head: int | None


class ChooseMessage(TypedDict):
    """Tells the kernel of a new choice. "head" and "query" are for attention over a text."""

    kind: Literal["choose"]
    name: Literal["example", "position", "page", "unit", "head", "query"]
    index: int


class PickReply(TypedDict):
    """Says what came of a click. Text between backticks is code."""

    text: str


class FigureTraits(TypedDict):
    """The widget's traits that ipywidgets keeps the same in the kernel and in the browser."""

    _figure: FigureData
    _choices: list[ChoiceData]
    _reader: tuple[int, int]
    """For attention over a text, the index of the head and the position of the token that reads."""
    _comm_id: str
    _snapshot_class: str
    """The CSS class of this view's still picture, which the live view hides."""
