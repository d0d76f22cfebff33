"""Offers an answer to the grader, and runs that answer for each of the grader's requests."""

import os
import pickle
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jaxtutor.classroom.runner import answer_proxy
from jaxtutor.classroom.runner.pipe_messages import (
    AskQuestion,
    AskSecretRule,
    AttemptFeedback,
    AttemptStarted,
    CallAnswer,
    GraderError,
    QuestionAnswered,
    WorkerJob,
)
from jaxtutor.classroom.runner.pipes import GraderConnection
from jaxtutor.course import loading
from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.jax_settings import standard_settings
from jaxtutor.course.checking.questions import Ask, Question, Topic
from jaxtutor.course.checking.running import ask_about
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.lesson import Lesson


class AnswerServer:
    """The worker's side of an attempt. It handles one attempt at a time."""

    def __init__(self, job: WorkerJob, grader: GraderConnection) -> None:
        self._job = job
        self._grader = grader
        self._lock = threading.RLock()  # a notebook may call `jt.check` from several threads
        self._is_serving = False
        self._exercises: dict[str, Exercise] = {}

    def offer(self, exercise_id: str, answer: object, is_check: bool) -> AttemptFeedback:
        """Has the grader judge an answer, and returns the grader's feedback.

        Args:
            exercise_id: The exercise that the answer is for.
            answer: The learner's function, class or value.
            is_check: Whether the notebook gave the answer to `jt.check`.
        """
        with self._lock:
            if self._is_serving:  # the answer that is being judged has itself called `jt.check`
                return AttemptFeedback()
            self._is_serving = True
            # If an exception escaped to the notebook, the grader would still be waiting for a
            # reply, and would misread every later message. So any exception ends the process.
            try:
                self._grader.send(AttemptStarted(exercise_id, is_check))
                return self._serve_requests(exercise_id, answer)
            except SystemExit as error:
                os._exit(error.code if isinstance(error.code, int) else 0)
            except BaseException:
                os._exit(1)
            finally:
                self._is_serving = False

    def _serve_requests(self, exercise_id: str, answer: object) -> AttemptFeedback:
        """Replies to each request about the answer, until the grader sends its feedback."""
        ask: Ask | None = None  # it is made only if the grader has a question
        while True:
            request = self._grader.receive()
            match request:
                case AskQuestion(question):
                    if ask is None:
                        ask = ask_about(self._visible_exercise(exercise_id), answer, self._job.seed)
                    outcome = ask(question)
                    self._grader.send(QuestionAnswered(outcomes.encode(outcome)))
                case CallAnswer():
                    self._grader.send(answer_proxy.call_answer(answer, request))
                case AskSecretRule(rule_index) if self._job.unsealed_paths:
                    real_lesson_folder = self._job.unsealed_paths[0]
                    whole_exercise = self._load(real_lesson_folder, exercise_id)
                    outcome = ask_about(whole_exercise, answer)(Question(Topic.RULE, rule_index))
                    self._grader.send(QuestionAnswered(outcome is True))
                case AttemptFeedback():
                    return request

    def _visible_exercise(self, exercise_id: str) -> Exercise:
        """Returns the worker's copy of an exercise, which has no secrets.

        It is loaded only at its first use, so that the notebook can configure JAX before that.
        """
        if exercise_id in self._exercises:
            return self._exercises[exercise_id]

        exercise = self._load(self._job.checks_folder, exercise_id)
        if pickled_cases := self._job.pickled_cases.get(exercise_id):
            # The pickle holds both the visible cases and the hidden ones.
            exercise.make_cases = lambda rng: pickle.loads(pickled_cases)
            exercise.make_hidden_cases = lambda rng: ()
        exercise.run = self._reporting_missing_files(exercise.run)
        exercise.rules = [
            (complaint, self._reporting_missing_files(test)) for complaint, test in exercise.rules
        ]
        self._exercises[exercise_id] = exercise
        return exercise

    def _load(self, lesson_folder: Path, exercise_id: str) -> Exercise:
        try:
            with standard_settings():
                return loading.load(Lesson(lesson_folder).file(exercise_id)).exercise
        except Exception as error:
            self._exit_with_course_error(error)

    def _reporting_missing_files(self, check: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a check, so that the course is blamed if the check can't open a file or a module.

        Otherwise that error would count as a failure of the learner's answer.
        """

        def wrapped_check(*args: object) -> object:
            try:
                return check(*args)
            except (OSError, ImportError) as error:
                if self._is_raised_by_check(error):
                    self._exit_with_course_error(error)
                raise

        return wrapped_check

    def _is_raised_by_check(self, error: Exception) -> bool:
        """Returns whether a traceback has the exercise's code and none of the learner's."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        files = [Path(frame.f_code.co_filename) for frame in frames]
        in_notebook = any(frame.f_globals.get("__name__") == "__main__" for frame in frames)
        in_learners_module = any(file.is_relative_to(self._job.home) for file in files)
        in_exercise = any(file.is_relative_to(self._job.checks_folder) for file in files)
        return in_exercise and not in_notebook and not in_learners_module

    def _exit_with_course_error(self, error: Exception) -> NoReturn:
        """Tells the grader that the exercise's own code has failed, and ends the process."""
        temporary_folder = str(self._job.checks_folder.parent)
        text = f"{type(error).__name__}: {error}".replace(temporary_folder, "COURSE")
        advice = "A visible check may read only the lesson's data and the files in course.toml."
        self._grader.send(GraderError(f"The exercise's own code fails: {text}. {advice}"))
        os._exit(0)
