"""Makes up questions that have one right answer, for a small model to learn."""

import random

from jaxtutor.validation import check_count

ALPHABET = "\n+0123456789="
_DEFAULT_LENGTHS = {"copy": 8, "sort": 6, "add": 3}
_LONGEST = 100
_DRAWS = 50_000


def examples(name: str, length: int | None, seed: int) -> list[str]:
    """Distinct lines of one width, in random order."""
    if not isinstance(name, str) or name not in _DEFAULT_LENGTHS:
        raise ValueError(f"There is no task {name!r}. Choose 'copy', 'sort' or 'add'.")
    length = _DEFAULT_LENGTHS[name] if length is None else length
    check_count("length", length)
    check_count("seed", seed, least=0)
    if length > _LONGEST:
        raise ValueError(f"length counts digits, and must be {_LONGEST} or less, not {length}.")
    digits = int(length) * (2 if name == "add" else 1)
    rng, possible = random.Random(int(seed)), 10**digits
    # A repeat could land on both sides of the split, and be answered from memory.
    numbers = dict.fromkeys(rng.randrange(possible) for _ in range(min(_DRAWS, 50 * possible)))
    write = {"copy": _copy, "sort": _sort, "add": _add}[name]
    return [write(str(number).zfill(digits)) for number in numbers]


def _copy(digits: str) -> str:
    return f"{digits}={digits}\n"


def _sort(digits: str) -> str:
    return f"{digits}={''.join(sorted(digits))}\n"


def _add(digits: str) -> str:
    length = len(digits) // 2
    left, right = digits[:length], digits[length:]
    return f"{left}+{right}={int(left) + int(right):0{length + 1}}\n"
