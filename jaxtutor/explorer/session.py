"""What an explorer is showing: a tree, its edits and its input. No widget is involved."""

import itertools
import math
import sys
from typing import Any

import jax
import numpy as np

from jaxtutor.explorer import edits, language
from jaxtutor.explorer.history import History
from jaxtutor.explorer.pieces import why_unreadable
from jaxtutor.explorer.run import Input
from jaxtutor.explorer.scene import Scene
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.diff import Diff
from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.walk import type_name

ROWS_SENT = 1500
"""This many rows travel with the widget, so that folding a model needs no kernel."""


class Subject:
    def __init__(
        self, tree: Any, args: tuple[Any, ...] = (), kwargs: Any = None, tokenizer: Any = None
    ) -> None:
        if tokenizer is None and args and _is_tokenizer(args[-1]):
            args, tokenizer = args[:-1], args[-1]
        if tokenizer is not None and not _is_tokenizer(tokenizer):
            raise TypeError(
                f"A tokenizer has encode and decode, which {type_name(tokenizer)} lacks."
            )
        model = tree.after if isinstance(tree, Diff) else tree
        if kwargs and "tokens" in kwargs and not args and find_transformer(model):
            args = (kwargs.pop("tokens"),)
        if args or kwargs or tokenizer is not None:
            _check_runs(model)
        reads_text = tokenizer is not None or find_transformer(model)
        if args and isinstance(args[0], str) and reads_text:
            args = (language.tokens_of(args[0], tokenizer), *args[1:])
        self._tokenizer, self._example = tokenizer, 0
        self._given = Input(args, kwargs or {}) if args or kwargs else None
        self.version = self.findings = 0
        self.scene: Scene
        self.start(tree)

    def start(self, tree: Any) -> None:
        """Shows another tree, with no edits."""
        self.diff = tree if isinstance(tree, Diff) else None
        self._baseline, tree = (tree.before, tree.after) if self.diff is not None else (tree, tree)
        self.history, self._name = History(tree), _name_of(tree)
        reads_text = self._tokenizer is not None or find_transformer(tree)
        self._is_language = _runs(tree) and reads_text
        self._give(self._given)

    def _give(self, given: Input | None) -> None:
        self._prompt = None
        if given and given.args and self._is_language:
            try:
                self._prompt = language.Prompt(given, self._tokenizer, self._example)
                tokens, *rest = given.args
                if isinstance(tokens, list):  # as an array, it is an input of the jaxpr
                    given = Input((np.array(tokens), *rest), given.kwargs)
            except (ValueError, TypeError):  # the run will say what is wrong with it
                pass
        self._given = given
        self.refresh()

    def refresh(self) -> None:
        state = self.history.state
        tree, edited = self.history.tree_of(state), [it for step in state for it in step.edit.paths]
        edited += [change.path for change in self.diff or ()]
        given, earlier = self._given if _runs(tree) else None, getattr(self, "scene", None)
        self.scene = Scene(tree, self._baseline, given, self._prompt, edited, earlier, self.diff)
        self.version += 1

    def read(self, text: str) -> None:
        if not self._is_language:
            raise ValueError("Only a language model takes a prompt.")
        tokens = language.tokens_of(text, self._tokenizer)
        old = self._given or Input(())
        # A transformer's other argument is a padding mask, which was for the old tokens.
        rest = Input(()) if find_transformer(self.scene.tree) else old
        self._example = 0
        self._give(Input((tokens, *rest.args[1:]), rest.kwargs))

    def choose(self, example: int) -> None:
        self._example = range(self.scene.needs_prompt().examples)[example]
        self._give(self._given)

    def check(self, seconds: float = math.inf) -> None:
        self.findings += self.scene.health.check(seconds)

    def code(self) -> str:
        return edits.source(step.edit for step in self.history.state)

    def variable(self) -> str:
        """What to call the tree in code."""
        return "view.tree" if self.history.state else self._name or self.scene.outline.root.label

    def structure(self, picked: list[str]) -> dict[str, Any]:
        """This is `Structure` in extension/src/types.ts."""
        scene, outline, shapes = self.scene, self.scene.outline, self.scene.shapes
        failed = shapes.failed if shapes else None
        run = shapes and {
            "error": shapes.error,
            "failedRow": failed and failed.id,
            "note": shapes.note,
        }
        wanted = [failed, *map(outline.rows.get, picked[-1:])]
        ways = [scene.groups.above(row) for row in wanted if row]
        branches = itertools.chain(scene.groups.first(ROWS_SENT), *ways)
        return {
            "version": self.version,
            "name": self._name,
            "root": scene.row_json(outline.root),
            "branches": scene.branches_json(branches),
            "bytes": outline.bytes,
            "devices": _devices(scene),
            "requestCounts": dict(sorted(outline.requests.items())),
            "isChecked": scene.health.is_done,
            "editCount": len(self.history.state),
            "canUndo": bool(self.history.earlier),
            "canRedo": bool(self.history.undone),
            "isDiff": self.diff is not None,
            "isRunnable": _runs(scene.tree),
            "run": run,
            "language": self._language() if self._is_language else None,
        }

    def _language(self) -> dict[str, Any]:
        it = self._prompt
        return {
            "hasTokenizer": self._tokenizer is not None,
            "hasLens": find_transformer(self.scene.tree) is not None,
            "prompt": it and {"text": it.text, "example": it.example, "exampleCount": it.examples},
        }


def _is_tokenizer(value: Any) -> bool:
    return (
        not isinstance(value, str | bytes)
        and all(hasattr(value, it) for it in ("encode", "decode"))
        and not jax.tree_util.is_tree_node(type(value))
    )


def _runs(tree: Any) -> bool:
    return is_callable(tree) and not is_torch_module(tree)


def _check_runs(model: Any) -> None:
    if is_torch_module(model):
        raise TypeError("A PyTorch module can be looked at, but not run. Use jt.show(module).")
    if not _runs(model):
        hint = " load_pretrained returns (model, tokenizer)." if isinstance(model, tuple) else ""
        raise TypeError(f"A {type_name(model)} can't be called, so it takes no input.{hint}")


def _name_of(tree: Any) -> str | None:
    """The newest variable of the notebook that holds this very object."""
    names = [name for name, it in list(vars(sys.modules["__main__"]).items()) if it is tree]
    return next((name for name in reversed(names) if not name.startswith("_")), None)


def _devices(scene: Scene) -> list[str]:
    arrays = (row.node for row in scene.outline.arrays[:200] if isinstance(row.node, jax.Array))
    return sorted(
        {str(it) for array in arrays if not why_unreadable(array) for it in array.devices()}
    )
