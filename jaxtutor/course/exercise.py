"""What a lesson's author writes. docs/writing-lessons.md walks through an example."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Answer = TypeVar("Answer")
Test = Callable[[Any], Any]
Case = tuple[str, tuple[Any, ...]]
"""Words that describe an input, and the arguments themselves."""


@dataclasses.dataclass
class Mistake:
    """A known way to go wrong. Calling it, as a decorator does, adds an answer that does so."""

    name: str
    why: str
    sign: Test | None = None
    examples: list[Any] = dataclasses.field(default_factory=list)

    def __call__(self, answer: Answer) -> Answer:
        self.examples.append(answer)
        return answer


def _call(answer: Any, *args: Any) -> Any:
    return answer(*args)


def _source(definition: Any) -> str:
    source = textwrap.dedent(inspect.getsource(definition))
    return re.sub(r"\A@exercise\.\w+\n", "", source).rstrip()


class Exercise:
    """One thing for the learner to define, with all that it takes to check it.

    An answer is a function, a class, or a value that `repr` can write. The three `hints` go from
    a nudge to nearly there, and the `explanation` goes with the worked solution. An answer may not
    call the `forbidden` functions, must also work under `jax.jit` unless `jit` is false, and must
    agree with the reference to within `rtol` and `atol`.

    The arguments stay as attributes. The decorators fill `answers` (by role), `mistakes`, `rules`,
    `make_cases`, `make_hidden_cases` and `run`, and the exercise's file gives `id` and `task`.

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

    id: str  # the name that the learner defines, which is also the file's name
    task: str  # the file's docstring
    _record: Path | None = None  # in a learner's copy, what the answers that it lacks would do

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
        self.hints, self.forbidden, self.jit = list(hints), list(forbidden), jit
        self.explanation, self.rtol, self.atol = explanation, rtol, atol
        self.answers: dict[str, Any] = {}
        self._givens: dict[str, Any] = {}
        self.mistakes: list[Mistake] = []
        self.rules: list[tuple[str, Test]] = []
        self._hidden_rules: set[int] = set()  # indices into `rules`
        self.make_cases: Callable[[np.random.Generator], Iterable[Case]] = lambda _: ()
        self.make_hidden_cases: Callable[[np.random.Generator], Iterable[Case]] = lambda _: ()
        self.run: Callable[..., Any] = _call

    def _add(self, role: str, answer: Answer) -> Answer:
        if role in self.answers:
            raise ValueError(f"An exercise has one {role}, and this is a second.")
        self.answers[role] = answer
        return answer

    def given(self, helper: Any) -> Any:
        """A function or class that stands above the starter, for any answer to use."""
        return self._givens.setdefault(helper.__name__, helper)

    def starter(self, answer: Answer) -> Answer:
        """What the learner's cell starts as: it raises NotImplementedError, or is `...`."""
        return self._add("starter", answer)

    def reference(self, answer: Answer) -> Answer:
        """The right answer. It supplies the expected values, and fills the solved notebook."""
        return self._add("reference", answer)

    def alternative(self, answer: Answer) -> Answer:
        """A right answer written another way, to prove that the checks are not about style."""
        return self._add("alternative", answer)

    def mistake(self, name: str, why: str, sign: Test | None = None) -> Mistake:
        """Names a mistake. It is recognised in an answer that behaves like one of its examples.

        Failing that, it is recognised if `sign(answer)` is true, which can see past a second fault.
        """
        self.mistakes.append(Mistake(name, why, sign))
        return self.mistakes[-1]

    def cases(self, make: Callable[[np.random.Generator], Iterable[Case]]) -> Any:
        """The inputs on which an answer must agree with the reference."""
        self.make_cases = make
        return make

    def hidden_cases(self, make: Callable[[np.random.Generator], Iterable[Case]]) -> Any:
        """More inputs, which a learner's copy of the course leaves out."""
        self.make_hidden_cases = make
        return make

    def observe(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Compares `run(answer, *arguments)` in place of `answer(*arguments)`."""
        self.run = run
        return run

    def rule(self, complaint: str, *, hidden: bool = False) -> Callable[[Test], Test]:
        """A test that an answer must pass, with what to say if it does not.

        A learner's copy of the course leaves out a `hidden` rule.
        """

        def add(test: Test) -> Test:
            if hidden:
                self._hidden_rules.add(len(self.rules))
            self.rules.append((complaint, test))
            return test

        return add

    def source(self, role: str) -> str:
        """The cell that holds the "starter" or the "reference", under the learner's name for it."""
        answer = self.answers[role]
        if callable(answer):
            own = re.sub(rf"(?<![\w.]){answer.__name__}\b", self.id, _source(answer))
        else:
            own = f"{self.id} = {'...' if answer is ... else repr(answer)}"
        return "\n\n\n".join([*map(_source, self._givens.values()), own])
