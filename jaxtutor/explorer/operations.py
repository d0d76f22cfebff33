"""Everything that the browser can ask for. It sends a name and JSON arguments, and never code."""

import functools
from collections.abc import Callable
from typing import Any

from jaxtutor.explorer import actions, language, scope, search
from jaxtutor.explorer.activations import Part
from jaxtutor.explorer.details import details
from jaxtutor.explorer.row import Row
from jaxtutor.explorer.run import error_text
from jaxtutor.explorer.scene import sides
from jaxtutor.explorer.session import Subject
from jaxtutor.explorer.targets import twins
from jaxtutor.tree.shapes import shape_text

MAX_LISTED, MAX_UNFOLDED = 2000, 20_000

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""By name. Their types are `Operations` in extension/src/types.ts."""


def operation(function: Callable[..., Any]) -> Callable[..., Any]:
    OPERATIONS[function.__name__] = function
    return function


def _runs_the_model(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an operation give what the model gives now. Its tiles then come from that run."""

    @functools.wraps(function)
    def afresh(subject: Subject, *args: Any, **kwargs: Any) -> Any:
        subject.scene.forget_stale_results()
        return function(subject, *args, **kwargs)

    return afresh


def _rows(subject: Subject, ids: list[str]) -> list[Row]:
    rows = [subject.scene.groups[id] for id in ids]
    return [it for row in rows for it in ([row] if row.chain else row.children)]


def _labels(parts: list[Part]) -> list[str]:
    return [f"{part.label} {shape_text(part.array, part.axes)}".strip() for part in parts[:200]]


@operation
def ping(subject: Subject) -> None:
    """Any answer shows that the kernel is there."""


@operation
def children(subject: Subject, row: str) -> Any:
    groups = subject.scene.groups
    return subject.scene.branches_json([(groups[row], groups.lines(groups[row]))])


@operation
def unfold(subject: Subject, row: str) -> Any:
    groups = subject.scene.groups
    return subject.scene.branches_json(groups.below(groups[row], MAX_UNFOLDED))


@operation
def reveal(subject: Subject, row: str) -> Any:
    groups = subject.scene.groups
    return subject.scene.branches_json(groups.above(groups[row]))


@operation
def check(subject: Subject) -> bool:
    """Looks for NaN a little longer, and says whether every array has been seen."""
    subject.check(seconds=0.15)
    return subject.scene.health.is_done


@operation
def find(subject: Subject, text: str) -> Any:
    if search.needs_values(text):
        subject.check()
    found = search.search(subject.scene.outline, text)
    rows = [subject.scene.row_json(row) for row in found[:MAX_LISTED]]
    return {"rows": rows, "total": len(found)}


@operation
def inspect(subject: Subject, rows: list[str]) -> Any:
    return details(subject.scene, _rows(subject, rows), subject.history.state, subject.variable())


@operation
def counterparts(subject: Subject, row: str) -> list[str]:
    return [twin.id for twin in twins(subject.scene.outline, *_rows(subject, [row]))[0]]


@operation
def describe(subject: Subject, source: dict[str, Any]) -> Any:
    return subject.scene.shown(source).describe()


@operation
def tiles(subject: Subject, source: dict[str, Any], starts: list[list[int]], **plane: Any) -> Any:
    shown = subject.scene.shown(source)
    return [shown.tile(index, **plane) for index in starts[:64]]


@operation
def treescope(subject: Subject, source: dict[str, Any]) -> str:
    if source["kind"] != "node":
        return scope.render(subject.scene.shown(source).array)
    return scope.render(subject.scene.groups[source["row"]].chain[0].node)


@operation
@_runs_the_model
def activation(subject: Subject, row: str) -> list[str]:
    return _labels(subject.scene.activation(row))


@operation
@_runs_the_model
def original(subject: Subject) -> list[str]:
    return _labels(subject.scene.original_output)


@operation
def edit(subject: Subject, action: str, rows: list[str], options: dict[str, Any]) -> None:
    subject.history.commit(actions.perform(subject.history, action, _rows(subject, rows), options))
    subject.refresh()


@operation
def undo(subject: Subject) -> None:
    subject.history.undo()
    subject.refresh()


@operation
def redo(subject: Subject) -> None:
    subject.history.redo()
    subject.refresh()


@operation
def prompt(subject: Subject, text: str) -> None:
    subject.read(text)


@operation
def example(subject: Subject, index: int) -> None:
    subject.choose(index)


@operation
@_runs_the_model
def predictions(subject: Subject) -> Any:
    return subject.scene.predictions()


@operation
@_runs_the_model
def attention(subject: Subject) -> Any:
    return language.grid(subject.scene.patterns)


@operation
def lens(subject: Subject) -> Any:
    return subject.scene.needs_prompt().lens(subject.scene.tree)


@operation
@_runs_the_model
def steps(subject: Subject) -> Any:
    return subject.scene.steps.to_json()


@operation
def changes(subject: Subject) -> Any:
    found = subject.scene.changes
    rows = [
        {
            "path": it.path,
            "kind": it.kind,
            "text": it.summary(),
            "size": it.size,
            "sides": sides(it),
        }
        for it in found[:MAX_LISTED]
    ]
    return {"changes": rows, "total": len(found)}


@operation
@_runs_the_model
def costs(subject: Subject) -> Any:
    return subject.scene.program.costs()


@operation
@_runs_the_model
def jaxpr(subject: Subject) -> Any:
    return subject.scene.program.jaxpr()


@operation
@_runs_the_model
def stablehlo(subject: Subject) -> str:
    return subject.scene.program.stablehlo()


@operation
@_runs_the_model
def memory(subject: Subject) -> Any:
    return subject.scene.program.memory()


def answer(subject: Subject, request: Any) -> dict[str, Any]:
    """The reply to one request. An error is a reply too, since it would reach no cell."""
    try:
        if request["operation"] not in OPERATIONS:
            raise LookupError(f"There is no operation {request['operation']!r}.")
        return {"result": OPERATIONS[request["operation"]](subject, **request["arguments"])}
    except Exception as error:
        return {"error": error_text(error)}
