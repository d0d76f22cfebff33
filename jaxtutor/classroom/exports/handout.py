"""Writes a handout, which is a copy of a course for learners.

A handout has no solutions and no hidden checks. In it, `jt.check` still recognises known mistakes.
"""

import dataclasses
from pathlib import Path

from jaxtutor.classroom.exports.course_settings import settings_for_export
from jaxtutor.classroom.exports.draft_folder import draft_folder
from jaxtutor.classroom.exports.handout_exercises import WithheldChecks, write_exercises
from jaxtutor.course import materials
from jaxtutor.course.authoring import demonstrations, notebook
from jaxtutor.course.catalog import course_flag
from jaxtutor.course.course import Course
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.settings import FILE_NAME, write_settings


@dataclasses.dataclass(frozen=True)
class CopiedFile:
    """A file of the course that the handout has too, such as a lesson's data."""

    path: str  # from the course's folder


@dataclasses.dataclass(frozen=True)
class OmittedFile:
    """A file of the course that the handout lacks, because course.toml does not name it."""

    path: str  # from the course's folder


HandoutEntry = CopiedFile | OmittedFile | WithheldChecks
"""One fact about what a handout has or lacks, to tell the instructor."""


def write(out: Path, course: Course, lessons: list[Lesson]) -> list[str]:
    """Writes a handout with these lessons to the new folder `out`. Returns the lines to print."""
    lines = describe(write_files(out, course, lessons))
    lines.append(f"wrote {out}. A learner opens it with: jaxtutor lab {course_flag(out.name)}")
    return lines


def write_files(out: Path, course: Course, lessons: list[Lesson]) -> list[HandoutEntry]:
    """Writes a handout with these lessons to a new folder. Returns what it has and lacks."""
    with draft_folder(out) as draft:
        entries = _write_course_materials(draft, course)
        for lesson in lessons:
            entries += _write_lesson(draft, course, lesson)
        settings = dataclasses.replace(settings_for_export(course, lessons), solutions=False)
        write_settings(draft, settings)
    return entries


def describe(entries: list[HandoutEntry]) -> list[str]:
    """Returns lines that tell the instructor what a handout has and lacks."""
    lines = []
    for entry in entries:
        match entry:
            case CopiedFile(path):
                lines.append(f"took {path}")
            case OmittedFile(path):
                lines.append(f"left {path}")
            case WithheldChecks():
                lines += _describe_withheld_checks(entry)
    if any(isinstance(entry, OmittedFile) for entry in entries):
        lines.append(f"To hand out a file that was left, name it under `files` in {FILE_NAME}.")
    return lines


def _describe_withheld_checks(withheld: WithheldChecks) -> list[str]:
    """Returns one line about what an exercise lacks, or no line if it lacks nothing."""
    counts = {
        "hidden cases": withheld.case_count,
        "rules that are hidden or use a solution": withheld.rule_count,
        "mistakes that would give those away": withheld.mistake_count,
    }
    phrases = [f"{kind} ({count})" for kind, count in counts.items() if count]
    if not phrases:
        return []
    return [f"{withheld.exercise_id}: kept back {', '.join(phrases)}"]


def _write_course_materials(draft: Path, course: Course) -> list[HandoutEntry]:
    """Copies the files that course.toml names and that belong to no single lesson."""
    copied = materials.of_course(course)
    materials.copy_files(copied, draft)

    entries: list[HandoutEntry] = [CopiedFile(name) for name in copied]
    for path in sorted(course.folder.iterdir()):
        is_in_handout = path.name == FILE_NAME or path.name in copied
        if path.is_file() and not is_in_handout and not path.name.startswith("."):
            entries.append(OmittedFile(path.name))
    return entries


def _write_lesson(draft: Path, course: Course, lesson: Lesson) -> list[HandoutEntry]:
    """Writes a lesson's materials, its `lesson.py`, a newly built notebook and its exercises."""
    copy = Lesson(draft / lesson.name)
    (copy.folder / "exercises").mkdir(parents=True)
    copied = materials.of_lesson(course, lesson)
    materials.copy_files({**copied, "lesson.py": lesson.folder / "lesson.py"}, copy.folder)
    copy.notebook.write_bytes(notebook.build(lesson).encode())

    entries: list[HandoutEntry] = [CopiedFile(f"{lesson.name}/{name}") for name in copied]
    entries += _omitted_files(lesson, set(copied.values()))
    entries += write_exercises(lesson, copy)
    return entries


def _omitted_files(lesson: Lesson, copied: set[Path]) -> list[OmittedFile]:
    """Returns the files in a lesson's folder that are neither copied nor sources of the lesson."""
    sources = {lesson.folder / "lesson.py", lesson.folder / demonstrations.FILE_NAME}
    sources.add(lesson.notebook)
    sources.update(lesson.file(name) for name in lesson.exercise_ids)

    omitted = []
    for path in materials.files_under(lesson.folder):
        if path not in sources and path not in copied:
            name = path.relative_to(lesson.folder).as_posix()
            omitted.append(OmittedFile(f"{lesson.name}/{name}"))
    return omitted
