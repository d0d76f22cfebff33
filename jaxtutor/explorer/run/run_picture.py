"""Draws the Run tab in a snapshot, from what the browser was last sent.

The view that was open comes first, and the other results are folded below it. A result that is too
large for a notebook is drawn in a shorter form.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from markupsafe import Markup

from jaxtutor.explorer.results.protocol import CellData, GridData, GridFigureData
from jaxtutor.explorer.results.scales import rounded_text, scale_for
from jaxtutor.explorer.results.still_picture import figure_html
from jaxtutor.explorer.results.tokens import coloured_text, weights_of
from jaxtutor.explorer.run.protocol import LensTable, PatchingProgress
from jaxtutor.explorer.run.token_labels import with_visible_spaces
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.rendering.templates import render

_MAX_BYTES = 58_000
_TOKENS_DRAWN = 40  # of a longer text, only the last ones are drawn
_LENS_COLUMNS = (16, 8, 4, 1)
_STRONGEST_LISTED = 20
_QUOTED_CHARACTERS = 300
_FEWEST_BYTES_IN_A_CELL = 60

_OPERATION_OF_VIEW = {"Predictions": "predictions", "Attention": "attention", "Logit lens": "lens"}


class _RunSection(NamedTuple):
    title: str
    html: Markup


def run_picture(session: ExplorerSession) -> Markup | None:
    """Returns the Run tab's last results, or None if it has none."""
    inspection = session.inspection
    if inspection.shapes and inspection.shapes.error:
        return _part("error", error=inspection.shapes.status()["error"])
    if inspection.language is None:
        return _output_picture(session)

    open_view = str(session.view_state.get("run.tab", "Predictions"))
    # Each gives its forms from the fullest to the shortest. What took longest to make comes first.
    form_makers = {"Continue": _continuation_forms, "Patching": _patching_forms}
    if open_view == "Attention":
        form_makers[open_view] = _attention_forms
    elif open_view == "Logit lens":
        form_makers[open_view] = _lens_forms
    form_makers["Predictions"] = _prediction_forms

    forms_by_view = {}
    for view, make_forms in form_makers.items():
        answered = inspection.answered.get(_OPERATION_OF_VIEW.get(view, ""))
        if answered and answered.error:
            forms_by_view[view] = [_part("error", error=answered.error)]
        elif forms := list(make_forms(session)):
            forms_by_view[view] = forms
    sections = _sections_that_fit(forms_by_view)
    sections.sort(key=lambda section: section.title != open_view)
    return _part("sections", sections=sections) if sections else None


def _sections_that_fit(forms_by_view: dict[str, list[Markup]]) -> list[_RunSection]:
    """Gives each view in turn its fullest form that leaves room for the shortest of the others."""
    shortest_by_view = {view: min(forms, key=_size_of) for view, forms in forms_by_view.items()}
    spare_bytes = _MAX_BYTES - sum(_size_of(form) for form in shortest_by_view.values())
    sections = []
    for view, forms in forms_by_view.items():
        shortest = shortest_by_view[view]  # it is never cut, since it holds the code and the texts
        room = _size_of(shortest) + spare_bytes
        chosen = next((form for form in forms if _size_of(form) <= room), shortest)
        spare_bytes = room - _size_of(chosen)
        sections.append(_RunSection(view, chosen))
    return sections


def _size_of(html: Markup) -> int:
    return len(html.encode())


def _part(name: str, **values: Any) -> Markup:
    """Returns one of the parts of the Run tab's template."""
    return render("explorer/templates/run_picture.html", part=name, **values)


def _sides_of(comparison: Any) -> list[tuple[str, Any]]:
    """Returns the title and the result of each side. With no edits, there is one with no title."""
    if comparison["before"] is None:
        return [("", comparison["after"])]
    return [("Before the edits", comparison["before"]), ("After", comparison["after"])]


def _columns(sides: list[tuple[str, Markup]], notes: tuple[str, ...] = ()) -> Markup:
    return _part("columns", sides=sides, notes=notes)


def _output_picture(session: ExplorerSession) -> Markup | None:
    """Returns the arrays that a model gave, if it is not a language model."""
    answered = session.inspection.answered.get("activation")
    if answered is None or answered.arguments.get("row") != "":
        return None
    if answered.error:
        return _part("error", error=answered.error)
    comparison = {"before": session.last_result("original"), "after": answered.result}
    sides = _sides_of(comparison)
    return _columns([(title or "Output", _part("lines", lines=lines)) for title, lines in sides])


def _prediction_forms(session: ExplorerSession) -> Iterator[Markup]:
    comparison = session.last_result("predictions")
    if comparison is None:
        return
    tokens = comparison["tokens"]
    for has_losses in (True, False):
        sides = [
            (title, _predictions_html(tokens, predictions, has_losses))
            for title, predictions in _sides_of(comparison)
        ]
        yield _columns(sides)


def _predictions_html(tokens: list[str], predictions: Any, has_losses: bool) -> Markup:
    if "error" in predictions:
        return _part("error", error=predictions["error"])
    losses = [math.nan if loss is None else loss for loss in predictions["losses"]]
    shown_losses = losses[-_TOKENS_DRAWN:] if has_losses else []
    shown_tokens = tokens[len(tokens) - len(shown_losses) :]
    text = figure_html(coloured_text(shown_tokens, shown_losses, "loss")) if shown_losses else None
    return _part(
        "predictions",
        mean_loss=rounded_text(sum(losses) / len(losses)) if losses else None,
        text=text,
        last_token=with_visible_spaces(tokens[-1]),
        guesses=[
            (with_visible_spaces(token), probability)
            for token, probability in predictions["topTokens"][-1]
        ],
    )


