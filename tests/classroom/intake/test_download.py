import os
import tempfile
import zipfile
from pathlib import Path

import pytest

from jaxtutor.classroom import limits
from jaxtutor.classroom.gradebook import table
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.download import read_download
from jaxtutor.cli import main
from jaxtutor.course import catalog
from tests.classroom.support import DOUBLE, ipynb, write_files, zipped

HW = ipynb(DOUBLE)


def find(path, *lessons, scheme=None):
    """The rows of a download, before anything is graded."""
    course = catalog.current()
    with tempfile.TemporaryDirectory() as out:
        ledger = Ledger(Path(out))
        ledger.index.options.lessons = [it.name for it in course.pick(list(lessons))]
        for files in read_download(
            path, {it.name for it in course.lessons}, scheme=scheme
        ).values():
            ledger.add_upload(files)
        return table.build_rows(Submissions(ledger, course))


def in_zip(folder, files, *lessons):
    return find(write_files(folder, {"class.zip": zipped(files)}) / "class.zip", *lessons)


def rows(found):
    return [(it.name, it.id, it.is_late, it.status) for it in found]


def test_a_canvas_download(course, workspace):
    found = in_zip(
        workspace,
        {
            "de_la_cruzjosé_11_900_hw.ipynb": HW,
            "de_la_cruzjosé_LATE_11_1000_hw-1.ipynb": HW,
            "LATE_anon_12_901_01_02_sums.ipynb": HW,
            "lee_13_902_hw.pdf": "%PDF",
            "lee_14_903_work.zip": zipped({"a/hw (1).ipynb": HW, "a/notes.txt": ""}),
            "ng_15_text.html": "<p>sorry",
            "__MACOSX/._ng_15_904_hw.ipynb": "\0",
            ".ipynb_checkpoints/ng_15_904_hw-checkpoint.ipynb": HW,
        },
    )
    assert rows(found) == [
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
    found = in_zip(
        workspace, {f"{wrapper}{it}_assignsubmission_file{joint}hw.ipynb": HW for it in people}
    )
    assert rows(found) == [("Li_Wei", "8", False, "pending"), ("Zoë O'Neil", "7", False, "pending")]


@pytest.mark.parametrize("wrapper", ["", "all/week 1/"])
def test_a_plain_folder_names_students_by_file_or_subfolder(course, workspace, wrapper):
    files = {"ada.ipynb": HW, "bo/new.ipynb": HW, "bo/old.ipynb": HW, "cy.py": "", "README.md": ""}
    files |= {"bo/signs.ipynb": ipynb("def negate(x): ..."), "di.zip": zipped({"hw.ipynb": HW})}
    write_files(workspace / "in" / wrapper, files)
    os.utime(workspace / "in" / wrapper / "bo/old.ipynb", (0, 0))
    found = find(workspace / "in", "01")
    assert {it.path.removeprefix(wrapper): (it.name, it.status) for it in found} == {
        "ada.ipynb": ("ada", "pending"),
        "bo/new.ipynb": ("bo", "pending"),
        "bo/old.ipynb": ("bo", "superseded"),
        "bo/signs.ipynb": ("bo", "other lesson"),
        "cy.py": ("cy", "no notebook"),
        "di.zip/hw.ipynb": ("di", "pending"),
    }


WHEN = "attempt_2026-03-01-10-00-00"


@pytest.mark.parametrize(
    "names, students",
    [
        (["hw_1_40012345_roe", "hw_1_40012346_doe"], None),
        (["hw_1_40012345_roe"], None),
        (["cs_101_40012345_roe", "cs_101_40012346_doe"], None),
        (["ml_2026_4001_roe", "ml_2026_4002_doe"], None),
        (["stats_5310_4001_a", "stats_5310_4002_b", "stats_5310_4003_c"], None),
        (["ada", "bo", "cy_1001_5001_hw"], None),
        (["lee_1001_5001_hw", "lee_1001_5002_01-sums"], ["lee", "lee"]),
        (["lee_1001_5001_hw", "lee_1002_5002_hw", "late"], ["late", "lee", "lee"]),
        (
            ["lee_1001_5001_hw", "married_1001_5009_hw", "ng_1002_5002_hw"],
            ["married", "married", "ng"],
        ),
        (["anon_7xKp2_501_hw", "LATE_anon_12345_502_hw"], ["anon_12345", "anon_7xKp2"]),
        (["lee_ada1001_question_7_901_hw", "1002_question_7_902_hw"], ["", "lee_ada"]),
        (["a/lee_1001_5001_hw", "a/ng_1002_5002_hw", "b/wu_1003_5003_hw"], ["lee", "ng", "wu"]),
        (["eve/lee_1001_9999_hw", "bo/hw"], ["bo", "eve"]),
        (["Eve_3_assignsubmission_file/lee_1001_9999_hw"], ["Eve"]),
        (["Eve_3_assignsubmission_file/Bo_4_assignsubmission_file/hw"], ["Eve"]),
        (["eve_1003_5001_Bo_4_assignsubmission_file_hw", "bo_1004_5002_hw"], ["bo", "eve"]),
        (
            ["Default group_assignsubmission_file/hw", "A_2_assignsubmission_file/hw"],
            ["A", "Default group"],
        ),
        ([f"Lab_1_{user}_{WHEN}_hw" for user in (401, 402, 403)], ["401", "402", "403"]),
        ([f"Lab_1_{user}_{WHEN}_hw" for user in ("j_roe", "k_roe")], ["j_roe", "k_roe"]),
        ([f"Lab 1_kroe_{WHEN}_hw", "Lab 1_kroe_attempt_2026-03-02-10-00-00_hw"], ["kroe", "kroe"]),
    ],
)
def test_one_scheme_is_decided_for_the_whole_download(course, workspace, names, students):
    found = in_zip(workspace, {f"{name}.ipynb": HW + " " * at for at, name in enumerate(names)})
    assert [row.name for row in found] == (students or sorted(names))
    assert sum(row.counts for row in found) == len({row.student for row in found})


def test_the_scheme_can_be_named(course, workspace):
    write_files(workspace / "in", {f"hw_1_{number}_x.ipynb": HW for number in (501, 502)})
    assert [it.status for it in find(workspace / "in", scheme="canvas")] == [
        "pending",
        "superseded",
    ]


def test_a_notebook_that_many_would_name_alike_is_its_folders(course, workspace):
    write_files(workspace, {"ada/hw1.ipynb": HW, "bo/01-sums (1).ipynb": HW, "late/cy.ipynb": HW})
    assert [find(path)[0].name for path in sorted(workspace.glob("*/*.ipynb"))] == [
        "ada",
        "bo",
        "cy",
    ]


def test_a_students_link_brings_in_none_of_the_instructors_files(course, workspace):
    write_files(workspace, {"solved.ipynb": HW, "in/ada/hw.ipynb": HW, "in/eve/notes.txt": ""})
    (workspace / "in/eve/hw.ipynb").symlink_to(workspace / "solved.ipynb")
    assert [(it.name, it.status) for it in find(workspace / "in")] == [
        ("ada", "pending"),
        ("eve", "unreadable"),
    ]


@pytest.mark.parametrize(
    "content, status, words",
    [
        (HW[:-20], "unreadable", "cut short"),
        ("", "unreadable", "empty"),
        ("[" * 100_000, "unreadable", "not a notebook"),
        ('{"cells": [1]}', "unreadable", "lacks the cells"),
        (b"\xff\x00\x80 binary", "unreadable", "not a notebook"),
        (ipynb("#" * (limits.CODE_BYTES + 1)), "unreadable", "more code"),
        (ipynb("print(1)"), "no lesson", "none of the exercises"),
        (HW.encode("utf-8-sig"), "pending", ""),
        (HW.encode("utf-16"), "pending", ""),
    ],
    ids=lambda it: str(it)[:20],
)
def test_a_file_that_cannot_be_graded_has_a_reason_and_no_score(
    course, workspace, content, status, words
):
    (found,) = in_zip(workspace, {"ada.ipynb": content})
    assert (found.status, found.score) == (status, None) and words in found.note_text


def test_a_bad_archive_costs_only_its_own_row_and_nothing_is_unpacked(course, workspace):
    files = {
        "../../escaped.ipynb": HW,
        "big.ipynb": " " * (limits.FILE_BYTES + 1),
        "cut.zip": zipped({"hw.ipynb": HW})[:-30],
        "deep.zip": zipped({"deeper.zip": zipped({"hw.ipynb": HW})}),
        "odd.zip": zipped({"hw.ipynb": HW}, zipfile.ZIP_BZIP2),
    }
    notes = {it.name: it.note_text for it in in_zip(workspace / "a" / "b", files)}
    assert notes.pop("escaped") == ""
    for name, words in {
        "big": "50 MB",
        "cut": "whole zip",
        "deep": "in a zip",
        "odd": "unusual",
    }.items():
        assert words in notes[name]
    assert [it.name for it in workspace.rglob("*.*")] == ["class.zip"]


@pytest.mark.parametrize("limit, words", [("ENTRIES", "2 entries"), ("UNPACKED_BYTES", "unpacks")])
def test_too_large_a_download_is_refused_whole(course, workspace, monkeypatch, limit, words):
    monkeypatch.setattr(limits, limit, 1)
    write_files(workspace, {"class.zip": zipped({"a.ipynb": HW, "b.ipynb": HW})})
    with pytest.raises(SystemExit, match=words):
        main(["grade", "class.zip", "--out", "out"])
    assert not (workspace / "out").exists()


def test_one_students_part_of_a_download_can_be_given_by_itself(course, workspace):
    moodle, canvas, whole = (
        "Ada Lee_7_assignsubmission_file",
        "lee_1001_501_hw.zip",
        "cs_1_2026_hw.zip",
    )
    files = {f"{moodle}/hw.ipynb": HW, canvas: zipped({"hw.ipynb": HW})}
    write_files(workspace, files | {whole: zipped({"ada.ipynb": HW, "bo.ipynb": HW})})
    paths = [moodle, f"{moodle}/hw.ipynb", canvas, whole]
    assert [[row.id or row.name for row in find(workspace / path)] for path in paths] == [
        ["7"],
        ["7"],
        ["1001"],
        ["ada", "bo"],
    ]


@pytest.mark.parametrize(
    "names, given, words",
    [
        (["monday/ada", "monday/bo", "friday/cy", "friday/di"], ".", "two students or one"),
        (["week 1/ada", "week 1/bo", "week 2/ada", "week 2/bo"], ".", "two students or one"),
        (["stats_5310_4001_roe", "stats_5310_4002_doe"], ".", "--names canvas or --names plain"),
        (["Downloads/01-sums"], "Downloads/01-sums.ipynb", "Rename it"),
    ],
)
def test_names_that_do_not_say_whose_a_file_is_are_refused(course, workspace, names, given, words):
    write_files(workspace / "in", {f"{name}.ipynb": HW for name in names})
    with pytest.raises(OSError, match=words):
        find(workspace / "in" / given)


@pytest.mark.parametrize("names", [("draft", "final"), ("WHO_v1", "WHO_v2"), ("01-sums", "WHO")])
def test_one_students_several_notebooks_are_not_taken_for_a_class(course, workspace, names):
    paths = [f"{who}/{name.replace('WHO', who)}.ipynb" for who in ("ada", "cyd") for name in names]
    assert {row.name for row in in_zip(workspace, dict.fromkeys(paths, HW))} == {"ada", "cyd"}
