"""The `jaxtutor` command. Each subcommand has a module that holds its flags and its code.

A subcommand imports JAX only once it runs, so that `jaxtutor --help` answers at once.
"""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the `jaxtutor` command, and returns its exit status."""
    from jaxtutor.cli import dispatch

    return dispatch.main(argv)