def _continuation_forms(session: ExplorerSession) -> Iterator[Markup]:
    progress = session.experiments.describe_continuing(session.inspection)
    if progress is None:
        return
    prompt = "" if progress["isChat"] else progress["prompt"]
    if len(prompt) > _QUOTED_CHARACTERS:
        prompt = f"…{prompt[-_QUOTED_CHARACTERS:]}"
    sides = [
        (title, _part("continuation", prompt=prompt, text=text))
        for title, text in _sides_of(progress)
    ]
    note = "Temperature {temperature}, top-p {topP}, seed {seed}.".format(**progress["settings"])
    yield _part("job", progress=progress, noun="tokens", result=_columns(sides, (note,)))


def _patching_forms(session: ExplorerSession) -> Iterator[Markup]:
    progress = session.experiments.describe_patching(session.inspection)
    if progress is None:
        return
    for result in _patching_results(progress):
        yield _part("job", progress=progress, noun="patches", result=result)


def _patching_results(progress: PatchingProgress) -> Iterator[Markup]:
    """Yields the grid, then the grid with shorter tooltips, and then only the strongest patches."""
    figure = progress["figure"]
    if progress["done"] * _FEWEST_BYTES_IN_A_CELL < _MAX_BYTES:
        yield figure_html(figure)
        shortened = copy.deepcopy(figure)
        for cell in _cells_of(shortened):
            cell["description"] = rounded_text(float(cell["value"]))
        yield figure_html(shortened)

    cells = sorted(_cells_of(figure), key=_size_of_effect, reverse=True)
    lines = [figure["title"], figure["subtitle"], *figure["notes"]]
    lines.append("The grid is too large to save. These patches have the strongest effects:")
    lines += [cell["description"] for cell in cells[:_STRONGEST_LISTED]]
    yield _part("lines", lines=lines)


def _cells_of(figure: GridFigureData) -> list[CellData]:
    rows = [row for grid in figure["grids"] for row in grid["cells"]]
    return [cell for row in rows for cell in row if cell]


def _size_of_effect(cell: CellData) -> float:
    value = cell["value"]
    return math.inf if isinstance(value, str) else abs(value)


def _attention_forms(session: ExplorerSession) -> Iterator[Markup]:
    """Yields what the head that was last shown reads, at the token that the user chose."""
    answered = session.inspection.answered.get("attention_over_text")
    comparison = session.last_result("attention")
    if answered is None or answered.result is None or comparison is None:
        return
    source = answered.arguments["source"]
    is_before = bool(source.get("isBefore")) and comparison["before"] is not None
    layer = comparison["before" if is_before else "after"][source["layer"]]
    tokens = answered.result["tokens"]
    query = session.view_state.get("run.query")
    if query not in range(len(tokens)):
        query = len(tokens) - 1

    title = f"Layer {layer['label']}, head {source['head']}"
    if comparison["before"] is not None:
        title += ", before the edits," if is_before else ", after the edits,"
    title += f" reads this at “{with_visible_spaces(tokens[query])}”"
    weights = weights_of(answered.result)[0, query]
    yield _columns([(title, figure_html(coloured_text(tokens, weights, "weight")))])

    strongest = (-weights).argsort()[:_STRONGEST_LISTED]
    lines = [
        f"“{with_visible_spaces(tokens[key])}” at {key}: {rounded_text(float(weights[key]))}"
        for key in strongest
    ]
    yield _columns([(title, _part("lines", lines=lines))])


def _lens_forms(session: ExplorerSession) -> Iterator[Markup]:
    comparison = session.last_result("lens")
    if comparison is None:
        return
    for column_count in _LENS_COLUMNS:
        sides = []
        for title, table in _sides_of(comparison):
            if "error" in table:
                sides.append((title, _part("error", error=table["error"])))
            else:
                sides.append((title, figure_html(_lens_figure(table, column_count))))
        yield _columns(sides)


def _lens_figure(table: LensTable, column_count: int) -> GridFigureData:
    """Returns the last columns of the lens, as a grid."""
    positions = range(len(table["tokens"]))[-column_count:]
    final_ids = table["stages"][-1]["topIds"]
    rows: list[list[CellData | None]] = []
    for stage in table["stages"]:
        rows.append([])
        for position in positions:
            token, probability = stage["topTokens"][position]
            cell: CellData = {
                "value": "nan" if probability is None else probability,
                "description": "nan" if probability is None else f"{probability:.1%}",
                "text": with_visible_spaces(token),
                "isBold": stage["topIds"][position] == final_ids[position],
            }
            rows[-1].append(cell)
    column_title = ""
    if len(positions) < table["promptLength"]:
        column_title = f"the last {len(positions)} of {table['promptLength']} tokens"
    grid: GridData = {
        "title": "",
        "rowTitle": "",
        "columnTitle": column_title,
        "rowLabels": [stage["path"] for stage in table["stages"]],
        "columnLabels": [with_visible_spaces(table["tokens"][position]) for position in positions],
        "cells": rows,
    }
    return {
        "kind": "grids",
        "title": "",
        "subtitle": "the likeliest next token, if the model stopped after each block",
        "grids": [grid],
        "extras": [],
        "scale": scale_for([], "probability", at_least=1.0),
        "notes": ["Bold agrees with the last block."],
    }
