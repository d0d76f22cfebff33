"""Finds a row's counterparts: for `blocks.0.mlp`, these are the `mlp` rows of all the blocks."""

from typing import NamedTuple

from jaxtutor.explorer.outline.groups import without_numbers
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row

MAX_COUNTERPARTS = 2000


class Counterparts(NamedTuple):
    """Some rows, and a plural noun, such as "blocks", for the numbered siblings that hold them."""

    rows: list[Row]
    noun: str


def counterparts_of(outline: Outline, row: Row) -> Counterparts:
    """Returns the row together with its counterparts, or no rows if it has none.

    If the path has several numbers, the outermost one that gives counterparts is used.
    """
    for numbered in reversed([row, *row.ancestors()]):
        pattern = without_numbers(numbered.label)
        if not numbered.parent or not pattern:
            continue
        rest_of_path = row.id.removeprefix(numbered.id)
        found = []
        for sibling in numbered.parent.children:
            if without_numbers(sibling.label) == pattern:
                candidate = outline.rows.get(sibling.id + rest_of_path)
                if candidate and _innermost_class(candidate) is _innermost_class(row):
                    found.append(candidate)
        if 1 < len(found) <= MAX_COUNTERPARTS:
            label = numbered.parent.label
            is_plural_noun = label.endswith("s") and label.isalpha()
            return Counterparts(found, label if is_plural_noun else "places")
    return Counterparts([], "")


def _innermost_class(row: Row) -> type | None:
    """Returns the class of the node inside all wrappers and handlers, or None for an array."""
    if row.is_array:
        return None
    innermost = row.outer_place.chain()[-1]
    return type(innermost.node)
