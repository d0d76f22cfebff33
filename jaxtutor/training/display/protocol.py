"""The messages that the kernel sends to the live view. The view sends nothing back."""

from typing import TypedDict

TYPESCRIPT_FILE = "src/training/protocol.ts"


class CurveNumbers(TypedDict):
    """The numbers behind one line chart, for the read-out under the pointer.

    Arrays are sent as little-endian bytes. That is quicker than JSON, which also has no NaN.
    """

    last_step: float
    """The step at the right edge of the plot. The left edge is step 0."""
    training: bytes
    """Rows of four float64: a step, and the lowest, highest and smoothed value up to it."""
    validation: bytes
    """Rows of two float64: a step and its value."""


class NormNumbers(TypedDict):
    """The numbers behind the heatmaps, for showing the norms of any step."""

    steps: list[int]
    """The step of each column."""
    heatmaps: list[bytes]
    """For each heatmap, a row of float32 for each layer."""


class LiveUpdate(TypedDict):
    """One moment of a run: its drawing, and what the view's controls need to show more of it."""

    html: str
    curves: list[CurveNumbers]
    """In the order of the line charts in the drawing."""
    norms: NormNumbers
    samples: list[tuple[int, str]]
    """The step and the text of each sample, oldest first."""


class TrainingTraits(TypedDict):
    """The traits of the widget."""

    _picture_class: str
    """The CSS class of the saved picture, which the view hides while it is showing."""
    _update: LiveUpdate
