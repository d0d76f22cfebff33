"""Defines everything that the browser can ask for. It sends a name and arguments, and never code.

Each operation takes the session, and then the arguments that `ExplorerOperations` in protocol.py
lists for it. In those arguments, a row is given by its id.
"""

from typing import Any, cast

from jaxtutor.explorer import protocol
from jaxtutor.explorer.diagram import operations as _diagram_operations  # noqa: F401 (registers)
from jaxtutor.explorer.edit.actions import perform
from jaxtutor.explorer.inspection import AnsweredRequest, Inspection
from jaxtutor.explorer.inspector import row_details
from jaxtutor.explorer.outline.counterparts import counterparts_of
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.outline.search import needs_values, search
from jaxtutor.explorer.registry import OPERATIONS, operation
from jaxtutor.explorer.run import operations as _run_operations  # noqa: F401 (it registers them)
from jaxtutor.explorer.run.activations import OutputArray
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.values.changes import describe_change
from jaxtutor.explorer.values.treescope_view import treescope_html
from jaxtutor.tree.shapes import shape_text

MAX_LISTED_ROWS = 2000
MAX_UNFOLDED_ROWS = 20_000
MAX_LISTED_ARRAYS = 200
MAX_TILES = 64
CHECK_SECONDS = 0.15


def answer(session: ExplorerSession, request: protocol.OperationRequest) -> protocol.OperationReply:
    """Does one operation. An error is sent as a reply too, since no cell is there to show it."""
    ticket = request["ticket"]
    name = request["operation"]
    if name not in OPERATIONS:
        return {"ticket": ticket, "error": f"There is no operation {name!r}."}

    arguments = cast(dict[str, Any], request["arguments"])
    restore = session.restore_point()
    try:
        result = OPERATIONS[name](session, **arguments)
    except KeyboardInterrupt:
        restore()  # or an edit could be in the history, and not in the tree that is shown
        session.flag_version += 1  # the check for NaN may have flagged rows before it stopped
        return {"ticket": ticket, "error": "Interrupted.", "interrupted": True}
    except (Exception, SystemExit) as error:
        message = error_text(error)
        session.inspection.answered[name] = AnsweredRequest(arguments, error=message)
        return {"ticket": ticket, "error": message}
    session.inspection.answered[name] = AnsweredRequest(arguments, result)
    return {"ticket": ticket, "result": result}


def _rows(session: ExplorerSession, ids: list[str]) -> list[Row]:
    """Returns the rows that have these ids, with each group replaced by its members."""
    return [member for row_id in ids for member in session.inspection.grouped[row_id].members()]


def _up_to_date(session: ExplorerSession) -> Inspection:
    """Returns the inspection without its stale results, for an operation that runs the model.

    `describe` and `tiles` do not call this, so they read from the run that was last shown.
    """
    session.inspection.forget_stale_runs()
    return session.inspection


def _labels(arrays: list[OutputArray]) -> list[str]:
    listed = arrays[:MAX_LISTED_ARRAYS]
    return [f"{label} {shape_text(array, axes)}".strip() for label, array, axes in listed]


@operation
def ping(session: ExplorerSession) -> None:
    """Does nothing. The reply shows that the kernel is there."""


@operation
def catch_up(session: ExplorerSession, revision: int) -> None:
    """Says which snapshot the page has. If that is an old one, the widget sends it again."""


@operation
def recheck(session: ExplorerSession) -> protocol.RecheckResult:
    """Starts afresh if a cell has changed what the model computes, and checks the copied Python."""
    inspection = session.inspection
    if inspection.staleness and inspection.staleness.has_changed():
        session.refresh()
        return {"hasNewPython": False}
    inspected = inspection.answered.get("inspect")
    if inspected is None or inspected.result is None:
        return {"hasNewPython": False}
    row = _rows(session, inspected.arguments["rows"])[-1]
    return {"hasNewPython": session.python_for_row(row) != inspected.result["python"]}


# The tree


@operation
def children(session: ExplorerSession, row: str) -> list[protocol.BranchData]:
    """Opens one row."""
    grouped = session.inspection.grouped
    parent = grouped[row]
    return session.inspection.describe_branches([(parent, grouped.shown_children(parent))])


@operation
def unfold(session: ExplorerSession, row: str) -> list[protocol.BranchData]:
    """Opens a row and the rows below it."""
    grouped = session.inspection.grouped
    return session.inspection.describe_branches(grouped.open_below(grouped[row], MAX_UNFOLDED_ROWS))


@operation
def reveal(session: ExplorerSession, row: str) -> list[protocol.BranchData]:
    """Opens the rows above a row."""
    grouped = session.inspection.grouped
    return session.inspection.describe_branches(grouped.open_down_to(grouped[row]))


