"""The `jaxtutor` command. Heavy imports wait for the subcommand that needs them."""

import argparse
import contextlib
import io
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxtutor import flags, machine
from jaxtutor.course import catalog
from jaxtutor.course.progress import DEFAULT_WORKSPACE, WORKSPACE_VARIABLE, find_workspace
from jaxtutor.course.progress import FILE_NAME as PROGRESS_FILE
from jaxtutor.course.settings import FILE_NAME as COURSE_FILE
from jaxtutor.course.settings import CourseError


def _write_lessons(folder: Path, solved: bool = False) -> list[Path]:
    from jaxtutor.course.workspace import write_lessons

    written = write_lessons(folder, solved)
    for path, is_new in written.items():
        print(f"wrote {path}" if is_new else f"kept  {path} (it was already there)", flush=True)
    return list(written)


def lab(options: argparse.Namespace) -> int:
    folder = options.folder or Path("." if Path(PROGRESS_FILE).exists() else DEFAULT_WORKSPACE)
    tour, *_ = _write_lessons(folder)
    settings = {
        "--ServerApp.root_dir": str(folder.resolve()),
        "--LabApp.default_url": f"/lab/tree/{tour.name}",
    }
    given = {flag.partition("=")[0] for flag in options.jupyter_flags}
    ours = [f"{name}={value}" for name, value in settings.items() if name not in given]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as is usual in a container
    if is_root and not given & {"--allow-root", "--ServerApp.allow_root"}:
        ours.append("--allow-root")
    command = [sys.executable, "-m", "jupyterlab", *ours, *options.jupyter_flags]
    # The second makes this environment's kernel win over one that the user installed elsewhere.
    os.environ.update({WORKSPACE_VARIABLE: str(folder.resolve()), "JUPYTER_PREFER_ENV_PATH": "1"})
    machine.prepare()
    if os.name != "nt":  # on Windows, exec would hand the prompt back while the server runs
        os.execv(sys.executable, command)
    return subprocess.call(command)


def lessons(options: argparse.Namespace) -> int:
    _write_lessons(options.folder, options.solved)
    return 0


def progress(options: argparse.Namespace) -> int:
    from jaxtutor.course.summary import summary

    places = [options.folder] if options.folder else [find_workspace(), Path(DEFAULT_WORKSPACE)]
    for folder in places:
        if (folder / PROGRESS_FILE).exists():
            print(summary(folder))
            return 0
    raise FileNotFoundError(f"{places[0]} is not a workspace: it has no {PROGRESS_FILE}.")


def download(options: argparse.Namespace) -> int:
    from jaxtutor.models.pretrained import fetch

    models = catalog.current().downloads(options.lessons)
    for name in models:
        files = fetch(name)
        print(f"{name}: {sum(it.stat().st_size for it in files) / 1e6:.0f} MB in {files[0].parent}")
    print(
        "These lessons now run without a network." if models else "These lessons download nothing."
    )
    return 0


def verify(options: argparse.Namespace) -> int:
    from jaxtutor.course.verify import lesson_problems

    course, failed = catalog.current(), False
    if not options.lessons:
        course.routes()  # refuses a route through a lesson that is not there
    for lesson in course.pick(options.lessons):
        problems = list(lesson_problems(lesson, options.seed, options.update))
        count, verdict = len(lesson.exercise_ids), "FAILED" if problems else "ok"
        print(
            f"{lesson.name}: {count} exercise{'s' * (count != 1)} {verdict}", *problems, sep="\n  "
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


def doctor(options: argparse.Namespace) -> int:
    from jaxtutor.doctor import main

    return main()


@contextlib.contextmanager
def _with_variable(name: str, value: str) -> Iterator[None]:
    old, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if old is None:
            del os.environ[name]
        else:
            os.environ[name] = old


def grade(options: argparse.Namespace) -> int:
    from jaxtutor.classroom.runner import processes

    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        processes.get_ready(1)  # it imports JAX while this process does
        # So that this process does the workers' arithmetic, and compiles what they can use.
        with _with_variable("JAX_PLATFORMS", "cpu"), _with_variable("JAX_NUM_CPU_DEVICES", "1"):
            from jaxtutor.classroom import command

            return command.main(options)
    finally:
        signal.signal(signal.SIGTERM, handler)


def export(options: argparse.Namespace) -> int:
    from jaxtutor.classroom.exports import gradescope, handout, nbgrader
    from jaxtutor.course.verify import require_sound

    course = catalog.current()
    picked = course.pick(options.lesson)
    if handouts := [it for it in picked if it.is_handout]:
        raise CourseError(f"{handouts[0].folder} is a learner's copy. Export from your own.")
    if options.seed and options.format != "gradescope":
        raise CourseError("only a Gradescope autograder can take a --seed.")
    require_sound(picked, options.seed)
    if options.format == "gradescope":
        notes = gradescope.write(options.out, course, picked, options.seed)
    else:
        write = handout.write if options.format == "handout" else nbgrader.write
        notes = write(options.out, course, picked)
    print(*notes, sep="\n")
    return 0


def new_lesson(options: argparse.Namespace) -> int:
    from jaxtutor.course.scaffold import scaffold

    print(*scaffold(getattr(options, "course", Path()) / options.name), sep="\n")
    return 0


def _allow_any_character() -> None:
    """Windows gives a pipe or a file a code page, which has no ✓ and lacks many people's names."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            is_chosen = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="replace")


def main(argv: Sequence[str] | None = None) -> int:
    _allow_any_character()
    args = list(sys.argv[1:] if argv is None else argv)
    split = args.index("--") if "lab" in args[:3] and "--" in args else len(args)
    options = flags.parser().parse_args(args[:split])
    options.jupyter_flags = args[split + 1 :]
    if "course" in options or Path(COURSE_FILE).is_file():
        os.environ[catalog.VARIABLE] = str(getattr(options, "course", Path()).resolve())
    commands = [lab, lessons, progress, download, doctor, train, grade, export, new_lesson, verify]
    run = {it.__name__.replace("_", "-"): it for it in commands}[options.command]
    try:
        return run(options)
    except (OSError, CourseError) as error:
        sys.exit(f"jaxtutor: {error}")
    except KeyboardInterrupt:
        return 130
