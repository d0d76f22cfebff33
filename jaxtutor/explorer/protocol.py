"""The messages between the explorer's two halves, in the kernel and in the browser.

`make generated` translates this file into TypeScript. The keys are JSON, so they are in camelCase.
"""

from enum import StrEnum
from typing import Literal, NotRequired, Required, TypedDict

TYPESCRIPT_FILE = "src/protocol.ts"


# The rows of the tree


class RowRole(StrEnum):
    """What a row stands for. A group stands for several siblings, and a node for anything else."""

    NODE = "node"
    ARRAY = "array"
    REQUEST = "request"
    HANDLER = "handler"
    GROUP = "group"


class RowFlag(StrEnum):
    """A word that is shown on a row. docs/explorer.md says what they mean."""

    NAN = "nan"
    INF = "inf"
    UNCHECKED = "unchecked"
    FROZEN = "frozen"
    PARTLY_FROZEN = "partly frozen"
    SHARED = "shared"
    STATIC = "static"
    EDITED = "edited"
    FAILED = "failed"
    TRUNCATED = "truncated"


class WireData(TypedDict):
    """The requests, in a row or below it, that go to one handler."""

    handler: str | None
    """The id of the handler's row, or null if the requests have no handler."""
    effect: str
    count: int


class RowData(TypedDict, total=False):
    """One row of a tree. Empty fields are left out, to keep the messages small."""

    id: Required[str]
    """In the Structure tab this is the node's path, except for a group of siblings."""
    label: str
    type: str
    text: str
    params: int
    childCount: int
    role: RowRole
    """It is left out for a plain node."""
    effect: str
    wires: list[WireData]
    shadowedHandlers: list[str]
    """The handlers further out, which would answer this request if the nearest one did not."""
    flags: list[RowFlag]
    """The flags of this row and of the rows below it."""
    ownFlags: list[RowFlag]
    """Those of `edited` and `failed` that are about this row itself."""
    outputShape: str
    layerPath: str
    """In the Compiled tab, the layer that an equation or a cost belongs to."""
    flops: float
    memory: tuple[int, int]
    """The bytes of a layer's weights, and the bytes of its intermediate results."""


BranchData = tuple[str, list[RowData]]
"""The id of a row, and the rows that it opens into."""


class RowTree(TypedDict):
    """The root of a tree, and some or all of its branches."""

    root: RowData
    branches: list[BranchData]


class RunStatus(TypedDict):
    """How the call of the model on its input went."""

    error: str | None
    failedRow: str | None
    note: str | None


class ChatMessage(TypedDict):
    """One message of a conversation."""

    role: str
    content: str


class PromptData(TypedDict):
    """The sequence that is shown. `example` is its index among the `exampleCount` in the batch."""

    text: str
    messages: list[ChatMessage] | None
    """The conversation that the text was made from, if it is a chat."""
    example: int
    exampleCount: int


class LanguageModelData(TypedDict):
    """What the Run tab can offer for a language model."""

    hasTokenizer: bool
    canChat: bool
    isTransformer: bool
    """Whether it is a `jt.Transformer`, which the lens, patching and continuing need."""
    prompt: PromptData | None


class StructureData(RowTree):
    """All that the browser needs in order to draw the explorer before it asks for anything."""

    version: int
    """It goes up with each edit and each new input."""
    name: str | None
    """The variable that held the tree when it was shown."""
    bytes: int
    devices: list[str]
    requestCounts: dict[str, int]
    """How many requests there are of each effect, and how many are "unhandled"."""
    isChecked: bool
    """Whether every array has been checked for NaN and inf."""
    editCount: int
    canUndo: bool
    canRedo: bool
    isDiff: bool
    isRunnable: bool
    hasDiagram: bool
    """Whether there is a call to draw. A Transformer has one even if there is no input."""
    colourVersion: int
    """It goes up when the diagram gets other colours, or other choices, in the kernel."""
    run: RunStatus | None
    """It is null if there is no input."""
    language: LanguageModelData | None


class SearchResults(TypedDict):
    """The first rows that match a query, and the number of all that do."""

    rows: list[RowData]
    total: int


# The values of an array


class NodeSource(TypedDict):
    """Names a node of the tree."""

    kind: Literal["node"]
    row: str


class OutputSource(TypedDict):
    """Names one array in a layer's output."""

    kind: Literal["output"]
    row: str
    index: int


class OriginalOutputSource(TypedDict):
    """Names one array in the output of the model as it was before the edits."""

    kind: Literal["original"]
    index: int


class AttentionSource(TypedDict):
    """Names the attention pattern of one head."""

    kind: Literal["attention"]
    layer: int
    """It counts the attention layers that run, and so may differ from the number of the block."""
    head: int
    isBefore: NotRequired[bool]
    """Whether it is a head of the model as it was before the edits."""


class StepSource(TypedDict):
    """Names one of the values that a request sent or got."""

    kind: Literal["step"]
    step: int
    index: int


