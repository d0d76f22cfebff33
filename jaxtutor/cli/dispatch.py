"""Reads the command line, and runs the subcommand that it names."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxtutor import __version__
from jaxtutor.cli import (
    doctor,
    download,
    export,
    grade,
    lab,
    lessons,
    new_lesson,
    progress,
    train,
    verify,
)
from jaxtutor.cli.arguments import INTERRUPTED, path_argument
from jaxtutor.course import catalog
from jaxtutor.course.settings import FILE_NAME as COURSE_FILE
from jaxtutor.course.settings import CourseError

# Each has `add_command`, which declares its flags, and `run`. The help lists them in this order.
_SUBCOMMANDS = [lab, lessons, progress, download, doctor, train, grade, export, new_lesson, verify]


def run(words: Sequence[str]) -> int:
    """Runs the subcommand that these words name, and returns its exit status."""
    our_words, jupyter_flags = lab.split_off_jupyter_flags(words)
    options = build_parser().parse_args(our_words)
    options.jupyter_flags = jupyter_flags
    if "course" in options or Path(COURSE_FILE).is_file():
        course_folder = getattr(options, "course", Path())
        os.environ[catalog.VARIABLE] = str(course_folder.resolve())
    try:
        return options.run(options)
    except (OSError, CourseError) as error:
        sys.exit(f"jaxtutor: {error}")
    except KeyboardInterrupt:
        return INTERRUPTED


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of the whole command line."""
    parser = argparse.ArgumentParser("jaxtutor", description="Graded JAX lessons in JupyterLab.")
    parser.add_argument("--version", action="version", version=__version__)
    _add_course_flag(parser)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for subcommand in _SUBCOMMANDS:
        command = subcommand.add_command(commands)
        command.set_defaults(run=subcommand.run)
        _add_course_flag(command)
    return parser


def _add_course_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--course",
        type=path_argument,
        default=argparse.SUPPRESS,  # or the subcommand's default would replace an earlier --course
        metavar="DIR",
        help="a course of your own (default: this folder if it is one)",
    )
