"""Writes grades.csv, and reads it back however a spreadsheet has saved it."""

import dataclasses
import functools
import re
from pathlib import Path

from jaxtutor.classroom.gradebook.records import DrawnRow
from jaxtutor.classroom.gradebook.rows import Row, number_text
from jaxtutor.classroom.gradebook.sheets import Sheet, SheetError, read_sheet, row_with, to_number
from jaxtutor.classroom.gradebook.typed import SEPARATOR
from jaxtutor.classroom.hashing import short_hash

FILE_NAME = "grades.csv"
VERSION = "row_version"  # names the row as it was written, so that an edit can be told from it
COLUMNS = [
    *("student", "lesson", "status", "score", "max_score", "file"),
    *("id", "late", "auto_score", "overridden", "note", "feedback", "key", VERSION),
]
_NEEDED = {"score", "key"}


@dataclasses.dataclass(frozen=True)
class Saved:
    """grades.csv as it lies on the disk."""

    sheet: Sheet
    titles: list[str]
    rows: list[dict[str, str]]


def as_text(text: str) -> str:
    """Keeps a spreadsheet from taking text for a formula, at whichever delimiter it splits it."""
    text = re.sub(r"[\x00-\x1f]", " ", text.encode(errors="replace").decode())
    return re.sub(r"""(^|;)(?=[\s"]*[-=+@＝＋－＠])""", r"\1'", text)


def draw_row(row: Row) -> DrawnRow:
    """Returns a row's cells, with all that it takes to understand an edit of them."""
    auto_score = number_text(row.auto_score)
    untyped = {
        "student": as_text(row.label[0]),
        "lesson": as_text(row.lesson),
        "status": str(row.status),
        "score": auto_score,
        "max_score": number_text(row.auto_max_score),
        "file": as_text(row.path),
        "id": as_text(row.label[1]),
        "late": "yes" if row.was_late else "",
        "auto_score": auto_score,
        "overridden": "",
        "note": as_text(" ".join(row.notes)),
        "feedback": row.page,
        "key": row.key,
    }
    cells = untyped | row.typed
    cells["note"] = SEPARATOR.join(filter(None, [row.typed.get("note"), untyped["note"]]))
    if row.override:
        cells["score"] = row.score_text
        cells["overridden"] = row.typed.get("overridden") or "yes"
        if "max_score" not in row.typed or to_number(row.typed["max_score"]):
            cells["max_score"] = number_text(row.max_score)
    cells[VERSION] = (
        "v" + short_hash(sorted(cells.items()), vars(row.basis), row.likely_lesson)[:12]
    )
    return DrawnRow(
        cells, untyped, row.anchors, row.lesson or row.likely_lesson, row.basis, bool(row.override)
    )


def encode(rows: list[DrawnRow], own_columns: list[str]) -> bytes:
    """Returns the file's content. The instructor's own columns follow ours."""
    typed_columns = (title for row in rows for title in row.cells)
    titles = list(dict.fromkeys([*COLUMNS, *own_columns, *typed_columns]))
    lines = [titles, *([row.cells.get(title, "") for title in titles] for row in rows)]
    lines = [[text.encode(errors="replace").decode() for text in line] for line in lines]
    is_ascii = all(text.isascii() for line in lines for text in line)
    # Without a byte order mark, Excel garbles every accent.
    return Sheet(lines, header=0, prefix="" if is_ascii else "\ufeff").encode()


def read(path: Path) -> Saved | None:
    """Returns the file's rows by their titles, or None if there is no such file."""
    if not path.exists() or not path.stat().st_size:
        return None
    sheet = read_sheet(path, path.read_bytes(), functools.partial(row_with, _NEEDED))
    if sheet is None:
        raise SheetError(
            f"{path} lacks the column score or key, so what you typed can't be told from the "
            "grader's own values. Restore them, or move the file away."
        )
    titles = [title.lower() if title.lower() in COLUMNS else title for title in sheet.titles]
    titles += [""] * (max(map(len, sheet.rows)) - len(titles))
    named: dict[int, str] = {}  # by position
    for at, title in enumerate(titles):
        if title and title not in named.values():
            named[at] = title
        elif title or any(row[at].strip() for row in sheet.body if at < len(row)):
            named[at] = f"{title or 'column'} {at + 1}"
    rows = [
        {title: row[at] if at < len(row) else "" for at, title in named.items()}
        for row in sheet.body
    ]
    return Saved(sheet, list(named.values()), rows)
