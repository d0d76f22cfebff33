"""`jaxtutor progress` prints which exercises a learner has passed."""

import argparse
from pathlib import Path

from jaxtutor.cli.arguments import Commands, path_argument
from jaxtutor.course.progress import DEFAULT_WORKSPACE, find_workspace
from jaxtutor.course.progress import FILE_NAME as PROGRESS_FILE


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser("progress", help="show which exercises a workspace has passed")
    command.add_argument(
        "folder", nargs="?", type=path_argument, help=f"default: here, or ./{DEFAULT_WORKSPACE}"
    )
    return command


def run(options: argparse.Namespace) -> int:
    """Finds the workspace, and prints its progress."""
    from jaxtutor.course.summary import summary

    candidates = [options.folder] if options.folder else [find_workspace(), Path(DEFAULT_WORKSPACE)]
    for folder in candidates:
        if (folder / PROGRESS_FILE).exists():
            print(summary(folder))
            return 0
    raise FileNotFoundError(f"{candidates[0]} is not a workspace: it has no {PROGRESS_FILE}.")
