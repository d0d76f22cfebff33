"""Nothing that an instructor types in grades.csv is lost."""

from tests.classroom.support import BOTH_RIGHT, ONE_RIGHT, read_grades, resave


def test_deleting_the_sheet_loses_nothing(hand_in, grade_again, out):
    hand_in(ONE_RIGHT)
    resave(out, [read_grades(out)[0] | {"score": "2", "why": "x"}, {"student": "bo", "score": "1"}])
    before = grade_again()
    (out / "grades.csv").unlink()
    assert grade_again() == before and len(before) == 2


def test_two_scores_for_one_lesson_are_both_kept_in_sight(hand_in, grade_again, out):
    hand_in(ONE_RIGHT)
    hand_in(BOTH_RIGHT)
    counting, superseded = read_grades(out)
    resave(out, [counting | {"score": "1.5"}, superseded | {"score": "0.5"}])
    row = grade_again()[0]
    assert row["score"] == "1.5" and "also typed 0.5" in row["note"]


def test_a_note_in_an_unknown_code_page_is_kept_and_pointed_out(hand_in, grade_again, out, capsys):
    resave(out, [hand_in(ONE_RIGHT) | {"note": "болела"}], encoding="cp1251")
    assert grade_again()[0]["note"].encode("cp1252").decode("cp1251") == "болела"
    assert "not saved as UTF-8" in capsys.readouterr().out
