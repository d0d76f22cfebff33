"""Draws a tree without a kernel: as HTML that folds, or as text for a terminal."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowFlag, RowRole
from jaxtutor.rendering.palette import colour, effect_colour
from jaxtutor.rendering.templates import render

MAX_NOTEBOOK_ROWS = 600
MAX_TEXT_LINES = 40
MAX_DEPTH = 60  # browsers flatten elements that are nested much deeper

_BYTES_PER_ROW = 140  # about the least that a row takes
_MAX_PICKS_OPENED = 24


class _EffectStyle(NamedTuple):
    colour: str
    symbol: str
    line_style: str  # as CSS names the style of a border


_EFFECT_STYLES: dict[str | None, _EffectStyle] = {
    "Ask": _EffectStyle(colour(effect_colour("Ask")), "○", "solid"),
    "Emit": _EffectStyle(colour(effect_colour("Emit")), "▷", "dashed"),
    "Random": _EffectStyle(colour(effect_colour("Random")), "◇", "dotted"),
    "State": _EffectStyle(colour(effect_colour("State")), "⬡", "double"),
}
_OTHER_EFFECT_STYLE = _EffectStyle(colour(effect_colour("")), "☆", "solid")

_WARNING_FLAGS = {
    RowFlag.NAN,
    RowFlag.INF,
    RowFlag.FAILED,
    RowFlag.STATIC,
    RowFlag.TRUNCATED,
    RowFlag.UNCHECKED,
}


class _Phrase(NamedTuple):
    text: str
    colour: str | None


class _SnapshotRow(NamedTuple):
    """A row as the template gets it.

    Attributes:
        label: The row's label.
        badge: Its type, if it has one.
        phrases: The rest of its text.
        child_count: How many children it has.
        children: The rows to draw below it. There are none if they have been left out.
        is_open: Whether it starts unfolded.
        is_picked: Whether the user had picked it.
        wire: For a handler, the style of the line that runs down beside its body.
    """

    label: str
    badge: _Phrase | None
    phrases: list[_Phrase]
    child_count: int
    children: list["_SnapshotRow"]
    is_open: bool
    is_picked: bool
    wire: _EffectStyle | None


def tree_html(
    inspection: Inspection,
    open_rows: dict[Row, list[Row]],
    unfolded: frozenset[Row] = frozenset(),
    picked_ids: frozenset[str] = frozenset(),
) -> Markup:
    """Returns the rows of a tree.

    Args:
        inspection: What to show.
        open_rows: The rows whose children are drawn, with those children.
        unfolded: Those of them that start unfolded, apart from the root.
        picked_ids: The ids of the rows to highlight.
    """

    def describe(row: Row, depth: int) -> _SnapshotRow:
        children = open_rows.get(row, []) if depth < MAX_DEPTH else []
        is_body_of_handler = not row.label
        return _SnapshotRow(
            label=row.label,
            badge=_badge(row),
            phrases=_phrases(row, inspection),
            child_count=len(row.children),
            children=[describe(child, depth + 1) for child in children],
            is_open=depth == 0 or is_body_of_handler or row in unfolded,
            is_picked=row.id in picked_ids,
            wire=_style_of(row.effect) if row.role == RowRole.HANDLER else None,
        )

    return render("explorer/templates/tree.html", root=describe(inspection.outline.root, 0))


def tree_html_within(inspection: Inspection, picked_ids: Sequence[str], max_bytes: int) -> Markup:
    """Returns as much of a tree as fits. It is unfolded down to the picked rows and a failure."""
    grouped = inspection.grouped
    rows = inspection.outline.rows
    targets = [rows[row_id] for row_id in picked_ids[-_MAX_PICKS_OPENED:] if row_id in rows]
    if inspection.shapes and inspection.shapes.failed_row:
        targets.append(inspection.shapes.failed_row)

    limit = min(MAX_NOTEBOOK_ROWS, max_bytes // _BYTES_PER_ROW)
    while True:
        ways_down = dict(itertools.chain.from_iterable(map(grouped.open_down_to, targets)))
        # A click opens the row that it picks.
        ways_down |= {row: grouped.shown_children(row) for row in targets[-1:] if row.children}
        open_rows = dict(grouped.open_first(limit)) | ways_down
        html = tree_html(inspection, open_rows, frozenset(ways_down), frozenset(picked_ids))
        size = len(html.encode())
        if size <= max_bytes or (limit == 0 and not targets):
            return html
        if limit == 0:
            targets = targets[(len(targets) + 1) // 2 :]
        limit = int(0.9 * limit * max_bytes / size)


def snapshot_text(inspection: Inspection) -> str:
    """Returns the top of the tree as plain text. Of each group, only the first row is shown."""
    root = inspection.outline.root
    open_rows: dict[Row, list[Row]] = {}
    queue = [root]
    for row in queue:
        children = inspection.grouped.shown_children(row) if row.children else []
        if row.is_group:
            children = children[:1]
        if row is root or len(queue) + len(children) <= MAX_TEXT_LINES:
            open_rows[row] = children
            queue += children

    lines = change_lines(inspection, MAX_TEXT_LINES)
    stack = [(root, "")]
    while stack:
        row, indent = stack.pop()
        arrow = "▾" if row in open_rows else "▸"
        phrases = [_badge(row), *_phrases(row, inspection)]
        texts = [row.label, *(phrase.text for phrase in phrases if phrase)]
        line = "  ".join(text for text in texts if text)
        lines.append(f"{indent}{arrow if row.children else ' '} {line}")
        stack += [(child, indent + "  ") for child in reversed(open_rows.get(row, []))]
    return "\n".join(lines)


def _style_of(effect: str | None) -> _EffectStyle:
    return _EFFECT_STYLES.get(effect, _OTHER_EFFECT_STYLE)


def _badge(row: Row) -> _Phrase | None:
    """Returns a row's type. That of a request or a handler has the colour of its effect."""
    text = row.type_label
    if not text:
        return None
    if row.role == RowRole.HANDLER:
        text = f"■ {text}"
    return _Phrase(text, _style_of(row.effect).colour if row.effect else None)


