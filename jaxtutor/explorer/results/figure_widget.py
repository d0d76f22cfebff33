"""Defines the widget that shows a result's grids or a coloured text."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from jaxtutor.explorer import lifetime
from jaxtutor.explorer.protocol import SnapshotMetadata
from jaxtutor.explorer.results.figure_session import FigureSession, ShownFigure
from jaxtutor.explorer.results.picking import pick_in_explorers
from jaxtutor.explorer.results.plain_text import figure_text
from jaxtutor.explorer.results.protocol import ChooseMessage, PickMessage, PickReply
from jaxtutor.explorer.results.still_picture import figure_html
from jaxtutor.rendering.templates import render
from jaxtutor.system import jupyter_internals
from jaxtutor.tree.select import Selection, select, select_each
from jaxtutor.tree.walk import Place

_STATIC = Path(__file__).parents[1] / "static"


class FigureWidget(anywidget.AnyWidget, ShownFigure):
    """The live picture that `jt.show` returns for a result, and that `jt.show_tokens` returns.

    Like an explorer, it has `tree`, `selection` and `code`. It makes no edits.
    """

    _esm = (_STATIC / "figure.js").read_text("utf-8")
    _css = (_STATIC / "figure.css").read_text("utf-8")

    # These are `FigureTraits` in protocol.py.
    _figure = traitlets.Dict().tag(sync=True)
    _choices = traitlets.List(traitlets.Dict()).tag(sync=True)
    _reader = traitlets.List(traitlets.Int()).tag(sync=True)
    _comm_id = traitlets.Unicode().tag(sync=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: FigureSession) -> None:
        super().__init__(
            _figure=session.figure, _choices=session.choices, _reader=list(session.reader)
        )
        self._comm_id = self.model_id
        self._snapshot_class = f"jt-{self.model_id}"
        self._figure_session = session
        self._selection = Selection(session.tree, ())
        self._revision = 0  # how many versions of the still picture have been sent
        self.on_msg(self._on_message)
        jupyter_internals.let_widget_be_collected(self)

    @property
    def selection(self) -> Selection:
        """The entry of `tree` whose cell was clicked last. It can be set as an explorer's can."""
        return self._selection

    @selection.setter
    def selection(self, where: Any) -> None:
        if isinstance(where, Selection):
            where = where.paths
        if where is None or isinstance(where, list):
            selections = select_each(self.tree, where or [])
            places = [place for selection in selections for place in selection._places]
            self._selection = Selection(self.tree, tuple(places))
        else:
            self._selection = select(self.tree, where)

    def _on_message(self, _widget: Any, message: Any, _buffers: Any) -> None:
        if message.get("kind") == "pick":
            self._pick(message)
        elif message.get("kind") == "choose":
            self._choose(message)
        elif message["arguments"]["revision"] != self._revision:  # the page has an older picture
            self._display_snapshot(update=True)

    def _pick(self, message: PickMessage) -> None:
        self._select_entry(message["path"])
        text = pick_in_explorers(self._figure_session.model, message["path"], message["head"])
        self.send(PickReply(text=text))

    def _choose(self, message: ChooseMessage) -> None:
        session = self._figure_session
        session.choose(message["name"], message["index"])
        with self.hold_sync():
            self._figure = dict(session.figure)
            self._choices = [dict(choice) for choice in session.choices]
            self._reader = list(session.reader)
        if self._revision:  # so that the notebook is saved with the picture as it was left
            self._revision += 1
            self._display_snapshot(update=True)

    def _select_entry(self, path: str) -> None:
        entries = Place(self.tree).children()
        places = [place for place in entries if str(place.key).partition("@")[0] == path]
        self._selection = Selection(self.tree, tuple(places))

    def _display_snapshot(self, *, update: bool) -> None:
        """Sends the output that a reader with no kernel sees. The live view hides it."""
        from IPython.display import display

        css_class = self._snapshot_class
        template = "explorer/results/templates/snapshot.html"
        html = render(template, picture=self._repr_html_(), css_class=css_class)
        data = {"text/html": str(html), "text/plain": repr(self)}
        metadata = SnapshotMetadata(jaxtutor_view=css_class, jaxtutor_revision=self._revision)
        display(data, raw=True, metadata=dict(metadata), display_id=css_class, update=update)

    def close(self) -> None:
        """Closes the view, and stops keeping it alive for the cell that shows it."""
        if getattr(self, "comm", None) is not None:
            lifetime.release(self)
            super().close()
            self.layout.close()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        self._revision += 1
        self._display_snapshot(update=False)
        if self.comm is not None:
            lifetime.keep_while_shown(self)
            data, metadata = jupyter_internals.widget_output(self)
            display(data, metadata=metadata, raw=True)

    def _repr_html_(self) -> str:
        """Returns the still picture, for a host that has no widgets."""
        return figure_html(self._figure_session.figure, self._figure_session.reader)

    def __repr__(self) -> str:
        return figure_text(self._figure_session.figure, self._figure_session.reader)
