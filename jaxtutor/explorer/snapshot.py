"""The explorer without a kernel: a foldable tree in plain HTML.

An untrusted notebook loses scripts, `<style>` and `<svg>`. So folding is `<details>`, colours are
inline and readable on both light and dark, and a wire is a border that runs down from its handler.
"""

from html import escape
from typing import Any

from jaxtutor.explorer.row import Row
from jaxtutor.explorer.scene import Scene
from jaxtutor.explorer.session import Subject

NOTEBOOK_ROWS, NOTEBOOK_BYTES, PAGE_ROWS = 600, 90_000, 20_000
TEXT_LINES = 40
MAX_DEPTH = 60  # browsers flatten elements that nest much deeper

_LOOKS = {
    "Ask": ("#2b87c8", "○", "solid"),
    "Emit": ("#12966b", "▷", "dashed"),
    "Random": ("#b87a00", "◇", "dotted"),
    "State": ("#a865c9", "⬡", "double"),
}
_OTHER = ("#c2568c", "☆", "solid")
_GREY, _RED = "#858585", "#e0443a"
_ALARMS = {"nan", "inf", "failed", "static", "truncated", "unchecked"}

# JupyterLab shows an error where a widget has lost its kernel. The snapshot says it better.
_STYLE = (
    "<style>.jp-OutputArea-child:has(.jt-snapshot)+.jp-OutputArea-child:not(:has(.jt-explorer))"
    ":has(.jupyter-widgets),.jp-OutputArea-child:has(.jt-snapshot):has(+* .jt-explorer)"
    "{display:none!important}.jt-snapshot summary{display:list-item;cursor:pointer}"
    ".jt-snapshot p{margin:0!important;padding-left:14px;line-height:inherit;text-align:left}"
    ".jt-snapshot em{font-style:normal;margin:0 3px;padding:1px 6px;border-radius:4px;"
    "background:#8882}</style>"
)


def count_text(count: int) -> str:
    """124439808 as 124.4M."""
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size * 0.99995:
            return f"{count / size:.1f}{suffix}"
    return str(count)


def _tint(text: str, colour: str) -> str:
    return f" <span style='color:{colour}'>{escape(text, quote=False)}</span>" if text else ""


def _words(row: Row, scene: Scene) -> list[tuple[str, str | None]]:
    """What follows a row's label, in pieces that each have a colour or none."""
    fields = scene.row_json(row)
    flags, output = fields.get("flags", []), fields.get("outputShape")
    facts = [output and f"→ {output}", row.text, *(it for it in flags if it not in _ALARMS)]
    facts += [f"{count_text(row.params)} parameters"] * bool(row.params and row.children)
    words = [
        (
            "■ " * (row.role == "handler") + row.type,
            row.effect and _LOOKS.get(row.effect, _OTHER)[0],
        ),
        (" · ".join(filter(None, facts)), _GREY),
        (" · ".join(flag for flag in flags if flag in _ALARMS), _RED),
    ]
    for (handler, effect), count in (row.wires or {}).items():
        colour, glyph, _ = _LOOKS.get(effect, _OTHER)
        if handler is None:
            words.append((f"⚠ {count} {effect} with no handler", _RED))
        elif row.role == "request":
            words.append((f"{glyph} → {scene.outline.rows[handler].place.typed_path}", colour))
        else:
            words.append((f"{glyph} {count} {effect}", colour))
    if scene.shapes and scene.shapes.failed is row:
        words.append((scene.shapes.error or "", _RED))
    return [(text, colour) for text, colour in words if text]


def _line(row: Row, scene: Scene) -> str:
    words = [
        _tint(text, colour) if colour else f" {escape(text)}" for text, colour in _words(row, scene)
    ]
    if row.type:
        words[0] = f" <em>{words[0].strip()}</em>"
    return f"<b>{escape(row.label)}</b>{''.join(words)}"


