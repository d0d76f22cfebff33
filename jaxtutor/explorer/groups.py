"""Folds siblings together: runs that are built alike, and pages of a long list."""

import itertools
import re
from collections.abc import Iterator

from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row

PAGE = 100
"""No row opens into more lines than this."""

Branch = tuple[Row, list[Row]]


def stem(label: str) -> str | None:
    """What `layer_0` has in common with `layer_1`, or None for a label with no number."""
    common, numbers = re.subn(r"\d+", "*", label)
    return common if numbers else None


class Groups:
    """The lines that each row opens into. They are worked out when first asked for."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._groups: dict[str, Row] = {}
        self._lines: dict[str, list[Row]] = {}

    def __getitem__(self, id: str) -> Row:
        if row := self._groups.get(id) or self._outline.rows.get(id):
            return row
        raise LookupError(f"There is no row at {id!r}.")

    def lines(self, row: Row) -> list[Row]:
        if row.id not in self._lines:
            is_run = not row.chain
            lines = list(row.children) if is_run else list(self._with_runs(row))
            while len(lines) > PAGE:
                pages = [lines[start : start + PAGE] for start in range(0, len(lines), PAGE)]
                lines = [self._page(row, page) if len(page) > 1 else page[0] for page in pages]
            self._lines[row.id] = lines
        return self._lines[row.id]

    def below(self, top: Row, limit: int) -> Iterator[Branch]:
        """The rows nearest to `top` with their lines, until there are about `limit` lines."""
        queue, characters = [top], 0
        for row in queue:
            if len(queue) > limit or characters > 60 * limit:  # a deep row has a long id
                return
            if row.children:
                queue += (lines := self.lines(row))
                characters += len(row.id) * len(lines)
                yield row, lines

    def first(self, limit: int) -> Iterator[Branch]:
        """A whole tree that is about this small. Of a far larger one, less serves just as well."""
        is_huge = len(self._outline.rows) > 4 * limit
        return self.below(self._outline.root, min(limit, 250) if is_huge else limit)

    def above(self, target: Row) -> Iterator[Branch]:
        """The rows that must be open for `target` to show, with their lines."""
        for child in reversed([target, *target.ancestors()][:-1]):
            row = child.parent
            while row and row is not child:
                yield row, (lines := self.lines(row))
                row = next(
                    it for it in lines if it is child or (not it.chain and child in it.children)
                )

    def _with_runs(self, row: Row) -> Iterator[Row]:
        for _, alike in itertools.groupby(row.children, lambda it: it.signature):
            rows = list(alike)
            # A few arrays read better than one line about them, and plain values are all they show.
            shortest = 3 if rows[0].children else 8 if rows[0].is_array else None
            if not shortest or len(rows) < shortest:
                yield from rows
                continue
            for common, same in itertools.groupby(rows, lambda it: stem(it.label)):
                if len(run := list(same)) >= shortest and common:
                    yield self._group(row, run, "run", run[0].signature)
                else:
                    yield from run

    def _page(self, parent: Row, lines: list[Row]) -> Row:
        members = [it for line in lines for it in ([line] if line.chain else line.children)]
        page = self._group(parent, members, "page", 0)
        self._lines[page.id] = lines
        return page

    def _group(self, parent: Row, members: list[Row], kind: str, signature: int) -> Row:
        label = f"{members[0].label} … {members[-1].label}"
        # No path holds a bare space, so this id is free.
        group = Row(f"{parent.id} {kind} {label}", label, [], parent, members, signature=signature)
        group.note = "identical structure" if signature else f"{len(members):,} items"
        group.add_up()
        self._groups[group.id] = group
        return group