def warnings_of(row: Row) -> list[RowFlag]:
    """Returns those of a row's flags that say that something is wrong."""
    return [flag for flag in row.flags if flag in _WARNING_FLAGS]


def _phrases(row: Row, inspection: Inspection) -> list[_Phrase]:
    """Returns what follows a row's type: warnings, facts, wires, and the error if it failed."""
    flags = row.flags
    output_shape = inspection.output_shape(row)
    facts = [f"→ {output_shape}" if output_shape else "", row.text]
    facts += [flag for flag in flags if flag not in (*_WARNING_FLAGS, RowFlag.EDITED)]
    if row.params and row.children:
        facts.append(f"{short_count(row.params)} parameters")

    phrases = [
        # These two come first, because the end of a long row may be out of sight.
        _Phrase(" · ".join(warnings_of(row)), colour("red")),
        _Phrase(RowFlag.EDITED if RowFlag.EDITED in flags else "", colour("amber")),
        _Phrase(" · ".join(fact for fact in facts if fact), colour("grey")),
        *_wire_phrases(row, inspection),
    ]
    if inspection.shapes and inspection.shapes.failed_row is row:
        phrases.append(_Phrase(inspection.shapes.error or "", colour("red")))
    return [phrase for phrase in phrases if phrase.text]


def _wire_phrases(row: Row, inspection: Inspection) -> list[_Phrase]:
    """Names the handler of a request, or counts the requests that leave any other row."""
    phrases = []
    for (handler_id, effect), count in (row.wires or {}).items():
        style = _style_of(effect)
        if handler_id is None:
            phrases.append(_Phrase(f"⚠ {count} {effect} with no handler", colour("red")))
        elif row.role == RowRole.REQUEST:
            handler_path = inspection.outline.rows[handler_id].place.typed_path
            phrases.append(_Phrase(f"{style.symbol} → {handler_path}", style.colour))
        else:
            phrases.append(_Phrase(f"{style.symbol} {count} {effect}", style.colour))
    return phrases


def change_lines(inspection: Inspection, limit: int) -> list[str]:
    """Returns a line for each of the first changes, or none if no trees are being compared."""
    if not inspection.is_edited:
        return []
    changes = inspection.changes
    lines = [repr(change) for change in changes[:limit]]
    if len(changes) > limit:
        lines.append(f"… and {len(changes) - limit:,} more changes")
    return lines or ["No differences."]


def short_count(count: int) -> str:
    """Writes 124439808 as 124.4M."""
    for unit, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= unit * 0.99995:  # so that 999,999 is 1.0M, and not 1000.0k
            return f"{count / unit:.1f}{suffix}"
    return str(count)
