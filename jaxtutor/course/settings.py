"""Reads and writes a course's settings, in course.toml. See docs/writing-lessons.md."""

import dataclasses
import json
import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

FILE_NAME = "course.toml"
FORMAT = 1


class CourseError(ValueError):
    """An error in a course's files, or in what a user asked of the course."""


@dataclasses.dataclass(frozen=True)
class CourseSettings:
    """The content of a course.toml. Each field has the name of its key in that file.

    Attributes:
        title: The name of the course, as learners see it.
        version: The version of the course. Each notebook records it.
        solutions: Whether `jt.solution` shows worked solutions.
        lessons: The lessons, in order. If it is empty, the course has every lesson in its folder.
        files: The files, folders and patterns to hand out, besides each lesson's `data/`.
        weights: The points for an exercise, or for each exercise in a lesson, by name.
        routes: Suggested paths through the course. Each has a title and a list of lessons.
        downloads: For each Hugging Face model, the lessons that load it.
    """

    title: str
    version: str = "1"
    solutions: bool = True
    lessons: list[str] = dataclasses.field(default_factory=list)
    files: list[str] = dataclasses.field(default_factory=list)
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    routes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    downloads: dict[str, list[str]] = dataclasses.field(default_factory=dict)


class _Requirement(NamedTuple):
    """What the value of one setting must be, in words and as a test."""

    description: str
    is_met_by: Callable[[object], bool]


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_list_of_texts(value: object) -> bool:
    return isinstance(value, list) and all(_is_text(item) for item in value)


def _is_table_of_lists(value: object) -> bool:
    return isinstance(value, dict) and all(_is_list_of_texts(item) for item in value.values())


def _is_table_of_weights(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    # `isinstance` would accept true and false as integers.
    return all(type(weight) in (int, float) and 0 <= weight < math.inf for weight in value.values())


_REQUIREMENTS = {
    "title": _Requirement("text in quotes", _is_text),
    "version": _Requirement("text in quotes", _is_text),
    "solutions": _Requirement("true or false", lambda value: isinstance(value, bool)),
    "lessons": _Requirement("a list of names in quotes", _is_list_of_texts),
    "files": _Requirement("a list of paths in quotes", _is_list_of_texts),
    "weights": _Requirement("a table of numbers, none below 0", _is_table_of_weights),
    "routes": _Requirement("a table of lists of lessons", _is_table_of_lists),
    "downloads": _Requirement("a table of lists of lessons", _is_table_of_lists),
}


def read_settings(folder: Path) -> CourseSettings:
    """Reads the course.toml in a folder. A folder without one has the default settings."""
    path = folder / FILE_NAME
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise CourseError(f"{path} is not valid TOML: {error}") from error

    file_format = values.pop("format", FORMAT)
    if file_format != FORMAT:
        raise CourseError(f"{path} has format {file_format!r}, and this jaxtutor reads {FORMAT}.")
    for key, value in values.items():
        if key not in _REQUIREMENTS:
            raise CourseError(f"{path} sets {key}. The settings are {', '.join(_REQUIREMENTS)}.")
        requirement = _REQUIREMENTS[key]
        if not requirement.is_met_by(value):
            raise CourseError(f"in {path}, {key} must be {requirement.description}.")
    values.setdefault("title", folder.name)
    return CourseSettings(**values)


def write_settings(folder: Path, settings: CourseSettings) -> None:
    """Writes the course.toml of a folder."""
    lines = [f"format = {FORMAT}"]
    for key, value in dataclasses.asdict(settings).items():
        # These are the defaults. A reader would take `lessons = []` to mean "no lessons".
        if value in ([], {}):
            continue
        if isinstance(value, dict):
            lines += ["", f"[{key}]"]
            lines += [f"{_as_toml(name)} = {_as_toml(item)}" for name, item in value.items()]
        else:
            lines.append(f"{key} = {_as_toml(value)}")
    (folder / FILE_NAME).write_text("\n".join(lines) + "\n", "utf-8")


def _as_toml(value: object) -> str:
    """Writes a string, a number, a boolean or a list. TOML writes those just as JSON does."""
    return json.dumps(value, ensure_ascii=False)
