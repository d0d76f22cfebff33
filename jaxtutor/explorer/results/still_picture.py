"""Draws a picture as HTML that needs no script, for a saved notebook and for a web page.

The page's theme is not known. So a colour is drawn over the page, and is clearer near zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from jaxtutor.explorer.results.protocol import (
    AttentionTextData,
    ColouredTextData,
    ExampleData,
    FigureData,
    ScaleData,
    ShownNumber,
)
from jaxtutor.explorer.results.scales import exact_text, rounded_text, shown_number
from jaxtutor.explorer.results.tokens import as_read, reading_title, weights_of
from jaxtutor.explorer.run.token_labels import with_visible_spaces
from jaxtutor.rendering.palette import PALETTE, colour
from jaxtutor.rendering.templates import render

_SPECIAL_COLOURS = {"nan": "purple", "inf": "green", "-inf": "amber"}
_SPECIAL_MARKS = {"nan": "×", "inf": "∞", "-inf": "−∞"}
_OPACITY_OF_ZERO = 0.1

# Attention is drawn as many copies of the text. These limit the tokens in all of them.
_TOKENS_IN_A_NOTEBOOK = 1000
_TOKENS_IN_A_PAGE = 30_000


class _DrawnToken(NamedTuple):
    text: str
    description: str
    background: str
    is_query: bool
    ends_line: bool


class _DrawnLine(NamedTuple):
    label: str
    tokens: list[_DrawnToken]


class _FoldedLines(NamedTuple):
    title: str
    lines: list[_DrawnLine]


def figure_html(
    figure: FigureData, reader: tuple[int, int] = (0, -1), *, is_page: bool = False
) -> Markup:
    """Returns a picture as HTML with inline styles, which an untrusted notebook keeps.

    Args:
        figure: What to draw.
        reader: For attention, the index of the head and the position of the token that reads.
        is_page: Whether it is for a page of its own, which may be larger than a notebook's output.
    """
    scale = figure["scale"]
    shared = {
        "scale": scale,
        "background": lambda value: background_of(value, scale),
        "rounded": lambda value: rounded_text(float(value)),
        "marks": _SPECIAL_MARKS,
    }
    if figure["kind"] == "grids":
        return render("explorer/results/templates/grids.html", figure=figure, **shared)

    if figure["kind"] == "examples":
        lines = [_drawn_example(example, scale) for example in figure["examples"]]
        template = "explorer/results/templates/examples.html"
        return render(template, figure=figure, lines=lines, **shared)

    if figure["kind"] == "text":
        title = ""
        tokens = _drawn_tokens(figure, figure["values"])
        folded = []
    else:
        head, query = reader[0], reader[1] % len(figure["tokens"])
        title = reading_title(figure, head, query)
        weights = weights_of(figure)[head, query].tolist()
        tokens = _drawn_tokens(figure, weights, query)
        budget = _TOKENS_IN_A_PAGE if is_page else _TOKENS_IN_A_NOTEBOOK
        folded = _other_readings(figure, head, query, budget)
    template = "explorer/results/templates/tokens.html"
    return render(template, title=title, tokens=tokens, folded=folded, **shared)


def background_of(value: ShownNumber, scale: ScaleData) -> str:
    """Returns the CSS colour of a value: blue or red, laid over the faint grey of zero."""
    if isinstance(value, str):
        return colour(_SPECIAL_COLOURS[value])
    strength = abs(value) / (scale["radius"] or 1)
    hue = _channels("red" if value < 0 else "blue")
    grey_share = _OPACITY_OF_ZERO * (1 - strength)
    opacity = strength + grey_share
    red, green, blue = (
        round((strength * of_hue + grey_share * of_grey) / opacity)
        for of_hue, of_grey in zip(hue, _channels("grey"), strict=True)
    )
    return f"rgba({red},{green},{blue},{round(opacity, 3):g})"


def _channels(name: str) -> bytes:
    return bytes.fromhex(PALETTE[name].on_either.removeprefix("#"))


def _drawn_tokens(
    figure: ColouredTextData | AttentionTextData,
    values: Sequence[ShownNumber],
    query: int | None = None,
    start: int = 0,
) -> list[_DrawnToken]:
    labels = figure["tokens"]
    texts = figure.get("texts", labels)
    tokens = []
    for position, (label, value) in enumerate(zip(labels, values, strict=False)):
        number = float(value)
        name = f"“{with_visible_spaces(label)}” at {start + position}"
        tokens.append(
            _DrawnToken(
                text=as_read(texts[position]),
                description=f"{name}: {exact_text(number)}",
                background=background_of(shown_number(number), figure["scale"]),
                is_query=position == query,
                ends_line="\n" in label,
            )
        )
    return tokens


def _drawn_example(example: ExampleData, scale: ScaleData) -> list[_DrawnToken]:
    """Returns an example's tokens as one line, with a frame around the example's own token."""
    text = ColouredTextData(
        kind="text",
        tokens=example["tokens"],
        texts=example["texts"],
        values=example["values"],
        scale=scale,
    )
    tokens = _drawn_tokens(text, text["values"], example["peak"], example["start"])
    return [token._replace(ends_line=False) for token in tokens]


def _other_readings(
    figure: AttentionTextData, chosen_head: int, chosen_query: int, budget: int
) -> list[_FoldedLines]:
    """Returns what the other heads and the other tokens read, as far as the budget goes."""
    weights = weights_of(figure)
    head_count, token_count, _ = weights.shape

    def line(label: str, head: int, query: int) -> _DrawnLine:
        row = weights[head, query]
        seen = row if row[query + 1 :].any() else row[: query + 1]  # a causal head sees no further
        return _DrawnLine(label, _drawn_tokens(figure, seen.tolist(), query))

    folded = []
    if head_count > 1 and head_count * token_count <= budget:
        budget -= head_count * token_count
        lines = [line(f"head {head}", head, chosen_query) for head in range(head_count)]
        folded.append(_FoldedLines("What each head reads there", lines))

    other_heads = [head for head in range(head_count) if head != chosen_head]
    fit_all_heads = head_count * token_count**2 <= budget
    for head in sorted([chosen_head, *(other_heads if fit_all_heads else [])]):
        if token_count**2 <= budget:
            lines = [line(str(query), head, query) for query in range(token_count)]
            of_head = f", in head {head}" if head_count > 1 else ""
            folded.append(_FoldedLines(f"What each token reads{of_head}", lines))
    return folded
