"""Confines the current process on macOS, with the sandbox that is built into that system."""

import ctypes
import json
import os
from pathlib import Path

from jaxtutor.classroom.runner.sandbox_paths import SandboxPaths

# The facts about the system that a process may look up, by the starts of their names. Other values
# of sysctl would show the environment variables of other processes.
_READABLE_SYSCTLS = [
    "hw.",
    "machdep.cpu.",
    "kern.os",
    "kern.version",
    "kern.hostname",
    "kern.usrstack",
]


class ProfileRejected(Exception):
    """The error for a sandbox that macOS refuses to start. Its text is the system's own message."""


def confine(paths: SandboxPaths) -> None:
    """Confines this process to these paths. Raises ProfileRejected if macOS refuses."""
    system = ctypes.CDLL("/usr/lib/libSystem.dylib")
    error = ctypes.c_char_p()
    flags = ctypes.c_uint64(0)
    if system.sandbox_init(profile(paths).encode(), flags, ctypes.byref(error)):
        raise ProfileRejected(repr(error.value))


def profile(paths: SandboxPaths) -> str:
    """Returns the sandbox's rules in the language of macOS, where a later rule beats an earlier."""
    sysctls = " ".join(f'(sysctl-name-prefix "{prefix}")' for prefix in _READABLE_SYSCTLS)
    rules = [
        "(version 1)",
        "(deny default)",
        "(allow file-read-metadata)",
        "(allow signal (target self))",
        "(allow process-info* (target self))",
        f"(allow sysctl-read {sysctls})",
        f"(allow file-read* {_subpaths(paths.readable)})",
    ]

    # Only a private path inside a readable folder needs a rule. A rule for any other could close
    # Python's installation, since a course's folder may hold its own .venv.
    exposed = [path for path in paths.private if any(map(path.is_relative_to, paths.readable))]
    if exposed:
        rules.append(f"(deny file-read-data {_subpaths(exposed)})")

    by_name = _subpaths([paths.readable_by_name])
    rules.append(f"(allow file-read* (require-all {by_name} (vnode-type REGULAR-FILE)))")
    rules.append(f'(allow file-read* file-write* {_subpaths([paths.home])} (literal "/dev/null"))')
    return "\n".join(rules)


def _subpaths(paths: list[Path]) -> str:
    """Returns the filters that match these paths and everything under them."""
    quoted = [json.dumps(os.fspath(path), ensure_ascii=False) for path in paths]
    return " ".join(f"(subpath {path})" for path in quoted)
