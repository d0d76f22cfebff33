"""Reads a table from a CSV or .xlsx file, and writes it back as CSV in the style that it came in.

The style is the delimiter, the line ends, the encoding and the decimal mark. These differ between
spreadsheet programs and between countries.
"""

import csv
import dataclasses
import functools
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

from jaxtutor.classroom import limits
from jaxtutor.system.decoding import decode_text

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?")
# In these three patterns, group 1 is the separator.
_WITH_THOUSANDS_SEPARATOR = re.compile(r"[-+]?[1-9]\d{0,2}([., '])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,200 may be 1200 or 1.2
_DECIMAL_PART = re.compile(r"([.,])\d*$")

_DELIMITERS = ",;\t|"
_LINE_END = re.compile(r"\r\n|\r|\n")
_DELIMITER_LINE = re.compile(r"sep=.(\r\n|\r|\n)")  # a first line that tells Excel the delimiter

# The first bytes of a workbook.
_XLSX_SIGNATURE = b"PK\x03\x04"
_OLD_OR_LOCKED_WORKBOOK_SIGNATURE = b"\xd0\xcf\x11\xe0"

FindHeader = Callable[[list[list[str]]], int | None]
"""A function that takes a table's rows, and returns the index of the header row or None."""


class SheetError(OSError):
    """An error for a table that can't be used. Its message says why."""


@dataclasses.dataclass
class Sheet:
    """The cells of a table, and the style in which its file was saved.

    Attributes:
        rows: Every row of the file, including any above the header row.
        header: The index of the header row, which holds the titles of the columns.
        delimiter: The character between two cells.
        newline: The characters that end a row.
        encoding: The encoding of the file.
        prefix: The text before the first row: a byte order mark, Excel's "sep=" line, or both.
    """

    rows: list[list[str]]
    header: int
    delimiter: str = ","
    newline: str = "\r\n"
    encoding: str = "utf-8"
    prefix: str = ""

    @property
    def titles(self) -> list[str]:
        """The titles of the columns, without the spaces around them."""
        return [title.strip() for title in self.rows[self.header]]

    @property
    def body(self) -> list[list[str]]:
        """The rows below the header row, except the blank ones."""
        below_header = self.rows[self.header + 1 :]
        return [row for row in below_header if any(text.strip() for text in row)]

    @property
    def decimal_mark(self) -> str:
        """The point or the comma that starts the decimals of this table's numbers."""
        if self._decimal_mark_in_cells:
            return self._decimal_mark_in_cells
        # Spreadsheets put semicolons between cells in the countries that write a decimal comma.
        return "," if self.delimiter == ";" else "."

    @functools.cached_property
    def _decimal_mark_in_cells(self) -> str | None:
        """The commonest decimal mark in the unambiguous numbers, or None if they have none."""
        marks = []
        for row in self.body:
            for text in map(str.strip, row):
                if to_number(text) is None or _AMBIGUOUS_NUMBER.fullmatch(text):
                    continue
                if decimals := _DECIMAL_PART.search(text):
                    marks.append(decimals[1])
        return max(".,", key=marks.count) if marks else None

    def number(self, text: str) -> float | None:
        """Returns the number in a cell, or None if the cell holds no number.

        "1,200" may mean 1200 or 1.2. The table's other numbers decide which, and if they can't,
        this raises a SheetError.
        """
        ambiguous = _AMBIGUOUS_NUMBER.fullmatch(text.strip())
        if not ambiguous or ambiguous[1] == self.decimal_mark:
            return to_number(text)
        without_separator = text.replace(ambiguous[1], "")
        if self._decimal_mark_in_cells is None:
            raise SheetError(
                f"the cell {text!r} could be {without_separator} or {to_number(text):g}. "
                "Write it with no separator of thousands, or with two or four decimals."
            )
        return to_number(without_separator)

    def encode(self) -> bytes:
        """Returns the content of a CSV file that holds this table, in the style that it came in."""
        lines = [_csv_line(row, self.delimiter) + self.newline for row in self.rows]
        text = self.prefix + "".join(lines)
        return text.encode(self.encoding, "surrogateescape")


def cell(row: list[str], column: int) -> str:
    """Returns the text of a cell, without the spaces around it.

    A column past the end of the row gives "", since a spreadsheet may leave out a row's last cells
    when they are empty.
    """
    return row[column].strip() if column < len(row) else ""


def to_number(text: str) -> float | None:
    """Returns the number in a text, or None if the text is not a number.

    The decimal mark may be a point or a comma, and thousands may be separated, as in "1 200,5".
    The ambiguous "1,200" is read as 1.2. `Sheet.number` reads it with the help of its table.
    """
    text = unicodedata.normalize("NFKC", text).strip()
    separated = _WITH_THOUSANDS_SEPARATOR.fullmatch(text)
    if separated and not _AMBIGUOUS_NUMBER.fullmatch(text):
        text = text.replace(separated[1], "")
    if not _NUMBER.fullmatch(text):
        return None
    return float(text.replace(",", "."))


def row_with(titles: set[str], rows: list[list[str]]) -> int | None:
    """Returns the index of the first row that has all of these lower-case titles, or None."""
    for index, row in enumerate(rows):
        if titles <= {text.strip().lower() for text in row}:
            return index
    return None


def read_sheet(path: Path, content: bytes, find_header: FindHeader) -> Sheet | None:
    """Reads a table from the content of a CSV or .xlsx file.

    Args:
        path: The file's path, which is used only in messages.
        content: The file's bytes.
        find_header: Recognises the wanted table by its header row.

    Returns:
        The table, or None if `find_header` finds no header row in the file.
    """
    if len(content) > limits.SHEET_BYTES:
        raise SheetError(f"{path} is over the limit of {limits.SHEET_BYTES // limits.MB} MB.")
    if content.startswith(_OLD_OR_LOCKED_WORKBOOK_SIGNATURE):
        raise SheetError(f"{path} is an old or locked workbook. Save it as CSV or .xlsx.")
    if content.startswith(_XLSX_SIGNATURE):
        return _read_workbook(path, content, find_header)
    return _read_csv(path, content, find_header)


def _read_csv(path: Path, content: bytes, find_header: FindHeader) -> Sheet | None:
    """Tries each delimiter, and returns the table of the first one that gives a header row."""
    decoded = decode_text(content)
    text = decoded.text
    prefix = decoded.mark.decode(decoded.encoding, "ignore")
    first_line_end = _LINE_END.search(text)
    newline = first_line_end[0] if first_line_end else "\r\n"
    if delimiter_line := _DELIMITER_LINE.match(text):
        prefix += delimiter_line[0]
        text = text[delimiter_line.end() :]

    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
        except csv.Error:
            continue
        header = find_header(rows)
        if header is not None:
            return Sheet(rows, header, delimiter, newline, decoded.encoding, prefix)
    if "\0" in text[:2]:
        raise SheetError(
            f"{path} starts with zero bytes, so it is binary, or UTF-16 with no byte order mark. "
            'Save it as "CSV UTF-8".'
        )
    return None


def _csv_line(row: list[str], delimiter: str) -> str:
    """Returns a row as a line of CSV, with no line end."""
    line = io.StringIO()
    # Only with its default line end, "\r\n", does the writer quote both kinds of line break.
    csv.writer(line, delimiter=delimiter).writerow(row)
    return line.getvalue().removesuffix("\r\n")


def _read_workbook(path: Path, content: bytes, find_header: FindHeader) -> Sheet | None:
    """Returns the table of the one worksheet that has a header row."""
    try:
        worksheets = _worksheet_rows(content)
    except Exception as error:  # a damaged workbook can raise many kinds of error
        raise SheetError(f"{path} can't be read as .xlsx ({error}). Save it as CSV.") from error

    tables = {}
    for name, rows in worksheets.items():
        header = find_header(rows)
        if header is not None:
            # Rows above the header were added by hand, and an LMS would refuse them.
            tables[name] = [row for row in rows[header:] if any(row)]
    if not tables:
        return None
    if len(tables) > 1:
        raise SheetError(f"{path} has such a table in each of {', '.join(tables)}. Keep only one.")

    [rows] = tables.values()
    width = max(len(row) for row in rows)
    return Sheet([row + [""] * (width - len(row)) for row in rows], header=0)


def _worksheet_rows(content: bytes) -> dict[str, list[list[str]]]:
    """Returns the rows of each worksheet of an .xlsx file, by the worksheet's name."""
    import openpyxl  # the import is slow, and most rosters are CSV

    entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
    if sum(entry.file_size for entry in entries) > limits.SHEET_BYTES:
        raise ValueError(f"it unpacks to over {limits.SHEET_BYTES // limits.MB} MB")

    rows_by_name = {}
    with warnings.catch_warnings(action="ignore"):  # they are about styles, which we don't read
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()  # some programs record a wrong size
            rows_by_name[worksheet.title] = [list(map(_cell_text, row)) for row in worksheet.values]
    return rows_by_name


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel keeps 15 digits
    return str(value)
