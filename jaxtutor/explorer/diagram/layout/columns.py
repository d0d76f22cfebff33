"""Joins the spots of a frame into straight columns, and packs those from left to right."""

import dataclasses
import itertools
import math
from typing import NamedTuple

from jaxtutor.explorer.diagram.layout.rows import FrameRows, RowStep, Spot

COLUMN_GAP = 26

_COST_OF_MINOR_STEP = 10


@dataclasses.dataclass(eq=False, repr=False)
class _Column:
    """Some spots, one in each of a run of rows, with a straight line through them."""

    spots: list[Spot]
    steps: dict[int, RowStep]  # by the row that each step leaves


class _WayCost(NamedTuple):
    """Ranks a way down. Less is better, and an earlier field counts before a later one."""

    end_rank: int
    side_entries: int
    length: float


def place_in_columns(frame_rows: FrameRows) -> None:
    """Sets the `x` of every spot. The main way through the frame starts at 0."""
    rows = frame_rows.rows
    costs = _costs_to_end(frame_rows)
    column_of: dict[Spot, _Column] = {}

    def new_column(top: Spot) -> _Column:
        column = _column_from(top, costs, column_of)
        column_of.update(dict.fromkeys(column.spots, column))
        return column

    main = new_column(_main_start(frame_rows, costs))
    ordered = [main]
    for spot in _in_order_of_placing(rows):
        if spot not in column_of:
            column = new_column(spot)
            ordered.insert(_best_index(column, ordered, column_of), column)

    main_index = ordered.index(main)
    _pack(ordered[main_index + 1 :], main, direction=1)
    _pack(ordered[:main_index][::-1], main, direction=-1)


def _costs_to_end(frame_rows: FrameRows) -> dict[Spot, _WayCost]:
    """Returns the cost of the best way down from each spot."""
    by_importance = sorted(frame_rows.exits, key=lambda source: -source.importance)
    exit_ranks = {frame_rows.exits[source]: rank for rank, source in enumerate(by_importance)}
    costs: dict[Spot, _WayCost] = {}
    for height, row in enumerate(reversed(frame_rows.rows)):
        for spot in row:
            as_an_end = _WayCost(exit_ranks.get(spot, len(exit_ranks) + height), 0, 0)
            best = min((_cost_through(step, costs) for step in spot.below), default=as_an_end)
            costs[spot] = best._replace(length=best.length + (spot.shape.cost if spot.shape else 0))
    return costs


def _cost_through(step: RowStep, costs: dict[Spot, _WayCost]) -> _WayCost:
    """Ranks the best way that starts with a step. A minor line, such as a mask's, is avoided."""
    end_rank, side_entries, length = costs[step.end]
    length += _COST_OF_MINOR_STEP if step.source.importance < 0 else 0
    return _WayCost(end_rank, side_entries + step.is_side_entry, length)


def _main_start(frame_rows: FrameRows, costs: dict[Spot, _WayCost]) -> Spot:
    """Returns where the most important line enters, of those that reach the best end."""
    starts = {spot: source.importance for source, spot in frame_rows.entries.items()}
    if not starts:
        top_row = next(row for row in frame_rows.rows if row)
        starts = {spot: spot.shape.importance for spot in top_row if spot.shape}
    return min(
        starts, key=lambda spot: (costs[spot].end_rank, costs[spot].side_entries, -starts[spot])
    )


def _in_order_of_placing(rows: list[list[Spot]]) -> list[Spot]:
    """Returns the spots from the top down. Those that nothing leads to come after all others."""
    fed = set(rows[0])
    for row in rows:
        fed.update(spot for spot in row if any(step.start in fed for step in spot.above))
    return sorted(itertools.chain(*rows), key=lambda spot: spot not in fed)


def _column_from(top: Spot, costs: dict[Spot, _WayCost], taken: dict[Spot, _Column]) -> _Column:
    """Follows the best way down from a spot, and sets positions that make its line straight."""
    column = _Column([top], {})
    spot = top
    while free_steps := [step for step in spot.below if step.end not in taken]:
        step = min(free_steps, key=lambda candidate: _cost_through(candidate, costs))
        step.end.x = spot.x + step.start_offset - step.end_offset
        column.steps[spot.row] = step
        spot = step.end
        column.spots.append(spot)
    return column


def _best_index(column: _Column, ordered: list[_Column], column_of: dict[Spot, _Column]) -> int:
    """Returns the place for a new column with the fewest crossings. A tie goes to the right."""
    crossings = [0.0] * (len(ordered) + 1)
    for spot in column.spots:
        for step in [*spot.above, *spot.below]:
            other = column_of.get(step.end if step.start is spot else step.start)
            if other is None or other is column:
                continue
            other_index = ordered.index(other)
            count = 0.0
            for index in range(other_index + 1, len(ordered)):
                count += _crosses(step, ordered[index])
                crossings[index + 1] += count
            count = 0.0
            for index in reversed(range(other_index)):
                count += _crosses(step, ordered[index])
                crossings[index] += count
    return min(reversed(range(len(crossings))), key=crossings.__getitem__)


def _crosses(step: RowStep, column: _Column) -> bool:
    """Returns whether a step that passes a column sideways would cross another source's line."""
    down = column.steps.get(step.start.row)
    return down is not None and down.source is not step.source


def _pack(columns: list[_Column], main: _Column, direction: int) -> None:
    """Moves each column outwards from the main one, until it is clear of those before it."""

    def near_edge(spot: Spot) -> float:
        return direction * spot.x - (spot.left if direction > 0 else spot.right)

    def far_edge(spot: Spot) -> float:
        return direction * spot.x + (spot.right if direction > 0 else spot.left)

    edges = {spot.row: far_edge(spot) for spot in main.spots}
    placed = set(main.spots)
    for column in columns:
        needed = [
            edges.get(spot.row, -math.inf) + COLUMN_GAP - near_edge(spot) for spot in column.spots
        ]
        shift = max(*needed, min(_shifts_that_align(column, placed, direction), default=0))
        for spot in column.spots:
            spot.x += direction * shift
            edges[spot.row] = far_edge(spot)
        placed.update(column.spots)


def _shifts_that_align(column: _Column, placed: set[Spot], direction: int) -> list[float]:
    """Returns, for each step between a column and a placed spot, the shift that straightens it."""
    shifts = []
    for spot in column.spots:
        for step in [*spot.above, *spot.below]:
            slant = step.end.x + step.end_offset - step.start.x - step.start_offset
            if step.start in placed:
                shifts.append(-direction * slant)
            elif step.end in placed:
                shifts.append(direction * slant)
    return shifts
