"""`jaxtutor train` trains a transformer on a text file."""

import argparse
import sys
import warnings

from jaxtutor.cli.arguments import Commands, path_argument
from jaxtutor.system import machine


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "train", help="train a transformer on a text", epilog="Run it again to resume."
    )
    command.add_argument(
        "file", type=path_argument, metavar="FILE", help="a text file, or a folder of them"
    )
    command.add_argument("--encoding", help="of the text, if it is not UTF-8 and has no BOM")
    command.add_argument("--out", type=path_argument, metavar="DIR", help="default: ./FILE-run")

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
    return command


def run(options: argparse.Namespace) -> int:
    """Trains, saves the model, and prints a sample of its text."""
    machine.prepare()
    warnings.formatwarning = lambda message, *_: f"jaxtutor: {message}\n"
    from jaxtutor.training import command

    try:
        return command.main(options)
    except ValueError as error:
        sys.exit(f"jaxtutor: {error}")
