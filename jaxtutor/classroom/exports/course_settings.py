"""Makes the settings in `course.toml` for an export, which may hold only some of the lessons."""

import dataclasses

from jaxtutor.course import materials
from jaxtutor.course.course import Course
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.settings import CourseSettings


def settings_for_export(course: Course, lessons: list[Lesson]) -> CourseSettings:
    """Returns a course's settings, changed to fit a folder that holds a copy of these lessons."""
    return dataclasses.replace(
        course.settings,
        lessons=[lesson.name for lesson in lessons],
        files=_named_files(course, lessons),
        weights=_weights(course, lessons),
        routes=_complete_routes(course, lessons),
        downloads=_downloads(course, lessons),
    )


def _named_files(course: Course, lessons: list[Lesson]) -> list[str]:
    """Returns the files that course.toml must list. Those in `data/` are handed out anyway."""
    files = list(materials.of_course(course))
    for lesson in lessons:
        for name in materials.of_lesson(course, lesson):
            if not name.startswith("data/"):
                files.append(f"{lesson.name}/{name}")
    return files


def _weights(course: Course, lessons: list[Lesson]) -> dict[str, float]:
    """Returns the weight of each exercise that does not have the default weight of 1."""
    all_ids = [name for lesson in lessons for name in lesson.exercise_ids]
    weights = {}
    for lesson in lessons:
        for name, weight in course.weights(lesson).items():
            is_ambiguous = all_ids.count(name) > 1
            key = f"{lesson.name}/{name}" if is_ambiguous else name
            if weight != 1:
                weights[key] = weight
    return weights


def _complete_routes(course: Course, lessons: list[Lesson]) -> dict[str, list[str]]:
    """Returns the routes through the course whose lessons are all in the export."""
    routes = {}
    for title, route in course.routes().items():
        if set(route) <= set(lessons):
            routes[title] = [lesson.name for lesson in route]
    return routes


def _downloads(course: Course, lessons: list[Lesson]) -> dict[str, list[str]]:
    """Returns, for each pretrained model, the names of the exported lessons that load it."""
    downloads: dict[str, list[str]] = {}
    for lesson in lessons:
        for model in course.downloads([lesson.name]):
            downloads.setdefault(model, []).append(lesson.name)
    return downloads
