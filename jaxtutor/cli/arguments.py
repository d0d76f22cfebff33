"""The flags and the types of argument that several subcommands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
"""The list of subcommands, to which each one adds itself."""

INTERRUPTED = 130
"""The exit status after Ctrl+C, as shells report it."""


def path_argument(text: str) -> Path:
    """Reads a path. It expands `~`, which a shell leaves as it is in `--out=~/grades`."""
    return Path(text).expanduser()


def at_least(least: float, kind: type[int] | type[float]) -> Callable[[str], float]:
    """Returns a function that reads a finite number of this kind, and refuses a smaller one."""

    def number(text: str) -> float:
        value = kind(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return value

    return number


def add_lesson_flag(command: argparse.ArgumentParser) -> None:
    """Adds `--lesson`, which limits a command to some lessons."""
    command.add_argument(
        "--lesson",
        action="append",
        default=[],
        metavar="NAME",
        help="only this one; may be repeated",
    )


def add_seed_flag(command: argparse.ArgumentParser, default: int | None = 0) -> None:
    """Adds `--seed`, from which the exercises draw their inputs."""
    command.add_argument(
        "--seed",
        type=at_least(0, int),
        default=default,
        metavar="N",
        help="varies the checks' inputs",
    )
