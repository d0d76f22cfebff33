from tests.classroom.intake.support import ungraded_rows
from tests.classroom.support import ONE_RIGHT, write_files, zipped


def test_a_notebook_that_many_would_name_alike_is_its_folders(course, workspace):
    write_files(
        workspace,
        {"ada/hw1.ipynb": ONE_RIGHT, "bo/01-sums (1).ipynb": ONE_RIGHT, "late/cy.ipynb": ONE_RIGHT},
    )
    students = [ungraded_rows(path)[0].name for path in sorted(workspace.glob("*/*.ipynb"))]
    assert students == ["ada", "bo", "cy"]


def test_one_students_part_of_a_download_can_be_given_by_itself(course, workspace):
    moodle = "Ada Lee_7_assignsubmission_file"
    canvas = "lee_1001_501_hw.zip"
    whole = "cs_1_2026_hw.zip"
    files = {f"{moodle}/hw.ipynb": ONE_RIGHT, canvas: zipped({"hw.ipynb": ONE_RIGHT})}
    write_files(workspace, files | {whole: zipped({"ada.ipynb": ONE_RIGHT, "bo.ipynb": ONE_RIGHT})})
    paths = [moodle, f"{moodle}/hw.ipynb", canvas, whole]
    students = [[row.id or row.name for row in ungraded_rows(workspace / path)] for path in paths]
    assert students == [["7"], ["7"], ["1001"], ["ada", "bo"]]
