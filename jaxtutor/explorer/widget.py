"""The explorer widget. It keeps its traits in step with a `Subject`, and passes requests to it."""

import gc
import sys
import threading
import uuid
from collections import deque
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from jaxtutor.explorer import lifetime
from jaxtutor.explorer.operations import answer
from jaxtutor.explorer.scene import Scene
from jaxtutor.explorer.session import Subject
from jaxtutor.explorer.snapshot import as_text, snapshot
from jaxtutor.tree.select import Selection, select, select_each

_STATIC = Path(__file__).parent / "static"


class _ByIdentity(traitlets.Any):
    """A trait for pytrees, on which `==` may raise or compare every weight."""

    allow_none = False  # or else None would skip the validators

    def set(self, obj: Any, value: Any) -> None:
        assert self.name is not None
        old = obj._trait_values.get(self.name)
        obj._trait_values[self.name] = new = self._validate(obj, value)
        if new is not old:
            obj._notify_trait(self.name, old, new)


class _Tree(_ByIdentity):
    def __set__(self, view: Any, tree: Any) -> None:
        """Setting the same tree again shows what has changed inside it, as after an NNX step."""
        if view._subject and tree is view.tree:
            view._subject.refresh()
            view._publish(view._subject)
        else:
            super().__set__(view, tree)


class Explorer(anywidget.AnyWidget):
    """A live view of a pytree, which `jt.show` returns. It is an ipywidgets widget.

    >>> view = jt.show(model)
    >>> view.observe(lambda change: print(change.new.paths), "selection")
    >>> view.selection = nn.Unembed
    ['unembed']
    """

    _esm = (_STATIC / "explorer.js").read_text("utf-8")
    _css = (_STATIC / "explorer.css").read_text("utf-8")

    tree = _Tree()
    """The tree with the edits made so far. Setting it shows another, with no edits."""
    selection = _ByIdentity()
    """The picked nodes of `tree`. Set it to a selection, a pattern, a type or a list of paths."""
    code = traitlets.Unicode(read_only=True).tag(sync=True)
    """The source of an `edit(model)` that turns the original into `tree`."""

    _structure = traitlets.Dict().tag(sync=True)
    _picked = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)

    _subject: Subject | None = None
    _shown: Scene | None = None

    def __init__(self, subject: Subject) -> None:
        super().__init__(_snapshot_class=f"jt-{uuid.uuid4().hex}")
        self._lock = threading.RLock()  # with subshells, requests come on a thread of their own
        self._answered: deque[Any] = deque(maxlen=200)
        self._subject = subject
        self._publish(subject)
        self.on_msg(self._reply)
        lifetime.hold_weakly(self)

    def _publish(self, subject: Subject) -> None:
        """An observer of any trait sees the new value of all."""
        scene, picked = subject.scene, list(self._picked)
        with self.hold_sync(), self.hold_trait_notifications():
            self._structure = subject.structure(picked)
            self.set_trait("code", subject.code())
            if self._shown is not scene:
                self.selection = _selection(subject, picked, self.selection)
            self.set_trait("tree", scene.tree)
            self._shown = scene

    @traitlets.observe("tree")
    def _on_tree(self, _: Any) -> None:
        with self._lock:
            if self._subject and self.tree is not self._subject.scene.tree:
                self._subject.start(self.tree)
                self._publish(self._subject)

    @traitlets.validate("selection")
    def _as_selection(self, proposal: Any) -> Selection | None:
        if self._subject is None:
            return None
        value, tree = proposal["value"], self._subject.scene.tree
        if isinstance(value, Selection) and value._tree is tree:
            return value
        if not isinstance(value, Selection | list | None):
            return select(tree, value)
        paths = value.paths if isinstance(value, Selection) else value or []
        parts = select_each(tree, paths)
        return Selection(tree, tuple(place for part in parts for place in part._places))

    @traitlets.observe("selection")
    def _on_selection(self, _: Any) -> None:
        if self._subject and self.selection is not None:
            self._picked = _ids(self._subject, self.selection)

    @traitlets.observe("_picked")
    def _on_picked(self, _: Any) -> None:
        if self._subject and _ids(self._subject, self.selection) != self._picked:
            self.selection = _selection(self._subject, self._picked)

    def _reply(self, _widget: Any, request: Any, _buffers: Any) -> None:
        with self._lock:
            subject, ticket = self._subject, request.get("ticket")
            if subject is None:
                return
            self.send({"ticket": ticket, "started": True})
            before = subject.version, subject.findings
            # After a lost connection the browser asks again, but an edit must happen once.
            reply = {"result": None} if ticket in self._answered else answer(subject, request)
            if subject.version != before[0]:
                self._answered.append(ticket)
            try:
                if (subject.version, subject.findings) != before:
                    self._publish(subject)
            finally:  # a user's observer may raise
                self.send({"ticket": ticket, **reply})

    def close(self) -> None:
        """Lets go of the tree, even though the notebook's `Out` may keep the view."""
        was_open, self._subject = self._subject is not None, None
        self._shown = None
        self._trait_values.update(tree=None, selection=None)
        if getattr(self, "comm", None) is not None:
            lifetime.release(self)
            super().close()
            self.layout.close()
        if was_open and not sys.is_finalizing():
            gc.collect()  # rows refer to their parents

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if self._subject is None:
            print(self)
            return
        lifetime.hold_for_cell(self)
        # Two outputs, since a saved widget's own HTML is ignored once its kernel has gone.
        html = snapshot(self._subject.scene, self._snapshot_class)
        display({"text/html": html, "text/plain": repr(self)}, raw=True)
        if bundle := self._repr_mimebundle_():
            display({**bundle[0], "text/plain": ""}, metadata=bundle[1], raw=True)

    def _repr_html_(self) -> str | None:
        """For a host with no widgets."""
        return snapshot(self._subject.scene) if self._subject else None

    def __repr__(self) -> str:
        return as_text(self._subject.scene) if self._subject else "Explorer(closed)"


def _selection(subject: Subject, ids: list[str], old: Selection | None = None) -> Selection:
    """The rows' nodes. Where `old` picked one inside its wrappers, as by type, so does this."""
    outline = subject.scene.outline
    inner = {at.bare_path: at.path for at in old._places if at.is_wrapped} if old else {}
    rows = [outline.rows[id] for id in ids if id in outline.rows]
    places = [
        next((at for at in row.chain if at.path == inner.get(row.id)), row.chain[0]) for row in rows
    ]
    return Selection(subject.scene.tree, tuple(places))


def _ids(subject: Subject, selection: Selection) -> list[str]:
    return list(dict.fromkeys(subject.scene.outline.row_of(at).id for at in selection._places))
