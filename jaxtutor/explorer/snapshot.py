"""Shows a view without a kernel: as the snapshot that a notebook saves, or as a web page."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.diagram.still_picture import MAX_PICTURE_BYTES
from jaxtutor.explorer.results.views import figure_page
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.tab_pictures import TAB_PICTURES
from jaxtutor.explorer.tree_picture import (
    change_lines,
    short_count,
    snapshot_text,
    tree_html,
    tree_html_within,
    warnings_of,
)
from jaxtutor.rendering.templates import render

MAX_NOTEBOOK_BYTES = 88_000
"""The most that a snapshot spends on the tree and the open tab. Code and prompt are never cut."""
MAX_PAGE_ROWS = 20_000

_MAX_PICKS_NAMED = 24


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
    if page := figure_page(tree, args, kwargs, tokenizer):
        return page
    session = ExplorerSession(tree, args, kwargs, tokenizer)
    session.check_values()
    inspection = session.inspection
    open_rows = dict(inspection.grouped.open_below(inspection.outline.root, MAX_PAGE_ROWS))
    changes = change_lines(inspection, MAX_PAGE_ROWS // 3)
    rows = tree_html(inspection, open_rows)
    return str(render("explorer/templates/page.html", changes=changes, tree=rows))


class SnapshotWriter:
    """Draws one session as it is now, in HTML that is small enough to be saved in a notebook.

    It never runs the model. It keeps the picture of the tree, which takes the longest to draw.

    Args:
        session: What to show.
        css_class: A class for the outermost element, by which a live view can hide it.
    """

    def __init__(self, session: ExplorerSession, css_class: str = "") -> None:
        self._session = session
        self._css_class = css_class
        self._tree_key: object = None
        self._tree_html = Markup()

    def html(self, picked_ids: Sequence[str] = ()) -> str:
        """Returns the snapshot, with these rows picked."""
        session = self._session
        inspection = session.inspection
        root = inspection.outline.root
        tab = str(session.view_state.get("tab", "Structure"))
        picture, error = self._picture_of(tab)
        tree_bytes = MAX_NOTEBOOK_BYTES - MAX_PICTURE_BYTES if picture else MAX_NOTEBOOK_BYTES
        html = render(
            "explorer/templates/snapshot.html",
            css_class=self._css_class,
            title=session.name or root.type_label or "Array",
            parameters=short_count(root.params) if root.params else None,
            warnings=warnings_of(root),
            tab=tab,
            picture=picture,
            error=error,
            prompt=inspection.language.prompt.describe() if inspection.language else None,
            tree=self._tree(picked_ids, tree_bytes),
            picked_paths=[row_id or "the root" for row_id in picked_ids[-_MAX_PICKS_NAMED:]],
            picked_count=len(picked_ids),
            is_checked=inspection.finite_check.is_done,
            code=session.code() if session.history.current else None,
        )
        return str(html)

    def _picture_of(self, tab: str) -> tuple[Markup | None, str | None]:
        """Returns the picture of a tab if it has one, and the error if it could not be drawn."""
        if tab not in TAB_PICTURES:
            return None, None
        try:
            return TAB_PICTURES[tab](self._session), None
        except Exception as error:  # the edits must be saved all the same
            return None, error_text(error)

    def _tree(self, picked_ids: Sequence[str], max_bytes: int) -> Markup:
        session = self._session
        key = session.version, session.flag_version, tuple(picked_ids), max_bytes
        if key != self._tree_key:
            self._tree_html = tree_html_within(session.inspection, picked_ids, max_bytes)
            self._tree_key = key
        return self._tree_html


class StaticExplorer:
    """Takes the explorer's place where no widgets are installed. It has `tree` and `code`."""

    def __init__(self, session: ExplorerSession) -> None:
        session.check_values()
        self._session = session
        self.tree = session.inspection.tree
        self.code = session.code()

    def _repr_html_(self) -> str:
        return SnapshotWriter(self._session).html()

    def __repr__(self) -> str:
        return snapshot_text(self._session.inspection)
