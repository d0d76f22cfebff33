"""Writes grades.csv, and reads it back in whatever form a spreadsheet has saved it."""

import dataclasses
import functools
import re
from pathlib import Path

from jaxtutor.classroom.gradebook.records import Cells, WrittenRow
from jaxtutor.classroom.gradebook.rows import GradebookRow, format_number
from jaxtutor.classroom.gradebook.sheets import (
    Sheet,
    SheetError,
    cell,
    read_sheet,
    row_with,
    to_number,
)
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.system.decoding import valid_unicode

FILE_NAME = "grades.csv"

VERSION_COLUMN = "row_version"
"""The column with a hash of the row as it was written, under which the ledger stores that row."""

COLUMNS = [
    "student",
    "lesson",
    "status",
    "score",
    "max_score",
    "file",
    "id",
    "late",
    "auto_score",
    "overridden",
    "note",
    "feedback",
    "key",
    VERSION_COLUMN,
]
"""The columns that the grader writes. The instructor may add others."""

STUDENT_COLUMNS = ("student", "id")
"""The columns in which an edit applies to all the rows of the student."""

SEPARATOR = " | "
"""What stands between two texts in one cell, such as the instructor's note and the grader's."""

_REQUIRED_COLUMNS = {"score", "key"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
# A formula can also start after a semicolon, since some spreadsheets split a line there.
_BEFORE_A_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@＝＋－＠])""")
_BYTE_ORDER_MARK = "\ufeff"


@dataclasses.dataclass(frozen=True)
class SavedGrades:
    """The content of grades.csv on disk, which the instructor may have edited.

    Attributes:
        sheet: The table, with its encoding and its way of writing numbers.
        titles: The title of each column. No two are the same.
        rows: The rows below the titles.
    """

    sheet: Sheet
    titles: list[str]
    rows: list[Cells]


def to_written_row(row: GradebookRow) -> WrittenRow:
    """Returns the cells to write for a row, with what a later run needs to understand an edit."""
    graders_cells = _graders_cells(row)
    edited = row.edited_cells
    cells = graders_cells | edited
    notes = [edited.get("note"), graders_cells["note"]]
    cells["note"] = SEPARATOR.join(note for note in notes if note)
    if row.override:
        cells["score"] = row.score_text
        cells["overridden"] = edited.get("overridden") or "yes"
        # A word that was typed under max_score stays as it is.
        if "max_score" not in edited or to_number(edited["max_score"]):
            cells["max_score"] = format_number(row.max_score)

    snapshot = row.snapshot
    version_hash = short_hash(sorted(cells.items()), vars(snapshot), row.likely_lesson)
    cells[VERSION_COLUMN] = f"v{version_hash[:12]}"
    return WrittenRow(
        cells=cells,
        untyped=graders_cells,
        anchors=row.targets,
        lesson=row.lesson or row.likely_lesson,
        basis=snapshot,
        has_override=row.override is not None,
    )


def _graders_cells(row: GradebookRow) -> Cells:
    """Returns the cells that a row has without the instructor's edits."""
    auto_score = format_number(row.auto_score)
    return {
        "student": _escape_formulas(row.label.name),
        "lesson": _escape_formulas(row.lesson),
        "status": str(row.status),
        "score": auto_score,
        "max_score": format_number(row.auto_max_score),
        "file": _escape_formulas(row.path),
        "id": _escape_formulas(row.label.id),
        "late": "yes" if row.is_late_in_lms else "",
        "auto_score": auto_score,
        "overridden": "",
        "note": _escape_formulas(row.note_text),
        "feedback": row.feedback_path,
        "key": row.key,
    }


def _escape_formulas(text: str) -> str:
    """Puts a `'` before anything in a student's text that a spreadsheet would run as a formula."""
    one_line = _CONTROL_CHARACTER.sub(" ", valid_unicode(text))
    return _BEFORE_A_FORMULA.sub(r"\1'", one_line)


def encode(rows: list[WrittenRow], instructors_columns: list[str]) -> bytes:
    """Returns the bytes of grades.csv. The instructor's columns come after the grader's."""
    columns_in_rows = [title for row in rows for title in row.cells]
    titles = list(dict.fromkeys([*COLUMNS, *instructors_columns, *columns_in_rows]))
    lines = [[valid_unicode(title) for title in titles]]
    for row in rows:
        lines.append([valid_unicode(row.cells.get(title, "")) for title in titles])
    # Excel shows accents wrongly unless the file starts with a byte order mark.
    is_ascii = all(text.isascii() for line in lines for text in line)
    return Sheet(lines, header=0, prefix="" if is_ascii else _BYTE_ORDER_MARK).encode()


def read(path: Path) -> SavedGrades | None:
    """Reads grades.csv. Returns None if the file is missing or empty."""
    if not path.exists() or path.stat().st_size == 0:
        return None
    sheet = read_sheet(path, path.read_bytes(), functools.partial(row_with, _REQUIRED_COLUMNS))
    if sheet is None:
        raise SheetError(
            f"{path} lacks the column score or key, so what you typed can't be told from the "
            "grader's own values. Restore them, or move the file away."
        )
    titles = _unique_titles(sheet)
    rows = []
    for line in sheet.body:
        # A spreadsheet may leave out the empty cells at the end of a line.
        rows.append({title: line[i] if i < len(line) else "" for i, title in titles.items()})
    return SavedGrades(sheet, list(titles.values()), rows)


def _unique_titles(sheet: Sheet) -> dict[int, str]:
    """Returns a title for each column that is in use, by the column's index.

    A column whose title is missing or repeated gets one with its number, such as "column 16".
    """
    titles = [title.lower() if title.lower() in COLUMNS else title for title in sheet.titles]
    width = max(len(line) for line in sheet.rows)
    titles += [""] * (width - len(titles))
    unique: dict[int, str] = {}
    for index, title in enumerate(titles):
        if title and title not in unique.values():
            unique[index] = title
        elif title or any(cell(line, index) for line in sheet.body):
            unique[index] = f"{title or 'column'} {index + 1}"
    return unique
