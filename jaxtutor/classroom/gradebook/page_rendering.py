"""Fills in the templates of the feedback pages and the class report.

The templates escape every value, so a student's name or error message can't add HTML to a page.
"""

import re

from markupsafe import Markup

from jaxtutor.classroom.gradebook.rows import format_number
from jaxtutor.classroom.marks import MarkState
from jaxtutor.rendering.templates import render

_TEMPLATES = "classroom/gradebook/templates"
_IN_BACKTICKS = re.compile(r"`([^`\n]+)`")


def render_page(template: str, *, title: str, **values: object) -> bytes:
    """Fills in a template that extends `page.html`, and returns the bytes of the page.

    Args:
        template: The name of a file in `templates/`.
        title: The page's title and first heading.
        **values: The template's variables. It can also use `MarkState`, `format_number` and
            `with_inline_code`.
    """
    page = render(
        f"{_TEMPLATES}/{template}",
        title=title,
        MarkState=MarkState,
        format_number=format_number,
        with_inline_code=_with_inline_code,
        **values,
    )
    return page.encode(errors="replace")  # a student's text may not be valid Unicode


def _with_inline_code(text: str) -> Markup:
    """Returns the text as HTML, in which whatever stands between backticks is shown as code."""
    return render(f"{_TEMPLATES}/inline_code.html", text_and_code=_IN_BACKTICKS.split(text))
