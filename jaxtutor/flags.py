"""The commands and flags that `jaxtutor` takes. `cli` carries them out."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from jaxtutor import __version__
from jaxtutor.classroom.limits import Limits
from jaxtutor.course.progress import DEFAULT_WORKSPACE


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _at_least(least: float, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return kind(text)

    return number


def _add_lesson_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--lesson",
        action="append",
        default=[],
        metavar="NAME",
        help="only this one; may be repeated",
    )


def _add_seed_flag(command: argparse.ArgumentParser, default: int | None = 0) -> None:
    command.add_argument(
        "--seed",
        type=_at_least(0, int),
        default=default,
        metavar="N",
        help="varies the checks' inputs",
    )


def _add_grading_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("path", type=_path, metavar="PATH", help="a notebook, a folder, or an LMS's zip")
    add("--out", type=_path, metavar="DIR", help="for grades, feedback and the class report")
    add("--json", action="store_true", help="print the results as JSON")
    _add_lesson_flag(command)
    _add_seed_flag(command, default=None)
    add(
        "--roster",
        type=_path,
        metavar="FILE",
        help="an exported gradebook to fill in, CSV or .xlsx",
    )
    add("--column", metavar="TITLE", help="of the roster, if it has several assignments")
    schemes = ["canvas", "moodle", "blackboard", "plain"]
    add("--names", choices=schemes, help="how the files are named (default: found from them all)")
    add("--unconfined", action="store_true", help="run learners' code with your rights")

    add = command.add_argument_group("limits").add_argument
    add("--jobs", type=_at_least(1, int), metavar="N", help="default: by cores and memory")
    each = f"for each statement and each check (default: {Limits.seconds})"
    add("--timeout", type=_at_least(1, float), metavar="SECONDS", help=each)
    whole = f"for each notebook (default: {Limits.gigabytes})"
    add("--memory", type=_at_least(0.5, float), metavar="GB", help=whole)


def _add_training_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", type=_path, metavar="FILE", help="a text file, or a folder of them"
    )
    command.add_argument("--encoding", help="of the text, if it is not UTF-8 and has no BOM")
    command.add_argument("--out", type=_path, metavar="DIR", help="default: ./FILE-run")

    add = command.add_argument_group("the model").add_argument
    add("--from", dest="start", metavar="MODEL", help="fine-tune a saved or pretrained one")
    add("--tokenizer", choices=["char", "byte", "bpe"], help="default: char")
    add("--vocab-size", type=int, metavar="N", help="of a BPE (default: 1024)")
    add("--layers", type=int, metavar="N", help="default: 4")
    add("--heads", type=int, metavar="N", help="default: 4")
    add("--width", type=int, metavar="N", help="default: 128")
    add("--context", type=int, metavar="N", help="default: 64, or up to 128 with --from")
    add("--dropout", type=float, metavar="RATE", help="default: 0")

    add = command.add_argument_group("the run").add_argument
    add("--steps", type=int, metavar="N", default=2000, help="default: 2000")
    add("--batch", type=int, metavar="N", default=12, help="default: 12")
    add(
        "--learning-rate", type=float, metavar="RATE", help="default: by width, or 5e-5 with --from"
    )
    add("--seed", type=int, metavar="N", default=0, help="default: 0")
    add("--checkpoint-every", type=int, metavar="N", default=250, help="steps (default: 250)")
    add("--accumulate", type=int, metavar="N", default=1, help="take each batch in N pieces")
    add("--precision", choices=["float32", "bfloat16"], help="default: by device")
    add("--remat", action="store_true", help="recompute each block, to save memory")
    add("--layout", choices=["data", "fsdp", "tensor"], help="how devices share the work")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("jaxtutor", description="Graded JAX lessons in JupyterLab.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = commands.add_parser

    command = add(
        "lab", help="set up a workspace and open it", epilog="Flags after -- go to JupyterLab."
    )
    command.add_argument("folder", nargs="?", type=_path, help=f"default: ./{DEFAULT_WORKSPACE}")

    command = add("lessons", help="write the notebooks, never over existing ones")
    command.add_argument("folder", type=_path, help="the workspace to write them in")
    command.add_argument("--solved", action="store_true", help="fill in the reference answers")

    command = add("progress", help="show which exercises a workspace has passed")
    command.add_argument(
        "folder", nargs="?", type=_path, help=f"default: here, or ./{DEFAULT_WORKSPACE}"
    )

    command = add("download", help="fetch the lessons' models, to work without a network")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all of them")

    add("doctor", help="check the installation and its devices")
    _add_training_flags(
        add("train", help="train a transformer on a text", epilog="Run it again to resume.")
    )

    note = "Run it again to resume. DIR remembers its course, seed, limits and roster."
    _add_grading_flags(add("grade", help="grade a notebook or a class", epilog=note))

    command = add("export", help="write a learner's copy of the course, or one for another grader")
    command.add_argument(
        "format",
        choices=["handout", "gradescope", "nbgrader"],
        help="a copy with no solutions, an autograder, or an assignment for each lesson",
    )
    command.add_argument(
        "--out", type=_path, required=True, metavar="PATH", help="a folder, or for Gradescope a zip"
    )
    _add_lesson_flag(command)
    _add_seed_flag(command)

    command = add("new-lesson", help="start a lesson, and a course if there is none")
    command.add_argument(
        "name", type=_path, metavar="NAME", help="such as 01-loops, or COURSE/01-loops"
    )

    command = add("verify", help="prove that the exercises' checks are sound")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all of them")
    command.add_argument("--update", action="store_true", help="first rebuild the notebooks")
    _add_seed_flag(command)

    for command in (top, *commands.choices.values()):
        command.add_argument(
            "--course",
            type=_path,
            default=argparse.SUPPRESS,
            metavar="DIR",
            help="a course of your own (default: this folder if it is one)",
        )
    return top
