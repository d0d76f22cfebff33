"""`jaxtutor grade` grades one notebook, or a whole class.

`flags.py` declares the flags, and `steps.py` has the steps of one run. `remembered.py` combines the
flags with those of earlier runs, and `printing.py` prints the results.
"""

import argparse
import contextlib
import os
import signal
from collections.abc import Iterator

from jaxtutor.cli.arguments import Commands
from jaxtutor.cli.grade.flags import GradeFlags, add_flags


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "grade",
        help="grade a notebook or a class",
        epilog="Run it again to resume. DIR remembers its course, seed, limits and roster.",
    )
    add_flags(command)
    return command


def run(options: argparse.Namespace) -> int:
    """Sets this process up as the grader, grades, and returns the exit status."""
    from jaxtutor.classroom.runner import processes

    # Treat a request to terminate as Ctrl+C, so that the grades so far are still written.
    old_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # The fork server then imports JAX at the same time as this process does.
        processes.start_fork_servers(1)
        # These are the workers' settings. With them, this process computes the same numbers as a
        # worker does, and the workers can reuse the code that it compiles.
        with _with_variable("JAX_PLATFORMS", "cpu"), _with_variable("JAX_NUM_CPU_DEVICES", "1"):
            from jaxtutor.cli.grade.steps import grade_download

            return grade_download(GradeFlags.from_namespace(options))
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
