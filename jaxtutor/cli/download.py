"""`jaxtutor download` fetches the lessons' pretrained models ahead of time."""

import argparse

from jaxtutor.cli.arguments import Commands
from jaxtutor.course import catalog


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "download", help="fetch the lessons' models, to work without a network"
    )
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all of them")
    return command


def run(options: argparse.Namespace) -> int:
    """Downloads each model into the hub's cache, and prints its size."""
    from jaxtutor.io.pretrained import fetch

    models = catalog.current().downloads(options.lessons)
    for name in models:
        files = fetch(name)
        megabytes = sum(file.stat().st_size for file in files) / 1e6
        print(f"{name}: {megabytes:.0f} MB in {files[0].parent}")
    if models:
        print("These lessons now run without a network.")
    else:
        print("These lessons download nothing.")
    return 0
