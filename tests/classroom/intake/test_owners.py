import pytest

from tests.classroom.intake.support import rows_for_zip, ungraded_rows
from tests.classroom.support import ONE_RIGHT, write_files

ATTEMPT = "attempt_2026-03-01-10-00-00"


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
        ([f"Lab_1_{user}_{ATTEMPT}_hw" for user in (401, 402, 403)], ["401", "402", "403"]),
        ([f"Lab_1_{user}_{ATTEMPT}_hw" for user in ("j_roe", "k_roe")], ["j_roe", "k_roe"]),
        (
            [f"Lab 1_kroe_{ATTEMPT}_hw", "Lab 1_kroe_attempt_2026-03-02-10-00-00_hw"],
            ["kroe", "kroe"],
        ),
    ],
)
def test_one_scheme_is_decided_for_the_whole_download(course, workspace, names, students):
    # The spaces at the end make each file different from the others.
    files = {f"{name}.ipynb": ONE_RIGHT + " " * index for index, name in enumerate(names)}
    found = rows_for_zip(workspace, files)
    assert [row.name for row in found] == (students or sorted(names))
    assert sum(row.counts for row in found) == len({row.student for row in found})


def test_the_scheme_can_be_named(course, workspace):
    write_files(workspace / "in", {f"hw_1_{number}_x.ipynb": ONE_RIGHT for number in (501, 502)})
    found = ungraded_rows(workspace / "in", scheme="canvas")
    assert [row.status for row in found] == ["pending", "superseded"]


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
    write_files(workspace / "in", {f"{name}.ipynb": ONE_RIGHT for name in names})
    with pytest.raises(OSError, match=words):
        ungraded_rows(workspace / "in" / given)


@pytest.mark.parametrize("names", [("draft", "final"), ("WHO_v1", "WHO_v2"), ("01-sums", "WHO")])
def test_one_students_several_notebooks_are_not_taken_for_a_class(course, workspace, names):
    paths = [f"{who}/{name.replace('WHO', who)}.ipynb" for who in ("ada", "cyd") for name in names]
    assert {row.name for row in rows_for_zip(workspace, dict.fromkeys(paths, ONE_RIGHT))} == {
        "ada",
        "cyd",
    }
