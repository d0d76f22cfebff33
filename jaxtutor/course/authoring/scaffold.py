"""Starts a lesson that already verifies, for its author to change."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxtutor.course import catalog
from jaxtutor.course.authoring import notebook
from jaxtutor.course.settings import FILE_NAME, CourseError, Settings, read_settings, write_settings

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
    """Yields what it wrote, and what to do next."""
    course, lesson = folder.parent, catalog.Lesson(folder.resolve())
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", folder.name):
        raise CourseError(f"name the lesson with letters, digits and hyphens, not {folder.name!r}.")
    if folder.exists():
        raise CourseError(f"{folder} is already there.")
    words = re.findall("[a-z0-9]+", folder.name.lower())
    name, topic = "_".join(["centre", *words]), " ".join(words[words[0].isdigit() :]) or words[0]
    listed = read_settings(course).lessons

    lesson.file(name).parent.mkdir(parents=True)
    if not (course / FILE_NAME).exists():
        write_settings(course, Settings(course.resolve().name))
        yield f"wrote {course / FILE_NAME}"
    for file, template in {"lesson.py": _LESSON, f"exercises/{name}.py": _EXERCISE}.items():
        text = template.replace("EXERCISE", name).replace("TITLE", topic.capitalize())
        (folder / file).write_bytes(text.encode())
        yield f"wrote {folder / file}"
    lesson.notebook.write_bytes(notebook.build(lesson).encode())
    yield f"wrote {folder / lesson.notebook.name}"
    if listed:
        yield f"Add it to `lessons` in {course / FILE_NAME}."
    yield f"After each change, run: jaxtutor verify --update {catalog.course_flag(course)}"
