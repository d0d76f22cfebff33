"""What the inspector says about a row."""

import inspect
import re
from typing import Any

import jax

from jaxtutor.explorer import actions
from jaxtutor.explorer.history import Edited
from jaxtutor.explorer.pieces import why_unreadable
from jaxtutor.explorer.row import Row
from jaxtutor.explorer.scene import Scene
from jaxtutor.explorer.targets import python_for, twins
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.pytorch import is_tensor
from jaxtutor.tree.node import Node


def details(scene: Scene, rows: list[Row], state: Edited, name: str) -> dict[str, Any]:
    """Of the last row, with the edits that all the rows offer. This is `Details` in types.ts."""
    row, shapes = rows[-1], scene.shapes
    alike, noun = twins(scene.outline, row)
    others = [set(actions.offered(other)) for other in rows[:-1]]
    below = row.walk() if row.wires else ()
    faulty = next((it for it in below if it.role == "request" and not it.handlers), None)
    return {
        "description": _about(row),
        "python": python_for(row.place if row.is_array else row.chain[0], name),
        "facts": _array_facts(row) if row.is_array else [],
        "bytes": row.nbytes,
        "sharedWith": [other.id for other in scene.outline.sharing(row)[:10]],
        "counterparts": {"count": len(alike), "noun": noun} if alike else None,
        "edits": [it for it in actions.offered(row) if all(it in other for other in others)],
        "isReadOnly": row.is_read_only,
        "wrappers": [at.tag for at in actions.wrappers(row)],
        "settings": actions.describe_settings(row),
        "heads": actions.describe_heads(row, state),
        "unhandled": faulty
        and {"row": faulty.id, "remedy": faulty.node.remedy(), "fixes": actions.fixes(faulty)},
        "inputShapes": shapes and shapes.takes(row),
        "error": shapes.error if shapes and shapes.failed is row else None,
    }


def _about(row: Row) -> str:
    """The first paragraph of each layer's docstring."""
    kinds = [type(at.node) for at in row.chain if isinstance(at.node, Node)]
    docs = [(it.__name__, inspect.cleandoc(it.__doc__ or "")) for it in kinds if it is not Frozen]
    # A dataclass without a docstring is given its signature as one.
    written = [doc.split("\n\n")[0] for name, doc in docs if doc and not doc.startswith(f"{name}(")]
    return re.sub(r"\s+", " ", " ".join(written))


def _array_facts(row: Row) -> list[str]:
    array = row.node
    use = "frozen" if row.frozen else "trainable" if row.params else "not trained"
    if is_tensor(array):
        place = [f"PyTorch, on {array.device}"]
    elif isinstance(array, jax.Array) and not why_unreadable(array):
        devices = [*map(str, array.devices())]
        place = [f"on {devices[0]}" if len(devices) == 1 else f"on {len(devices)} devices"]
    else:
        place = ["NumPy"] * type(array).__module__.startswith("numpy")
    return [str(row.array_type[1]), use, *place]
