"""A course of two short lessons, for the tests of the course panel. Its texts look like markup."""

from unittest import mock

from jaxtutor.course import catalog
from jaxtutor.course.authoring import notebook
from jaxtutor.course.lesson import lessons_in
from jaxtutor.course.workspace import write_lessons

SETTINGS = """
title = "<i>Sums</i>"
version = "{version}"
[routes]
"<u>Only the second</u>" = ["02"]
"""

EXERCISE = '''"""<b>Times</b> {factor}.

Return `x` times {factor}.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(hints=["<img src=x> Think.", "Use `*`.", "The factor is {factor}."])


@exercise.starter
def {name}(x):
    raise NotImplementedError


@exercise.reference
def reference(x):
    return {factor} * x


@exercise.mistake("adds", "That <em>adds</em> {factor}.")
def adds(x):
    return x + {factor}


@exercise.cases
def cases(rng):
    yield "three numbers", (jnp.array([1.0, 5.0, 7.0]),)
'''


def write_lesson(course, name, title, **factors):
    """Each exercise stands under more prose than a window can show."""
    (course / name / "exercises").mkdir(parents=True)
    cells = [f"# %% [markdown]\n# # {title}", "# %%\nimport jaxtutor as jt"]
    for exercise, factor in factors.items():
        source = EXERCISE.format(name=exercise, factor=factor)
        (course / name / "exercises" / f"{exercise}.py").write_text(source)
        cells += ["# %% [markdown]\n" + "# Prose.\n#\n" * 50, f'# %% exercise="{exercise}"']
    (course / name / "lesson.py").write_text("\n\n".join(cells) + "\n")


def release(course, version):
    (course / "course.toml").write_text(SETTINGS.format(version=version))
    for lesson in lessons_in(course):
        lesson.notebook.write_text(notebook.build(lesson))


def write_course(course):
    write_lesson(course, "01-first", "<s>First</s>", double=2, triple=3, tenfold=10)
    write_lesson(course, "02-second", "Second", negate=-1)
    release(course, "1")
    return course


def write_workspace(folder, course):
    with mock.patch.dict("os.environ", {catalog.VARIABLE: str(course)}):
        write_lessons(folder)
    return folder
