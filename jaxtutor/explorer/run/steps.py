"""Records the requests of a run in order, with the values that each one sent and got."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxtutor.effects import Request, State
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import short_repr
from jaxtutor.explorer.protocol import RowRole, StepData, StepList, StepValueData
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.run.watched_requests import watched_request
from jaxtutor.tree.arrays import is_array, keys_as_integers
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

MAX_STEPS = 2000
MAX_KEPT_SIZE = 2**14
"""Of a larger array, such as a tied table, only the first few values are copied to the host."""

_PREVIEW_LENGTH = 4

Direction = Literal["sent", "got"]

Recorder = Callable[[str, Any, Any], None]
"""A function `record(operation, sent, got)` that is called at each use of one request."""


@dataclasses.dataclass(frozen=True)
class RecordedValue:
    """One leaf of what a request sent or got.

    Attributes:
        direction: Whether the request sent it or got it.
        type: An array's shape and dtype, or any other value as text.
        preview: An array's first few values, as text.
        array: The whole array, unless it is too large, or so small that the preview has all of it.
    """

    direction: Direction
    type: str
    preview: str = ""
    array: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class RecordedStep:
    """One use of a request. `operation` is "get" or "set" for a State, and is usually empty."""

    row_id: str
    operation: str
    values: list[RecordedValue]


class RequestRecording:
    """Runs a model once, and holds its steps. A request in a loop is a step at each turn.

    Attributes:
        steps: The uses of requests, in order.
        error: The text of the error that ended the run, if one did.
    """

    def __init__(self, outline: Outline, model_input: ModelInput) -> None:
        self._outline = outline
        self.steps: list[RecordedStep] = []
        self.error: str | None = None

        row_ids = {
            row.place: row.id for row in outline.rows.values() if row.role == RowRole.REQUEST
        }

        def with_recorder(place: Place, request: Request) -> Request:
            return _recording_copy(request, _make_recorder(self.steps, row_ids[place]))

        model = rewrite(outline.tree, row_ids, with_recorder)
        try:
            _run_in_order(model, model_input)
        except Exception as error:
            self.error = error_text(error)
        jax.effects_barrier()  # waits for the callbacks

    def describe(self) -> StepList:
        """Returns the first MAX_STEPS steps."""
        kept = self.steps[:MAX_STEPS]
        use_counts = Counter(step.row_id for step in kept)
        uses_so_far: Counter[str] = Counter()
        described: list[StepData] = []
        for step in kept:
            row = self._outline.rows[step.row_id]
            handler = self._outline.rows[row.handlers[0]]
            uses_so_far[row.id] += 1
            described.append(
                {
                    "row": row.id,
                    "effect": row.node.effect,
                    "summary": step.operation or row.text,
                    "handlerRow": handler.id,
                    "handlerPath": handler.place.typed_path,
                    "useNumber": uses_so_far[row.id],
                    "useCount": use_counts[row.id],
                    "values": [_describe_value(value) for value in step.values],
                }
            )
        return {"steps": described, "error": self.error, "isTruncated": len(self.steps) > MAX_STEPS}


def _describe_value(value: RecordedValue) -> StepValueData:
    return {
        "direction": value.direction,
        "type": value.type,
        "preview": value.preview,
        "hasArray": value.array is not None,
    }


def _run_in_order(model: Any, model_input: ModelInput) -> None:
    """Runs a model as one program on one device. Only then do its callbacks keep their order."""
    call = model_input.as_function_of_arrays(model)
    function = call.function()
    arrays = jax.device_put(call.arrays, jax.local_devices()[0])

    def run_without_output(*arrays: Any) -> None:
        function(*arrays)

    try:
        model_input.trace(model)
        program = jax.jit(run_without_output).lower(*arrays).compile()
    except Exception:
        model_input.run(model)  # this goes as far as it can, and records the steps before the error
    else:
        program(*arrays)


def _recording_copy(request: Request, recorder: Recorder) -> Request:
    """Returns a copy of a request that calls a recorder at each use."""
    is_state = isinstance(request, State)

    def hook(perform: Callable[..., Any], *args: Any, **options: Any) -> Any:
        result = perform(*args, **options)
        sent = args[1:] if is_state else args  # a State first sends its own index
        recorder(options.get("operation", ""), sent, result)
        return result

    return watched_request(request, hook)


class _LeafType(NamedTuple):
    """What is known of a leaf while it is traced. `size` is None if it is not an array."""

    direction: Direction
    text: str
    size: int | None


def _make_recorder(steps: list[RecordedStep], row_id: str) -> Recorder:
    """Returns a recorder that makes the running program append to `steps`."""

    def record(operation: str, sent: Any, got: Any) -> None:
        leaf_types = []  # the callback outlives the trace, so it must not hold the leaves
        samples = []
        both_ways: dict[Direction, Any] = {"sent": sent, "got": got}
        for direction, tree in both_ways.items():
            for place in Place(tree).leaves():
                leaf = place.node
                if is_array(leaf):
                    leaf_types.append(_LeafType(direction, shape_text(leaf), math.prod(leaf.shape)))
                    samples.append(_sample_of(leaf))
                else:
                    leaf_types.append(_LeafType(direction, short_repr(leaf), None))

        def on_host(*concrete_samples: Any) -> None:
            if len(steps) <= MAX_STEPS:  # one extra step shows that there are too many
                values = _recorded_values(leaf_types, concrete_samples)
                steps.append(RecordedStep(row_id, operation, values))

        jax.debug.callback(on_host, *samples, ordered=True)

    return record


def _sample_of(array: Any) -> Any:
    """Returns the whole of a small array, and the start of a large one's first row."""
    array = keys_as_integers(array)
    if array.size <= MAX_KEPT_SIZE:
        return array
    first_row = [0] * (array.ndim - 1)
    return array[(*first_row, slice(_PREVIEW_LENGTH + 1))]


def _recorded_values(leaf_types: list[_LeafType], samples: tuple[Any, ...]) -> list[RecordedValue]:
    remaining_samples = iter(samples)
    values = []
    for direction, text, size in leaf_types:
        if size is None:
            values.append(RecordedValue(direction, text))
            continue
        sample = np.asarray(next(remaining_samples))
        is_worth_keeping = sample.size >= size and size > _PREVIEW_LENGTH
        array = sample if is_worth_keeping else None
        values.append(RecordedValue(direction, text, _preview(sample, size), array))
    return values


def _preview(sample: np.ndarray, full_size: int) -> str:
    numbers = sample.ravel()[:_PREVIEW_LENGTH].tolist()
    words = [
        f"{number:.3g}" if isinstance(number, float | complex) else str(number)
        for number in numbers
    ]
    if full_size > _PREVIEW_LENGTH:
        words.append("…")
    return ", ".join(words)
