"""The class with which a lesson's author defines an exercise. See docs/writing-lessons.md."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Answer = TypeVar("Answer")
Helper = TypeVar("Helper", bound=Callable[..., Any])

Test = Callable[[Any], object]
"""A function that takes an answer, and returns a true or a false value."""

Case = tuple[str, tuple[Any, ...]]
"""One input for an answer: a description such as "a square table", and the arguments."""

CaseMaker = Callable[[np.random.Generator], Iterable[Case]]
"""A function that takes a random generator, and yields an exercise's cases."""


@dataclasses.dataclass
class Mistake:
    """A known way to get an exercise wrong. Use it as a decorator to give it an example.

    Attributes:
        name: A few words, such as "wrong axis".
        why: The explanation that a learner who makes this mistake is shown.
        sign: An optional test that is true of an answer which shows this mistake's symptom.
        examples: Wrong answers that make this mistake.
    """

    name: str
    why: str
    sign: Test | None = None
    examples: list[Any] = dataclasses.field(default_factory=list)

    def __call__(self, answer: Answer) -> Answer:
        """Adds a wrong answer to the examples, and returns it."""
        self.examples.append(answer)
        return answer


class Exercise:
    """One thing for the learner to define, with everything that is needed to check it.

    An answer is a function, a class, or a value that `repr` can write. The methods are decorators
    that add answers and checks to the exercise. Each argument is kept as an attribute.

    Args:
        hints: Three hints. The first is a small nudge, and the last is nearly the answer.
        explanation: The words that are shown with the worked solution.
        forbidden: Library functions that an answer may not call.
        jit: Whether an answer must also work under `jax.jit`.
        rtol: The relative tolerance, for comparing an answer's numbers with the reference's.
        atol: The absolute tolerance, for the same comparison.

    Attributes:
        id: The name that the learner defines. It is also the name of the exercise's file.
        task: What the learner is asked to do. It is the docstring of the exercise's file.
        answers: The "starter", the "reference" and the "alternative", by those names.
        mistakes: The known mistakes.
        rules: Each rule's complaint and its test.
        make_cases: The function that was given to `cases`.
        make_hidden_cases: The function that was given to `hidden_cases`.
        run: The function that was given to `observe`. By default, it calls the answer.

    >>> from jaxtutor.course.exercise import Exercise
    >>> exercise = Exercise(hints=["Scale it.", "Use `*`.", "The factor is 2."])
    >>> @exercise.reference
    ... def reference(x):
    ...     return 2 * x
    >>> @exercise.mistake("adds", "That adds 2, where it should multiply.")
    ... def adds(x):
    ...     return x + 2
    >>> @exercise.cases
    ... def cases(rng):
    ...     yield "three numbers", (rng.normal(size=3),)
    >>> [mistake.name for mistake in exercise.mistakes]
    ['adds']
    """

    # These three are set by `loading.load`, after the exercise's file has run.
    id: str
    task: str
    _answer_key_file: Path | None = None  # only a handout has one, in place of the solutions

    def __init__(
        self,
        hints: Sequence[str],
        *,
        explanation: str = "",
        forbidden: Sequence[Callable[..., Any]] = (),
        jit: bool = True,
        rtol: float = 1e-4,
        atol: float = 1e-5,
    ) -> None:
        self.hints = list(hints)
        self.explanation = explanation
        self.forbidden = list(forbidden)
        self.jit = jit
        self.rtol = rtol
        self.atol = atol

        # The decorators below fill these in.
        self.answers: dict[str, Any] = {}
        self.mistakes: list[Mistake] = []
        self.rules: list[tuple[str, Test]] = []
        self.make_cases: CaseMaker = _no_cases
        self.make_hidden_cases: CaseMaker = _no_cases
        self.run: Callable[..., Any] = _call_answer
        self._givens: dict[str, Any] = {}
        self._hidden_rules: set[int] = set()  # indices into `rules`

    def given(self, helper: Helper) -> Helper:
        """Adds a function or a class that the notebook shows above the starter, for answers to use.

        Args:
            helper: The function or the class.

        Returns:
            The same helper.
        """
        return self._givens.setdefault(helper.__name__, helper)

    def starter(self, answer: Answer) -> Answer:
        """Sets what the learner's cell holds before the learner has changed it.

        Args:
            answer: A function or a class that raises `NotImplementedError`, or `...` for a value.

        Returns:
            The same answer.
        """
        return self._set_answer("starter", answer)

    def reference(self, answer: Answer) -> Answer:
        """Sets the right answer, which supplies the expected results and is the worked solution.

        Args:
            answer: A function, a class or a value.

        Returns:
            The same answer.
        """
        return self._set_answer("reference", answer)

    def alternative(self, answer: Answer) -> Answer:
        """Sets a second right answer, which proves that the checks accept another style too.

        Args:
            answer: A right answer that is written differently from the reference.

        Returns:
            The same answer.
        """
        return self._set_answer("alternative", answer)

    def mistake(self, name: str, why: str, sign: Test | None = None) -> Mistake:
        """Adds a known mistake, so that a check can name it when a learner makes it.

        An answer makes this mistake if it behaves like one of the mistake's examples.

        Args:
            name: A few words, such as "wrong axis".
            why: What to tell the learner. It should not give the solution away.
            sign: A test for the mistake's symptom. It is tried on an answer that behaves like no
                example, so it can find this mistake in an answer that also makes another.

        Returns:
            A decorator. Each wrong answer that it decorates becomes an example of the mistake.
        """
        mistake = Mistake(name, why, sign)
        self.mistakes.append(mistake)
        return mistake

    def cases(self, make: CaseMaker) -> CaseMaker:
        """Sets the inputs on which an answer must agree with the reference.

        Args:
            make: Takes a NumPy random generator, and yields `(description, arguments)`.

        Returns:
            The same function.
        """
        self.make_cases = make
        return make

    def hidden_cases(self, make: CaseMaker) -> CaseMaker:
        """Sets more inputs, which are left out of a learner's copy of the course.

        Args:
            make: Takes a NumPy random generator, and yields `(description, arguments)`.

        Returns:
            The same function.
        """
        self.make_hidden_cases = make
        return make

    def observe(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Makes the checks compare `run(answer, *arguments)` in place of `answer(*arguments)`.

        Args:
            run: Uses an answer on one case, and returns a pytree of arrays, numbers and strings.

        Returns:
            The same function.
        """
        self.run = run
        return run

    def rule(self, complaint: str, *, hidden: bool = False) -> Callable[[Test], Test]:
        """Adds a test that an answer must pass, for what no single expected result can decide.

        Args:
            complaint: What to tell a learner whose answer fails the test.
            hidden: Whether to leave the rule out of a learner's copy of the course.

        Returns:
            A decorator for the test. The test takes an answer, and returns whether it passes.
        """

        def add_rule(test: Test) -> Test:
            if hidden:
                self._hidden_rules.add(len(self.rules))
            self.rules.append((complaint, test))
            return test

        return add_rule

    def source(self, role: str) -> str:
        """Returns the code of the notebook's cell that holds an answer.

        Args:
            role: Which answer to write: "starter" or "reference".

        Returns:
            The code of the given helpers, and then the answer's, renamed to the exercise's id.
        """
        answer = self.answers[role]
        if callable(answer):
            own_name = rf"(?<![\w.]){answer.__name__}\b"  # as a whole word, and not an attribute
            definition = re.sub(own_name, self.id, _source_without_decorator(answer))
        elif answer is ...:
            definition = f"{self.id} = ..."
        else:
            definition = f"{self.id} = {answer!r}"
        helpers = [_source_without_decorator(helper) for helper in self._givens.values()]
        return "\n\n\n".join([*helpers, definition])

    def _set_answer(self, role: str, answer: Answer) -> Answer:
        if role in self.answers:
            raise ValueError(f"An exercise has one {role}, and this is a second.")
        self.answers[role] = answer
        return answer


def _no_cases(rng: np.random.Generator) -> Iterable[Case]:
    return ()


def _call_answer(answer: Any, *args: Any) -> Any:
    return answer(*args)


def _source_without_decorator(definition: Callable[..., Any]) -> str:
    """Returns the code of a function or a class, without a first line like `@exercise.starter`."""
    source = textwrap.dedent(inspect.getsource(definition))
    return re.sub(r"\A@exercise\.\w+\n", "", source).rstrip()
