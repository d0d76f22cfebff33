"""Makes the picture of a sweep, an attribution or a lens: grids that share one colour scale."""

from typing import Any, NamedTuple

import numpy as np

from jaxtutor.explorer.results.captions import FigureCaptions
from jaxtutor.explorer.results.layout import (
    LayerValues,
    grid_of_series,
    grids_of_parts,
    group_by_series,
    split_into_layers,
)
from jaxtutor.explorer.results.protocol import CellData, GridData, GridFigureData
from jaxtutor.explorer.results.scales import exact_text, rounded_text, scale_for, shown_number
from jaxtutor.surgery.results.axis_matching import UNNAMED
from jaxtutor.surgery.results.origin import EXAMPLE, EXPERT, HEAD, LAYER, POSITION, VOCAB, Tool
from jaxtutor.surgery.results.result import ResultEntry, ToolResult, probabilities

MAX_COLUMNS = 128
"""A grid has at most this many tokens across. The user chooses which of a longer text's."""

_MAX_CELLS = 100_000
_DRAWN_AXES = (HEAD, POSITION, VOCAB, UNNAMED)


class FigureView(NamedTuple):
    """Says which part of a result to draw, where one picture can't hold it all.

    Attributes:
        example: Which sequence of a batch.
        position: For which token the heads are drawn. None chooses the most telling one.
        page: Which `MAX_COLUMNS` tokens of a long text, counted from its end.
    """

    example: int = 0
    position: int | None = None
    page: int = 0


def can_draw(result: ToolResult) -> bool:
    """Returns whether a result has few enough axes, of the right kinds, to be drawn as grids."""
    row_count = sum(entry.size_of(LAYER) for entry in result.entries)
    column_count = min(result.size_of(POSITION), MAX_COLUMNS) + result.size_of(HEAD)
    column_count += result.size_of(UNNAMED) + result.size_of(EXPERT)
    if row_count * column_count > _MAX_CELLS:
        return False
    if result.has_axis(VOCAB) and result.tool != Tool.LENS:
        return False
    return all(_can_draw_entry(entry) for entry in result.entries)


def _can_draw_entry(entry: ResultEntry) -> bool:
    axes = [axis for axis in entry.axes if axis not in (LAYER, EXAMPLE)]
    if EXPERT in axes:
        return len(axes) == 1
    if UNNAMED in axes:
        return len(axes) == 1 and entry.size_of(UNNAMED) <= MAX_COLUMNS
    return all(axis in _DRAWN_AXES for axis in axes) and len(set(axes)) == len(axes)


def grid_figure(
    result: ToolResult, tokenizer: Any = None, view: FigureView | None = None
) -> GridFigureData:
    """Returns the picture of a result for which `can_draw` is true.

    Args:
        result: What to draw, as from `ToolResult.of(jt.sweep(...))`.
        tokenizer: It labels the tokens. By default it is the one that the model is known to have.
        view: Which part of the result to draw.
    """
    return FigureMaker(result, tokenizer, view or FigureView()).figure()


