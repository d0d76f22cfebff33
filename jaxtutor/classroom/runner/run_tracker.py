"""Reads a worker's messages, to know at each moment which statement or attempt it is running."""

import collections
import dataclasses
from collections.abc import Callable, Iterator

from jaxtutor.classroom import limits
from jaxtutor.classroom.marks import MarkState
from jaxtutor.classroom.runner.monitor import (
    UNREADABLE_REPLY,
    Stopwatch,
    WorkerMonitor,
    WorkerStopped,
)
from jaxtutor.classroom.runner.pipe_messages import (
    AttemptFeedback,
    AttemptStarted,
    FailureContext,
    GraderMessage,
    NotebookFinished,
    StatementStarted,
    WorkerMessage,
)

_MAX_LOCATION_CHARACTERS = 200


@dataclasses.dataclass(frozen=True)
class AttemptId:
    """The identity of an attempt, which is the same in every run of the notebook.

    Attributes:
        statement: The index of the statement during which the worker offered the answer.
        exercise: The exercise's id.
        is_check: Whether the notebook gave the answer to `jt.check`.
        number: 1 for this statement's first attempt at this exercise, 2 for its second, and so on.
    """

    statement: int
    exercise: str
    is_check: bool
    number: int


Activity = int | AttemptId
"""Something that a worker spends time on: a statement, given by its index, or an attempt."""


class RunTracker:
    """The grader's view of one run of a notebook.

    Loop over `attempts()`. For each attempt, ask about the answer with `request`, and then call
    `set_feedback`.

    Args:
        worker: The worker that runs the notebook.
        exercises: The ids of the lesson's exercises.
        new_stopwatch: Makes the stopwatch for a statement or an attempt that is about to start.

    Attributes:
        locations: For each statement that has started, by index, where it is in the notebook.
        failure_contexts: The context of each exercise, by its id. These arrive when the run ends.
    """

    def __init__(
        self, worker: WorkerMonitor, exercises: list[str], new_stopwatch: Callable[[], Stopwatch]
    ) -> None:
        self._worker = worker
        self._exercises = exercises
        self._new_stopwatch = new_stopwatch
        self.locations: dict[int, str] = {}
        self.failure_contexts: dict[str, FailureContext] = {}

        self._statement = 0
        self._statement_stopwatch = new_stopwatch()  # it stands still during an attempt
        self._attempts_in_statement = 0
        self._attempt_stopwatch = new_stopwatch()
        self._attempt_counts: collections.Counter[tuple[int, str]] = collections.Counter()
        self._feedback = AttemptFeedback()

        self._activity: Activity | None = None
        self._memory_at_start = worker.memory()  # when the current activity started
        self._memory_growth: dict[Activity, int] = collections.defaultdict(int)

    def attempts(self) -> Iterator[AttemptId]:
        """Lets the notebook run, and yields each attempt. The worker waits while it is judged.

        Raises:
            WorkerStopped: If the worker crashes or passes a limit.
        """
        feedback = None
        while True:
            message = self._worker.exchange(self._statement_stopwatch, feedback)
            feedback = None
            match message:
                case StatementStarted():
                    self._start_statement(message)
                case AttemptStarted() if message.exercise in self._exercises:
                    yield self._start_attempt(message)
                    feedback = self._feedback
                    self._switch_to(self._statement)
                case FailureContext() if message.exercise in self._exercises:
                    self.failure_contexts[message.exercise] = message
                case NotebookFinished():
                    return
                case _:
                    raise WorkerStopped(MarkState.CRASHED, UNREADABLE_REPLY)

    def request(self, message: GraderMessage) -> WorkerMessage:
        """Sends the worker a request about the current attempt's answer, and returns the reply."""
        return self._worker.exchange(self._attempt_stopwatch, message)

    def set_feedback(self, feedback: AttemptFeedback) -> None:
        """Sets what the worker is told about the current attempt, when the notebook goes on."""
        self._feedback = feedback

    def cause_of(self, stop: WorkerStopped) -> Activity | None:
        """Returns the statement or the attempt that stopped the worker, or None if none started.

        Call this before the worker is killed, because it may measure the worker's memory.
        """
        if stop.state is not MarkState.MEMORY or self._activity is None:
            return self._activity
        # The activity that crossed the limit need not be the one that took most of the memory.
        self._record_memory_growth()
        return max(self._memory_growth, key=lambda activity: self._memory_growth[activity])

    def _start_statement(self, message: StatementStarted) -> None:
        self._statement = message.index
        self.locations[message.index] = message.location[:_MAX_LOCATION_CHARACTERS]
        self._switch_to(message.index)
        self._attempts_in_statement = 0
        self._statement_stopwatch = self._new_stopwatch()

    def _start_attempt(self, message: AttemptStarted) -> AttemptId:
        self._attempts_in_statement += 1
        if self._attempts_in_statement > limits.CHECKS_IN_A_STATEMENT:
            reason = f"calls jt.check over {limits.CHECKS_IN_A_STATEMENT} times"
            raise WorkerStopped(MarkState.TIMEOUT, reason)

        self._attempt_counts[self._statement, message.exercise] += 1
        number = self._attempt_counts[self._statement, message.exercise]
        attempt = AttemptId(self._statement, message.exercise, message.is_check, number)
        self._switch_to(attempt)
        self._attempt_stopwatch = self._new_stopwatch()
        return attempt

    def _switch_to(self, activity: Activity) -> None:
        self._record_memory_growth()
        self._activity = activity

    def _record_memory_growth(self) -> None:
        """Counts the memory that was taken since the last call against the current activity."""
        memory = self._worker.memory()
        if self._activity is not None:
            self._memory_growth[self._activity] += memory - self._memory_at_start
        self._memory_at_start = memory
