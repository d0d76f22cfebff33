"""`jaxtutor export` writes a course as a handout, or for Gradescope or nbgrader."""

import argparse

from jaxtutor.cli.arguments import Commands, add_lesson_flag, add_seed_flag, path_argument
from jaxtutor.course import catalog
from jaxtutor.course.settings import CourseError


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "export", help="write a learner's copy of the course, or one for another grader"
    )
    command.add_argument(
        "format",
        choices=["handout", "gradescope", "nbgrader"],
        help="a copy with no solutions, an autograder, or an assignment for each lesson",
    )
    command.add_argument(
        "--out",
        type=path_argument,
        required=True,
        metavar="PATH",
        help="a folder, or for Gradescope a zip",
    )
    add_lesson_flag(command)
    add_seed_flag(command)
    return command


def run(options: argparse.Namespace) -> int:
    """Verifies the lessons, and then exports them."""
    from jaxtutor.classroom.exports import gradescope, handout, nbgrader
    from jaxtutor.course.authoring.verify import require_sound

    course = catalog.current()
    lessons = course.pick(options.lesson)
    for lesson in lessons:
        if lesson.is_handout:
            raise CourseError(f"{lesson.folder} is a learner's copy. Export from your own.")
    if options.seed and options.format != "gradescope":
        raise CourseError("only a Gradescope autograder can take a --seed.")
    require_sound(lessons, options.seed)

    if options.format == "gradescope":
        notes = gradescope.write(options.out, course, lessons, options.seed)
    elif options.format == "handout":
        notes = handout.write(options.out, course, lessons)
    else:
        notes = nbgrader.write(options.out, course, lessons)
    print(*notes, sep="\n")
    return 0
