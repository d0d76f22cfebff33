"""Records the requests of a run in order, with the values that each one sent and got."""

import contextlib
import dataclasses
import functools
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
from jaxtutor.explorer.run.partial_run import failing_late
from jaxtutor.explorer.run.watched_requests import watched_request
from jaxtutor.explorer.values.encoding import number_text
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
        self.error: str | None = None
        log = _UseLog()
        program = _as_one_program(log.recording_model(outline), model_input)
        if program is None:
            log = _UseLog()
            program = functools.partial(model_input.run, log.recording_model(outline))
        try:
            program()
        except Exception as error:
            self.error = error_text(error)
        jax.effects_barrier()  # waits for the callbacks

        # A failure while JAX traces loses the requests that were traced before it.
        for unroll in (False, True):
            if self.error and log.has_uses_that_never_ran:
                new_log = _log_up_to_failure(outline, model_input, unroll)
                log = max(new_log, log, key=lambda candidate: len(candidate.steps))
        self.steps = log.steps

    def describe(self) -> StepList:
        """Returns the first MAX_STEPS steps."""
        kept = self.steps[:MAX_STEPS]
        use_counts = Counter(step.row_id for step in kept)
        uses_so_far: Counter[str] = Counter()
        described: list[StepData] = []
        for step in kept:
            row = self._outline.rows[step.row_id]
            # A handler that the model makes during its call has no row.
            handler = self._outline.rows[row.handlers[0]] if row.handlers else None
            uses_so_far[row.id] += 1
            described.append(
                {
                    "row": row.id,
                    "effect": row.node.effect,
                    "summary": step.operation or row.text,
                    "handlerRow": handler.id if handler else row.id,
                    "handlerPath": handler.place.typed_path if handler else "made in the call",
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


def _as_one_program(model: Any, model_input: ModelInput) -> Callable[[], Any] | None:
    """Compiles a call for one device, where callbacks keep their order. A failure gives None."""
    call = model_input.as_function_of_arrays(model)
    function = call.function()
    arrays = jax.device_put(call.arrays, jax.local_devices()[0])

    def run_without_output(*arrays: Any) -> None:
        function(*arrays)

    try:
        model_input.trace(model)
        program = jax.jit(run_without_output).lower(*arrays).compile()
    except Exception:
        return None
    return functools.partial(program, *arrays)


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


class _UseLog:
    """Collects the steps of one run.

    Args:
        most_uses: The run is ended with an error once more uses than this have been traced.
    """

    def __init__(self, most_uses: float = math.inf) -> None:
        self.steps: list[RecordedStep] = []
        self._most_uses = most_uses
        self._has_run: list[bool] = []  # for each use of a request that has been traced

    @property
    def has_uses_that_never_ran(self) -> bool:
        """Whether a use of a request was traced, but not computed."""
        return not all(self._has_run)

    def recording_model(self, outline: Outline) -> Any:
        """Returns a copy of the outline's model whose requests write to this log."""
        requests = [row for row in outline.rows.values() if row.role == RowRole.REQUEST]
        row_ids = {row.place: row.id for row in requests}

        def with_recorder(place: Place, request: Request) -> Request:
            return _recording_copy(request, functools.partial(self._record, row_ids[place]))

        return rewrite(outline.tree, row_ids, with_recorder)

    def _record(self, row_id: str, operation: str, sent: Any, got: Any) -> None:
        """Makes the running program append one step."""
        use_number = len(self._has_run)
        if use_number > self._most_uses:
            raise RuntimeError("The run has more steps than can be shown.")
        self._has_run.append(False)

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
            self._has_run[use_number] = True
            if len(self.steps) <= MAX_STEPS:  # one extra step shows that there are too many
                values = _recorded_values(leaf_types, concrete_samples)
                self.steps.append(RecordedStep(row_id, operation, values))

        jax.debug.callback(on_host, *samples, ordered=True)


def _log_up_to_failure(outline: Outline, model_input: ModelInput, unroll: bool) -> _UseLog:
    """Runs a model that is known to fail, and returns the steps that come before its failure."""
    log = _UseLog(MAX_STEPS if unroll else math.inf)
    with contextlib.suppress(Exception), jax.disable_jit(unroll):
        model_input.run(failing_late(log.recording_model(outline), unroll=unroll))
    jax.effects_barrier()
    return log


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
    words = [number_text(number) for number in sample.ravel()[:_PREVIEW_LENGTH]]
    if full_size > _PREVIEW_LENGTH:
        words.append("…")
    return ", ".join(words)
