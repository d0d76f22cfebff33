import pytest

from tests.classroom.support import grade, ipynb, own_copy, write_files


@pytest.mark.parametrize(
    "place", ["mine/01-sums/data/limit.txt", "mine/limit.txt", "elsewhere/limit.txt"]
)
def test_a_change_to_a_file_that_a_check_reads_regrades_every_row(course, workspace, place):
    read = f"float(open({str(workspace / place)!r}).read())"
    rule = f'\nexercise.rule("No.", hidden=True)(lambda f: f(x := {read}) == 2 * x)\n'
    own_copy(course, workspace / "mine", rule)
    capped = ipynb("double = lambda x: jnp.minimum(2 * x, 50)")
    write_files(workspace, {place: "10", "ada.ipynb": capped, "bo.ipynb": "{"})
    assert grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]["score"] == "1"
    write_files(workspace, {place: "99"})
    (workspace / "ada.ipynb").unlink()  # the folder has its own copy
    assert grade("bo.ipynb", workspace / "out")["ada"]["score"] == "0"
