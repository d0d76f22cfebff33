"""`jaxtutor verify` proves that a course's checks pass right answers and fail wrong ones."""

import argparse

from jaxtutor.cli.arguments import Commands, add_seed_flag
from jaxtutor.course import catalog
from jaxtutor.system.plurals import counted


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser("verify", help="prove that the exercises' checks are sound")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all of them")
    command.add_argument("--update", action="store_true", help="first rebuild the notebooks")
    add_seed_flag(command)
    return command


def run(options: argparse.Namespace) -> int:
    """Prints the problems of each lesson. The exit status is 1 if there are any."""
    from jaxtutor.course.authoring.verify import lesson_problems

    course = catalog.current()
    if not options.lessons:
        course.routes()  # raises an error if a route names a lesson that does not exist
    has_failed = False
    for lesson in course.pick(options.lessons):
        problems = list(lesson_problems(lesson, options.seed, options.update))
        exercises = counted(len(lesson.exercise_ids), "exercise")
        verdict = "FAILED" if problems else "ok"
        print(f"{lesson.name}: {exercises} {verdict}", *problems, sep="\n  ")
        has_failed = has_failed or bool(problems)
    return 1 if has_failed else 0
