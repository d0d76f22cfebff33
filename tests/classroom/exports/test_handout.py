"""Tests that a handout works for a learner, and holds no solution or hidden check."""

import json
import os
import shutil

import pytest

import jaxtutor as jt
from jaxtutor.classroom.exports import handout_exercises
from jaxtutor.cli import main
from jaxtutor.course import catalog
from tests.classroom.support import TRIPLE, edit, grade, ipynb, own_copy, write_files


def text_of(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return "".join(path.read_text("utf-8") for path in files)


def export(course, *flags):
    main(["verify", "--update", "--course", str(course)])
    main(["export", "handout", "--out", "copy", "--course", str(course), *flags])


def test_a_handout_names_mistakes_and_holds_no_solution_or_hidden_check(course, workspace, capsys):
    main(["export", "handout", "--out", "copy", "--lesson", "01"])
    files = [path for path in (workspace / "copy").rglob("*") if path.is_file()]
    text = "".join(path.read_text("utf-8") for path in files)
    assert "three numbers" in text and "negate" not in text
    for secret in ("12345", "Secret words", "secret numbers", "x + 2"):
        assert secret not in text

    main(["lessons", ".", "--course", "copy"])
    os.environ[catalog.VARIABLE] = ""  # the workspace remembers its course
    result = jt.check("double", lambda x: 2 * x)
    assert result.passed and "More checks, which are hidden" in result.message
    assert jt.check("double", lambda x: x + 2).mistake == "adds"
    assert "no worked solution" in jt.solution("double")
    with pytest.raises(SystemExit, match="no solutions"):
        main(["lessons", "solved", "--solved", "--course", "copy"])

    write_files(workspace, {"ada.ipynb": ipynb("double = lambda x: 2 * abs(x)", TRIPLE)})
    assert grade("ada.ipynb", workspace / "out", "--course", "copy")["ada"]["score"] == "2"
    assert "no hidden checks were run" in capsys.readouterr().out
    assert grade("ada.ipynb", workspace / "out", "--course", course)["ada"]["score"] == "1"
    assert "hidden" not in capsys.readouterr().out


def test_a_handout_is_refused_if_its_cases_need_the_solution(course, workspace):
    path = shutil.copytree(course, workspace / "mine") / "01-sums/exercises/double.py"
    path.write_text(
        path.read_text().replace(
            "(rng.uniform(1, 9, size=3),)", "(reference(rng.uniform(1, 9, size=3)),)"
        )
    )
    with pytest.raises(SystemExit, match="can't be handed out"):
        main(["export", "handout", "--out", "copy", "--course", "mine"])
    assert not (workspace / "copy").exists()


@pytest.mark.lessons
def test_every_built_in_exercise_can_be_handed_out():
    for lesson in catalog.current().lessons:
        for name in lesson.exercise_ids:
            code = handout_exercises.visible_code(lesson.file(name))
            source = code.source()
            assert len(code.rule_indices) == len(lesson.exercise(name).rules), name
            assert "exercise.starter" in source and "exercise.reference" not in source, name


def test_an_export_overwrites_nothing(course, workspace):
    write_files(workspace, {"copy/mine.txt": "work"})
    with pytest.raises(SystemExit, match="already there"):
        main(["export", "handout", "--out", "copy"])


def test_a_handout_has_a_fresh_notebook_and_none_that_its_author_saved(course, workspace):
    lesson = shutil.copytree(course, workspace / "mine") / "02-signs"
    write_files(lesson, dict.fromkeys(["02-signs.ipynb", "solved.ipynb"], ipynb("negate = 54321")))
    export("mine", "--lesson", "02")
    (notebook,) = workspace.glob("copy/*/*.ipynb")
    assert notebook.read_text("utf-8") == (course / "02-signs/02-signs.ipynb").read_text("utf-8")
    for command in (["verify"], ["export", "gradescope", "--out", "a.zip"]):
        with pytest.raises(SystemExit, match="learner's copy"):
            main([*command, "--course", "copy"])


HIDDEN = "lambda answer: answer(777.0) == 1554"


@pytest.mark.parametrize(
    "code",
    [
        '@exercise.rule(complaint="No.", hidden=True)\n'
        "def r(answer):\n    return answer(777.0) == 1554",
        f'SECRET = 1 > 0\nexercise.rule("No.", hidden=SECRET)({HIDDEN})',
        f'exercise.rule("No.", **{{"hidden": True}})({HIDDEN})',
        f'ex = exercise\nex.rule("No.", hidden=True)({HIDDEN})',
        f'def secret(test):\n    exercise.rule("No.", hidden=True)(test)\nsecret({HIDDEN})',
        f'add = exercise.rule("No.", hidden=True)\ntest = {HIDDEN}\nadd(test)',
        "for x, hide in [(1.0, False), (777.0, True)]:\n"
        '    exercise.rule("No.", hidden=hide)(lambda f, x=x: f(x) == 2 * x)',
        'def more(rng):\n    yield "more", (777.0,)\nexercise.make_hidden_cases = more',
        'exercise.explanation = "It gives 777."',
        # Only the hidden case, which is negative, catches this mistake.
        'exercise.mistake("sign lost", "Try -777.")(lambda x: 2 * abs(x))',
        'exercise.mistake("halves", "On secret numbers, 777 shows it.")(lambda x: x / 2)',
    ],
)
def test_what_is_hidden_stays_out_however_it_is_written(course, workspace, code):
    export(own_copy(course, workspace / "mine", f"\n{code}\n"), "--lesson", "01")
    files = workspace / "copy/01-sums/exercises"
    record = json.loads((files / "double.json").read_text())
    words = [mistake["why"] for mistake in record["mistakes"]]
    assert "777" not in (files / "double.py").read_text() + str(words)
    assert "That squares it." in words


def test_a_hidden_case_in_a_table_that_visible_ones_share_is_refused(course, workspace):
    path = own_copy(course, workspace / "mine") / "01-sums/exercises/double.py"
    edit(path, "@exercise.cases", 'LABELS = ["three numbers", "secret numbers"]\n@exercise.cases')
    edit(path, 'yield "three numbers"', "yield LABELS[0]")
    with pytest.raises(SystemExit, match="'secret numbers' stands in code"):
        export("mine")


def test_a_handout_takes_data_and_named_files_and_lists_the_rest(course, workspace, capsys):
    mine = own_copy(course, workspace / "mine")
    taken = {"01-sums/data/k.txt": "2", "01-sums/tools.py": "three = 3", "syllabus.md": ""}
    left = {
        "01-sums/solutions.py": "54321",
        "01-sums/exercises/old.txt": "54321",
        "marks.csv": "54321",
    }
    write_files(mine, taken | left | {"course.toml": 'files = ["01-sums/t*.py", "syllabus.md"]'})
    export(mine)
    printed = capsys.readouterr().out.splitlines()
    assert {f"took {name}" for name in taken} | {f"left {name}" for name in left} <= set(printed)
    assert "54321" not in text_of(workspace / "copy")

    write_files(workspace, {"ws/syllabus.md": "my notes"})
    main(["lessons", "ws", "--course", "copy"])
    names = "data/k.txt", "tools.py", "syllabus.md"
    assert [(workspace / "ws" / name).read_text() for name in names] == [
        "2",
        "three = 3",
        "my notes",
    ]
    cells = (
        "double = lambda x: int(open('data/k.txt').read()) * x",
        "from tools import three",
        "triple = lambda x: three * x",
    )
    write_files(workspace, {"ada.ipynb": ipynb(*cells)})
    assert grade("ada.ipynb", workspace / "out", "--course", mine)["ada"]["score"] == "2"


@pytest.mark.parametrize(
    "files, words",
    [
        ({"course.toml": 'files = ["01-sums"]'}, "may hold its solutions"),
        ({"course.toml": 'files = ["../x"]'}, "not inside"),
        ({"course.toml": 'files = ["nothing.txt"]'}, "there is none"),
        ({"01-sums/data/a.csv": "1", "02-signs/data/a.csv": "2"}, "Rename one"),
        ({"01-sums/01-sums.ipynb": "{}"}, "out of date"),
    ],
)
def test_files_that_cannot_be_handed_out_are_refused(course, workspace, files, words):
    write_files(own_copy(course, workspace / "mine"), files)
    with pytest.raises(SystemExit, match=words):
        main(["export", "handout", "--out", "copy", "--course", "mine"])


@pytest.mark.parametrize("kind", ["handout", "gradescope", "nbgrader"])
def test_no_export_takes_a_course_that_fails_verify(course, workspace, kind):
    own_copy(
        course, workspace / "mine", '\nexercise.mistake("none", "It is right.")(lambda x: 2 * x)'
    )
    with pytest.raises(SystemExit, match="(?s)fails `jaxtutor verify`.*'none' passes"):
        main(["export", kind, "--out", "copy", "--course", "mine"])
    assert not (workspace / "copy").exists()


def test_a_hidden_input_that_is_set_beside_a_visible_one_is_refused(course, workspace):
    path = own_copy(course, workspace / "mine") / "01-sums/exercises/double.py"
    edit(path, "@exercise.cases", "LOW, SECRET = 1, 777\n@exercise.cases")
    edit(path, "(rng.uniform(1,", "(rng.uniform(LOW,")
    edit(path, "-rng.uniform(1, 9", "-rng.uniform(1, SECRET")
    with pytest.raises(SystemExit, match="only hidden checks use SECRET"):
        export("mine")
