"""A learner's progress, as text."""

from pathlib import Path
from typing import Any

from jaxtutor.course import catalog, progress

_MOST_NAMED = 3  # of the lessons that are not begun


def summary(workspace: Path) -> str:
    recorded = progress.read(workspace)
    lessons = {
        lesson.name: {name: recorded.get(key, progress.BLANK) for name, key in keys.items()}
        for lesson, keys in catalog.current(workspace).progress_keys().items()
    }
    entries = [entry for row in lessons.values() for entry in row.values()]
    lines = [f"{sum(entry['passed'] for entry in entries)} of {len(entries)} exercises passed"]
    not_begun = []
    for lesson, row in lessons.items():
        if any(entry != progress.BLANK for entry in row.values()):
            lines.append(f"{lesson}:  {'   '.join(map(_marked, row, row.values()))}")
        elif row:
            not_begun.append(lesson)
    if any(entry.get("solution") for entry in entries):
        lines.append("* You saw the worked solution before you passed.")
    if not_begun:
        named, others = ", ".join(not_begun[:_MOST_NAMED]), len(not_begun[_MOST_NAMED:])
        lines.append(f"Not begun: {named} and {others} more" if others else f"Not begun: {named}")
    for damaged in progress.set_aside(workspace):
        lines.append(f"A damaged progress file is kept as {damaged.name}")
    return "\n".join(lines)


def _marked(exercise: str, entry: dict[str, Any]) -> str:
    mark = "✓" if entry["passed"] else "✗" if entry["attempts"] else "○"
    return f"{mark} {exercise}{'*' if entry.get('solution') else ''}"
