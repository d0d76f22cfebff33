"""Defines the explorer's widget, which connects an `ExplorerSession` to the browser."""

import gc
import sys
import threading
import uuid
from collections import deque
from pathlib import Path
from typing import Any, cast

import anywidget
import traitlets

from jaxtutor.explorer import lifetime
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.operations import answer
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.protocol import OperationReply, OperationRequest, RevisionArguments
from jaxtutor.explorer.saved_output import SavedOutput
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.snapshot import SnapshotWriter
from jaxtutor.explorer.tree_picture import snapshot_text
from jaxtutor.explorer.variables import register_view
from jaxtutor.system import jupyter_internals
from jaxtutor.system.jupyter import current_shell
from jaxtutor.tree.select import Selection, select, select_each

_STATIC = Path(__file__).parent / "static"
_TICKETS_REMEMBERED = 200

# These are asked for often, and change nothing that a snapshot shows.
_BROWSING_OPERATIONS = {"ping", "children", "unfold", "reveal", "inspect", "tiles"}


class _IdentityTrait(traitlets.Any):
    """A trait that compares values with `is`. On pytrees, `==` may raise, or read every weight."""

    allow_none = False  # otherwise None would skip the validators

    def set(self, obj: Any, value: Any) -> None:
        jupyter_internals.set_trait_by_identity(self, obj, value)


class _TreeTrait(_IdentityTrait):
    """Redraws the view if it is set to the same tree, which NNX may have changed in place."""

    def __set__(self, view: Any, tree: Any) -> None:
        if view._session and tree is view.tree:
            view._session.refresh()
            view._update_traits(view._session)
        else:
            super().__set__(view, tree)


