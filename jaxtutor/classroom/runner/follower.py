"""Follows one run of a notebook, and knows at each moment what the worker is running."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from jaxtutor.classroom import limits
from jaxtutor.classroom.marks import State
from jaxtutor.classroom.runner.monitor import Clock, Monitor, Stopped
from jaxtutor.classroom.runner.trials import Feedback


@dataclasses.dataclass(frozen=True)
class Trial:
    """Names one try of an answer. Another run of the notebook gives it the same name."""

    step: int
    exercise: str
    is_check: bool  # whether the notebook called `jt.check`
    count: int


class Follower:
    """Turns a worker's messages into a series of trials."""

    def __init__(
        self, worker: Monitor, exercises: list[str], new_clock: Callable[[], Clock]
    ) -> None:
        self._worker = worker
        self._exercises = exercises
        self._new_clock = new_clock
        self._running: int | Trial | None = None  # a step's index, or a trial
        self._trial_clock = new_clock()
        self._memory = worker.memory()
        self._growth: dict[int | Trial, int] = collections.defaultdict(int)
        self.feedback = Feedback()  # set this before taking the next trial
        self.places: dict[int, str] = {}  # where each step stands in the notebook
        self.contexts: dict[str, dict[str, Any]] = {}  # for each exercise, once the run has ended

    def trials(self) -> Iterator[Trial]:
        """Yields each trial while the worker waits for it. Raises Stopped if the run is cut off."""
        counts: collections.Counter[tuple[int, str]] = collections.Counter()
        step, checks_in_step, clock = 0, 0, self._new_clock()
        reply: tuple[Any, ...] = ()
        while True:
            message, reply = self._worker.exchange(clock, *reply), ()
            match message:
                case {"event": "step", "index": int(step), "place": str(place)}:
                    self.places[step] = place[:200]
                    self._begin(step)
                    checks_in_step, clock = 0, self._new_clock()
                case {"event": "trial", "exercise": str(name)} if name in self._exercises:
                    checks_in_step += 1
                    if checks_in_step > limits.CHECKS_IN_A_STATEMENT:
                        reason = f"calls jt.check over {limits.CHECKS_IN_A_STATEMENT} times"
                        raise Stopped(State.TIMEOUT, reason)
                    counts[step, name] += 1
                    trial = Trial(step, name, bool(message.get("is_check")), counts[step, name])
                    self._begin(trial)
                    self._trial_clock = self._new_clock()
                    yield trial
                    reply = ("feedback", self.feedback)
                    self._begin(step)
                case {"event": "context", "exercise": str(name)} if name in self._exercises:
                    self.contexts[name] = message
                case {"event": "done"}:
                    return
                case _:
                    raise Stopped(State.CRASHED, "gives the grader a reply that can't be read")

    def request(self, *request: Any) -> Any:
        """Asks the worker something about the answer that is on trial."""
        return self._worker.exchange(self._trial_clock, *request).get("value")

    def culprit(self, stop: Stopped) -> int | Trial | None:
        """Returns the step or the trial that caused a stop. The worker must still be there."""
        if stop.state is not State.MEMORY or self._running is None:
            return self._running
        # The step that crosses the limit need not be the one that filled the memory.
        self._begin(self._running)
        return max(self._growth, key=self._growth.__getitem__)

    def _begin(self, running: int | Trial) -> None:
        memory = self._worker.memory()
        if self._running is not None:
            self._growth[self._running] += memory - self._memory
        self._running, self._memory = running, memory
