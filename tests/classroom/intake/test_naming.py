import os

import pytest

from tests.classroom.intake.support import rows_for_zip, ungraded_rows
from tests.classroom.support import ONE_RIGHT, ipynb, write_files, zipped


def summarise(found):
    return [(row.name, row.id, row.is_late, row.status) for row in found]


def test_a_canvas_download(course, workspace):
    found = rows_for_zip(
        workspace,
        {
            "de_la_cruzjosé_11_900_hw.ipynb": ONE_RIGHT,
            "de_la_cruzjosé_LATE_11_1000_hw-1.ipynb": ONE_RIGHT,
            "LATE_anon_12_901_01_02_sums.ipynb": ONE_RIGHT,
            "lee_13_902_hw.pdf": "%PDF",
            "lee_14_903_work.zip": zipped({"a/hw (1).ipynb": ONE_RIGHT, "a/notes.txt": ""}),
            "ng_15_text.html": "<p>sorry",
            "__MACOSX/._ng_15_904_hw.ipynb": "\0",
            ".ipynb_checkpoints/ng_15_904_hw-checkpoint.ipynb": ONE_RIGHT,
        },
    )
    assert summarise(found) == [
        ("anon_12", "12", True, "pending"),
        ("de_la_cruzjosé", "11", True, "pending"),
        ("de_la_cruzjosé", "11", False, "superseded"),
        ("lee", "13", False, "no notebook"),
        ("lee", "14", False, "pending"),
        ("ng", "15", False, "no notebook"),
    ]


@pytest.mark.parametrize("joint", ["/", "_/", "_"])
@pytest.mark.parametrize("wrapper", ["", "Homework 1/"])
def test_a_moodle_download(course, workspace, joint, wrapper):
    people = ["Zoë O'Neil_7", "Li_Wei_8"]
    found = rows_for_zip(
        workspace,
        {f"{wrapper}{person}_assignsubmission_file{joint}hw.ipynb": ONE_RIGHT for person in people},
    )
    assert summarise(found) == [
        ("Li_Wei", "8", False, "pending"),
        ("Zoë O'Neil", "7", False, "pending"),
    ]


@pytest.mark.parametrize("wrapper", ["", "all/week 1/"])
def test_a_plain_folder_names_students_by_file_or_subfolder(course, workspace, wrapper):
    files = {
        "ada.ipynb": ONE_RIGHT,
        "bo/new.ipynb": ONE_RIGHT,
        "bo/old.ipynb": ONE_RIGHT,
        "cy.py": "",
        "README.md": "",
    }
    files |= {
        "bo/signs.ipynb": ipynb("def negate(x): ..."),
        "di.zip": zipped({"hw.ipynb": ONE_RIGHT}),
    }
    write_files(workspace / "in" / wrapper, files)
    os.utime(workspace / "in" / wrapper / "bo/old.ipynb", (0, 0))
    found = ungraded_rows(workspace / "in", "01")
    assert {row.path.removeprefix(wrapper): (row.name, row.status) for row in found} == {
        "ada.ipynb": ("ada", "pending"),
        "bo/new.ipynb": ("bo", "pending"),
        "bo/old.ipynb": ("bo", "superseded"),
        "bo/signs.ipynb": ("bo", "other lesson"),
        "cy.py": ("cy", "no notebook"),
        "di.zip/hw.ipynb": ("di", "pending"),
    }