class FigureMaker:
    """Makes one picture of one result. Its arguments are those of `grid_figure`.

    Attributes:
        captions: The words around the grids.
        positions: The positions that are not padding.
        position: The token for which heads are drawn, if each token has heads of its own.
        pages: The positions in each page of columns, with the end of the text first.
    """

    def __init__(self, result: ToolResult, tokenizer: Any, view: FigureView) -> None:
        self._result = result
        self._view = view
        self._layers = split_into_layers(e.at(EXAMPLE, view.example) for e in result.entries)
        self._colour_values: list[float] = []
        self._final_guesses: dict[int | None, int] = {}

        self.captions = FigureCaptions(result, tokenizer, view.example)
        self.positions = result.real_positions(view.example)
        ends = range(len(self.positions), 0, -MAX_COLUMNS)
        self.pages = [self.positions[max(end - MAX_COLUMNS, 0) : end] for end in ends]
        self.position = self._chosen_position()

    def figure(self) -> GridFigureData:
        """Returns the picture."""
        grids, extras = self._grids_and_extras()
        is_probability = self._result.has_axis(VOCAB) and self._result.is_unchanged
        scale = scale_for(
            self._colour_values, self.captions.scale_label(), at_least=float(is_probability)
        )
        if self._result.has_axis(VOCAB):
            for grid in grids:
                grid["title"] = ""  # the lens is always of the blocks
        elif self._result.tool != Tool.COMPOSITION:  # whose scores are never negative
            scale["isSigned"] = True
        return {
            "kind": "grids",
            "title": self.captions.title(self.position),
            "subtitle": self.captions.subtitle(self.position),
            "grids": grids,
            "extras": extras,
            "scale": scale,
            "notes": self._notes(),
        }

    def _chosen_position(self) -> int | None:
        """Returns the position that was asked for, or else the last or the strongest one."""
        by_both = [layer.entry for layer in self._layers if _has_heads_by_token(layer)]
        if not by_both and not self._is_attribution_by_token():
            return None
        if self._view.position in self.positions:
            return self._view.position
        if self._result.tool == Tool.ATTRIBUTION:
            return self.positions[-1]
        sizes = np.zeros(self._result.size_of(POSITION))
        for entry in by_both:
            effects = np.abs(entry.numbers() - self._result.centre)
            by_position = effects.max(axis=entry.axes.index(HEAD))
            sizes[: len(by_position)] = np.maximum(sizes[: len(by_position)], by_position)
        return self.positions[int(np.argmax(sizes[self.positions]))]

    def _is_attribution_by_token(self) -> bool:
        result = self._result
        is_attribution = result.tool == Tool.ATTRIBUTION
        return is_attribution and result.has_axis(POSITION) and result.has_axis(HEAD)

    def _grids_and_extras(self) -> tuple[list[GridData], list[tuple[str, CellData]]]:
        layers = self._layers
        if self._result.has_axis(VOCAB):
            self._final_guesses = self._guesses_of(layers[-1].entry)
        by_token = [layer for layer in layers if POSITION in layer.entry.axes]
        if self._is_attribution_by_token():
            by_token = []
        if self.position is not None:
            layers = [
                layer._replace(entry=layer.entry.at(POSITION, self.position))
                for layer in layers
                if _has_heads_by_token(layer) or not by_token or POSITION not in layer.entry.axes
            ]

        grids = [self._grid_by_token(series) for series in group_by_series(by_token)]
        for axis in (HEAD, EXPERT, UNNAMED):
            vectors = [layer for layer in layers if layer.entry.axes == (axis,)]
            grids += [self._grid_by_index(series, axis) for series in group_by_series(vectors)]

        singles = [layer for layer in layers if layer.entry.axes in ((), (VOCAB,))]
        numbered = [layer for layer in singles if layer.series]
        is_one_column = self._result.has_axis(VOCAB) or not (grids or numbered)
        if singles and is_one_column:
            return [*grids, grid_of_series(singles, "", [""], lambda one: [self._cell(one)])], []
        grids += grids_of_parts(numbered, self._cell)
        if self._result.tool == Tool.ATTRIBUTION:
            _join_side_by_side(grids)
        extras = [(layer.name, self._cell(layer)) for layer in singles if not layer.series]
        return grids, extras

    def _grid_by_token(self, series: list[LayerValues]) -> GridData:
        positions = self.pages[self._view.page]

        def cells_of(layer: LayerValues) -> list[CellData]:
            entry = layer.entry._replace(values=np.asarray(layer.entry.values))
            present = [position for position in positions if position < entry.size_of(POSITION)]
            return [
                self._cell(layer._replace(entry=entry.at(POSITION, position)), position=position)
                for position in present
            ]

        tokens = [self.captions.token_at(position) for position in positions]
        labels = [token or str(position) for token, position in zip(tokens, positions, strict=True)]
        column_title = "token" if any(tokens) else "position"
        if _has_heads_by_token(series[0]):
            column_title += ", by its strongest head"
        return grid_of_series(series, column_title, labels, cells_of)

    def _grid_by_index(self, series: list[LayerValues], axis: str) -> GridData:
        def cells_of(layer: LayerValues) -> list[CellData]:
            cells = []
            for index, value in enumerate(layer.entry.numbers().tolist()):
                if axis == HEAD:
                    cells.append(self._number_cell(layer, value, index, self.position))
                else:
                    indexed = layer._replace(name=f"{layer.name}[{index}]")
                    cells.append(self._number_cell(indexed, value, None, None))
            return cells

        count = max(layer.entry.size_of(axis) for layer in series)
        column_title = "index" if axis == UNNAMED else axis
        if self.position is not None and self._result.tool != Tool.ATTRIBUTION:
            column_title += f", for {self.captions.position_name(self.position)}"
        return grid_of_series(series, column_title, [str(i) for i in range(count)], cells_of)

    def _cell(self, layer: LayerValues, position: int | None = None) -> CellData:
        """Returns the cell for one number, one vector of logits, or the strongest of some heads."""
        position = self.position if position is None else position
        numbers = layer.entry.numbers()
        if VOCAB in layer.entry.axes:
            return self._guess_cell(layer, numbers, position)
        if HEAD in layer.entry.axes:
            head = int(np.argmax(np.abs(numbers - self._result.centre)))
            return self._number_cell(layer, float(numbers[head]), head, position)
        return self._number_cell(layer, float(numbers), None, position)

    def _number_cell(
        self, layer: LayerValues, value: float, head: int | None, position: int | None
    ) -> CellData:
        change = value - self._result.centre
        text = exact_text(value)
        if self._result.tool == Tool.ATTRIBUTION_PATCH and self._result.is_unchanged:
            text = f"estimated as {text}"
        if self._result.centre and np.isfinite(change):
            text += f", a change of {'+' if change > 0 else ''}{rounded_text(change)}"
        return self._new_cell(layer, change, text, head, position)

    def _guess_cell(self, layer: LayerValues, logits: np.ndarray, position: int | None) -> CellData:
        """Returns a cell of the lens, which names the token that has the largest value."""
        guess = int(np.argmax(logits))
        value = float((probabilities(logits) if self._result.is_unchanged else logits)[guess])
        if np.isnan(value):
            return self._new_cell(layer, value, "nan", None, position) | {"text": "nan"}
        label = self.captions.label_of(guess)
        if self._result.is_unchanged:
            text = f"“{label}” with probability {value:.6g}, logit {exact_text(logits[guess])}"
        else:
            text = f"“{label}” with {exact_text(value)}"
        cell = self._new_cell(layer, value, text, None, position)
        return cell | {"text": label, "isBold": guess == self._final_guesses.get(position)}

    def _guesses_of(self, entry: ResultEntry) -> dict[int | None, int]:
        """Returns the id with the largest value at each position, or under None if it has none."""
        if VOCAB not in entry.axes:
            return {}
        guesses = np.argmax(np.asarray(entry.values), axis=entry.axes.index(VOCAB))
        return dict(enumerate(guesses.tolist())) if guesses.ndim else {None: int(guesses)}

    def _new_cell(
        self, layer: LayerValues, value: float, text: str, head: int | None, position: int | None
    ) -> CellData:
        self._colour_values.append(value)
        cell: CellData = {"value": shown_number(value), "description": ""}
        is_in_model = (self._result.tool, layer.entry.path) != (Tool.ATTRIBUTION, "rest")
        if is_in_model:
            cell["path"] = layer.entry.path.partition("@")[0]
        names = [layer.name]
        if head is not None:
            cell["head"] = head
            names.append(f"head {head}")
        if position is not None:
            cell["position"] = position
            names.append(self.captions.position_name(position))
        cell["description"] = f"{', '.join(names)}: {text}"
        return cell

    def _notes(self) -> list[str]:
        notes = []
        if self._result.has_axis(VOCAB):
            notes.append("Bold agrees with the last layer.")
        if len(self.pages) > 1 and not self._is_attribution_by_token():
            shown = self.pages[self._view.page]
            notes.append(f"These are positions {shown[0]} to {shown[-1]} of {len(self.positions)}.")
        return notes


def _has_heads_by_token(layer: LayerValues) -> bool:
    return {HEAD, POSITION} <= set(layer.entry.axes)


def _join_side_by_side(grids: list[GridData]) -> None:
    """Makes one grid of an attribution's heads and its MLPs, if they have the same layers."""
    if len(grids) != 2 or grids[0]["rowLabels"] != grids[1]["rowLabels"]:
        return
    heads, others = grids[0], grids.pop()
    heads["title"] = ""
    heads["columnLabels"] += ["", *others["columnLabels"]]
    for row, other_cells in zip(heads["cells"], others["cells"], strict=True):
        row += [None, *other_cells]
