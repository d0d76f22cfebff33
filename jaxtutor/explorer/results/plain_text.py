"""Writes a picture as plain text, for a terminal."""

from collections.abc import Sequence

from jaxtutor.explorer.results.protocol import (
    CellData,
    ExampleData,
    FigureData,
    GridData,
    ShownNumber,
)
from jaxtutor.explorer.results.scales import rounded_text
from jaxtutor.explorer.results.tokens import as_read, reading_title, weights_of
from jaxtutor.explorer.run.token_labels import with_visible_spaces

_MAX_LINES = 40
_MAX_COLUMNS = 16


def figure_text(figure: FigureData, reader: tuple[int, int] = (0, -1)) -> str:
    """Returns the start of a picture's numbers. `reader` is as for `figure_html`."""
    if figure["kind"] == "text":
        return "\n".join(_token_lines(figure["tokens"], figure["values"]))
    if figure["kind"] == "attention":
        weights = weights_of(figure)[reader].tolist()
        return "\n".join([reading_title(figure, *reader), *_token_lines(figure["tokens"], weights)])

    if figure["kind"] == "examples":
        examples = [_example_line(example) for example in figure["examples"][:_MAX_LINES]]
        left_out = _left_out(len(figure["examples"]) - _MAX_LINES, "examples")
        return "\n".join([figure["title"], figure["subtitle"], *examples, *left_out])

    lines = [figure["title"], figure["subtitle"], figure["scale"]["label"]]
    for grid in figure["grids"]:
        lines += [grid["title"], *_grid_lines(grid)]
    lines += [f"{label}  {_cell_text(cell)}" for label, cell in figure["extras"]]
    return "\n".join(line for line in lines if line)


def _token_lines(tokens: list[str], values: Sequence[ShownNumber]) -> list[str]:
    labels = [with_visible_spaces(token) for token in tokens[:_MAX_LINES]]
    width = max(len(label) for label in labels)
    pairs = zip(labels, values, strict=False)
    lines = [f"{label:<{width}}  {rounded_text(float(value))}" for label, value in pairs]
    return lines + _left_out(len(tokens) - _MAX_LINES, "tokens")


def _example_line(example: ExampleData) -> str:
    texts = [as_read(text) for text in example["texts"]]
    texts[example["peak"]] = f"«{texts[example['peak']]}»"
    position = example["start"] + example["peak"]
    return f"{example['value']}  {example['source']}, position {position}:  {''.join(texts)}"


def _grid_lines(grid: GridData) -> list[str]:
    table = [[grid["rowTitle"], *grid["columnLabels"][:_MAX_COLUMNS]]]
    for label, cells in zip(grid["rowLabels"][:_MAX_LINES], grid["cells"], strict=False):
        table.append([label, *(_cell_text(cell) for cell in cells[:_MAX_COLUMNS])])
    widths = [max(len(text) for text in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        lines.append("  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True)))
    lines += _left_out(len(grid["rowLabels"]) - _MAX_LINES, "rows")
    return lines + _left_out(len(grid["columnLabels"]) - _MAX_COLUMNS, "columns")


def _cell_text(cell: CellData | None) -> str:
    if cell is None:
        return ""
    return cell.get("text") or rounded_text(float(cell["value"]))


def _left_out(count: int, noun: str) -> list[str]:
    return [f"… and {count:,} more {noun}"] if count > 0 else []
