"""A course's course.toml. Its format is in docs/writing-lessons.md."""

import dataclasses
import json
import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

FILE_NAME = "course.toml"
FORMAT = 1


class CourseError(ValueError):
    """A course, or a choice from it, can't be used. The message says why."""


@dataclasses.dataclass(frozen=True)
class Settings:
    title: str
    version: str = "1"
    solutions: bool = True
    lessons: list[str] = dataclasses.field(default_factory=list)
    files: list[str] = dataclasses.field(default_factory=list)
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    routes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    downloads: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_weight(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _table_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda table: isinstance(table, dict) and all(map(test, table.values()))


_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "title": ("text in quotes", lambda it: isinstance(it, str)),
    "version": ("text in quotes", lambda it: isinstance(it, str)),
    "solutions": ("true or false", lambda it: isinstance(it, bool)),
    "lessons": ("a list of names in quotes", _is_names),
    "files": ("a list of paths in quotes", _is_names),
    "weights": ("a table of numbers, none below 0", _table_of(_is_weight)),
    "routes": ("a table of lists of lessons", _table_of(_is_names)),
    "downloads": ("a table of lists of lessons", _table_of(_is_names)),
}


def read_settings(folder: Path) -> Settings:
    path = folder / FILE_NAME
    try:
        given = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise CourseError(f"{path} is not valid TOML: {error}") from error
    if (found := given.pop("format", FORMAT)) != FORMAT:
        raise CourseError(f"{path} has format {found!r}, and this jaxtutor reads {FORMAT}.")
    for key, value in given.items():
        if key not in _KINDS:
            raise CourseError(f"{path} sets {key}. The settings are {', '.join(_KINDS)}.")
        kind, fits = _KINDS[key]
        if not fits(value):
            raise CourseError(f"in {path}, {key} must be {kind}.")
    return Settings(**{"title": folder.name, **given})


def write_settings(folder: Path, settings: Settings) -> None:
    def line(key: str, value: Any) -> str:  # JSON's strings, numbers and lists are TOML's too
        return f"{key} = {json.dumps(value, ensure_ascii=False)}"

    lines = [line("format", FORMAT)]
    for key, value in dataclasses.asdict(settings).items():
        if value in ([], {}):  # the default, which would read as "none"
            continue
        if not isinstance(value, dict):
            lines.append(line(key, value))
        else:
            quoted = {json.dumps(name, ensure_ascii=False): it for name, it in value.items()}
            lines += ["", f"[{key}]", *map(line, quoted, quoted.values())]
    (folder / FILE_NAME).write_text("\n".join(lines) + "\n", "utf-8")
