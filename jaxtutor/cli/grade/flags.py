"""Declares the flags of `jaxtutor grade`, and checks that they fit together."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, Self

from jaxtutor.classroom.limits import Limits
from jaxtutor.cli.arguments import add_lesson_flag, add_seed_flag, at_least, path_argument
from jaxtutor.course.settings import CourseError


def add_flags(command: argparse.ArgumentParser) -> None:
    """Adds the path and all the flags to the command's parser."""
    command.add_argument(
        "path", type=path_argument, metavar="PATH", help="a notebook, a folder, or an LMS's zip"
    )
    command.add_argument(
        "--out", type=path_argument, metavar="DIR", help="for grades, feedback and the class report"
    )
    command.add_argument("--json", action="store_true", help="print the results as JSON")
    add_lesson_flag(command)
    add_seed_flag(command, default=None)
    command.add_argument(
        "--roster",
        type=path_argument,
        metavar="FILE",
        help="an exported gradebook to fill in, CSV or .xlsx",
    )
    command.add_argument(
        "--column", metavar="TITLE", help="of the roster, if it has several assignments"
    )
    command.add_argument(
        "--names",
        choices=["canvas", "moodle", "blackboard", "plain"],
        help="how the files are named (default: found from them all)",
    )
    command.add_argument(
        "--unconfined", action="store_true", help="run learners' code with your rights"
    )

    limits = command.add_argument_group("limits")
    limits.add_argument(
        "--jobs", type=at_least(1, int), metavar="N", help="default: by cores and memory"
    )
    limits.add_argument(
        "--timeout",
        type=at_least(1, float),
        metavar="SECONDS",
        help=f"for each statement and each check (default: {Limits.seconds})",
    )
    limits.add_argument(
        "--memory",
        type=at_least(0.5, float),
        metavar="GB",
        help=f"for each notebook (default: {Limits.gigabytes})",
    )


@dataclasses.dataclass(frozen=True)
class GradeFlags:
    """The value of each flag, under the flag's name. None means that the flag was not given."""

    path: Path
    out: Path | None
    course: Path | None
    json: bool
    lesson: list[str]  # one name for each use of --lesson
    seed: int | None
    roster: Path | None
    column: str | None
    names: str | None
    unconfined: bool
    jobs: int | None
    timeout: float | None
    memory: float | None

    @classmethod
    def from_namespace(cls, options: argparse.Namespace) -> Self:
        """Takes the flags from a parsed command line."""
        names = [field.name for field in dataclasses.fields(cls)]
        # argparse leaves `course` out of the namespace if --course is not given.
        values: dict[str, Any] = {name: getattr(options, name, None) for name in names}
        return cls(**values)

    def check(self) -> None:
        """Raises an error if the path does not exist, or if the flags do not fit together."""
        if not self.path.exists():
            raise FileNotFoundError(f"{self.path} does not exist.")
        if self.roster and not self.out:
            raise CourseError("--roster needs --out, the folder to write the filled copy to.")
        if self.column and not self.roster:
            raise CourseError("--column needs --roster, the file that has that column.")
        if self.out and self.out.resolve() == self.path.resolve():
            raise CourseError(
                "--out must be another folder than the one that holds the submissions."
            )
