import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import jaxtutor as jt
from jaxtutor.cli import main
from jaxtutor.course import catalog, loading, progress
from jaxtutor.course.authoring import notebook
from jaxtutor.course.lesson import BUILT_IN, lessons_in
from tests.support import NO_OPTIMISER, lacking

LESSONS = lessons_in(BUILT_IN)
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)


@each_lesson
def test_the_committed_notebook_is_fresh(lesson):
    assert lesson.notebook.read_text("utf-8") == notebook.build(lesson), "run `make notebooks`"
    cells = nbformat.read(lesson.notebook, 4).cells
    assert not any(cell.get("outputs") for cell in cells)


@each_lesson
def test_a_lesson_has_its_parts_and_the_map_agrees_with_it(lesson):
    source = lesson.source
    for part in ("jt.explain_errors()", "**Predict", "## What you can do now", "jt.progress()"):
        assert part in source
    names = {other.notebook.name for other in LESSONS}
    assert set(re.findall(r"\]\(([^)]+\.ipynb)", source)) <= names

    course_map = (BUILT_IN / "README.md").read_text("utf-8")
    (row,) = (line for line in course_map.splitlines() if f"/{lesson.notebook.name})" in line)
    *_, exercises, minutes, _ = (cell.strip() for cell in row.split("|"))
    assert int(exercises) == len(lesson.exercise_ids)
    assert re.search(rf"Allow\s+{minutes}\s+minutes", source)


@each_lesson
def test_errors_are_explained_before_jax_starts(lesson):
    # On a TPU, starting JAX is what fails in a second notebook.
    first_cell = lesson.source.partition("\n# %%\n")[2]
    before = first_cell.partition("jt.explain_errors()")[0]
    calls = set(re.findall(r"\b(?:jax|jnp|jt)\.[\w.]+(?=\()", before))
    assert "import jaxtutor" in before and calls <= {"jax.config.update"}


@pytest.mark.lessons
@each_lesson
def test_the_exercises_verify(lesson, capsys):
    assert main(["verify", lesson.name]) == 0, capsys.readouterr().out


@pytest.mark.parametrize(
    "old, new, complaint",
    [
        ("raise NotImplementedError", "return x", "starter is not reported"),
        ("x[i + 1 :]", "x[i:]", "the alternative fails"),
        ("x.at[i].add(row)", "x.at[i].set(row)", "'added, not replaced' passes"),
        ("x.at[i].add(row)", "x", "diagnosed as 'result dropped'"),
        ("x.at[i].add(row)", "x.at[i].set(row * 1.0005)", "under 10 tolerances"),
        ("hints=[", "hints=['one more', ", "three different hints"),
        ("explanation=", "explanation='' and ", "no explanation"),
        ("Update a row", "Change a row", "out of date"),
    ],
)
def test_verify_catches_an_unsound_exercise(workspace, monkeypatch, capsys, old, new, complaint):
    lesson = shutil.copytree(BUILT_IN / "01-arrays", workspace / "01-arrays")
    (lesson / "lesson.py").write_text('# %% exercise="set_row"\n')
    for path in lesson.glob("exercises/*.py"):
        if path.stem != "set_row":
            path.unlink()
    monkeypatch.setenv(catalog.VARIABLE, str(workspace))
    assert main(["verify", "--update"]) == 0

    path = lesson / "exercises" / "set_row.py"
    path.write_text(path.read_text().replace(old, new))
    loading.load.cache_clear()
    assert main(["verify"]) == 1
    assert complaint in capsys.readouterr().out


@pytest.fixture
def env():
    """A lesson runs with XLA's optimiser on, as it does for a learner."""
    return {name: value for name, value in os.environ.items() if name not in NO_OPTIMISER}


@pytest.mark.lessons
@each_lesson
def test_an_untouched_notebook_runs_offline_and_says_what_is_unanswered(lesson, workspace, env):
    env = {**env, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(workspace)}
    executed = NotebookClient(nbformat.read(lesson.notebook, 4), timeout=600).execute(env=env)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    texts = [output.get("data", {}).get("text/plain", "") for output in outputs]
    unanswered = [text.split()[1].rstrip(":") for text in texts if "not answered yet" in text]
    assert unanswered == lesson.exercise_ids


# These have an environment of their own, since one is large and the other needs an older JAX.
APART = {"10-onnx": "jax2onnx", "28-from-pytorch": "torch"}
SOLVED = [pytest.param(lesson, set(APART.values()), id=lesson.name) for lesson in LESSONS] + [
    pytest.param(
        lesson, set(), id=f"{lesson.name}-with-{APART[lesson.name]}", marks=pytest.mark.reference
    )
    for lesson in LESSONS
    if lesson.name in APART
]


@pytest.mark.lessons
@pytest.mark.parametrize("lesson, optional", SOLVED)
def test_the_solved_notebook_passes_every_exercise_under_nbval(
    lesson, optional, workspace, env, request
):
    # Without its model or its libraries, a lesson would politely skip what it asserts.
    if "load_pretrained" in lesson.source and os.environ.get("CI"):
        request.getfixturevalue("gpt2")
    calls = re.findall(r"jt\.installed\((.*?)\)", lesson.source)
    libraries = set(re.findall(r"\w+", " ".join(calls))) - optional
    if not jt.installed(*libraries):
        lacking(f"this lesson compares with {', '.join(sorted(libraries))}")
    (workspace / lesson.notebook.name).write_text(notebook.build(lesson, solved=True), "utf-8")
    command = ["-m", "pytest", "--nbval-lax", "--nbval-current-env", lesson.notebook.name]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout
    passed = {name for name, entry in progress.read(workspace).items() if entry["passed"]}
    assert passed == set(lesson.exercise_ids)


def test_writing_the_lessons_again_keeps_a_learners_work(workspace, capsys):
    main(["lessons", "my course"])
    tour, arrays, *_ = sorted((workspace / "my course").glob("*.ipynb"))
    tour.write_text("my work")
    arrays.unlink()
    main(["lessons", "my course", "--solved"])
    assert tour.read_text() == "my work" and arrays.exists()
    assert f"kept  my course{os.sep}00-tour.ipynb" in capsys.readouterr().out


def test_a_file_in_place_of_the_folder_is_a_plain_error(workspace):
    (workspace / "taken").touch()
    with pytest.raises(SystemExit, match="taken"):
        main(["lessons", "taken"])
