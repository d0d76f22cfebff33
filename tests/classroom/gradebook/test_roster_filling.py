from tests.classroom.gradebook.rosters import (
    CANVAS_TABLE,
    MOODLE_TABLE,
    as_csv,
    fill,
    gradebook_row,
    with_cell,
)
from tests.classroom.support import (
    BOTH_RIGHT,
    DOUBLE,
    ONE_RIGHT,
    grade,
    ipynb,
    type_in,
    uploaded,
    write_files,
    zipped,
)


def test_whoever_is_not_filled_in_is_listed():
    grades = [
        gradebook_row("zoe muller", override="4"),
        gradebook_row("al", "12"),
        gradebook_row("Al Lee"),
    ]
    grades += [gradebook_row("al2", status="unreadable"), gradebook_row("stranger", "99")]
    content, notices = fill(as_csv(CANVAS_TABLE), grades)
    assert content == as_csv(with_cell(CANVAS_TABLE, 2, 5, "10"))
    assert notices == [
        "Several rows match Al Lee",
        "No row matches stranger 99",
        "Left as it was: Lee, Al is excused",
        "Left as it was: Lee, Al has no score (unreadable)",
        "No submission from Absent, Bo",
    ]


def test_a_row_with_no_name_is_listed_by_its_id():
    assert fill(as_csv([*CANVAS_TABLE, ["", "15"]]), [])[1][-1] == "No submission from 15"


def test_two_students_who_match_one_row_are_not_added_up():
    content, notices = fill(
        as_csv(CANVAS_TABLE), [gradebook_row("zm"), gradebook_row("müllerzoë", "11")]
    )
    assert content == as_csv(CANVAS_TABLE) and "matches both" in notices[0]


def test_of_two_rows_for_one_person_the_one_with_a_typed_score_is_uploaded(
    hand_in, grade_again, workspace, out
):
    hand_in(ONE_RIGHT)
    grade(write_files(workspace, {"Ada Lee.ipynb": BOTH_RIGHT}) / "Ada Lee.ipynb", out)
    assert uploaded(out)[0] == ""
    type_in(out, overridden="yes")
    assert grade_again()[0]["student"] == "Ada Lee" and uploaded(out)[0] == "10"


def test_moodle_is_told_what_a_second_upload_needs(course, workspace, capsys):
    download = zipped({"Zoë Müller_11_assignsubmission_file/hw.ipynb": ipynb(DOUBLE)})
    write_files(workspace, {"class.zip": download, "book.csv": as_csv(MOODLE_TABLE)})
    grade("class.zip", workspace / "out", "--roster", "book.csv")
    assert (workspace / "out/roster.csv").read_bytes() == as_csv(with_cell(MOODLE_TABLE, 1, 3, "5"))
    assert "fresh export" in capsys.readouterr().out


def test_from_a_canvas_download_to_its_gradebook(course, workspace, capsys):
    download = zipped({"müllerzoë_LATE_11_500_hw (1).ipynb": ipynb(DOUBLE)})
    write_files(workspace, {"class.zip": download, "book.csv": as_csv(CANVAS_TABLE)})
    (row,) = grade("class.zip", workspace / "out", "--roster", "book.csv").values()
    assert (row["score"], row["late"]) == ("1", "yes")
    assert (workspace / "out/roster.csv").read_bytes() == as_csv(with_cell(CANVAS_TABLE, 2, 5, "5"))
    assert "No submission from Absent, Bo" in capsys.readouterr().out
