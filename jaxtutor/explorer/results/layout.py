"""Arranges a result's numbers in rows and columns, by what its paths and its axes say.

Paths that differ only in a number, such as `blocks.0.mlp` and `blocks.1.mlp`, are one *series*,
and that number is their layer.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxtutor.explorer.results.protocol import CellData, GridData
from jaxtutor.surgery.results.origin import LAYER
from jaxtutor.surgery.results.result import ResultEntry
from jaxtutor.tree.by_path import InputPath

_NUMBERED_PATH = re.compile(r"(?P<before>(?:.*?\.)??)(?P<number>\d+)(?:\.(?P<after>.*)|@.*)?")


class LayerValues(NamedTuple):
    """The values of one layer. An entry from inside a Stack gives one of these for each layer.

    Attributes:
        entry: The values, with no axis for layers.
        name: The path, and the layer's number if the path lacks it.
        series: What the path has before its number and after it. With no number, it is None.
        number: The layer's number.
    """

    entry: ResultEntry
    name: str
    series: tuple[str, str] | None = None
    number: int = 0

    @property
    def part(self) -> str:
        """A short name for the series, such as "mlp"."""
        if self.series is None:
            return self.name
        before, after = self.series
        return after or before


def split_into_layers(entries: Iterable[ResultEntry]) -> list[LayerValues]:
    """Returns the values of each layer of each entry."""
    layers = []
    for entry in entries:
        path = entry.path.partition("@")[0]
        full_name = f"input of {entry.path}" if isinstance(entry.path, InputPath) else entry.path
        if LAYER in entry.axes:
            before, _, after = f".{path}.".partition(".each.")
            series = (before.strip("."), after.strip("."))
            for number in range(entry.size_of(LAYER)):
                name = f"{full_name}, layer {number}"
                layers.append(LayerValues(entry.at(LAYER, number), name, series, number))
        elif match := _NUMBERED_PATH.fullmatch(entry.path):
            series = (match["before"].rstrip("."), match["after"] or "")
            layers.append(LayerValues(entry, full_name, series, int(match["number"])))
        else:
            layers.append(LayerValues(entry, full_name))
    return layers


def group_by_series(layers: Iterable[LayerValues]) -> list[list[LayerValues]]:
    """Returns the layers of each series. Those with no number join the first, in their order."""
    layers = list(layers)
    first_series = next((layer.series for layer in layers if layer.series), None)
    groups: dict[tuple[str, str] | None, list[LayerValues]] = {}
    for layer in layers:
        groups.setdefault(layer.series or first_series, []).append(layer)
    return list(groups.values())


def grid_of_series(
    layers: list[LayerValues],
    column_title: str,
    column_labels: list[str],
    cells_of: Callable[[LayerValues], list[CellData]],
) -> GridData:
    """Returns a grid with a row for each layer of one series, and the cells that are given."""
    numbered = [layer for layer in layers if layer.series]
    if len(numbered) == len(layers):  # JAX sorts a plain dict as text, with 10 before 2
        layers = sorted(layers, key=lambda layer: layer.number)
    rows: list[list[CellData | None]] = []
    for layer in layers:
        cells = cells_of(layer)
        rows.append([*cells, *[None] * (len(column_labels) - len(cells))])
    return {
        "title": _pattern_of(numbered[0]) if numbered else "",
        "rowTitle": "layer" if numbered else "",
        "columnTitle": column_title,
        "rowLabels": [str(layer.number) if layer.series else layer.name for layer in layers],
        "columnLabels": column_labels,
        "cells": rows,
    }


def grids_of_parts(
    layers: list[LayerValues], cell_of: Callable[[LayerValues], CellData]
) -> list[GridData]:
    """Returns grids for numbered layers with one value each. Each series is a column."""
    by_owner: dict[str, list[LayerValues]] = {}
    for layer in layers:
        by_owner.setdefault(layer.series[0] if layer.series else "", []).append(layer)

    grids: list[GridData] = []
    for owner, members in by_owner.items():
        parts = list(dict.fromkeys(layer.part for layer in members))
        numbers = np.unique([layer.number for layer in members]).tolist()
        cells = {(layer.number, layer.part): cell_of(layer) for layer in members}
        grids.append(
            {
                "title": owner if len(by_owner) > 1 else "",
                "rowTitle": "layer",
                "columnTitle": "",
                "rowLabels": [str(number) for number in numbers],
                "columnLabels": parts,
                "cells": [[cells.get((number, part)) for part in parts] for number in numbers],
            }
        )
    return grids


def _pattern_of(layer: LayerValues) -> str:
    """Returns the pattern that picks every layer of a series, such as `blocks.*.mlp`."""
    before, after = layer.series or ("", "")
    pattern = ".".join(step for step in (before, "*", after) if step)
    return f"input of {pattern}" if isinstance(layer.entry.path, InputPath) else pattern
