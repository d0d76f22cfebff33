"""Reads a table however a spreadsheet saved it, and writes it back as CSV in the same way."""

import codecs
import csv
import dataclasses
import functools
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

from jaxtutor.classroom import limits

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,200 may be 1200 or 1.2

FindHeader = Callable[[list[list[str]]], int | None]
"""Returns the index of the row of titles, or None if these rows have none."""


class SheetError(OSError):
    """A table can't be used. The message says why."""


@dataclasses.dataclass
class Sheet:
    """The cells of a table, with all that it takes to write them as they were saved."""

    rows: list[list[str]]
    header: int  # the index of the row of titles
    delimiter: str = ","
    newline: str = "\r\n"
    encoding: str = "utf-8"
    prefix: str = ""  # a byte order mark, and Excel's "sep=" line

    @property
    def titles(self) -> list[str]:
        return [title.strip() for title in self.rows[self.header]]

    @property
    def body(self) -> list[list[str]]:
        return [row for row in self.rows[self.header + 1 :] if any(map(str.strip, row))]

    @functools.cached_property
    def _evident_decimal_mark(self) -> str | None:
        cells = [text.strip() for row in self.body for text in row]
        numbers = [it for it in cells if to_number(it) is not None and not _AMBIGUOUS.fullmatch(it)]
        marks = [found[1] for it in numbers if (found := re.search(r"([.,])\d*$", it))]
        return max(".,", key=marks.count) if marks else None

    @property
    def decimal_mark(self) -> str:
        return self._evident_decimal_mark or ("," if self.delimiter == ";" else ".")

    def number(self, text: str) -> float | None:
        """Reads a cell as a number. The sheet's other numbers say what "1,200" means."""
        found = _AMBIGUOUS.fullmatch(text.strip())
        if not found or found[1] == self.decimal_mark:
            return to_number(text)
        if self._evident_decimal_mark is None:
            raise SheetError(
                f"the cell {text!r} could be {text.replace(found[1], '')} or {to_number(text):g}. "
                "Write it with no separator of thousands, or with two or four decimals."
            )
        return to_number(text.replace(found[1], ""))

    def encode(self) -> bytes:
        text = io.StringIO()
        for row in self.rows:  # only with this terminator are both kinds of line break quoted
            csv.writer(line := io.StringIO(), delimiter=self.delimiter).writerow(row)
            text.write(line.getvalue().removesuffix("\r\n") + self.newline)
        return (self.prefix + text.getvalue()).encode(self.encoding, "surrogateescape")


def cell(row: list[str], column: int) -> str:
    """A spreadsheet may leave off the empty cells that end a row."""
    return row[column].strip() if column < len(row) else ""


def to_number(text: str) -> float | None:
    """Reads a number with either decimal mark, and perhaps with its thousands set apart."""
    text = unicodedata.normalize("NFKC", text).strip()
    if (grouped := _GROUPED.fullmatch(text)) and not _AMBIGUOUS.fullmatch(text):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def read_sheet(path: Path, content: bytes, find_header: FindHeader) -> Sheet | None:
    """Returns the table in which `find_header` finds a row of titles, if there is one.

    `content` is that of a CSV or .xlsx file, and `path` names it in messages.
    """
    if len(content) > limits.SHEET_BYTES:
        raise SheetError(f"{path} is over the limit of {limits.SHEET_BYTES // limits.MB} MB.")
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(path, content, find_header)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise SheetError(f"{path} is an old or locked workbook. Save it as CSV or .xlsx.")
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = marks.get(content[:2]) or json.detect_encoding(content).removesuffix("-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:  # Excel's "CSV". Any other code page's bytes also survive the trip.
        encoding, text = "cp1252", content.decode("cp1252", "surrogateescape")
    prefix = re.match(r"\ufeff?(sep=.(\r\n|\r|\n))?", text)[0]  # type: ignore[index]
    newline = re.search(r"\r\n|\r|\n", text + "\r\n")[0]  # type: ignore[index]
    for delimiter in ",;\t|":
        try:
            rows = [*csv.reader(io.StringIO(text[len(prefix) :], newline=""), delimiter=delimiter)]
        except csv.Error:
            continue
        if (header := find_header(rows)) is not None:
            return Sheet(rows, header, delimiter, newline, encoding, prefix)
    return None


def _read_workbook(path: Path, content: bytes, find_header: FindHeader) -> Sheet | None:
    import openpyxl  # it takes a moment, and most rosters are CSV

    try:
        unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if unpacked > limits.SHEET_BYTES:
            raise ValueError(f"it unpacks to over {limits.SHEET_BYTES // limits.MB} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles, which play no part
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            tables = {}
            for page in book.worksheets:
                page.reset_dimensions()  # some programs record a wrong size
                tables[page.title] = [list(map(_cell_text, row)) for row in page.values]
    except Exception as error:  # a damaged workbook can fail in a dozen ways
        raise SheetError(f"{path} can't be read as .xlsx ({error}). Save it as CSV.") from error
    headers = {title: find_header(rows) for title, rows in tables.items()}
    found = {title: header for title, header in headers.items() if header is not None}
    if len(found) > 1:
        raise SheetError(f"{path} has such a table in each of {', '.join(found)}. Keep only one.")
    for title, header in found.items():
        # What stands above the titles was added by hand, and an LMS would refuse it.
        rows = [row for row in tables[title][header:] if any(row)]
        width = max(map(len, rows))
        return Sheet([row + [""] * (width - len(row)) for row in rows], 0)
    return None


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value)


def row_with(titles: set[str], rows: list[list[str]]) -> int | None:
    """Returns the index of the first row that has all these titles, which are in lower case."""
    found = (at for at, row in enumerate(rows) if titles <= {it.strip().lower() for it in row})
    return next(found, None)
