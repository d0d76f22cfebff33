import pytest

from tests.classroom.support import grade, read_grades, write_files


def test_a_grades_file_that_cannot_be_merged_is_left_alone(course, workspace):
    write_files(workspace, {"ada.ipynb": "", "out/grades.csv": "student,score\nada,2\n"})
    with pytest.raises(SystemExit, match="move the file away"):
        grade("ada.ipynb", workspace / "out")
    assert read_grades(workspace / "out") == [{"student": "ada", "score": "2"}]
