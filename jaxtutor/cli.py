"""The `jaxtutor` command. Imports wait until a subcommand needs them, so `--help` is quick."""

import argparse
import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxtutor import __version__, machine

_WORKSPACE = "jaxtutor-workspace"


def _write_lessons(folder: Path, solved: bool = False) -> list[Path]:
    from jaxtutor.course.workspace import write_lessons

    written = write_lessons(folder, solved)
    for path, is_new in written.items():
        print(f"wrote {path}" if is_new else f"kept  {path} (it was already there)", flush=True)
    return list(written)


def lab(options: argparse.Namespace) -> int:
    from jaxtutor.course.progress import FILE_NAME

    folder = options.folder or Path("." if Path(FILE_NAME).exists() else _WORKSPACE)
    tour, *_ = _write_lessons(folder)
    settings = {
        "--ServerApp.root_dir": str(folder.resolve()),
        "--LabApp.default_url": f"/lab/tree/{tour.name}",
    }
    given = {flag.partition("=")[0] for flag in options.jupyter_flags}
    flags = [f"{name}={value}" for name, value in settings.items() if name not in given]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as is usual in a container
    if is_root and not given & {"--allow-root", "--ServerApp.allow_root"}:
        flags.append("--allow-root")
    command = [sys.executable, "-m", "jupyterlab", *flags, *options.jupyter_flags]
    # The second makes this environment's kernel win over one that the user installed elsewhere.
    os.environ.update(JAXTUTOR_WORKSPACE=str(folder.resolve()), JUPYTER_PREFER_ENV_PATH="1")
    machine.prepare()
    if os.name != "nt":  # on Windows, exec would hand the prompt back while the server runs
        os.execv(sys.executable, command)
    return subprocess.call(command)


def lessons(options: argparse.Namespace) -> int:
    _write_lessons(options.folder, options.solved)
    return 0


def verify(options: argparse.Namespace) -> int:
    from jaxtutor.course import catalog, notebook
    from jaxtutor.course.verify import lesson_problems

    known = {lesson.name: lesson for lesson in catalog.lessons()}
    if unknown := [name for name in options.lessons if name not in known]:
        sys.exit(f"jaxtutor: there is no lesson {unknown[0]}. The lessons: {', '.join(known)}")
    failed = False
    for lesson in (known[name] for name in options.lessons or known):
        if options.update:
            lesson.notebook.write_bytes(notebook.build(lesson).encode())
        problems = list(lesson_problems(lesson))
        verdict = "FAILED" if problems else "ok"
        print(
            f"{lesson.name}: {len(lesson.exercise_ids)} exercises {verdict}", *problems, sep="\n  "
        )
        failed |= bool(problems)
    return int(failed)


def train(options: argparse.Namespace) -> int:
    machine.prepare()
    warnings.formatwarning = lambda message, *_: f"jaxtutor: {message}\n"
    from jaxtutor.training import command

    try:
        return command.main(options)
    except ValueError as error:
        sys.exit(f"jaxtutor: {error}")
    except KeyboardInterrupt:
        return 130


def doctor(options: argparse.Namespace) -> int:
    from jaxtutor.doctor import main

    return main()


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _add_training_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", type=_path, metavar="FILE", help="a text file, or a folder of them"
    )
    command.add_argument("--encoding", help="of the text, if it is not UTF-8 and has no BOM")
    command.add_argument("--out", type=_path, metavar="DIR", help="default: ./FILE-run")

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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxtutor", description="Graded JAX lessons in JupyterLab.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser(
        "lab", help="set up a workspace and open it", epilog="Flags after -- go to JupyterLab."
    )
    command.add_argument("folder", nargs="?", type=_path, help=f"default: ./{_WORKSPACE}")
    command.set_defaults(run=lab)

    command = commands.add_parser("lessons", help="write the notebooks, never over existing ones")
    command.add_argument("folder", type=_path)
    command.add_argument("--solved", action="store_true", help="fill in the reference answers")
    command.set_defaults(run=lessons)

    command = commands.add_parser(
        "train", help="train a transformer on a text", epilog="Run it again to resume."
    )
    _add_training_flags(command)
    command.set_defaults(run=train)

    command = commands.add_parser("doctor", help="check the installation and its devices")
    command.set_defaults(run=doctor)

    command = commands.add_parser("verify", help="prove that the exercises' checks are sound")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all of them")
    command.add_argument("--update", action="store_true", help="first rebuild the notebooks")
    command.set_defaults(run=verify)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    split = args.index("--") if args[:1] == ["lab"] and "--" in args else len(args)
    options = _parser().parse_args(args[:split])
    options.jupyter_flags = args[split + 1 :]
    try:
        return options.run(options)
    except OSError as error:
        sys.exit(f"jaxtutor: {error}")
