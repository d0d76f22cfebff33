"""The colours of every page and widget.

`make generated` copies them into extension/src/styles/palette.css, for the widgets.
"""

from typing import NamedTuple


class Colour(NamedTuple):
    """One colour, in three shades."""

    on_light: str
    on_dark: str
    on_either: str  # for saved HTML, which can't know the theme that it will be shown in


PALETTE = {
    "blue": Colour("#0a6fb3", "#5cb3f0", "#2b87c8"),
    "green": Colour("#087f5b", "#3fcf9f", "#12966b"),
    "amber": Colour("#9a6400", "#e8b04a", "#b87a00"),
    "orange": Colour("#b85c00", "#f0a050", "#d0741c"),
    "purple": Colour("#9444b8", "#d09af0", "#a865c9"),
    "pink": Colour("#b0306e", "#f58fbd", "#c2568c"),
    "red": Colour("#cf2e26", "#ff7a70", "#e0443a"),
    "grey": Colour("#858585", "#858585", "#858585"),
}

_EFFECT_COLOURS = {"Ask": "blue", "Emit": "green", "Random": "amber", "State": "purple"}

# A figure that is saved as a file has these in place of the colours of JupyterLab's theme.
FIGURE_COLOURS = {
    "light": {
        "paper": "#ffffff",
        "band": "#f8f8f8",
        "tile": "#efefef",
        "rule": "#c9cdd2",
        "bar": "#8496aa",
        "faint": "#646464",
        "ink": "#222222",
    },
    "dark": {
        "paper": "#212121",
        "band": "#282828",
        "tile": "#333333",
        "rule": "#53575c",
        "bar": "#8496aa",
        "faint": "#b4b4b4",
        "ink": "#f0f0f0",
    },
}


def effect_colour(effect: str) -> str:
    """Returns the name of an effect's colour. All the effects that users define share one."""
    return _EFFECT_COLOURS.get(effect, "pink")


def colour(name: str, opacity: float = 1.0) -> str:
    """Returns a colour as CSS, in the shade that can be read on a light page and on a dark one."""
    shade = PALETTE[name].on_either
    if opacity == 1:
        return shade
    # JupyterLab removes a colour such as #85858533 from an untrusted notebook, but keeps this form.
    red, green, blue = bytes.fromhex(shade.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"
