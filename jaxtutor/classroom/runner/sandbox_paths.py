"""Decides which files and folders a confined worker may open."""

import dataclasses
import site
import sys
import sysconfig
from pathlib import Path

import jaxtutor
from jaxtutor.course.lesson import BUILT_IN

# The parts of each operating system that Python and its libraries read.
_SYSTEM_PATHS = {
    "linux": [
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64",
        "/usr/local/lib",
        "/etc/ld.so.cache",
        "/usr/share/fonts",
        "/usr/share/zoneinfo",
        "/etc/localtime",
        "/proc/self",
        "/proc/cpuinfo",
        "/proc/meminfo",
        "/sys/devices/system/cpu",
    ],
    "darwin": ["/System/Library", "/usr/lib", "/usr/share/zoneinfo", "/Library/Fonts"],
}
_READABLE_DEVICES = ["/dev/random", "/dev/urandom", "/dev/zero"]


@dataclasses.dataclass(frozen=True)
class SandboxPaths:
    """All that a confined process may open. Each path is absolute, and has no symbolic links.

    Attributes:
        home: The only folder that the process may write to. It may also read it.
        readable: The files and folders that it may read.
        readable_by_name: A folder that it may not list, but whose files it may read by name.
        private: Paths that it may not read, even if they are inside a readable folder.
    """

    home: Path
    readable: list[Path]
    readable_by_name: Path
    private: list[Path]


def sandbox_paths(
    home: Path, readable: list[Path], readable_by_name: Path, private: list[Path]
) -> SandboxPaths:
    """Returns the paths for a worker's sandbox. The arguments are as in `SandboxPaths`.

    This adds Python's installation to what is readable. It adds the built-in lessons to what is
    private, because they hold solutions. A path that is given as both readable and private is
    readable.
    """
    installation = _python_installation()
    readable = [path.resolve() for path in readable]

    # Another copy of jaxtutor may be installed, besides the one that is running.
    installed_lessons = [folder / "jaxtutor" / "lessons" for folder in installation]
    private = [*private, BUILT_IN, *installed_lessons]
    private = [path.resolve() for path in private if path.exists()]
    return SandboxPaths(
        home=home.resolve(),
        readable=[*installation, *readable],
        readable_by_name=readable_by_name.resolve(),
        private=[path for path in private if path not in readable],
    )


def _python_installation() -> list[Path]:
    """Returns the folders and files that Python, its libraries and jaxtutor need to read."""
    package = Path(jaxtutor.__file__).parent  # the whole folder, with the templates in it
    paths = [package]
    paths += map(Path, _SYSTEM_PATHS.get(sys.platform, []))
    paths += map(Path, _READABLE_DEVICES)
    # The whole prefix would be too much, because it can be a user's project or home folder.
    paths += [Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")]
    paths += [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    paths += map(Path, site.getsitepackages())

    for folder in [Path(entry) for entry in sys.path if entry]:
        if folder == package.parent:
            continue  # a clone of jaxtutor has the solutions, in its lessons and in its history
        if not any(folder.is_relative_to(path) for path in paths):
            paths += _libraries_in(folder)

    resolved = [path.resolve() for path in paths if path.exists()]
    return list(dict.fromkeys(resolved))  # without duplicates


def _libraries_in(folder: Path) -> list[Path]:
    """Returns the parts of a folder on `sys.path` that are installed libraries."""
    if any(folder.glob("*.dist-info")):  # pip installs into this folder
        return [folder]
    # It is the project of an editable install. Only its packages belong to Python.
    return [init_file.parent for init_file in folder.glob("*/__init__.py")]
