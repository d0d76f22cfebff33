"""Holds one version of the tree with its input, and all that has been worked out about the two."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np

from jaxtutor.explorer.outline.groups import GroupedOutline, OpenRow
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import (
    ArraySource,
    AttentionSource,
    BranchData,
    RowData,
    RowFlag,
    RowRole,
)
from jaxtutor.explorer.run.activations import OutputArray, activation_of, arrays_in_outputs
from jaxtutor.explorer.run.compiled import TracedProgram
from jaxtutor.explorer.run.language import Prompt
from jaxtutor.explorer.run.language_runs import LanguageRuns
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.run.shapes import LayerShapes
from jaxtutor.explorer.run.staleness import StalenessCheck
from jaxtutor.explorer.run.steps import RequestRecording
from jaxtutor.explorer.values.array_view import ArrayView
from jaxtutor.explorer.values.changes import difference, sides_of, with_freezing_merged
from jaxtutor.explorer.values.finite_check import FiniteCheck
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tree.changes import Change, Diff
from jaxtutor.tree.diff import diff

_CACHED_RUNS = ("original_output", "recording", "program")
_TOKEN_AXES = ("seq", "query", "key")


class AnsweredRequest(NamedTuple):
    """The arguments of one of the browser's requests, with the result or the error that it got."""

    arguments: dict[str, Any]
    result: Any = None
    error: str | None = None


