"""A whole course: its lessons in order, and what its course.toml says about them."""

import dataclasses
import difflib
from collections.abc import Iterable
from pathlib import Path

from jaxtutor.course.lesson import BUILT_IN, Lesson, lessons_in
from jaxtutor.course.settings import FILE_NAME, CourseError, CourseSettings, read_settings

_DEFAULT_WEIGHT = 1


@dataclasses.dataclass(frozen=True)
class Course:
    """A folder of lessons, with the settings from its course.toml."""

    folder: Path
    settings: CourseSettings
    lessons: list[Lesson]

    def lesson(self, name: str) -> Lesson:
        """Returns the lesson with a name such as "01-arrays", or with a number such as "01"."""
        return _find_lesson(name, self.lessons)

    def pick(self, names: list[str]) -> list[Lesson]:
        """Returns the lessons with these names or numbers. An empty list gives every lesson."""
        if not names:
            return self.lessons
        return _without_repeats(self.lesson(name) for name in names)

    def lessons_with_exercise(self, exercise_id: str) -> list[Lesson]:
        """Returns the lessons that have an exercise with this id.

        There can be two, because a teacher's own exercise may share its id with a built-in one.

        Raises:
            LookupError: If no lesson has such an exercise.
        """
        lessons = [lesson for lesson in self.lessons if exercise_id in lesson.exercise_ids]
        if not lessons:
            raise self._unknown_exercise(exercise_id)
        return lessons

    def progress_keys(self) -> dict[Lesson, dict[str, str]]:
        """Returns the key that each exercise has in the progress file, by lesson and by id.

        The key is the exercise's id, or "lesson/id" if an earlier lesson has used that id.
        """
        keys: dict[Lesson, dict[str, str]] = {}
        used_ids: set[str] = set()
        for lesson in self.lessons:
            keys[lesson] = {
                exercise_id: _full_id(lesson, exercise_id)
                if exercise_id in used_ids
                else exercise_id
                for exercise_id in lesson.exercise_ids
            }
            used_ids.update(keys[lesson])
        return keys

    def find_progress_key(self, key: str) -> tuple[Lesson, str]:
        """Returns the lesson and the id of the exercise that has this key in the progress file.

        Raises:
            LookupError: If no exercise has that key.
        """
        for lesson, keys in self.progress_keys().items():
            for exercise_id, exercise_key in keys.items():
                if exercise_key == key:
                    return lesson, exercise_id
        raise self._unknown_exercise(key)

    def weights(self, lesson: Lesson) -> dict[str, float]:
        """Returns the points that each exercise of a lesson is worth, by the exercise's id.

        An exercise with no weight of its own has its lesson's weight, and the default is 1.
        """
        configured = self.settings.weights
        lesson_weight = configured.get(lesson.name, _DEFAULT_WEIGHT)
        weights = {}
        for exercise_id in lesson.exercise_ids:
            weight = configured.get(exercise_id, lesson_weight)
            weights[exercise_id] = configured.get(_full_id(lesson, exercise_id), weight)
        return weights

    def downloads(self, names: list[str]) -> list[str]:
        """Returns the Hugging Face models that the named lessons load.

        An empty list of names stands for every lesson.
        """
        lessons = self.pick(names)
        # A lesson from another course has its downloads listed in that course's settings.
        folders = dict.fromkeys([self.folder, *(lesson.folder.parent for lesson in lessons)])
        models = []
        for folder in folders:
            for model, loaded_by in read_settings(folder).downloads.items():
                if any(_is_called(lesson, name) for lesson in lessons for name in loaded_by):
                    models.append(model)
        return models

    def routes(self) -> dict[str, list[Lesson]]:
        """Returns the lessons of each route, by its title. A route is a path through the course."""
        return {title: self.pick(names) for title, names in self.settings.routes.items()}

    def _unknown_exercise(self, name: str) -> LookupError:
        known = dict.fromkeys(known for lesson in self.lessons for known in lesson.exercise_ids)
        nearest = ", ".join(difflib.get_close_matches(name, known, cutoff=0))
        return LookupError(f"There is no exercise {name!r}. The nearest names: {nearest}.")


def load_course(folder: Path) -> Course:
    """Reads the course in a folder. Raises CourseError if it has no lessons, or wrong settings."""
    if not folder.is_dir():
        raise CourseError(f"the course's folder, {folder}, does not exist. Give it with --course.")
    settings = read_settings(folder)
    lessons = lessons_in(folder)
    if settings.lessons:
        available = _without_repeats(lessons + lessons_in(BUILT_IN))
        lessons = _without_repeats(_find_lesson(name, available) for name in settings.lessons)
    if not lessons:
        raise CourseError(f"{folder} has no lessons. `jaxtutor new-lesson` starts one.")
    course = Course(folder, settings, lessons)
    if settings.weights:
        _check_names_of_weights(course)
    return course


def _check_names_of_weights(course: Course) -> None:
    """Raises CourseError if a weight belongs to no lesson and to no exercise."""
    valid_names = set()
    for lesson in course.lessons:
        valid_names.add(lesson.name)
        for exercise_id in lesson.exercise_ids:
            valid_names |= {exercise_id, _full_id(lesson, exercise_id)}
    for name in course.settings.weights:
        if name not in valid_names:
            path = course.folder / FILE_NAME
            raise CourseError(f"{path} weights {name}, which is not in the course.")


def _find_lesson(name: str, lessons: list[Lesson]) -> Lesson:
    """Returns the first lesson with exactly this name, or else the first with this number."""
    for lesson in lessons:
        if lesson.name == name:
            return lesson
    for lesson in lessons:
        if _is_called(lesson, name):
            return lesson
    known = ", ".join(lesson.name for lesson in lessons)
    raise CourseError(f"there is no lesson {name}. The lessons: {known}")


def _is_called(lesson: Lesson, name: str) -> bool:
    """Returns whether `name` is the lesson's name, or the start of that name up to a hyphen."""
    return lesson.name == name or lesson.name.startswith(f"{name}-")


def _full_id(lesson: Lesson, exercise_id: str) -> str:
    return f"{lesson.name}/{exercise_id}"


def _without_repeats(lessons: Iterable[Lesson]) -> list[Lesson]:
    return list(dict.fromkeys(lessons))
