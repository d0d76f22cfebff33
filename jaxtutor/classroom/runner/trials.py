"""In the worker: runs an answer as the grader asks, and hears what the grader made of it."""

import dataclasses
import functools
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jaxtutor.classroom.runner import stand_in
from jaxtutor.classroom.runner.channel import GraderLine
from jaxtutor.classroom.runner.job import Job
from jaxtutor.course import catalog, loading
from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.probe import probe, standard_settings
from jaxtutor.course.exercise import Exercise


@dataclasses.dataclass(frozen=True)
class Feedback:
    """All that a worker learns of a trial. It says nothing of the hidden checks."""

    passed: bool = False
    answered: bool = True
    was_stopped: bool = False  # in an earlier run it hung or crashed, so it is not run again


class Trials:
    """Puts answers before the grader, one at a time."""

    def __init__(self, job: Job, line: GraderLine) -> None:
        self._job = job
        self._line = line
        self._turn = threading.RLock()
        self._is_busy = False
        self.peeked: set[str] = set()  # the exercises whose solutions the notebook tried to load
        if not job.unsealed:
            sys.addaudithook(self._refuse_solutions)

    def submit(self, name: str, answer: Any, is_check: bool) -> Feedback:
        """Has an answer judged. `is_check` says whether the notebook gave it to `jt.check`."""
        with self._turn:
            if self._is_busy:  # the answer itself calls jt.check
                return Feedback()
            self._is_busy = True
            try:
                self._line.send("trial", exercise=name, is_check=is_check)
                return self._serve(name, answer)
            except SystemExit as error:
                os._exit(error.code if isinstance(error.code, int) else 0)
            except BaseException:  # the two ends would no longer agree on whose turn it is
                os._exit(1)
            finally:
                self._is_busy = False

    def _serve(self, name: str, answer: Any) -> Feedback:
        make_probe = functools.cache(lambda: probe(self._exercise(name), answer, self._job.seed))
        while True:
            match self._line.receive():
                case ["ask", question]:
                    self._line.send("outcome", value=outcomes.encode(make_probe()(question)))
                case ["call", call]:
                    self._line.send("outcome", value=stand_in.reply_to(call, answer))
                case ["ask_unsealed", question] if self._job.unsealed:
                    whole = self._load(self._job.unsealed[0], name)
                    self._line.send("outcome", value=probe(whole, answer)(question) is True)
                case ["feedback", feedback]:
                    return feedback

    @functools.cache  # noqa: B019 (the process has one of these)
    def _exercise(self, name: str) -> Exercise:
        """Loads the worker's copy at its first use, so that the notebook can set JAX up first."""
        exercise = self._load(self._job.checks, name)
        if pickled := self._job.cases.get(name):
            exercise.make_cases = lambda _: pickle.loads(pickled)
            exercise.make_hidden_cases = lambda _: ()
        exercise.run = self._guarded(exercise.run)
        exercise.rules = [(complaint, self._guarded(test)) for complaint, test in exercise.rules]
        return exercise

    def _load(self, folder: Path, name: str) -> Exercise:
        try:
            with standard_settings():
                return loading.load(catalog.Lesson(folder).file(name)).exercise
        except Exception as error:
            self._give_up(error)

    def _guarded(self, check: Callable[..., Any]) -> Callable[..., Any]:
        """Keeps a learner from being blamed when a check itself can't open what it needs."""

        def run(*args: Any) -> Any:
            try:
                return check(*args)
            except (OSError, ImportError) as error:
                frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
                files = [Path(frame.f_code.co_filename) for frame in frames]
                in_notebook = any(frame.f_globals.get("__name__") == "__main__" for frame in frames)
                in_helper = any(file.is_relative_to(self._job.home) for file in files)
                if not (in_notebook or in_helper) and any(map(self._is_ours, files)):
                    self._give_up(error)
                raise

        return run

    def _give_up(self, error: Exception) -> NoReturn:
        text = f"{type(error).__name__}: {error}".replace(str(self._job.checks.parent), "COURSE")
        advice = "A visible check may read only the lesson's data and the files in course.toml."
        self._line.send("fault", message=f"The exercise's own code fails: {text}. {advice}")
        os._exit(0)

    def _is_ours(self, path: Path) -> bool:
        return path.is_relative_to(self._job.checks)

    def _refuse_solutions(self, event: str, args: tuple[Any, ...]) -> None:
        """Notes and stops a try at the course's solutions, as the sandbox would stop it too."""
        if event == "open" and isinstance(args[0], str | os.PathLike):
            if "exercises" not in os.fspath(args[0]):
                return
            path = Path(os.path.abspath(args[0]))  # noqa: PTH100 (resolving would be slow)
            if path.parts[-3:-1] != (self._job.checks.name, "exercises") or self._is_ours(path):
                return
            self.peeked.add(path.stem)
        elif event == catalog.AUDIT_EVENT:
            if self._is_ours(Path(sys._getframe(2).f_code.co_filename)):
                return
            self.peeked.add(str(args[0]))
        else:
            return
        raise PermissionError("The course's solutions can't be loaded while grading.")
