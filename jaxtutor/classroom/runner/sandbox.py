"""Confines the current process, so that a learner's code can't harm the machine or read secrets.

A confined process can write only to its own folder, and can read little more than that folder and
Python's installation. It has no network, and can't start a process. This can't be undone.

`sandbox_paths` decides which paths are open. `sandbox_linux` and `sandbox_macos` enforce that.
"""

import sys
from pathlib import Path

from jaxtutor.classroom.runner import sandbox_macos
from jaxtutor.classroom.runner.sandbox_paths import SandboxPaths


class Unavailable(OSError):
    """The error for a system that can't confine a process. Its text says why."""


def confine(paths: SandboxPaths) -> None:
    """Confines this process to these paths. Call it while the process still has only one thread.

    Raises:
        Unavailable: If the system has no sandbox, or if its sandbox does not work.
    """
    if sys.platform == "linux":
        from jaxtutor.classroom.runner import sandbox_linux  # its libraries exist only on Linux

        try:
            sandbox_linux.confine(paths)
        except OSError as error:
            raise Unavailable(f"this Linux lacks Landlock or seccomp ({error})") from error
    elif sys.platform == "darwin":
        try:
            sandbox_macos.confine(paths)
        except sandbox_macos.ProfileRejected as error:
            raise Unavailable(f"macOS refused to start its sandbox ({error})") from error
    else:
        raise Unavailable("jaxtutor has no sandbox for this operating system")
    _check_cannot_write_to(paths.home.parent)


def _check_cannot_write_to(folder: Path) -> None:
    """Raises Unavailable if this process can write to a folder that is outside the sandbox."""
    try:
        (folder / "escaped").write_bytes(b"")
    except PermissionError:
        return
    raise Unavailable("the system's sandbox let a file be written outside it")
