"""`jaxtutor grade` grades one notebook, or a whole class."""

import argparse
import contextlib
import os
import signal
from collections.abc import Iterator

from jaxtutor.classroom.limits import Limits
from jaxtutor.cli.arguments import Commands, add_lesson_flag, add_seed_flag, at_least, path_argument


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    epilog = "Run it again to resume. DIR remembers its course, seed, limits and roster."
    command = commands.add_parser("grade", help="grade a notebook or a class", epilog=epilog)
    add = command.add_argument
    add("path", type=path_argument, metavar="PATH", help="a notebook, a folder, or an LMS's zip")
    add(
        "--out", type=path_argument, metavar="DIR", help="for grades, feedback and the class report"
    )
    add("--json", action="store_true", help="print the results as JSON")
    add_lesson_flag(command)
    add_seed_flag(command, default=None)
    add(
        "--roster",
        type=path_argument,
        metavar="FILE",
        help="an exported gradebook to fill in, CSV or .xlsx",
    )
    add("--column", metavar="TITLE", help="of the roster, if it has several assignments")
    schemes = ["canvas", "moodle", "blackboard", "plain"]
    add("--names", choices=schemes, help="how the files are named (default: found from them all)")
    add("--unconfined", action="store_true", help="run learners' code with your rights")

    add = command.add_argument_group("limits").add_argument
    add("--jobs", type=at_least(1, int), metavar="N", help="default: by cores and memory")
    each = f"for each statement and each check (default: {Limits.seconds})"
    add("--timeout", type=at_least(1, float), metavar="SECONDS", help=each)
    whole = f"for each notebook (default: {Limits.gigabytes})"
    add("--memory", type=at_least(0.5, float), metavar="GB", help=whole)
    return command


def run(options: argparse.Namespace) -> int:
    """Sets this process up as the grader, and grades."""
    from jaxtutor.classroom.runner import processes

    old_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        processes.get_ready(1)  # the first worker imports JAX while this process does
        # With the workers' settings, this process gets their numbers and compiles code for them.
        with _with_variable("JAX_PLATFORMS", "cpu"), _with_variable("JAX_NUM_CPU_DEVICES", "1"):
            from jaxtutor.classroom import command

            return command.main(options)
    finally:
        signal.signal(signal.SIGTERM, old_handler)


@contextlib.contextmanager
def _with_variable(name: str, value: str) -> Iterator[None]:
    """Sets an environment variable until the block ends."""
    old_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if old_value is None:
            del os.environ[name]
        else:
            os.environ[name] = old_value
