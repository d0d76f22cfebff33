"""The explorer widget. The browser sends it named operations, and never code."""

import inspect
import math
import uuid
from pathlib import Path
from typing import Any

import anywidget
import jax
import traitlets

from jaxtutor.explorer import values
from jaxtutor.explorer.edits import Edits, site_at
from jaxtutor.explorer.outline import Outline, Row
from jaxtutor.explorer.snapshot import count_text, snapshot
from jaxtutor.tree.node import Node
from jaxtutor.tree.params import is_parameter
from jaxtutor.tree.select import Selection
from jaxtutor.tree.shapes import axis_names
from jaxtutor.tree.walk import is_array

_STATIC = Path(__file__).parent / "static"

ROWS_SENT = 1500
"""This many rows travel with the widget, so that folding a model needs no kernel."""


class _ByIdentity(traitlets.Any):
    """A trait for pytrees, on which `==` may raise or compare every weight."""

    def set(self, obj: Any, value: Any) -> None:
        assert self.name is not None
        old = obj._trait_values.get(self.name)
        obj._trait_values[self.name] = new = self._validate(obj, value)
        if new is not old:
            obj._notify_trait(self.name, old, new)


class Explorer(anywidget.AnyWidget):
    """A live view of a pytree. See `show`."""

    _esm = (_STATIC / "explorer.js").read_text("utf-8")
    _css = (_STATIC / "explorer.css").read_text("utf-8")

    tree = _ByIdentity(read_only=True)
    selection = _ByIdentity(read_only=True)
    code = traitlets.Unicode(read_only=True).tag(sync=True)

    _structure = traitlets.Dict().tag(sync=True)
    _picked = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)

    def __init__(self, tree: Any) -> None:
        super().__init__(_snapshot_class=f"jt-{uuid.uuid4().hex}")
        self._original = tree
        self._show(Edits())
        self.on_msg(self._reply)

    def _show(self, edits: Edits) -> None:
        tree = edits.apply(self._original)
        self._edits, self._outline = edits, Outline(tree)
        with self.hold_sync():
            self._structure = {
                "rows": [row.to_json() for row in self._outline.first(ROWS_SENT)],
                "bytes": self._outline.bytes,
                "requests": dict(sorted(self._outline.requests.items())),
                "edited": edits.paths(),
            }
            self.set_trait("code", edits.code())
            self._select()
            self.set_trait("tree", tree)

    @traitlets.observe("_picked")
    def _select(self, _: Any = None) -> None:
        rows = [self._outline.rows[path] for path in self._picked if path in self._outline.rows]
        places = tuple(row.chain[0] for row in rows if row.chain)
        self.set_trait("selection", Selection(self._outline.root.chain[0].node, places))

    def _reply(self, _widget: Any, request: dict[str, Any], _buffers: Any) -> None:
        operations: dict[str, Any] = {
            "ping": lambda: None,
            "children": self._children,
            "inspect": self._inspect,
            "picture": self._picture,
            "ablate": self._ablate,
        }
        try:
            reply = {"result": operations[request["operation"]](**request["arguments"])}
        except Exception as error:  # a callback's traceback would reach no cell
            reply = {"error": f"{type(error).__name__}: {error}"}
        self.send({"ticket": request.get("ticket"), **reply})

    def _children(self, row: str) -> list[dict[str, Any]]:
        return [child.to_json() for child in self._outline.rows[row].children]

    def _inspect(self, row: str) -> dict[str, Any]:
        """This is `Details` in extension/src/types.ts."""
        found = self._outline.rows[row]
        place, node = found.chain[-1], found.node
        details: dict[str, Any] = {"about": _about(found)}
        if is_array(node):
            details["facts"] = _array_facts(node, is_parameter(place))
            details["values"] = values.describe(node, axis_names(place))
        if found.wire and found.wire[0] is None:
            details["remedy"] = node.remedy()
        if attention := site_at(self.tree, place):
            site, count = attention
            details["heads"] = {
                "layer": site.layer,
                "count": count,
                "zeroed": site.zeroed_in(self.tree),
                "fixed": site.zeroed_in(self._original),
            }
        return details

    def _picture(self, row: str, index: list[int]) -> str:
        place = self._outline.rows[row].chain[-1]
        return values.picture(place.node, axis_names(place), index)

    def _ablate(self, row: str, head: int, zeroed: bool) -> None:
        attention = site_at(self.tree, self._outline.rows[row].chain[-1])
        if attention is None or type(head) is not int:
            raise ValueError(f"There is no head {head!r} at {row}.")
        self._show(self._edits.with_head(attention[0], head, zeroed))

    def _ipython_display_(self) -> None:
        # Two outputs, since a saved widget's own HTML is ignored once its kernel has gone.
        from IPython.display import display

        html = snapshot(self._outline, self._snapshot_class)
        display({"text/html": html, "text/plain": repr(self)}, raw=True)
        if bundle := self._repr_mimebundle_():
            display({**bundle[0], "text/plain": ""}, metadata=bundle[1], raw=True)

    def __repr__(self) -> str:
        root = self._outline.root
        return f"Explorer({root.type or root.text}, {count_text(root.params)} parameters)"


def _about(row: Row) -> str:
    """The first paragraph of each layer's docstring."""
    layers = [type(place.node) for place in row.chain if isinstance(place.node, Node)]
    docs = [(layer.__name__, inspect.cleandoc(layer.__doc__ or "")) for layer in layers]
    # A dataclass without a docstring is given its signature as one.
    written = [doc.split("\n\n")[0] for name, doc in docs if not doc.startswith(f"{name}(")]
    return " ".join(written).replace("\n", " ")


def _array_facts(array: Any, trainable: bool) -> list[str]:
    facts = [f"{math.prod(array.shape):,} {'parameters' if trainable else 'values, not trained'}"]
    is_held = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    if is_held and not array.is_deleted():
        facts.append("on " + ", ".join(sorted(map(str, array.devices()))))
    return facts


def show(tree: Any) -> Explorer:
    """An explorer for a model or any other pytree. Leave it as a cell's last line to see it.

    Edits never change what you pass in. `view.tree` is the edited tree, `view.selection` holds the
    picked nodes, and `view.code` is the source of an `edit(model)` that repeats the edits.

    >>> jt.show(model).tree is model
    True
    """
    return Explorer(tree)
