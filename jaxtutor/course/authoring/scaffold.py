"""Writes a new lesson that already passes `jaxtutor verify`, for its author to change."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxtutor.course.authoring import notebook
from jaxtutor.course.catalog import course_flag
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.settings import (
    FILE_NAME,
    CourseError,
    CourseSettings,
    read_settings,
    write_settings,
)

# In both templates, TITLE and EXERCISE are replaced with the lesson's title and the exercise's id.
_LESSON = '''\
# %% [markdown]
"""
# TITLE

**Open with a question that your learners want answered.** Allow 10 minutes.
"""

# %%
import jax.numpy as jnp

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. One idea at a time

**Predict:** what shape is the mean of each row?
"""

# %%
table = jnp.arange(6.0).reshape(2, 3)
table.mean(axis=1)

# %% exercise="EXERCISE"

# %%
if jt.passed("EXERCISE"):
    print(EXERCISE(table))

# %% [markdown]
"""
## What you can do now

- Centre each row of a table.
"""

# %%
jt.progress()
'''

_EXERCISE = '''\
"""Centre the rows.

Return `x` with each row's own mean taken away from that row.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Each row needs a mean of its own.",
        "Take the mean along `axis=1`.",
        "`keepdims=True` lets the means broadcast back over their rows.",
    ],
    explanation="The means have shape `(rows, 1)`, so each is taken from its own row.",
)


@exercise.starter
def EXERCISE(x):
    raise NotImplementedError


@exercise.reference
def reference(x):
    return x - x.mean(axis=1, keepdims=True)


@exercise.alternative
def transposed(x):
    return (x.T - jnp.mean(x.T, axis=0)).T


@exercise.mistake("one mean for all", "You take away the mean of the whole table.")
def whole_table(x):
    return x - x.mean()


@exercise.mistake("wrong axis", "Your columns have a mean of 0, when your rows should.")
def columns(x):
    return x - x.mean(axis=0)


@exercise.cases
def cases(rng):
    yield "a table of shape (3, 5)", (rng.normal(size=(3, 5)),)


@exercise.hidden_cases
def hidden_cases(rng):
    yield "a square table", (rng.normal(size=(4, 4)),)
'''


def scaffold(folder: Path) -> Iterator[str]:
    """Writes a new lesson with one exercise. It also writes a course.toml if there is none.

    Args:
        folder: The new lesson's folder, inside the course's folder.

    Yields:
        A line for each file that it writes, and then lines that say what to do next.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", folder.name):
        raise CourseError(f"name the lesson with letters, digits and hyphens, not {folder.name!r}.")
    if folder.exists():
        raise CourseError(f"{folder} is already there.")
    course_folder = folder.parent
    settings_file = course_folder / FILE_NAME
    course_lists_its_lessons = bool(read_settings(course_folder).lessons)
    lesson = Lesson(folder.resolve())
    words = re.findall("[a-z0-9]+", folder.name.lower())
    exercise_id = "_".join(["centre", *words])

    lesson.file(exercise_id).parent.mkdir(parents=True)
    if not settings_file.exists():
        write_settings(course_folder, CourseSettings(title=course_folder.resolve().name))
        yield f"wrote {settings_file}"
    templates = {"lesson.py": _LESSON, f"exercises/{exercise_id}.py": _EXERCISE}
    for file_name, template in templates.items():
        text = template.replace("EXERCISE", exercise_id).replace("TITLE", _title_from(words))
        (folder / file_name).write_bytes(text.encode())
        yield f"wrote {folder / file_name}"
    lesson.notebook.write_bytes(notebook.build(lesson).encode())
    yield f"wrote {folder / lesson.notebook.name}"

    if course_lists_its_lessons:
        yield f"Add it to `lessons` in {settings_file}."
    yield f"After each change, run: jaxtutor verify --update {course_flag(course_folder)}"


def _title_from(words: list[str]) -> str:
    """Returns a title for the words of a lesson's name. It leaves out the number at the start."""
    if len(words) > 1 and words[0].isdigit():
        words = words[1:]
    return " ".join(words).capitalize()
