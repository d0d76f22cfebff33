"""`jaxtutor lessons` writes the lessons' notebooks into a folder."""

import argparse
from pathlib import Path

from jaxtutor.cli.arguments import Commands, path_argument


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser("lessons", help="write the notebooks, never over existing ones")
    command.add_argument("folder", type=path_argument, help="the workspace to write them in")
    command.add_argument("--solved", action="store_true", help="fill in the reference answers")
    return command


def run(options: argparse.Namespace) -> int:
    """Writes the notebooks that the folder does not have yet."""
    write_and_list_lessons(options.folder, options.solved)
    return 0


def write_and_list_lessons(folder: Path, solved: bool = False) -> list[Path]:
    """Writes the missing notebooks, prints a line for each lesson, and returns their paths."""
    from jaxtutor.course.workspace import write_lessons

    written = write_lessons(folder, solved)
    for path, is_new in written.items():
        print(f"wrote {path}" if is_new else f"kept  {path} (it was already there)", flush=True)
    return list(written)
