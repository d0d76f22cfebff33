"""The explorer without a kernel: a foldable tree in plain HTML.

An untrusted notebook loses scripts, `<style>` and `<svg>`. So folding is `<details>`, colours are
inline and readable on both light and dark, and wires are written out.
"""

from html import escape
from typing import Any

from jaxtutor.explorer.outline import Outline, Row

MAX_ROWS, MAX_DEPTH = 600, 40
_COLOURS = {"Ask": "#2b87c8", "Emit": "#12966b", "Random": "#b87a00", "State": "#a865c9"}
_GREY, _RED = "#858585", "#e0443a"

# JupyterLab shows an error where a widget has lost its kernel. The snapshot says it better.
_STYLE = (
    "<style>.jp-OutputArea-child:has(.jt-snapshot)+.jp-OutputArea-child:not(:has(.jt-explorer))"
    ":has(.jupyter-widgets),.jp-OutputArea-child:has(.jt-snapshot):has(+* .jt-explorer)"
    "{display:none!important}.jt-snapshot summary{display:list-item;cursor:pointer}</style>"
)


def count_text(count: int) -> str:
    """124439808 as 124.4M."""
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size * 0.99995:
            return f"{count / size:.1f}{suffix}"
    return str(count)


def _tint(text: str, colour: str) -> str:
    return f' <span style="color:{colour}">{escape(text)}</span>' if text else ""


def _line(row: Row, outline: Outline) -> str:
    facts = [
        row.text,
        f"{count_text(row.params)} parameters" if row.params and row.children else "",
    ]
    kind = (
        _tint(row.type, _COLOURS.get(row.effect, _GREY)) if row.effect else " " + escape(row.type)
    )
    line = f"<b>{escape(row.label)}</b>{kind}{_tint(' · '.join(filter(None, facts)), _GREY)}"
    for (handler, effect), count in row.wires.items():
        if handler is None:
            line += _tint(f"⚠ {count} {effect} with no handler", _RED)
        elif row.wire:
            path = outline.rows[handler].chain[-1].typed_path
            line += _tint(f"→ {path}", _COLOURS.get(effect, _GREY))
    return line


def snapshot(outline: Outline, css_class: str = "") -> str:
    """The rows nearest to the root, with a mark wherever some are left out."""
    shown = set(outline.first(MAX_ROWS))

    def render(row: Row, depth: int, is_open: bool) -> str:
        if not row.children:
            return f"<div>{_line(row, outline)}</div>"
        kept = [child for child in row.children if child in shown and depth < MAX_DEPTH]
        inner = "".join(render(child, depth + 1, not child.label) for child in kept)
        if missing := len(row.children) - len(kept):
            inner += f"<div>{_tint(f'… {missing} more, left out of this snapshot', _GREY)}</div>"
        return (
            f"<details{' open' * is_open}><summary>{_line(row, outline)}</summary>"
            f'<div style="margin-left:24px">{inner}</div></details>'
        )

    return (
        f'<div class="jt-snapshot {css_class}" style="font-size:13px;line-height:24px">{_STYLE}'
        f"{render(outline.root, 0, True)}"
        f"<div>{_tint('A snapshot. jt.show in a running notebook gives the live explorer.', _GREY)}"
        "</div></div>"
    )


def to_html(tree: Any) -> str:
    """A page that shows any pytree and its wiring, with no kernel, script or network.

    >>> "Transformer" in jt.to_html(model)
    True
    """
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxtutor</title>'
        '<meta name="color-scheme" content="light dark">'
        f'<body style="font-family:system-ui,sans-serif">{snapshot(Outline(tree))}</body></html>'
    )