def as_text(scene: Scene) -> str:
    """For a terminal: the top of the tree, and the first of each run of rows that are alike."""
    lines = _changes(scene, TEXT_LINES)
    branches: dict[Row, list[Row]] = {}
    queue = [scene.outline.root]
    for row in queue:
        below = scene.groups.lines(row) if row.children else []
        below = below if row.chain else below[:1]
        if row.parent is None or len(queue) + len(below) <= TEXT_LINES:
            branches[row] = below
            queue += below
    stack = [(scene.outline.root, 0)]
    while stack:
        row, depth = stack.pop()
        arrow = " " if not row.children else "▾" if row in branches else "▸"
        words = [row.label, *(text for text, _ in _words(row, scene))]
        lines.append(f"{'  ' * depth}{arrow} {'  '.join(filter(None, words))}")
        stack += [(line, depth + 1) for line in reversed(branches.get(row, []))]
    return "\n".join(lines)


def _changes(scene: Scene, limit: int) -> list[str]:
    if scene.baseline is scene.tree:
        return []
    more = len(scene.changes) - limit
    lines = [*map(repr, scene.changes[:limit]), *[f"… and {more:,} more changes"] * (more > 0)]
    return lines or ["No differences."]


def _tree(scene: Scene, limit: int) -> str:
    """The rows nearest to the root, with a mark wherever some are left out."""
    branches = dict(
        scene.groups.first(limit)
        if limit < PAGE_ROWS
        else scene.groups.below(scene.outline.root, limit)
    )

    def render(row: Row, depth: int, is_open: bool) -> str:
        if not row.children:
            return f"<p>{_line(row, scene)}</p>"
        lines = branches.get(row, []) if depth < MAX_DEPTH else []
        inner = "".join(render(line, depth + 1, not line.label) for line in lines)
        if not lines:
            inner = (
                f"<p>{_tint(f'… {len(row.children)} more, left out of this snapshot', _GREY)}</p>"
            )
        style = "margin-left:20px"
        if row.role == "handler":
            colour, _, dashes = _LOOKS.get(row.effect or "", _OTHER)
            style = f"margin-left:4px;padding-left:13px;border-left:3px {dashes} {colour}"
        return (
            f"<details{' open' * is_open}><summary>{_line(row, scene)}</summary>"
            f"<div style='{style}'>{inner}</div></details>"
        )

    changes = (f"<p>{escape(line)}</p>" for line in _changes(scene, limit // 3))
    return "".join(changes) + render(scene.outline.root, 0, True)


def _framed(tree: str, css_class: str = "") -> str:
    note = _tint("A snapshot. jt.show in a running notebook gives the live explorer.", _GREY)
    classes = f"jt-snapshot mathjax_ignore tex2jax_ignore {css_class}"  # a key may hold a $
    style = "font-size:13px;line-height:25px;white-space:nowrap;overflow-x:auto"
    return f"<div class='{classes}' style='{style}'>{_STYLE}{tree}<p>{note}</p></div>"


def snapshot(scene: Scene, css_class: str = "") -> str:
    """Small enough to be saved in a notebook."""
    limit = NOTEBOOK_ROWS
    while len((tree := _tree(scene, limit)).encode()) > NOTEBOOK_BYTES and limit:
        limit = limit * 2 // 3
    return _framed(tree, css_class)


class Still:
    """Stands in for the explorer where there are no widgets."""

    def __init__(self, subject: Subject) -> None:
        subject.check()
        self._scene, self.tree, self.code = subject.scene, subject.scene.tree, subject.code()

    def _repr_html_(self) -> str:
        return snapshot(self._scene)

    def __repr__(self) -> str:
        return as_text(self._scene)


def to_html(tree: Any, /, *args: Any, tokenizer: Any = None, **kwargs: Any) -> str:
    """A page that shows any object and its wiring, with no kernel, script or network.

    It takes what `jt.show` takes, and an input adds each layer's shape.

    >>> "Transformer" in jt.to_html(model)
    True
    """
    subject = Subject(tree, args, kwargs, tokenizer)
    subject.check()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxtutor</title>'
        '<meta name="color-scheme" content="light dark">'
        '<body style="font-family:system-ui,sans-serif">'
        f"{_framed(_tree(subject.scene, PAGE_ROWS))}</body></html>"
    )
