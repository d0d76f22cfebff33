"""`jaxtutor doctor` finds what is broken in an installation, and says how to repair it."""

import argparse

from jaxtutor.cli.arguments import Commands


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    return commands.add_parser("doctor", help="check the installation and its devices")


def run(options: argparse.Namespace) -> int:
    """Prints the report. The exit status is 1 if something is broken."""
    from jaxtutor.cli.doctor import report

    return report.main()
