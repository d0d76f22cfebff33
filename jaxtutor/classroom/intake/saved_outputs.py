"""Reads from a notebook's saved outputs which exercises the student saw pass.

A saved notebook holds only the text that `jt.check` showed, so this module has to read that text.
What it finds never changes a score. It only lets the grader point out that it disagrees.
"""

import re
from typing import Any

_PASS_MESSAGE = re.compile(r"^✓ (?P<exercise>\w+): .*\bpassed\b", re.MULTILINE)


def passed_exercises(code_cells: list[dict[str, Any]]) -> frozenset[str]:
    """Returns the ids of the exercises that the cells' outputs show as passed.

    The cells are JSON from a student's file, so any part of them may be missing or malformed.
    """
    texts = []
    for cell in code_cells:
        outputs = cell.get("outputs")
        if isinstance(outputs, list):
            texts += [_output_text(output) for output in outputs]
    return frozenset(_PASS_MESSAGE.findall("\n".join(texts)))


def _output_text(output: object) -> str:
    """Returns the text that an output printed or displayed, or an empty string if it has none."""
    match output:
        case {"text": str(text)}:
            return text
        case {"text": list(lines)}:
            return "".join(map(str, lines))
        case {"data": {"text/plain": str(text)}}:
            return text
        case {"data": {"text/plain": list(lines)}}:
            return "".join(map(str, lines))
    return ""
