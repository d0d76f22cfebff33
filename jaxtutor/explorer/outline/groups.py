"""Folds siblings into groups: those that have the same structure, and the pages of a long list."""

import itertools
import re
from collections.abc import Iterator, Sequence

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row

PAGE_SIZE = 100
"""No row opens into more rows than this."""

_CHARACTERS_PER_ROW = 60  # the average length of an id that a limit on rows allows for
_FIRST_ROWS_OF_HUGE_TREE = 250

OpenRow = tuple[Row, list[Row]]
"""A row, and the rows that are shown directly below it when it is open."""


def without_numbers(label: str) -> str | None:
    """Returns `layer_*` for `layer_0`, and None for a label that has no number."""
    pattern, number_count = re.subn(r"\d+", "*", label)
    return pattern if number_count else None


class GroupedOutline:
    """Adds groups to an outline. A row's groups are made when that row is first opened."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._groups: dict[str, Row] = {}
        self._shown_children: dict[str, list[Row]] = {}

    def __getitem__(self, row_id: str) -> Row:
        if row := self._groups.get(row_id) or self._outline.rows.get(row_id):
            return row
        raise LookupError(f"There is no row at {row_id!r}.")

    def shown_children(self, row: Row) -> list[Row]:
        """Returns the rows that a row opens into, which are its children or groups of them."""
        if row.id not in self._shown_children:
            shown = list(row.children if row.is_group else self._fold_similar_children(row))
            while len(shown) > PAGE_SIZE:
                starts = range(0, len(shown), PAGE_SIZE)
                shown = [self._page(row, shown[start : start + PAGE_SIZE]) for start in starts]
            self._shown_children[row.id] = shown
        return self._shown_children[row.id]

    def open_below(self, top: Row, limit: int) -> Iterator[OpenRow]:
        """Opens `top` and the rows below it, level by level, until about `limit` rows are shown."""
        queue = [top]
        characters = 0  # counted too, because the ids in a very deep tree are long
        for row in queue:
            if len(queue) > limit or characters > _CHARACTERS_PER_ROW * limit:
                return
            if row.children:
                shown = self.shown_children(row)
                queue += shown
                characters += len(row.id) * len(shown)
                yield row, shown

    def open_first(self, limit: int) -> Iterator[OpenRow]:
        """Opens about `limit` rows from the root, or fewer in a tree that is far too big to fit."""
        if len(self._outline.rows) > 4 * limit:
            limit = min(limit, _FIRST_ROWS_OF_HUGE_TREE)
        return self.open_below(self._outline.root, limit)

    def open_down_to(self, target: Row) -> Iterator[OpenRow]:
        """Opens the rows and groups that lead from the root to `target`."""
        way_down = [target, *target.ancestors()][::-1]
        for row, child in itertools.pairwise(way_down):
            while row is not child:  # there may be several groups between the two
                shown = self.shown_children(row)
                yield row, shown
                row = next(candidate for candidate in shown if _leads_to(candidate, child))

    def _fold_similar_children(self, parent: Row) -> Iterator[Row]:
        """Yields a row's children, with a group for each run of similar, numbered ones."""
        for signature, similar in itertools.groupby(parent.children, lambda row: row.signature):
            rows = list(similar)
            shortest_run = _shortest_run_to_fold(rows[0])
            if shortest_run is None or len(rows) < shortest_run:
                yield from rows
                continue
            for pattern, matching in itertools.groupby(rows, _label_pattern):
                run = list(matching)
                if pattern and len(run) >= shortest_run:
                    yield self._add_group(parent, run, "run", signature)
                else:
                    yield from run

    def _page(self, parent: Row, shown: list[Row]) -> Row:
        """Returns one row that opens into the given ones."""
        if len(shown) == 1:
            return shown[0]
        members = [member for row in shown for member in row.members()]
        page = self._add_group(parent, members, "page", signature=0)
        self._shown_children[page.id] = shown
        return page

    def _add_group(self, parent: Row, members: Sequence[Row], kind: str, signature: int) -> Row:
        label = f"{members[0].label} … {members[-1].label}"
        group_id = f"{parent.id} {kind} {label}"  # no path has a space outside quotes
        group = Row(group_id, label, [], parent, members, signature=signature)
        group.note = "identical structure" if signature else f"{len(members):,} items"
        group.add_children_to_totals()
        self._groups[group_id] = group
        return group


def _leads_to(shown: Row, child: Row) -> bool:
    return shown is child or (shown.is_group and child in shown.children)


def _label_pattern(row: Row) -> str | None:
    return without_numbers(row.label)


def _shortest_run_to_fold(row: Row) -> int | None:
    """Returns how many rows like this one it takes to make a group, or None if they never do."""
    if row.children:
        return 3
    if row.is_array:
        return 8  # a few arrays are easier to read than one row about them
    return None  # folding plain values would hide all that they have to show
