"""Describes a learner's progress as text, for `jt.progress()` and `jaxtutor progress`."""

from pathlib import Path

from jaxtutor.course import catalog, progress
from jaxtutor.course.progress import ProgressEntry, blank_entry

_MOST_LESSONS_NAMED = 3  # in the line about the lessons that are not begun


def summary(workspace: Path) -> str:
    """Returns a workspace's progress as text: a total, and a line for each lesson that is begun."""
    lessons = _entries_by_lesson(workspace)
    all_entries = [entry for entries in lessons.values() for entry in entries.values()]
    passed_count = sum(entry["passed"] for entry in all_entries)

    lines = [f"{passed_count} of {len(all_entries)} exercises passed"]
    not_begun = []
    for lesson_name, entries in lessons.items():
        if any(entry != blank_entry() for entry in entries.values()):
            exercises = [_describe_exercise(name, entry) for name, entry in entries.items()]
            lines.append(f"{lesson_name}:  {'   '.join(exercises)}")
        elif entries:
            not_begun.append(lesson_name)
    if any(entry.get("solution") for entry in all_entries):
        lines.append("* You saw the worked solution before you passed.")
    if not_begun:
        lines.append(_describe_not_begun(not_begun))
    for damaged_file in progress.set_aside(workspace):
        lines.append(f"A damaged progress file is kept as {damaged_file.name}")
    return "\n".join(lines)


def _entries_by_lesson(workspace: Path) -> dict[str, dict[str, ProgressEntry]]:
    """Returns the progress on every exercise of the course, by lesson name and by exercise id."""
    recorded = progress.read(workspace)
    lessons = {}
    for lesson, keys in catalog.current(workspace).progress_keys().items():
        lessons[lesson.name] = {
            exercise_id: recorded.get(key, blank_entry()) for exercise_id, key in keys.items()
        }
    return lessons


def _describe_exercise(exercise_id: str, entry: ProgressEntry) -> str:
    if entry["passed"]:
        symbol = "✓"
    elif entry["attempts"]:
        symbol = "✗"
    else:
        symbol = "○"
    footnote = "*" if entry.get("solution") else ""
    return f"{symbol} {exercise_id}{footnote}"


def _describe_not_begun(lesson_names: list[str]) -> str:
    line = f"Not begun: {', '.join(lesson_names[:_MOST_LESSONS_NAMED])}"
    if len(lesson_names) > _MOST_LESSONS_NAMED:
        line += f" and {len(lesson_names) - _MOST_LESSONS_NAMED} more"
    return line
