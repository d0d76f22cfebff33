import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.compilerop import CachingCompiler

from jaxtutor.classroom.intake.notebooks import read_notebook
from jaxtutor.classroom.runner.notebook_statements import fingerprints
from jaxtutor.classroom.runner.pipe_messages import WorkerJob
from jaxtutor.classroom.runner.worker.execution_plan import ExecutionPlan
from jaxtutor.classroom.source_analysis.shareable_code import ShareableCode
from jaxtutor.course import catalog, loading
from jaxtutor.course.authoring import demonstrations, notebook
from jaxtutor.course.loading import Role
from tests.classroom.support import read_grades, write_files

LESSONS = catalog.lessons_in(catalog.BUILT_IN)


class Compiler:
    """All that a plan needs of a shell, where every cell is valid Python."""

    compile = CachingCompiler()


@pytest.mark.lessons
@pytest.mark.parametrize("is_known", [True, False], ids=["this version", "an unknown version"])
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_of_its_demonstrations_a_solved_lesson_runs_only_definitions_and_settings(lesson, is_known):
    cells = read_notebook(notebook.build(lesson, solved=True).encode()).cells
    known = fingerprints(demonstrations.known_code(lesson)) if is_known else frozenset()
    job = WorkerJob(
        *[Path()] * 3, [], True, cells, lesson.exercise_ids,
        lesson_fingerprints=known, is_other_version=not is_known,
    )  # fmt: skip
    steps = ExecutionPlan(job, Compiler()).statements
    assert all(any(step.may_check(name) for step in steps) for name in lesson.exercise_ids)
    for step in steps:
        is_definition = isinstance(
            step.analysis.node, ast.FunctionDef | ast.Import | ast.ImportFrom
        )
        if cells[step.cell_number - 1].is_from_lesson and not is_definition:
            is_setting = "jax.config.update(" in step.source or ".seed(" in step.source
            # In lesson 11, calling one answer moves a counter that the next answer reads.
            assert is_setting or lesson.name == "11-autodiff", step.location


@pytest.mark.lessons
@pytest.mark.parametrize("number", ["03", "10", "12", "22", "26"])  # each has something unusual
def test_a_solved_lesson_gets_full_marks_on_other_inputs_and_a_blank_one_none(number, workspace):
    lesson = catalog.current().lesson(number)
    files = {"ada.ipynb": notebook.build(lesson, solved=True), "bo.ipynb": notebook.build(lesson)}
    write_files(workspace / "in", files)
    command = [
        sys.executable,
        "-m",
        "jaxtutor",
        "grade",
        "in",
        "--out",
        "out",
        "--seed",
        "5",
        "--json",
    ]
    ada, bo = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert ada["score"] == len(lesson.exercise_ids), ada
    assert {mark["state"] for mark in bo["exercises"]} == {"unanswered"}, bo
    assert [row["note"] for row in read_grades(workspace / "out")] == ["", ""]


@pytest.mark.lessons
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_every_check_can_go_to_a_worker_without_a_solution(lesson):
    for name in lesson.exercise_ids:
        file = loading.load(lesson.file(name))
        selection = ShareableCode(file, allow_hidden_cases=True)
        for role in (Role.OBSERVE, Role.CASES):
            selection.add_role(role)
        selection.add_visible_rules()
        selection.add_signs()
        assert len(selection.rule_indices) == len(file.exercise.rules), name
        assert "exercise.reference" not in selection.source(), name