class Inspection:
    """Works out, and caches, what the explorer shows of one tree with one input.

    The tree and the input never change. An edit or a new prompt makes a new inspection.

    Args:
        tree: The tree to show.
        baseline: The tree to compare it with, which is the same object if there are no edits.
        model_input: What to call the tree with, if anything.
        prompt: The sequence to show, if the tree is a language model.
        edited_paths: The paths of the rows to flag as edited.
        previous: The inspection that this one replaces. What still holds is taken over from it.
        known_diff: A diff from the baseline that the user has computed already.
    """

    def __init__(
        self,
        tree: Any,
        *,
        baseline: Any,
        model_input: ModelInput | None,
        prompt: Prompt | None,
        edited_paths: Iterable[str],
        previous: "Inspection | None",
        known_diff: Diff | None,
    ) -> None:
        self.tree = tree
        self.baseline = baseline
        self.model_input = model_input
        self._prompt = prompt
        self._diff = known_diff if known_diff is not None and known_diff.after is tree else None

        self.outline = Outline(tree, edited_paths)
        self.grouped = GroupedOutline(self.outline)
        previous_check = previous.finite_check if previous else None
        self.finite_check: FiniteCheck = FiniteCheck(self.outline, previous_check)
        self.shapes = LayerShapes(self.outline, model_input) if model_input else None

        models = [tree] if tree is baseline else [tree, baseline]
        self.staleness = StalenessCheck(models, model_input) if model_input else None

        # Each operation's latest request. A snapshot is drawn from these, so it runs nothing.
        self.answered: dict[str, AnsweredRequest] = {}

        # These two hold only the latest result, so that browsing does not fill the memory.
        self._activations: dict[str, list[OutputArray]] = {}
        self._differences: dict[int, np.ndarray] = {}

        self.language: LanguageRuns | None = None
        if prompt:
            previous_runs = previous.language if previous else None
            self.language = LanguageRuns(prompt, tree, baseline, previous_runs)

    @property
    def is_edited(self) -> bool:
        """Whether there is another tree to compare this one with."""
        return self.tree is not self.baseline

    def forget_stale_runs(self) -> None:
        """Drops the results of runs if the user's code took part. It may read changed variables."""
        if runs_only_our_code((self.tree, self.baseline)):
            return
        self._activations = {}
        if self.language:
            self.language.forget()
        for name in _CACHED_RUNS:
            vars(self).pop(name, None)

    # Rows

    def describe_row(self, row: Row) -> RowData:
        """Returns a row as the browser gets it."""
        wires = row.wires.items() if row.wires else ()
        data: RowData = {
            "id": row.id,
            "label": row.label,
            "type": row.type_label,
            "text": row.text,
            "params": row.params,
            "childCount": len(row.children),
            "effect": row.effect or "",
            "wires": [
                {"handler": handler, "effect": effect, "count": count}
                for (handler, effect), count in wires
            ],
            "shadowedHandlers": list(row.handlers[1:]),
            "flags": row.flags,
            "ownFlags": sorted(row.own_flags & {RowFlag.EDITED, RowFlag.FAILED}),
            "outputShape": self.output_shape(row) or "",
        }
        if row.role != RowRole.NODE:
            data["role"] = row.role
        return cast(RowData, {key: value for key, value in data.items() if value or key == "id"})

    def describe_branches(self, open_rows: Iterable[OpenRow]) -> list[BranchData]:
        """Returns some open rows as the browser gets them. One that is given twice is sent once."""
        return [
            (row.id, [self.describe_row(child) for child in children])
            for row, children in dict(open_rows).items()
        ]

    def output_shape(self, row: Row) -> str | None:
        """Returns the shape of a layer's output as text, if it is known."""
        if self.shapes and (representative := row.representative):
            return self.shapes.output_text(representative)
        return None

    # Runs

    def require_input(self) -> ModelInput:
        """Returns the input, or raises an error that tells the user to give one."""
        if self.model_input is None:
            raise ValueError("This needs an input, as in jt.show(model, tokens).")
        return self.model_input

    def require_language(self) -> LanguageRuns:
        """Returns the runs of the prompt, or raises an error if there is no prompt."""
        if self.language is None:
            raise ValueError("This needs a language model and a prompt.")
        return self.language

    def activation(self, row_id: str) -> list[OutputArray]:
        """Returns the arrays in the output of the layer in a row."""
        if row_id not in self._activations:
            row = self.grouped[row_id]
            axes = self.shapes.output_axes(row) if self.shapes else ()
            self._activations = {row_id: activation_of(row, self.tree, self.require_input(), axes)}
        return self._activations[row_id]

    @functools.cached_property
    def original_output(self) -> list[OutputArray]:
        """The arrays in the baseline's output."""
        return arrays_in_outputs([self.require_input().run(self.baseline)])

    @functools.cached_property
    def recording(self) -> RequestRecording:
        """The requests that the model makes in one run."""
        return RequestRecording(self.outline, self.require_input())

    @functools.cached_property
    def program(self) -> TracedProgram:
        """The call as the compiler sees it."""
        return TracedProgram(self.outline, self.require_input())

    # Changes and values

    @functools.cached_property
    def changes(self) -> list[Change]:
        """How the tree differs from the baseline."""
        changes = diff(self.baseline, self.tree) if self._diff is None else self._diff
        return with_freezing_merged(changes)

    def view_of(self, source: ArraySource) -> ArrayView:
        """Returns the array that the browser has named."""
        match source:
            case {"kind": "node", "row": str(row_id)} if self.grouped[row_id].is_array:
                row = self.grouped[row_id]
                return ArrayView(row.node, row.axes)
            case {"kind": "output", "row": str(row_id), "index": int(index)}:
                output = self.activation(row_id)[index]
                return ArrayView(output.array, output.axes, self._token_labels())
            case {"kind": "original", "index": int(index)}:
                return ArrayView(self.original_output[index].array)
            case {"kind": "attention"}:
                return self.require_language().view_of_head(cast(AttentionSource, source))
            case {"kind": "step", "step": int(step), "index": int(index)}:
                array = self.recording.steps[step].values[index].array
                if array is not None:
                    return ArrayView(array)
            case {"kind": "change", "change": int(index), "side": str(side)}:
                return self._view_of_change(index, side)
        raise ValueError(f"There is no array at {source}.")

    def _token_labels(self) -> dict[str, list[str]]:
        """Returns labels for the axes that run along the tokens. A batch has no one set of them."""
        if self._prompt is None or self._prompt.example_count > 1:
            return {}
        return dict.fromkeys(_TOKEN_AXES, self._prompt.labels_with_padding)

    def _view_of_change(self, index: int, side: str) -> ArrayView:
        change = self.changes[index]
        if side not in sides_of(change):
            raise ValueError(f"{change.path} has no array {side}.")
        row = self.outline.rows.get(change.path)
        axes = row.axes if row and row.is_array else ()
        if side != "difference":
            return ArrayView(getattr(change, side), axes)
        if index not in self._differences:
            self._differences = {index: difference(change)}
        return ArrayView(self._differences[index], axes)
