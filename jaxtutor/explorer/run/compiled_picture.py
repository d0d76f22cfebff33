"""Draws the Compiled tab in a snapshot, from what the browser was last sent."""

from typing import NamedTuple

from markupsafe import Markup

from jaxtutor.explorer.protocol import CompiledMemory, RowData, RowTree
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.tree_picture import MAX_DEPTH
from jaxtutor.rendering.templates import render

_OPERATION_OF_TAB = {"Cost": "costs", "jaxpr": "jaxpr", "StableHLO": "stablehlo"}
_MAX_ROWS = 220
_MAX_ROW_TEXT = 120
_MAX_LISTING_LENGTH = 30_000
_CUT_SHORT = "The rest is left out of this snapshot."


class _CostRow(NamedTuple):
    label: str
    text: str
    costs: str
    children: list["_CostRow"]


def compiled_picture(session: ExplorerSession) -> Markup | None:
    """Returns the costs, the jaxpr or the StableHLO, whichever was open."""
    title = session.view_state.get("compiled.tab", "Cost")
    answered = session.inspection.answered.get(_OPERATION_OF_TAB[title])
    if answered is None:
        return None

    root = None
    listing = None
    notes = []
    if isinstance(answered.result, str):
        listing = answered.result[:_MAX_LISTING_LENGTH]
        if listing != answered.result:
            notes.append(_CUT_SHORT)
    elif answered.result:
        root, is_whole = _top_rows(answered.result)
        if not is_whole:
            notes.append(_CUT_SHORT)
        if uncounted := answered.result.get("uncounted"):
            notes.append(f"XLA has no count for: {', '.join(uncounted)}.")
    if title == "Cost" and (memory := session.last_result("memory")):
        notes.append(_memory_text(memory))
    return render(
        "explorer/templates/compiled_picture.html",
        title=title,
        root=root,
        listing=listing,
        error=answered.error,
        notes=notes,
    )


def _top_rows(table: RowTree) -> tuple[_CostRow, bool]:
    """Returns the first rows of a table, level by level, and whether they are all of it."""
    branches = dict(table["branches"])
    root = _cost_row(table["root"])
    queue = [(table["root"]["id"], root, 0)]
    is_whole = True
    for row_id, row, depth in queue:  # which grows during the loop
        children = branches.get(row_id, [])
        room = _MAX_ROWS - len(queue) if depth < MAX_DEPTH else 0
        is_whole = is_whole and len(children) <= room
        for child in children[:room]:
            child_row = _cost_row(child)
            row.children.append(child_row)
            queue.append((child["id"], child_row, depth + 1))
    return root, is_whole


def _cost_row(row: RowData) -> _CostRow:
    weight_bytes, result_bytes = row.get("memory", (0, 0))
    costs = []
    if flops := round(row.get("flops", 0)):
        costs.append(f"{_with_prefix(flops)}FLOPs")
    if weight_bytes:
        costs.append(f"{_with_prefix(weight_bytes)}B of weights")
    if result_bytes:
        costs.append(f"{_with_prefix(result_bytes)}B of results")

    text = f"{row.get('type', '')} {row.get('text', '')}".strip()
    if len(text) > _MAX_ROW_TEXT:
        text = f"{text[:_MAX_ROW_TEXT]}…"
    return _CostRow(row.get("label", ""), text, " · ".join(costs), children=[])


def _memory_text(memory: CompiledMemory) -> str:
    return (
        f"Compiled, the call needs {_with_prefix(memory['argument'])}B for its weights and input, "
        f"{_with_prefix(memory['output'])}B for its output, "
        f"and {_with_prefix(memory['temp'])}B while it works."
    )


def _with_prefix(count: int) -> str:
    """Writes a count with the prefix of its unit, such as "2.1 G" or "512 "."""
    for power, prefix in ((15, "P"), (12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if count >= 0.99995 * 10**power:  # so that 999,999 is 1.0 M, and not 1000.0 k
            return f"{count / 10**power:.1f} {prefix}"
    return f"{count} "
