"""Shows a tree without a kernel: as HTML that folds, or as text for a terminal."""

from typing import Any, NamedTuple

from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowFlag, RowRole
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.rendering.palette import colour
from jaxtutor.rendering.templates import render

MAX_NOTEBOOK_ROWS = 600
MAX_NOTEBOOK_BYTES = 91_000
MAX_PAGE_ROWS = 20_000
MAX_TEXT_LINES = 40
MAX_DEPTH = 60  # browsers flatten elements that are nested much deeper


class _EffectStyle(NamedTuple):
    colour: str
    symbol: str
    line_style: str  # as CSS names the style of a border


_EFFECT_STYLES: dict[str | None, _EffectStyle] = {
    "Ask": _EffectStyle(colour("blue"), "○", "solid"),
    "Emit": _EffectStyle(colour("green"), "▷", "dashed"),
    "Random": _EffectStyle(colour("amber"), "◇", "dotted"),
    "State": _EffectStyle(colour("purple"), "⬡", "double"),
}
_OTHER_EFFECT_STYLE = _EffectStyle(colour("pink"), "☆", "solid")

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
        wire: For a handler, the style of the line that runs down beside its body.
    """

    label: str
    badge: _Phrase | None
    phrases: list[_Phrase]
    child_count: int
    children: list["_SnapshotRow"]
    is_open: bool
    wire: _EffectStyle | None


def to_html(tree: Any, /, *args: Any, tokenizer: Tokenizer | None = None, **kwargs: Any) -> str:
    """Returns a web page that shows any object and its wiring. It needs no script or network.

    Args:
        tree: What to show.
        *args: An input to call the model with. It adds the shape of each layer's output.
        tokenizer: With a tokenizer, the input can be text.
        **kwargs: The keyword arguments of that call.

    Returns:
        The page's HTML.

    >>> "Transformer" in jt.to_html(model)
    True
    """
    session = ExplorerSession(tree, args, kwargs, tokenizer)
    session.check_values()
    inspection = session.inspection
    open_rows = dict(inspection.grouped.open_below(inspection.outline.root, MAX_PAGE_ROWS))
    return _render("explorer/templates/page.html", inspection, open_rows, MAX_PAGE_ROWS)


def snapshot_html(inspection: Inspection, css_class: str = "") -> str:
    """Returns HTML that is small enough to be saved in a notebook.

    Args:
        inspection: What to show.
        css_class: A class for the outermost element, by which a live view can hide it.
    """
    limit = MAX_NOTEBOOK_ROWS
    while True:
        open_rows = dict(inspection.grouped.open_first(limit))
        html = _render("explorer/templates/snapshot.html", inspection, open_rows, limit, css_class)
        if len(html.encode()) <= MAX_NOTEBOOK_BYTES or limit == 0:
            return html
        limit = limit * 2 // 3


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

    lines = _change_lines(inspection, MAX_TEXT_LINES)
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


class StaticExplorer:
    """Takes the explorer's place where no widgets are installed. It has `tree` and `code`."""

    def __init__(self, session: ExplorerSession) -> None:
        session.check_values()
        self._inspection = session.inspection
        self.tree = session.inspection.tree
        self.code = session.code()

    def _repr_html_(self) -> str:
        return snapshot_html(self._inspection)

    def __repr__(self) -> str:
        return snapshot_text(self._inspection)


def _render(
    template: str,
    inspection: Inspection,
    open_rows: dict[Row, list[Row]],
    row_limit: int,
    css_class: str = "",
) -> str:
    root = _snapshot_row(inspection.outline.root, inspection, open_rows, depth=0)
    changes = _change_lines(inspection, row_limit // 3)
    return str(render(template, root=root, changes=changes, css_class=css_class))


def _snapshot_row(
    row: Row, inspection: Inspection, open_rows: dict[Row, list[Row]], depth: int
) -> _SnapshotRow:
    children = open_rows.get(row, []) if depth < MAX_DEPTH else []
    return _SnapshotRow(
        label=row.label,
        badge=_badge(row),
        phrases=_phrases(row, inspection),
        child_count=len(row.children),
        children=[_snapshot_row(child, inspection, open_rows, depth + 1) for child in children],
        is_open=depth == 0 or not row.label,  # a handler's body has no label
        wire=_style_of(row.effect) if row.role == RowRole.HANDLER else None,
    )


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


def _phrases(row: Row, inspection: Inspection) -> list[_Phrase]:
    """Returns what follows a row's type: facts, warnings, wires, and the error if it failed."""
    flags = row.flags
    output_shape = inspection.output_shape(row)
    facts = [f"→ {output_shape}" if output_shape else "", row.text]
    facts += [flag for flag in flags if flag not in _WARNING_FLAGS]
    if row.params and row.children:
        facts.append(f"{_short_count(row.params)} parameters")
    warnings = [flag for flag in flags if flag in _WARNING_FLAGS]

    phrases = [
        _Phrase(" · ".join(fact for fact in facts if fact), colour("grey")),
        _Phrase(" · ".join(warnings), colour("red")),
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


def _change_lines(inspection: Inspection, limit: int) -> list[str]:
    """Returns a line for each of the first changes, or none if no trees are being compared."""
    if not inspection.is_edited:
        return []
    changes = inspection.changes
    lines = [repr(change) for change in changes[:limit]]
    if len(changes) > limit:
        lines.append(f"… and {len(changes) - limit:,} more changes")
    return lines or ["No differences."]


def _short_count(count: int) -> str:
    """Writes 124439808 as 124.4M."""
    for unit, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= unit * 0.99995:  # so that 999,999 is 1.0M, and not 1000.0k
            return f"{count / unit:.1f}{suffix}"
    return str(count)
