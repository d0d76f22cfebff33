"""Keeps a view's snapshot up to date in the outputs that show it, so that the notebook saves it.

The snapshot is an output of its own, because a saved widget's HTML is never shown. It has a display
id, by which the kernel replaces it wherever it is shown. JupyterLab forgets that id when the page
is reloaded or the cell is moved, and then extension/src/saved_outputs.ts takes its place.
"""

from collections.abc import Sequence

from IPython.display import display

from jaxtutor.explorer.protocol import SnapshotMetadata
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.snapshot import SnapshotWriter
from jaxtutor.explorer.tree_picture import snapshot_text
from jaxtutor.system import jupyter_internals
from jaxtutor.system.jupyter import current_shell


class SavedOutput:
    """Shows a session's snapshot, and replaces it after each change.

    Attributes:
        css_class: The class of the snapshot's element, which is also its display id.
        revision: How many times the snapshot has changed. It is 0 until it is first shown.
    """

    def __init__(self, session: ExplorerSession, css_class: str) -> None:
        self.css_class = css_class
        self.revision = 0
        self._session = session
        self._writer = SnapshotWriter(session, css_class)
        self._html = ""

    def show(self, picked_ids: Sequence[str]) -> None:
        """Adds the snapshot to the outputs of the running cell."""
        self._redraw(picked_ids)
        self._send(update=False)

    def update(self, picked_ids: Sequence[str], *, even_if_unchanged: bool = False) -> None:
        """Replaces the snapshot in every output that shows it."""
        # A terminal would print each new version.
        if not self.revision or not jupyter_internals.is_in_a_kernel(current_shell()):
            return
        has_changed = self._redraw(picked_ids)
        if has_changed or even_if_unchanged:
            self._send(update=True)

    def _redraw(self, picked_ids: Sequence[str]) -> bool:
        """Draws the snapshot again, and returns whether it has changed."""
        html = self._writer.html(picked_ids)
        if html == self._html:
            return False
        self._html = html
        self.revision += 1
        return True

    def _send(self, *, update: bool) -> None:
        data = {"text/html": self._html, "text/plain": snapshot_text(self._session.inspection)}
        metadata = SnapshotMetadata(jaxtutor_view=self.css_class, jaxtutor_revision=self.revision)
        display(data, raw=True, metadata=dict(metadata), display_id=self.css_class, update=update)
