"""Fills in Jinja templates. Each value is escaped, so a user's text stays text on the page."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from jaxtutor.rendering.palette import colour

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,  # a misspelt name is an error, and not an empty string
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals["colour"] = colour


def render(template: str, /, **values: object) -> Markup:
    """Fills in a template.

    Args:
        template: Its path inside the package, such as "course/templates/message.html".
        **values: The template's variables. Every template can also call `colour`.

    Returns:
        The HTML. It is marked as safe, so another template can include it as it is.
    """
    return Markup(_environment.get_template(template).render(values))
