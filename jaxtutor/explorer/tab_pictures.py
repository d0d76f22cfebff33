"""Lists the function that draws each tab in a snapshot.

Such a function never runs the model. It draws what the browser was last sent, which is
`session.last_result(operation)`, as the user had set it up, which is `session.view_state`. It
returns None if there is nothing to draw yet. It is called again after most requests, so it should
take only a few milliseconds, or else keep its result.

The HTML is saved in the notebook, so it should stay under `MAX_PICTURE_BYTES`. An untrusted
notebook loses scripts, <style> and <svg>, so its styles are inline.
"""

from collections.abc import Callable

from markupsafe import Markup, escape

from jaxtutor.explorer.diagram.still_picture import MAX_PICTURE_BYTES, diagram_picture
from jaxtutor.explorer.run.compiled_picture import compiled_picture
from jaxtutor.explorer.run.run_picture import run_picture
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.rendering.templates import render

_BYTES_AROUND_A_CHANGE = 120


def changes_picture(session: ExplorerSession) -> Markup:
    """Returns the first changes. Comparing two trees does not run them."""
    inspection = session.inspection
    changes = inspection.changes if inspection.is_edited else []
    listed = []
    size = 0
    for change in changes:
        summary = change.summary()
        size += len(escape(change.path + summary).encode()) + _BYTES_AROUND_A_CHANGE
        if size > MAX_PICTURE_BYTES:
            break
        listed.append((change.kind, change.path, summary))
    left_out = len(changes) - len(listed)
    return render("explorer/templates/changes_picture.html", changes=listed, left_out=left_out)


TAB_PICTURES: dict[str, Callable[[ExplorerSession], Markup | None]] = {
    "Run": run_picture,
    "Diagram": diagram_picture,
    "Changes": changes_picture,
    "Compiled": compiled_picture,
}
"""The function for each tab except Structure, by the tab's name."""
