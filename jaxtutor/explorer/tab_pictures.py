"""Lists the function that draws each tab in a snapshot.

Such a function never runs the model. It draws what the browser was last sent, which is
`session.last_result(operation)`, as the user had set it up, which is `session.view_state`. It
returns None if there is nothing to draw yet. It is called again after most requests, so it should
take only a few milliseconds, or else keep its result.

The HTML is saved in the notebook, so it should stay under `MAX_PICTURE_BYTES`. An untrusted
notebook loses scripts, <style> and <svg>, so its styles are inline.
"""

from collections.abc import Callable

from markupsafe import Markup

from jaxtutor.explorer.session import ExplorerSession

MAX_PICTURE_BYTES = 60_000

TAB_PICTURES: dict[str, Callable[[ExplorerSession], Markup | None]] = {}
"""The function for each tab except Structure, by the tab's name."""
