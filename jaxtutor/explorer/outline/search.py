"""Finds rows by their path, type, shape, dtype or flag, whether or not they are open."""

import fnmatch
import functools
import re
from collections.abc import Callable

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowFlag
from jaxtutor.tree.shapes import type_text

RowTest = Callable[[Row], bool]

_JOINED_SIZES = r"\d+(?:\s*[x×,]\s*\d+)+"  # such as 768x3072

# A query is split at its spaces, except for those inside a shape.
_TERM = re.compile(rf"\w*\[[^\]]*\]|\([\d, ]*\)|{_JOINED_SIZES}|\S+")
_SHAPE_SPELLINGS = (
    re.compile(r"(?P<dtype>\w*)\[(?P<sizes>[\d, ]*)\]"),  # f32[8, 16]
    re.compile(r"\((?P<sizes>[\d, ]*)\)"),  # (8, 16)
    re.compile(rf"(?P<sizes>{_JOINED_SIZES})"),
)
_DTYPE = re.compile(r"(b?f|b?float|[iuc]|u?int|complex)\d+\w*|bool")

_KEYWORD_TESTS: dict[str, RowTest] = {
    "nan": lambda row: RowFlag.NAN in row.subtree_flags and not row.children,
    "inf": lambda row: RowFlag.INF in row.subtree_flags and not row.children,
    "frozen": lambda row: row.is_array and row.frozen_params > 0,
    "trainable": lambda row: row.is_array and row.params > row.frozen_params,
    "unhandled": lambda row: row.is_unhandled,
    "shared": lambda row: RowFlag.SHARED in row.own_flags,
    "static": lambda row: RowFlag.STATIC in row.own_flags,
    "edited": lambda row: RowFlag.EDITED in row.own_flags,
    "failed": lambda row: RowFlag.FAILED in row.own_flags,
    "truncated": lambda row: RowFlag.TRUNCATED in row.own_flags,
}


def needs_values(query: str) -> bool:
    """Returns whether a query can be answered only once all arrays have been checked for NaN."""
    words = query.lower().split()
    return "nan" in words or "inf" in words


def search(outline: Outline, query: str) -> list[Row]:
    """Returns the rows that match every term of a query, in the order of the tree.

    A term may match the path of a row's parent, but at least one must match the row itself.
    """
    tests = {term: _test_for(term) for term in _TERM.findall(query.lower())}
    return [row for row in outline.root.walk() if _matches(row, tests)]


def _matches(row: Row, tests: dict[str, RowTest]) -> bool:
    matches_row_itself = False
    for term, test in tests.items():
        if test(row) or _occurs_in(term, row.label.lower()):
            matches_row_itself = True
        elif term in _KEYWORD_TESTS or not _occurs_in(term, row.id.lower()):
            return False
    return matches_row_itself


def _occurs_in(term: str, path: str) -> bool:
    """Works like `in`, except that `blocks.1` is not in `blocks.10`, and `inf` is not in `info`."""
    if term not in path:
        return False
    if term in _KEYWORD_TESTS:
        return bool(re.search(rf"(?<![a-z]){term}(?![a-z])", path))
    return bool(_pattern_with_whole_numbers(term).search(path))


@functools.lru_cache(64)
def _pattern_with_whole_numbers(term: str) -> re.Pattern[str]:
    """Returns a pattern that finds a term, unless it starts or ends in the middle of a number."""
    no_digit_before = r"(?<!\d)" if term[0].isdigit() else ""
    no_digit_after = r"(?!\d)" if term[-1].isdigit() else ""
    return re.compile(no_digit_before + re.escape(term) + no_digit_after)


def _test_for(term: str) -> RowTest:
    """Returns a function that says whether a term matches a row itself."""
    if term in _KEYWORD_TESTS:
        return _KEYWORD_TESTS[term]
    for spelling in _SHAPE_SPELLINGS:
        if match := spelling.fullmatch(term):
            return _shape_test(match["sizes"], match.groupdict().get("dtype", ""))
    if "*" in term:
        return _wildcard_test(term)
    return _text_test(term)


def _shape_test(sizes: str, dtype: str) -> RowTest:
    wanted_shape = tuple(int(size) for size in re.findall(r"\d+", sizes))

    def test(row: Row) -> bool:
        if not row.is_array:
            return False
        shape, _ = row.array_type
        return shape == wanted_shape and (not dtype or _has_dtype(row, dtype))

    return test


def _wildcard_test(term: str) -> RowTest:
    escaped = term.replace("[", "[[]")  # fnmatch would read a bracket as a set of characters
    any_parents = r"(.*\.)?"
    pattern = re.compile(any_parents + fnmatch.translate(escaped))
    return lambda row: bool(pattern.match(row.id.lower()))


def _text_test(term: str) -> RowTest:
    pattern = _pattern_with_whole_numbers(term)
    is_dtype = bool(_DTYPE.fullmatch(term))

    def test(row: Row) -> bool:
        path = row.id.lower()
        # A match in the path is about this row only if it reaches into the row's own label.
        earliest_start = max(len(path) - len(row.label) - len(term) + 1, 0)
        if term in path and pattern.search(path, earliest_start):
            return True
        if is_dtype:
            return row.is_array and _has_dtype(row, term)
        return bool(pattern.search(f"{row.type_label} {row.text}".lower()))

    return test


def _has_dtype(row: Row, name: str) -> bool:
    """Returns whether a row's array has a dtype. Its name may be long or short, as `bf16` is."""
    _, dtype = row.array_type
    return type_text((), dtype) == type_text((), name)
