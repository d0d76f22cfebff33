"""Gathers what the inspector, the panel beside the tree, says about the picked rows."""

import inspect

import jax

from jaxtutor.explorer.edit import offers
from jaxtutor.explorer.edit.history import AppliedEdits
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.outline.counterparts import counterparts_of
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowDetails, UnhandledData
from jaxtutor.explorer.values.chunks import why_unreadable
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.pytorch import device_of_tensor, is_tensor
from jaxtutor.tree.node import Node

_MAX_SHARING_ROWS = 10


def row_details(
    inspection: Inspection, rows: list[Row], applied: AppliedEdits, python: str
) -> RowDetails:
    """Describes the row that was picked last, with the edits that all the picked rows offer.

    Args:
        inspection: The tree that is shown.
        rows: The picked rows.
        applied: The edits that have been made.
        python: An expression whose value is the last row's node.
    """
    row = rows[-1]
    shapes = inspection.shapes
    counterparts, noun = counterparts_of(inspection.outline, row)
    sharing = inspection.outline.rows_sharing(row)[:_MAX_SHARING_ROWS]
    return {
        "description": _docstring_summaries(row),
        "python": python,
        "facts": _array_facts(row) if row.is_array else [],
        "bytes": row.nbytes,
        "sharedWith": [other.id for other in sharing],
        "counterparts": {"count": len(counterparts), "noun": noun} if counterparts else None,
        "edits": offers.actions_for_all(rows),
        "isReadOnly": row.is_read_only,
        "wrappers": offers.wrappers_of_all(rows),
        "settings": offers.describe_settings(rows),
        "heads": offers.describe_heads(rows, applied),
        "unhandled": _first_unhandled_request(row),
        "inputShapes": shapes.input_text(row) if shapes else None,
        "error": shapes.error if shapes and shapes.failed_row is row else None,
    }


def _first_unhandled_request(top: Row) -> UnhandledData | None:
    if not top.wires:
        return None
    for row in top.walk():
        if row.is_unhandled:
            return {"row": row.id, "remedy": row.node.remedy(), "fixes": offers.handler_fixes(row)}
    return None


def _docstring_summaries(row: Row) -> str:
    """Returns the first paragraph of the docstring of each layer in a row, on one line."""
    words = []
    for place in row.chain:
        node_class = type(place.node)
        if not isinstance(place.node, Node) or node_class is Frozen:
            continue
        docstring = inspect.cleandoc(node_class.__doc__ or "")
        # A dataclass that has no docstring is given its signature as one.
        if not docstring.startswith(f"{node_class.__name__}("):
            first_paragraph, _, _ = docstring.partition("\n\n")
            words += first_paragraph.split()
    return " ".join(words)


def _array_facts(row: Row) -> list[str]:
    """Returns an array's dtype, whether it is trained, and where it is if that is known."""
    array = row.node
    _, dtype = row.array_type
    facts = [str(dtype)]
    if row.frozen_params:
        facts.append("frozen")
    else:
        facts.append("trainable" if row.params else "not trained")

    if is_tensor(array):
        facts.append(f"PyTorch, on {device_of_tensor(array)}")
    elif isinstance(array, jax.Array) and not why_unreadable(array):
        devices = list(array.devices())
        facts.append(f"on {devices[0]}" if len(devices) == 1 else f"on {len(devices)} devices")
    elif type(array).__module__.startswith("numpy"):
        facts.append("NumPy")
    return facts
