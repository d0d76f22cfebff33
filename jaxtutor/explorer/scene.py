"""One tree with its input, and everything that has been worked out about the two."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxtutor.explorer import language, run
from jaxtutor.explorer.activations import Part, activation, parts_of
from jaxtutor.explorer.compiled import Program
from jaxtutor.explorer.groups import Branch, Groups
from jaxtutor.explorer.health import Health
from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row
from jaxtutor.explorer.shapes import Shapes
from jaxtutor.explorer.steps import Steps
from jaxtutor.explorer.values import Shown
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.diff import Change, Diff, diff
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.pytorch import is_tensor, on_host


class Scene:
    """Its tree and input never change: an edit or a new prompt makes another scene."""

    def __init__(
        self,
        tree: Any,
        baseline: Any,
        given: run.Input | None = None,
        prompt: language.Prompt | None = None,
        edited: Iterable[str] = (),
        earlier: "Scene | None" = None,
        known: Diff | None = None,
    ) -> None:
        self.tree, self.baseline, self.given, self.prompt = tree, baseline, given, prompt
        self._diff = known if known is not None and known.after is tree else None
        self.outline = Outline(tree, edited=edited)
        self.groups = Groups(self.outline)
        self.health: Health = Health(self.outline, earlier.health if earlier else None)
        self.shapes = Shapes(self.outline, given) if given else None
        self._activation: tuple[str | None, list[Part]] = None, []
        self._difference: tuple[int | None, Any] = None, None
        is_same_run = (
            earlier
            and baseline is not tree
            and earlier.baseline is baseline
            and earlier.prompt is prompt
            and runs_only_our_code(baseline)
        )
        self._before: Any = earlier._before if earlier and is_same_run else None

    def forget_stale_results(self) -> None:
        """The user's code may read a variable that has changed since it was last run."""
        if runs_only_our_code((self.tree, self.baseline)):
            return
        self._activation, self._before = (None, []), None
        for name in ("original_output", "patterns", "steps", "program"):
            vars(self).pop(name, None)

    def row_json(self, row: Row) -> dict[str, Any]:
        """This is `Row` in extension/src/types.ts. What is empty is left out."""
        flags = row.flags
        if not row.chain:  # the check for NaN may have gone on since the group was made
            flags += sorted({word for member in row.children for word in member.holds})
        shown = row if row.chain else row.children[0] if row.signature else None
        fields = {
            "label": row.label,
            "type": row.type,
            "text": row.text,
            "params": row.params,
            "childCount": len(row.children),
            "role": row.role != "node" and row.role,
            "effect": row.effect,
            "wires": [
                {"handler": handler, "effect": effect, "count": count}
                for (handler, effect), count in (row.wires or {}).items()
            ],
            "shadowedHandlers": row.handlers[1:],
            "flags": flags,
            "ownFlags": [word for word in ("edited", "failed") if word in row.marks],
            "outputShape": shown and self.shapes and self.shapes.gives(shown),
        }
        return {"id": row.id, **{name: value for name, value in fields.items() if value}}

    def branches_json(self, branches: Iterable[Branch]) -> list[Any]:
        return [[row.id, [*map(self.row_json, lines)]] for row, lines in dict(branches).items()]

    def needs_input(self) -> run.Input:
        if self.given is None:
            raise ValueError("This needs an input, as in jt.show(model, tokens).")
        return self.given

    def needs_prompt(self) -> language.Prompt:
        if self.prompt is None:
            raise ValueError("This needs a language model and a prompt.")
        return self.prompt

    def activation(self, id: str) -> list[Part]:
        """Only the latest is kept, so that browsing does not fill the device."""
        if self._activation[0] != id:
            row, given = self.groups[id], self.needs_input()
            axes = self.shapes.axes(row) if self.shapes else ()
            self._activation = id, activation(row, self.tree, given, axes)
        return self._activation[1]

    def predictions(self) -> dict[str, Any]:
        prompt, is_edited = self.needs_prompt(), self.tree is not self.baseline
        after = prompt.predictions(self.tree) if is_edited or not self._before else self._before
        if not is_edited:
            self._before = after
        elif self._before is None:
            try:
                self._before = prompt.predictions(self.baseline)
            except Exception as error:  # the edits may be what made it run
                self._before = {"error": run.error_text(error)}
        return {
            "tokens": prompt.labels,
            "after": after,
            "before": self._before if is_edited else None,
        }

    @functools.cached_property
    def original_output(self) -> list[Part]:
        return parts_of([self.needs_input().to(self.baseline)])

    @functools.cached_property
    def patterns(self) -> list[tuple[str, Any]]:
        return self.needs_prompt().patterns(self.tree)

    @functools.cached_property
    def steps(self) -> Steps:
        return Steps(self.outline, self.needs_input())

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.outline, self.needs_input())

    @functools.cached_property
    def changes(self) -> list[Change]:
        found = diff(self.baseline, self.tree) if self._diff is None else self._diff
        # One LoRA freezes every layer, which would bury the changes that were wanted.
        return sorted(found, key=lambda it: type(it.after) is Frozen)

    def shown(self, source: dict[str, Any]) -> Shown:
        """The array that a `Source` in extension/src/types.ts stands for."""
        match source:
            case {"kind": "node", "row": str(id)} if self.groups[id].is_array:
                return Shown(self.groups[id].node, self.groups[id].axes)
            case {"kind": "output", "row": str(id), "index": int(part)}:
                labels = self.prompt.all_labels if self.prompt and self.prompt.examples == 1 else []
                _, array, axes = self.activation(id)[part]
                return Shown(array, axes, dict.fromkeys(["seq", "query", "key"], labels))
            case {"kind": "original", "index": int(part)}:
                return Shown(self.original_output[part].array)
            case {"kind": "attention", "layer": int(layer), "head": int(head)}:
                return self.needs_prompt().head(self.patterns[layer][1], head)
            case {"kind": "step", "step": int(step), "index": int(part)}:
                if (array := self.steps.steps[step].values[part].array) is not None:
                    return Shown(array)
            case {"kind": "change", "change": int(index), "side": str(side)}:
                change = self.changes[index]
                row = self.outline.rows.get(change.path)
                return Shown(self._side(index, side), row.axes if row and row.is_array else ())
        raise ValueError(f"There is no array at {source}.")

    def _side(self, index: int, side: str) -> Any:
        change = self.changes[index]
        if side not in sides(change):
            raise ValueError(f"{change.path} has no array {side}.")
        if side != "difference":
            return getattr(change, side)
        if self._difference[0] != index:
            before, after = on_host(change.before), on_host(change.after)
            wide = np.result_type(
                np.float32, *(it.dtype for it in (before, after) if it.dtype.kind != "V")
            )
            self._difference = index, after.astype(wide) - before.astype(wide)
        return self._difference[1]


def sides(change: Change) -> list[str]:
    """The arrays that there are to look at in a change."""
    found = [
        it for it in ("before", "after") if is_array(node := getattr(change, it)) or is_tensor(node)
    ]
    is_key = len(found) == 2 and "key" in str(change.after.dtype)
    return ["difference"] * (len(found) == 2 and change.largest is not None and not is_key) + found