class ChangeSource(TypedDict):
    """Names one of the `sides` of a change."""

    kind: Literal["change"]
    change: int
    side: str


ArraySource = (
    NodeSource | OutputSource | OriginalOutputSource | AttentionSource | StepSource | ChangeSource
)
"""Tells the kernel which array the browser means."""


class AxisData(TypedDict):
    """One axis of an array. It may have a label for each position, such as a token."""

    name: str
    size: int
    labels: list[str] | None


class ArrayStatistics(TypedDict):
    """The first four describe the finite values, and are null if there are none. The rest count."""

    mean: float | None
    std: float | None
    min: float | None
    max: float | None
    nan: int
    inf: int
    zeros: int
    size: int


class ShardData(TypedDict):
    """One block of a sharded array, and the devices that hold it."""

    spans: list[tuple[int, int]]
    """Where the block starts and stops along each axis."""
    devices: list[str]


class ArraySummary(TypedDict, total=False):
    """Describes an array. If its values can't be read, there is only a note that says why."""

    note: Required[str | None]
    statistics: ArrayStatistics
    histogram: list[int]
    negativeInf: int
    """How many of the infinities are negative."""
    integerRange: tuple[str, str]
    """The min and the max of integers. They are text, because JavaScript rounds large numbers."""
    scalar: str
    """The value of an array that has no axes."""
    axes: list[AxisData]
    shards: list[ShardData] | None


class HeatmapPlane(TypedDict):
    """The two axes that a heatmap shows, with -1 for none, and the step along each."""

    down: int
    across: int
    stride: tuple[int, int]


class TileData(TypedDict):
    """One rectangle of a heatmap."""

    height: int
    width: int
    isFloat64: bool
    data: str
    """The values, row by row, in base64. They are float32 unless `isFloat64` is true."""
    integers: NotRequired[list[str]]
    """The same values as text, if they are integers that float64 would round."""
    moved: NotRequired[list[tuple[tuple[int, int], tuple[int, int]]]]
    """For each skipped NaN or infinity that is shown, its cell in the tile and in the plane."""


class NonFiniteKind(StrEnum):
    """What a value is if it is not finite."""

    NAN = "nan"
    INF = "inf"


# The inspector and its edits


class EditAction(StrEnum):
    """What the user can do to the picked rows."""

    ZERO = "zero"
    SCALE = "scale"
    REINIT = "reinit"
    CAST = "cast"
    FREEZE = "freeze"
    UNFREEZE = "unfreeze"
    LORA = "lora"
    TAP = "tap"
    WRAP = "wrap"
    UNWRAP = "unwrap"
    REMOVE = "remove"
    SET = "set"
    ABLATE = "ablate"
    FIX = "fix"


EditOptions = dict[str, str | float | bool]
"""The values in an edit's form, such as the `factor` to scale by."""


class HeadsData(TypedDict):
    """The attention heads of the picked blocks."""

    layer: int
    count: int
    zeroed: list[int]
    """The heads that are ablated in every picked block."""
    partlyZeroed: NotRequired[list[int]]
    """The heads that are ablated in only some of them."""
    alreadyZeroed: list[int]
    """The heads that were ablated in the tree that was shown, which no edit can bring back."""


class HandlerFix(TypedDict):
    """A button that gives a request its handler."""

    handler: str
    """The name of the handler's class, or "none" to turn dropout off instead."""
    label: str


class UnhandledData(TypedDict):
    """A request that has no handler, with advice in words and with buttons."""

    row: str
    remedy: str
    fixes: list[HandlerFix]


class SettingData(TypedDict):
    """A static field or a plain value, as text."""

    name: str
    value: str
    isEditable: bool
    isMixed: NotRequired[bool]
    """Whether the picked rows have different values."""


class CounterpartCount(TypedDict):
    """How many numbered siblings have a row like this one, and a noun for them, as "blocks"."""

    count: int
    noun: str


class RowDetails(TypedDict):
    """What the inspector shows about a row."""

    description: str
    python: str
    """An expression whose value is the row's node."""
    facts: list[str]
    bytes: int
    sharedWith: list[str]
    counterparts: CounterpartCount | None
    edits: list[EditAction]
    isReadOnly: bool
    wrappers: list[str]
    settings: list[SettingData]
    heads: HeadsData | None
    unhandled: UnhandledData | None
    inputShapes: str | None
    error: str | None


class ChangeData(TypedDict):
    """One difference between two trees."""

    path: str
    kind: str
    text: str
    size: int
    sides: list[str]
    """Those of "difference", "before" and "after" for which there is an array to show."""
    rows: list[str]
    """The ids of the rows that show the change. For a removed node, the row that held it."""


class ChangeList(TypedDict):
    """The first changes, and the number of all of them."""

    changes: list[ChangeData]
    total: int


# Runs of the model


class StepValueData(TypedDict):
    """A value that a request sent or got in one step, which is one use of that request."""

    direction: Literal["sent", "got"]
    type: str
    preview: str
    """The first few numbers."""
    hasArray: bool
    """Whether the kernel has kept the whole array, so that a `StepSource` can name it."""


