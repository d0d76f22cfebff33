"""Draws the Diagram tab for a saved notebook, as an <img>. An untrusted notebook loses <svg>."""

import base64
import dataclasses
from collections.abc import Iterator
from xml.etree import ElementTree

from markupsafe import Markup

from jaxtutor.explorer.diagram.drawing import draw
from jaxtutor.explorer.diagram.graph import Flow
from jaxtutor.explorer.diagram.overlay import Overlay
from jaxtutor.explorer.diagram.scene import shown_nodes
from jaxtutor.explorer.diagram.tab import PaintedView, tab_of
from jaxtutor.explorer.diagram.view import DiagramView, top_view
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.rendering.templates import render

MAX_PICTURE_BYTES = 60_000

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_UNSEEN_ATTRIBUTES = ("data-", "aria-", "class", "pointer-events")
_LEAST_BYTES_PER_BOX = 150


def diagram_picture(session: ExplorerSession) -> Markup | None:
    """Returns the drawing that the browser was last sent, or None if there has been none."""
    if session.last_result("diagram") is None:
        return None
    tab = tab_of(session.inspection)
    if tab.still_picture is None and tab.last_painted:
        tab.still_picture = _small_picture(tab.flow, tab.last_painted, session.name)
    return tab.still_picture


def _small_picture(flow: Flow, painted: PaintedView, name: str | None) -> Markup:
    """Returns the fullest picture that is small enough. It says so if it leaves anything out."""
    template = "explorer/diagram/templates/still_picture.html"
    for view, overlay, remark in _ever_smaller(flow, painted):
        if len(shown_nodes(flow, view)) * _LEAST_BYTES_PER_BOX > MAX_PICTURE_BYTES:
            continue  # it can't fit, so it need not be drawn
        source = _as_data_url(draw(flow, view, overlay, theme="either", name=name))
        html = render(template, source=source, name=name or "the model", remark=remark)
        if len(html) <= MAX_PICTURE_BYTES:
            return html
    return render(template, source="", remark="The diagram is too large to keep in the notebook.")


def _ever_smaller(flow: Flow, painted: PaintedView) -> Iterator[tuple[DiagramView, Overlay, str]]:
    """Yields what the user saw, and then smaller drawings with a remark on what they lack."""
    view, overlay, _ = painted
    yield view, overlay, ""
    if overlay.thumbnails:
        overlay = dataclasses.replace(overlay, thumbnails={})
        yield view, overlay, "The values are left out, to keep the notebook small."
    # The overlay was worked out for the boxes that were drawn, so it does not suit other ones.
    remark = "Some boxes are folded, and colours are left out, to keep the notebook small."
    opened = [node.id for node in flow.nodes.values() if node.id in view.opened]
    top = top_view(flow).opened
    while opened:
        opened = opened[: len(opened) // 2]
        yield DiagramView(top | frozenset(opened)), Overlay(), remark


def _as_data_url(svg: str) -> str:
    """Returns an SVG as a URL, without the parts that only a script or a pointer would use."""
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        element.tag = element.tag.removeprefix(f"{{{_SVG_NAMESPACE}}}")
        element.attrib = {
            name: value
            for name, value in element.attrib.items()
            if not name.startswith(_UNSEEN_ATTRIBUTES)
        }
        for child in list(element):
            child.tail = None
            if child.tag == f"{{{_SVG_NAMESPACE}}}title":
                element.remove(child)
        if len(element):
            element.text = None
    root.set("xmlns", _SVG_NAMESPACE)
    encoded = base64.b64encode(ElementTree.tostring(root, encoding="utf-8")).decode()
    return f"data:image/svg+xml;base64,{encoded}"
