"""The messages that the kernel sends to the live view, and the marks that it puts on outputs."""

from typing import Literal, TypedDict

TYPESCRIPT_FILE = "src/training/protocol.ts"

RunMimeType = Literal["application/vnd.jaxtutor.run.v1+json"]
"""The type of the output that the plugin shows as a live view.

The kernel and JupyterLab may have different releases of jaxtutor. Raise the number here whenever
the messages or the drawing's elements change. A plugin leaves other numbers to the widget.
"""


class RunMark(TypedDict):
    """Says which run an output belongs to. It is saved with the notebook.

    Under the key `RunMimeType`, it is in the metadata of the picture's output and in the data of
    the live view's output.
    """

    run_id: str
    """This is also the id of the widget's comm."""
    request_id: str
    """The id of the message that asked for the cell to be run."""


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

    mime_type: RunMimeType
    """Tells this message from those of other widgets."""
    mark: RunMark
    cell_id: str | None
    """The cell that started the run, if the host gave its id."""
    html: str
    curves: list[CurveNumbers]
    """In the order of the line charts in the drawing."""
    norms: NormNumbers
    samples: list[tuple[int, str]]
    """The step and the text of each sample, oldest first."""
    checkpoint_step: int
    """The step of the latest checkpoint, or 0."""
    final_picture: dict[str, str] | None
    """Once the run has ended, the data of the picture's output, by MIME type."""


class TrainingTraits(TypedDict):
    """The traits of the widget."""

    _update: LiveUpdate