@operation
def check(session: ExplorerSession) -> bool:
    """Looks for NaN and inf a little longer, and returns whether every array has been checked."""
    session.check_values(CHECK_SECONDS)
    return session.inspection.finite_check.is_done


@operation
def find(session: ExplorerSession, text: str) -> protocol.SearchResults:
    """Returns the rows that match a query."""
    if needs_values(text):
        session.check_values()
    found = search(session.inspection.outline, text)
    rows = [session.inspection.describe_row(row) for row in found[:MAX_LISTED_ROWS]]
    return {"rows": rows, "total": len(found)}


@operation
def inspect(session: ExplorerSession, rows: list[str]) -> protocol.RowDetails:
    """Returns what the inspector shows for the picked rows."""
    picked = _rows(session, rows)
    python = session.python_for_row(picked[-1])
    return row_details(session.inspection, picked, session.history.current, python)


@operation
def counterparts(session: ExplorerSession, row: str) -> list[str]:
    """Returns the ids of the same row in every block, or in other numbered siblings."""
    [picked] = _rows(session, [row])
    found = counterparts_of(session.inspection.outline, picked)
    return [counterpart.id for counterpart in found.rows]


# Values


@operation
def describe(session: ExplorerSession, source: protocol.ArraySource) -> protocol.ArraySummary:
    """Returns the statistics, the histogram and the axes of an array."""
    return session.inspection.view_of(source).summary()


@operation
def tiles(
    session: ExplorerSession,
    source: protocol.ArraySource,
    starts: list[list[int]],
    down: int,
    across: int,
    stride: tuple[int, int],
) -> list[protocol.TileData]:
    """Returns some tiles of an array's heatmap."""
    view = session.inspection.view_of(source)
    plane: protocol.HeatmapPlane = {"down": down, "across": across, "stride": stride}
    return [view.tile(start, plane) for start in starts[:MAX_TILES]]


@operation
def locate(
    session: ExplorerSession,
    source: protocol.ArraySource,
    kind: protocol.NonFiniteKind,
    after: list[int] | None,
) -> list[int] | None:
    """Returns the index of an array's next NaN or infinity."""
    return session.inspection.view_of(source).locate(kind, after)


@operation
def treescope(session: ExplorerSession, source: protocol.ArraySource) -> str:
    """Returns treescope's HTML for an array, or for any node of the tree."""
    if source["kind"] == "node":
        return treescope_html(session.inspection.grouped[source["row"]].outer_place.node)
    return treescope_html(session.inspection.view_of(source).array)


# Edits


@operation
def edit(
    session: ExplorerSession,
    action: protocol.EditAction,
    rows: list[str],
    options: protocol.EditOptions,
) -> None:
    """Edits some rows."""
    applied = perform(session.history, action, _rows(session, rows), options)
    session.history.commit(applied)
    session.refresh()


@operation
def undo(session: ExplorerSession) -> None:
    """Takes back the last action."""
    session.history.undo()
    session.refresh()


@operation
def redo(session: ExplorerSession) -> None:
    """Repeats the action that was last taken back."""
    session.history.redo()
    session.refresh()


@operation
def changes(session: ExplorerSession) -> protocol.ChangeList:
    """Returns what the edits have changed, or the changes in the diff that is shown."""
    found = session.inspection.changes
    outline = session.inspection.outline
    listed = [describe_change(change, outline) for change in found[:MAX_LISTED_ROWS]]
    return {"changes": listed, "total": len(found)}


# Runs


@operation
def activation(session: ExplorerSession, row: str) -> list[str]:
    """Runs the model, and returns a label for each array in one layer's output."""
    return _labels(_up_to_date(session).activation(row))


@operation
def original(session: ExplorerSession) -> list[str]:
    """Runs the model as it was before the edits, and returns a label for each array it gives."""
    return _labels(_up_to_date(session).original_output)


@operation
def steps(session: ExplorerSession) -> protocol.StepList:
    """Returns the requests of one run, in order."""
    return _up_to_date(session).recording.describe()


# The compiled program


@operation
def costs(session: ExplorerSession) -> protocol.CostTree:
    """Returns each layer's FLOPs and memory."""
    return _up_to_date(session).program.describe_costs()


@operation
def jaxpr(session: ExplorerSession) -> protocol.RowTree:
    """Returns the jaxpr, folded by layer."""
    return _up_to_date(session).program.describe_jaxpr()


@operation
def stablehlo(session: ExplorerSession) -> str:
    """Returns the program that JAX would give to the compiler."""
    return _up_to_date(session).program.stablehlo()


@operation
def memory(session: ExplorerSession) -> protocol.CompiledMemory:
    """Compiles the call, and returns the memory that it needs."""
    return _up_to_date(session).program.compiled_memory()
