"""Generates the examples of the copy, sort and add tasks, which a small model can learn exactly."""

import random
from collections.abc import Callable
from typing import NamedTuple

from jaxtutor.validation import check_count

ALPHABET = "\n+0123456789="
"""The characters that the examples of all tasks are written in."""

_MAX_LENGTH = 100
_MAX_DRAWS = 50_000
_DRAWS_PER_QUESTION = 50  # enough that a short task almost surely gets every possible question


def _copy_example(digits: str) -> str:
    return f"{digits}={digits}\n"


def _sort_example(digits: str) -> str:
    return f"{digits}={''.join(sorted(digits))}\n"


def _add_example(digits: str) -> str:
    length = len(digits) // 2
    left, right = digits[:length], digits[length:]
    total = str(int(left) + int(right)).zfill(length + 1)
    return f"{left}+{right}={total}\n"


class _DigitTask(NamedTuple):
    """One kind of question about random digits."""

    write_example: Callable[[str], str]
    default_length: int
    numbers_per_question: int


_TASKS = {
    "copy": _DigitTask(_copy_example, default_length=8, numbers_per_question=1),
    "sort": _DigitTask(_sort_example, default_length=6, numbers_per_question=1),
    "add": _DigitTask(_add_example, default_length=3, numbers_per_question=2),
}


def generate_examples(name: str, length: int | None, seed: int) -> list[str]:
    """Generates the examples of a task, such as "314+159=0473" and a newline.

    Args:
        name: "copy", "sort" or "add".
        length: The number of digits in each number of a question. None takes the task's default.
        seed: Chooses the examples and their order.

    Returns:
        Lines that all have the same width. No line appears twice.
    """
    if not isinstance(name, str) or name not in _TASKS:
        raise ValueError(f"There is no task {name!r}. Choose 'copy', 'sort' or 'add'.")
    task = _TASKS[name]
    if length is None:
        length = task.default_length
    check_count("length", length)
    check_count("seed", seed, least=0)
    if length > _MAX_LENGTH:
        raise ValueError(f"length counts digits, and must be {_MAX_LENGTH} or less, not {length}.")

    digit_count = int(length) * task.numbers_per_question
    question_count = 10**digit_count
    rng = random.Random(int(seed))
    draw_count = min(_MAX_DRAWS, _DRAWS_PER_QUESTION * question_count)
    drawn = [rng.randrange(question_count) for _ in range(draw_count)]
    # A repeated question could be both trained on and held out, and be answered from memory.
    distinct = dict.fromkeys(drawn)
    return [task.write_example(str(number).zfill(digit_count)) for number in distinct]
