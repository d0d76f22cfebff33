"""The `jaxtutor` command. Each subcommand has a module that holds its flags and its code.

A subcommand imports JAX only once it runs, so that `jaxtutor --help` answers at once.
"""

import io
import os
import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the `jaxtutor` command.

    Args:
        argv: The words after `jaxtutor`. By default they are those of this process.

    Returns:
        The exit status.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    _allow_any_character()
    if words == ["doctor"]:  # which must work even if the other commands can't be imported
        from jaxtutor.cli.doctor import report

        return report.main()

    from jaxtutor.cli import dispatch

    return dispatch.run(words)


def _allow_any_character() -> None:
    """Makes the output UTF-8, unless it goes to a terminal or the user chose an encoding.

    Windows gives a pipe or a file a code page, which has no ✓ and lacks many people's names.
    """
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper) or stream.encoding.lower().startswith("utf"):
            continue
        keeps_encoding = stream.isatty() or "PYTHONIOENCODING" in os.environ
        stream.reconfigure(encoding=None if keeps_encoding else "utf-8", errors="replace")
