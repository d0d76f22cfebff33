import csv
import io

import pytest

from tests.classroom.gradebook.rosters import CANVAS_TABLE, as_csv, fill, gradebook_row, with_cell
from tests.classroom.support import CANVAS, ONE_RIGHT, grade, type_in, uploaded, write_files


@pytest.mark.parametrize(
    "name, is_hers",
    [
        ("müllerzoë", True),
        ("mullerzoe", True),
        ("mller_zo", True),
        ("Zoë Anna Müller", True),
        ("müllerhans", False),
        ("leeal", False),
        ("hw", False),
    ],
)
def test_an_id_counts_only_with_its_rows_name(name, is_hers):
    content, notices = fill(as_csv(CANVAS_TABLE), [gradebook_row(name, "11")])
    assert content == as_csv(with_cell(CANVAS_TABLE, 2, 5, "2.5" if is_hers else ""))
    assert notices[0].startswith(f"Refused: {name} has the id 11") != is_hers


def test_an_anonymous_id_is_no_roster_id_until_one_is_typed():
    row = gradebook_row("anon_11", "11", scheme="anonymous")
    content, notices = fill(as_csv(CANVAS_TABLE), [row])
    assert content == as_csv(CANVAS_TABLE) and "anonymous" in notices[0]
    row.edited_cells["id"] = "14"
    assert fill(as_csv(CANVAS_TABLE), [row])[0] == as_csv(with_cell(CANVAS_TABLE, 5, 5, "2.5"))


@pytest.mark.parametrize(
    "titles",
    ["Identifier,Full name,Group,Grade,Maximum Grade", "Tunniste,Nimi,Ryhmä,Arvosana,Enintään"],
)
def test_a_groups_grade_goes_to_its_members_and_not_to_whoever_has_its_number(titles):
    groups = ["Red_team", "Blue", "Red_team", "Green"]
    rows = [[f"Participant {n}", f"Pupil {n}", group, "", "8"] for n, group in enumerate(groups, 1)]
    teams = [
        gradebook_row("Red team", "2", scheme="moodle"),
        gradebook_row("Gone", "4", scheme="moodle"),
    ]
    content, notices = fill(as_csv([titles.split(","), *rows]), teams)
    assert [row[3] for row in csv.reader(io.StringIO(content.decode()))][1:] == ["2", "", "2", ""]
    assert "Gone" in notices[0]


def test_moodles_maximum_counts_even_in_the_first_column():
    rows = [["Maximum Grade", "Identifier", "Full name", "Grade", "Year"]]
    rows += [["8", "Participant 2", "Al Lee", "", "2026"]]
    content, _ = fill(as_csv(rows), [gradebook_row("Al Lee", "2", scheme="moodle")])
    assert content == as_csv(with_cell(rows, 1, 3, "2"))  # a quarter of the marks


def test_blackboards_roster_is_filled_by_username():
    rows = [["Last Name", "First Name", "Username", "Lab [Total Pts: 20 Score] |551"]]
    rows += [["Roe", "Kim", "k_roe", ""], ["Roe", "Al", "roe", ""]]
    students = [
        gradebook_row(f"Lab_1_{user}", f"Lab_1_{user}", scheme="blackboard", label=(user, user))
        for user in ("k_roe", "j_roe")
    ]
    content, notices = fill(as_csv(rows), students)
    assert content == as_csv(with_cell(rows, 1, 3, "5"))
    assert notices[0].startswith("No row matches j_roe")


def test_a_typed_name_mends_a_refused_match(course, workspace, out):
    write_files(workspace, {"book.csv": CANVAS, "smithada_1001_501_hw.ipynb": ONE_RIGHT})
    grade("smithada_1001_501_hw.ipynb", out, "--roster", "book.csv")
    assert uploaded(out) == ["", ""]
    type_in(out, student="Ada Lee")
    grade("smithada_1001_501_hw.ipynb", out)
    assert uploaded(out) == ["5", ""]
