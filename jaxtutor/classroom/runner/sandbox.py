"""Confines the current process to its own folder and Python's installation. It can't be undone."""

import ctypes
import dataclasses
import json
import os
import site
import sys
import sysconfig
from pathlib import Path

import jaxtutor
from jaxtutor.course import catalog

_SYSTEM = {
    "linux": [
        *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
        *("/usr/share/fonts", "/usr/share/zoneinfo", "/etc/localtime"),
        *("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"),
    ],
    "darwin": ["/System/Library", "/usr/lib", "/usr/share/zoneinfo", "/Library/Fonts"],
}
_DEVICES = ["/dev/random", "/dev/urandom", "/dev/zero"]


class Unavailable(OSError):
    """This system can't confine a process. The message says why."""


@dataclasses.dataclass(frozen=True)
class Access:
    """All that a confined process may open. Each path is resolved."""

    home: Path  # to read and write
    readable: list[Path]
    by_name: Path  # a folder whose files can be read, though it can't be listed
    private: list[Path]  # closed, even where they lie inside a readable folder


def confine(home: Path, readable: list[Path], by_name: Path, private: list[Path]) -> None:
    """Shuts this process in. It must still have only one thread.

    Args:
        home: The only folder that it may write to.
        readable: What it may read, besides Python's installation.
        by_name: A folder in which it may read a file whose name it knows.
        private: Folders that stay closed even if they lie inside Python's installation.
    """
    installation = _installation()
    other_copies = [folder / "jaxtutor" / "lessons" for folder in installation]
    opened = [path.resolve() for path in readable]
    closed = [
        path.resolve() for path in (*private, catalog.BUILT_IN, *other_copies) if path.exists()
    ]
    access = Access(
        home.resolve(),
        [*installation, *opened],
        by_name.resolve(),
        [path for path in closed if path not in opened],
    )
    if sys.platform == "linux":
        from jaxtutor.classroom.runner import sandbox_linux

        try:
            sandbox_linux.confine(access.home, access.readable, access.by_name, access.private)
        except OSError as error:
            raise Unavailable(f"this Linux lacks Landlock or seccomp ({error})") from error
    elif sys.platform == "darwin":
        _confine_on_macos(access)
    else:
        raise Unavailable("jaxtutor has no sandbox for this operating system")
    _prove(access.home.parent)


def _prove(outside: Path) -> None:
    """Makes sure that the sandbox holds, before any of a learner's code runs."""
    try:
        (outside / "escaped").write_bytes(b"")
    except PermissionError:
        return
    raise Unavailable("the system's sandbox let a file be written outside it")


def _installation() -> list[Path]:
    """Returns the folders and files that Python and its libraries need to read."""
    package = Path(jaxtutor.__file__).parent
    found = [package, *map(Path, _SYSTEM.get(sys.platform, [])), *map(Path, _DEVICES)]
    # Not the whole prefix, which can be a user's project or their home.
    found += [Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    found += [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    found += map(Path, site.getsitepackages())
    for entry in map(Path, filter(None, sys.path)):
        if entry == package.parent or any(map(entry.is_relative_to, found)):
            continue  # a clone of jaxtutor has the solutions, in its lessons and in its history
        if any(entry.glob("*.dist-info")):
            found.append(entry)
        else:  # an editable install, of which only the packages belong to Python
            found += [marker.parent for marker in entry.glob("*/__init__.py")]
    return [*dict.fromkeys(path.resolve() for path in found if path.exists())]


def macos_profile(access: Access) -> str:
    """Returns the rules in the language of macOS's sandbox, where a later rule wins."""

    def under(paths: list[Path]) -> str:
        quoted = [json.dumps(os.fspath(path), ensure_ascii=False) for path in paths]
        return " ".join(f"(subpath {path})" for path in quoted)

    # A private folder may hold the installation, as a course's folder may hold its .venv.
    inside = [it for it in access.private if any(map(it.is_relative_to, access.readable))]
    # Other values of sysctl would show the environment of other processes.
    facts = ["hw.", "machdep.cpu.", "kern.os", "kern.version", "kern.hostname", "kern.usrstack"]
    prefixes = " ".join(f'(sysctl-name-prefix "{name}")' for name in facts)
    rules = [
        "(version 1)",
        "(deny default)",
        "(allow file-read-metadata)",
        "(allow signal (target self))",
        "(allow process-info* (target self))",
        f"(allow sysctl-read {prefixes})",
        f"(allow file-read* {under(access.readable)})",
        f"(deny file-read-data {under(inside)})" if inside else "",
        f"(allow file-read* (require-all {under([access.by_name])} (vnode-type REGULAR-FILE)))",
        f'(allow file-read* file-write* {under([access.home])} (literal "/dev/null"))',
    ]
    return "\n".join(filter(None, rules))


def _confine_on_macos(access: Access) -> None:
    system = ctypes.CDLL("/usr/lib/libSystem.dylib")
    error = ctypes.c_char_p()
    profile = macos_profile(access).encode()
    if system.sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(error)):
        raise Unavailable(f"macOS refused to start its sandbox ({error.value!r})")