class StepData(TypedDict):
    """One use of a request in a run."""

    row: str
    effect: str
    summary: str
    handlerRow: str
    handlerPath: str
    useNumber: int
    """Which of this request's `useCount` uses it is, counting from 1."""
    useCount: int
    values: list[StepValueData]


class StepList(TypedDict):
    """The uses of all requests, in the order of a run."""

    steps: list[StepData]
    error: str | None
    isTruncated: bool


class CostTree(RowTree):
    """The layers with their costs, and the primitives for which XLA has no count of FLOPs."""

    uncounted: list[str]


class CompiledMemory(TypedDict):
    """The bytes that the compiled call needs for its arguments, its output and its temporaries."""

    argument: int
    output: int
    temp: int


# What the notebook saves, and what its cells change


class SnapshotMetadata(TypedDict):
    """The metadata of an output that holds a snapshot."""

    jaxtutor_view: str
    """The view's `_snapshot_class`."""
    jaxtutor_revision: int
    """It goes up whenever the snapshot changes."""


class RecheckResult(TypedDict):
    """What a cell has changed, apart from the model's results, which come as a new structure."""

    hasNewPython: bool
    """Whether other code is now needed to reach the picked row."""


# What the browser asks for


class NoArguments(TypedDict):
    """The arguments of an operation that takes none."""


class RowArguments(TypedDict):
    """Names one row by its id."""

    row: str


class RowsArguments(TypedDict):
    """Names several rows by their ids."""

    rows: list[str]


class TextArguments(TypedDict):
    """What the user typed, which is a query or a prompt."""

    text: str


class RevisionArguments(TypedDict):
    """Names the oldest revision of the snapshot that the page has, or -1 if it may be behind."""

    revision: int


class SourceArguments(TypedDict):
    """Names an array."""

    source: ArraySource


class TileArguments(SourceArguments, HeatmapPlane):
    """Names some tiles of a heatmap."""

    starts: list[list[int]]
    """For each tile, the index of its first value."""


class LocateArguments(SourceArguments):
    """Asks for the index of the first NaN or infinity, or of the one after an index."""

    kind: NonFiniteKind
    after: list[int] | None


class EditArguments(RowsArguments):
    """Names an edit of some rows."""

    action: EditAction
    options: EditOptions


class ExplorerOperations(TypedDict):
    """The arguments and the result of each function in jaxtutor/explorer/operations.py."""

    ping: tuple[NoArguments, None]
    catch_up: tuple[RevisionArguments, None]
    recheck: tuple[NoArguments, RecheckResult]
    children: tuple[RowArguments, list[BranchData]]
    unfold: tuple[RowArguments, list[BranchData]]
    reveal: tuple[RowArguments, list[BranchData]]
    check: tuple[NoArguments, bool]
    find: tuple[TextArguments, SearchResults]
    inspect: tuple[RowsArguments, RowDetails]
    counterparts: tuple[RowArguments, list[str]]
    describe: tuple[SourceArguments, ArraySummary]
    tiles: tuple[TileArguments, list[TileData]]
    locate: tuple[LocateArguments, list[int] | None]
    treescope: tuple[SourceArguments, str]
    activation: tuple[RowArguments, list[str]]
    original: tuple[NoArguments, list[str]]
    edit: tuple[EditArguments, None]
    undo: tuple[NoArguments, None]
    redo: tuple[NoArguments, None]
    steps: tuple[NoArguments, StepList]
    changes: tuple[NoArguments, ChangeList]
    costs: tuple[NoArguments, CostTree]
    jaxpr: tuple[NoArguments, RowTree]
    stablehlo: tuple[NoArguments, str]
    memory: tuple[NoArguments, CompiledMemory]


class OperationRequest(TypedDict):
    """Asks the kernel to do one operation. The reply carries the same ticket."""

    ticket: str
    operation: str
    arguments: object


class OperationReply(TypedDict):
    """The kernel replies twice: first with `started`, and then with a result or an error."""

    ticket: str
    started: NotRequired[bool]
    """It lets the browser tell slow work from a kernel that is busy with a cell."""
    result: NotRequired[object]
    error: NotRequired[str]
    interrupted: NotRequired[bool]
    """Whether the error is that the user interrupted the kernel. Nothing was changed."""


class ExplorerTraits(TypedDict):
    """The widget's traits that ipywidgets keeps the same in the kernel and in the browser."""

    code: str
    _structure: StructureData
    _picked: list[str]
    """The ids of the picked rows."""
    _picked_head: int | None
    """The attention head that is picked within the last of those rows."""
    _view_state: dict[str, object]
    """What the user has chosen in the view. Under "tab" is the name of the open tab."""
    _comm_id: str
    """The widget's `model_id`, which anywidget does not tell the browser."""
    _snapshot_class: str
    """The CSS class of this view's snapshot, which the live view hides."""
