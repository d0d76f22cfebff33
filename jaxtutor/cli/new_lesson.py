"""`jaxtutor new-lesson` starts a lesson for its author to change."""

import argparse
from pathlib import Path

from jaxtutor.cli.arguments import Commands, path_argument


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "new-lesson", help="start a lesson, and a course if there is none"
    )
    command.add_argument(
        "name", type=path_argument, metavar="NAME", help="such as 01-loops, or COURSE/01-loops"
    )
    return command


def run(options: argparse.Namespace) -> int:
    """Writes the lesson's files, and prints what to do next."""
    from jaxtutor.course.authoring.scaffold import scaffold

    course_folder = getattr(options, "course", Path())
    print(*scaffold(course_folder / options.name), sep="\n")
    return 0