class Explorer(anywidget.AnyWidget):
    """The live view of a pytree that `jt.show` returns. It is an ipywidgets widget.

    >>> view = jt.show(model)
    >>> view.observe(lambda change: print(change.new.paths), "selection")
    >>> view.selection = nn.Unembed
    ['unembed']
    """

    _esm = (_STATIC / "explorer.js").read_text("utf-8")
    _css = (_STATIC / "explorer.css").read_text("utf-8")

    tree = _TreeTrait()
    """The tree with the edits made so far. Set it to show another tree, with no edits."""
    selection = _IdentityTrait()
    """The picked nodes of `tree`. Set it to a selection, a pattern, a type or a list of paths."""
    code = traitlets.Unicode(read_only=True).tag(sync=True)
    """The source of a function `edit(model)` that turns the original tree into `tree`."""

    # These and `code` are `ExplorerTraits` in protocol.py.
    _structure = traitlets.Dict().tag(sync=True)
    _picked = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _picked_head = traitlets.Int(None, allow_none=True).tag(sync=True)
    _view_state = traitlets.Dict().tag(sync=True)
    _comm_id = traitlets.Unicode().tag(sync=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)

    _session: ExplorerSession | None = None  # it is None once the view is closed
    _saved_output: SavedOutput | None = None
    _shown_inspection: Inspection | None = None
    _is_answering = False

    def __init__(self, session: ExplorerSession) -> None:
        comm_id = uuid.uuid4().hex
        super().__init__(
            model_id=comm_id,
            _comm_id=comm_id,
            _snapshot_class=f"jt-{comm_id}",
            _view_state=session.view_state,
        )
        self.id = session.id
        """The id by which `jt.find_view` finds this view."""
        self._lock = threading.RLock()  # with subshells, requests arrive on a thread of their own
        self._tickets_of_changes: deque[str] = deque(maxlen=_TICKETS_REMEMBERED)
        self._session = session
        self._update_traits(session)
        self._saved_output = SavedOutput(session, self._snapshot_class)
        self.on_msg(self._on_request)
        register_view(self.id, self)
        jupyter_internals.let_widget_be_collected(self)

    @property
    def colour_by(self) -> Any:
        """What the diagram is coloured by. Setting it opens the Diagram tab.

        It is None, or "parameters", "flops", "activations", "gradients", "nan" or "original". Or it
        is a mapping from paths to numbers or arrays, or another model to compare with.
        """
        session = self._session
        return session.colours.current_value(session.inspection) if session else None

    @colour_by.setter
    def colour_by(self, value: Any) -> None:
        with self._lock:
            if self._session is None:
                raise ValueError("This view is closed.")
            self._session.colours.choose(value, self._session.inspection)
            self._update_traits(self._session)
            if value is not None:
                self._view_state = {**self._view_state, "tab": "Diagram"}

    def _update_traits(self, session: ExplorerSession) -> None:
        """Copies the session's state into the traits. No observer runs until all are set."""
        inspection = session.inspection
        picked_ids = list(self._picked)
        with self.hold_sync(), self.hold_trait_notifications():
            self._structure = dict(session.describe_structure(picked_ids))
            self.set_trait("code", session.code())
            if self._shown_inspection is not inspection:
                self.selection = _selection_of(inspection.outline, picked_ids, self.selection)
            self.set_trait("tree", inspection.tree)
            self._shown_inspection = inspection

    @traitlets.observe("tree")
    def _on_tree_set(self, _change: Any) -> None:
        with self._lock:
            if self._session and self.tree is not self._session.inspection.tree:
                self._session.show_tree(self.tree)
                self._update_traits(self._session)

    @traitlets.validate("selection")
    def _as_selection(self, proposal: Any) -> Selection | None:
        """Turns whatever `selection` is set to into a selection of the current tree."""
        if self._session is None:
            return None
        value = proposal["value"]
        tree = self._session.inspection.tree
        if isinstance(value, Selection):
            if value._tree is tree:
                return value
            paths = value.paths
        elif value is None or isinstance(value, list):
            paths = value or []
        else:
            return select(tree, value)
        # `select` would sort the paths, and the inspector shows the one that was picked last.
        places = [place for selection in select_each(tree, paths) for place in selection._places]
        return Selection(tree, tuple(places))

    @traitlets.observe("selection")
    def _on_selection_set(self, _change: Any) -> None:
        if self._session and self.selection is not None:
            row_ids = _row_ids(self._session.inspection.outline, self.selection)
            if row_ids[-1:] != self._picked[-1:]:
                self._picked_head = None
            self._picked = row_ids

    @traitlets.observe("_picked")
    def _on_rows_picked(self, _change: Any) -> None:
        if self._session is None:
            return
        outline = self._session.inspection.outline
        if _row_ids(outline, self.selection) != self._picked:
            self.selection = _selection_of(outline, self._picked)

    @traitlets.observe("_structure", "_picked", "_picked_head", "_view_state")
    def _on_view_changed(self, _change: Any) -> None:
        if self._session is None:
            return
        self._session.view_state = self._view_state
        if not self._is_answering:  # the reply comes first
            self._update_snapshot()

    def _update_snapshot(self) -> None:
        with self._lock:
            if self._saved_output and self._saved_output.revision:
                self._check_values_if_unwatched()
                self._saved_output.update(self._picked)

    def _check_values_if_unwatched(self) -> None:
        """Looks for NaN at once under a tool such as nbconvert, where no browser asks for it."""
        session = self._session
        if session is None or session.inspection.finite_check.is_done:
            return
        if not jupyter_internals.has_a_viewer(current_shell()):
            session.check_values()
            self._structure = dict(session.describe_structure(self._picked))

    def _on_request(self, _widget: Any, request: OperationRequest, _buffers: Any) -> None:
        """Answers the browser, and then brings the snapshot up to date."""
        with self._lock:
            if self._session is None:
                return
            self._is_answering = True
            try:
                self._answer(self._session, request)
            finally:
                self._is_answering = False
                if request["operation"] == "catch_up":
                    self._catch_up(cast(RevisionArguments, request["arguments"])["revision"])
                elif request["operation"] not in _BROWSING_OPERATIONS:
                    self._update_snapshot()

    def _answer(self, session: ExplorerSession, request: OperationRequest) -> None:
        """Sends the reply. If the operation changed anything, the traits are updated first."""
        ticket = request["ticket"]
        self.send(OperationReply(ticket=ticket, started=True))
        if ticket in self._tickets_of_changes:
            # After a lost connection the browser asks again, but an edit must happen only once.
            self.send(OperationReply(ticket=ticket, result=None))
            return

        old_version = session.version
        old_marks = session.flag_version, session.colours.version
        reply = answer(session, request)
        try:
            if session.version != old_version:
                self._tickets_of_changes.append(ticket)
            marks = session.flag_version, session.colours.version
            if session.version != old_version or marks != old_marks:
                self._update_traits(session)
        finally:  # one of the user's observers may raise
            self.send(reply)

    def _catch_up(self, revision_in_page: int) -> None:
        """Sends the tree and the snapshot again, if the page has missed some messages."""
        if self._saved_output and revision_in_page != self._saved_output.revision:
            self.send_state(["_structure", "code"])
            self._saved_output.update(self._picked, even_if_unchanged=True)

    def close(self) -> None:
        """Closes the view and frees its tree, even if the notebook's `Out` still holds the view."""
        was_open = self._session is not None
        self._session = None
        self._saved_output = None
        self._shown_inspection = None
        jupyter_internals.clear_traits(self, "tree", "selection")
        if getattr(self, "comm", None) is not None:
            lifetime.release(self)
            super().close()
            self.layout.close()
        if was_open and not sys.is_finalizing():
            gc.collect()  # rows and their parents refer to each other

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if self._saved_output is None:
            print(self)
            return
        lifetime.keep_while_shown(self)
        self._check_values_if_unwatched()
        self._saved_output.show(self._picked)
        data, metadata = jupyter_internals.widget_output(self)
        display(data, metadata=metadata, raw=True)

    def _repr_html_(self) -> str | None:
        """Returns the snapshot, for a host that has no widgets."""
        return SnapshotWriter(self._session).html(self._picked) if self._session else None

    def __repr__(self) -> str:
        return snapshot_text(self._session.inspection) if self._session else "Explorer(closed)"


def _selection_of(outline: Outline, row_ids: list[str], old: Selection | None = None) -> Selection:
    """Returns a selection of the outermost node in each of some rows.

    If the old selection had picked a node inside a row's wrappers, the new one picks that again.
    """
    old_places = old._places if old else ()
    inner_paths = {place.bare_path: place.path for place in old_places if place.is_wrapped}
    places = []
    for row_id in row_ids:
        if row := outline.rows.get(row_id):
            inner = (place for place in row.chain if place.path == inner_paths.get(row_id))
            places.append(next(inner, row.outer_place))
    return Selection(outline.tree, tuple(places))


def _row_ids(outline: Outline, selection: Selection) -> list[str]:
    """Returns the ids of the rows that show a selection's nodes, in order and without repeats."""
    ids = [outline.row_of(place).id for place in selection._places]
    return list(dict.fromkeys(ids))
