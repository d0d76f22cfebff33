"""`jaxtutor lab` writes the lessons into a workspace, and opens it in JupyterLab."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxtutor.cli.arguments import Commands, path_argument
from jaxtutor.cli.lessons import write_and_list_lessons
from jaxtutor.course.progress import DEFAULT_WORKSPACE, WORKSPACE_VARIABLE
from jaxtutor.course.progress import FILE_NAME as PROGRESS_FILE
from jaxtutor.system import machine


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "lab", help="set up a workspace and open it", epilog="Flags after -- go to JupyterLab."
    )
    command.add_argument(
        "folder", nargs="?", type=path_argument, help=f"default: ./{DEFAULT_WORKSPACE}"
    )
    return command


def run(options: argparse.Namespace) -> int:
    """Starts JupyterLab on the first lesson."""
    is_in_workspace = Path(PROGRESS_FILE).exists()
    folder = options.folder or Path("." if is_in_workspace else DEFAULT_WORKSPACE)
    notebooks = write_and_list_lessons(folder)
    default_flags = _default_flags(folder, notebooks[0], options.jupyter_flags)
    command = [sys.executable, "-m", "jupyterlab", *default_flags, *options.jupyter_flags]

    os.environ[WORKSPACE_VARIABLE] = str(folder.resolve())
    # Use this environment's kernel, and not one that the user installed somewhere else.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    machine.prepare()
    if os.name != "nt":  # on Windows, exec would hand the prompt back while the server runs
        os.execv(sys.executable, command)
    return subprocess.call(command)


def split_off_jupyter_flags(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits the command line of `jaxtutor lab` at `--`. Any other command keeps all its words."""
    words = list(argv)
    is_lab = "lab" in words[:3]  # `--course DIR` may come first
    if not (is_lab and "--" in words):
        return words, []
    separator = words.index("--")
    return words[:separator], words[separator + 1 :]


def _default_flags(folder: Path, first_notebook: Path, user_flags: list[str]) -> list[str]:
    """Returns the flags that JupyterLab needs, without those that the user has given."""
    defaults = {
        "--ServerApp.root_dir": str(folder.resolve()),
        "--LabApp.default_url": f"/lab/tree/{first_notebook.name}",
    }
    given = {flag.partition("=")[0] for flag in user_flags}
    flags = [f"{name}={value}" for name, value in defaults.items() if name not in given]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as is usual in a container
    if is_root and given.isdisjoint({"--allow-root", "--ServerApp.allow_root"}):
        flags.append("--allow-root")
    return flags
