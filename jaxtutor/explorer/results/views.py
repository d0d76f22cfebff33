"""Gives a picture to its reader: as a widget, as a stand-in for one, or as a web page."""

from typing import TYPE_CHECKING, Any, cast

from jaxtutor.explorer.results.figure_session import FigureSession, ShownFigure, session_of_result
from jaxtutor.explorer.results.plain_text import figure_text
from jaxtutor.explorer.results.still_picture import figure_html
from jaxtutor.rendering.templates import render

if TYPE_CHECKING:
    from jaxtutor.explorer.results.figure_widget import FigureWidget


class StaticFigure(ShownFigure):
    """Takes the widget's place where no widgets are installed."""

    def __init__(self, session: FigureSession) -> None:
        self._figure_session = session

    def _repr_html_(self) -> str:
        return str(figure_html(self._figure_session.figure))

    def __repr__(self) -> str:
        return figure_text(self._figure_session.figure)


def view_of_figure(session: FigureSession) -> "FigureWidget":
    """Returns what `jt.show` and `jt.show_tokens` return for a picture."""
    try:
        from jaxtutor.explorer.results.figure_widget import FigureWidget
    except ImportError:  # Jupyter is not installed, as on a bare GPU machine
        return cast("FigureWidget", StaticFigure(session))
    return FigureWidget(session)


def figure_page(
    tree: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tokenizer: Any
) -> str | None:
    """Returns the page of `jt.to_html` for a result or a picture, and None for anything else."""
    session: FigureSession | None
    if isinstance(tree, ShownFigure):
        session = tree._figure_session
    else:
        session = session_of_result(tree, args, kwargs, tokenizer)
    if session is None:
        return None
    picture = figure_html(session.figure, session.reader, is_page=True)
    return str(render("explorer/results/templates/page.html", picture=picture))
