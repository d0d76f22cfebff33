"""Holds the state of one explorer: a tree, its edits and its input. It needs no widget."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.diagram.colouring.choices import DiagramColours
from jaxtutor.explorer.edit.edits import source_code
from jaxtutor.explorer.edit.history import EditHistory
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import ChatMessage, LanguageModelData, StructureData
from jaxtutor.explorer.run.applied import Applied, with_weights_as_model
from jaxtutor.explorer.run.chats import can_chat, chat_ids, editable_messages, is_conversation
from jaxtutor.explorer.run.experiments import Experiments
from jaxtutor.explorer.run.language import Prompt, token_ids
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.values.changes import path_in_new_tree
from jaxtutor.explorer.values.chunks import why_unreadable
from jaxtutor.explorer.variables import name_in_running_code, new_view_id, python_reaching
from jaxtutor.nn.attention import has_cross_attention
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.changes import Diff
from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.walk import type_name

ROWS_SENT_AT_FIRST = 1500
"""This many rows are sent with the widget, so that folding a model needs no kernel."""

_ARRAYS_ASKED_FOR_DEVICES = 200


class ExplorerSession:
    """Holds what an explorer shows. Its arguments are those of `jt.show`.

    Attributes:
        id: The id by which `jt.find_view` finds the view.
        name: The variable that held the tree when it was shown, or an `apply` function's name.
        history: The edits.
        colours: What the diagram is coloured by.
        experiments: The Run tab's latest patching and continuations.
        inspection: The current tree and input, and what is known about them.
        version: A number that goes up whenever there is a new inspection.
        flag_version: A number that goes up whenever the check for NaN has flagged more rows.
        view_state: What the user has chosen in the browser, such as the open tab under "tab". The
            browser writes it, through `explorer.remembered(key)`.
    """

    history: EditHistory
    inspection: Inspection

    def __init__(
        self,
        tree: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        tokenizer: Tokenizer | None = None,
    ) -> None:
        if tokenizer is None and args and _is_tokenizer(args[-1]):
            args, tokenizer = args[:-1], args[-1]
        if tokenizer is not None and not _is_tokenizer(tokenizer):
            raise TypeError(
                f"A tokenizer has encode and decode, which {type_name(tokenizer)} lacks."
            )
        tree, args = with_weights_as_model(tree, args, has_keywords=bool(kwargs))
        model = tree.after if isinstance(tree, Diff) else tree
        self._tokenizer = tokenizer
        self._messages: list[ChatMessage] | None = None
        if args and is_conversation(args[0]) and _takes_chats(model, tokenizer):
            messages, *other_args = args
            args = (chat_ids(messages, tokenizer), *other_args)
            self._messages = editable_messages(messages)
        self._input = _first_input(model, args, dict(kwargs or {}), tokenizer)
        self._example = 0
        self.id = new_view_id()
        self.version = 0
        self.flag_version = 0
        self.colours = DiagramColours()
        self.experiments = Experiments(self.colours)
        self.show_tree(tree)
        self.view_state: dict[str, Any] = {"tab": self._first_tab()}

    def _first_tab(self) -> str:
        """Returns the tab that has the most to show for this tree."""
        if self._diff is not None:
            return "Changes"
        shapes = self.inspection.shapes
        is_plain_function = not self.inspection.outline.root.children
        if is_plain_function and shapes and not shapes.error:
            return "Compiled"
        return "Structure"

    def show_tree(self, tree: Any) -> None:
        """Starts again with another tree or diff, and with no edits. The input is kept."""
        self._diff = tree if isinstance(tree, Diff) else None
        if self._diff is None:
            self._baseline = tree
        else:
            self._baseline = self._diff.before
            tree = self._diff.after
        self.history = EditHistory(tree)
        self.name = name_in_running_code(tree)
        if self.name is None and type(tree) is Applied:
            self.name = tree.summary() or None
        self._is_language_model = _is_runnable(tree) and _takes_tokens(tree, self._tokenizer)
        self._set_input(self._input)

    def set_prompt(self, text: str) -> None:
        """Makes a text, or a list of token ids, the model's first argument."""
        self._check_is_language_model()
        self._set_tokens(token_ids(text, self._tokenizer), messages=None)

    def set_chat(self, messages: list[ChatMessage]) -> None:
        """Makes a conversation the model's first argument."""
        self._check_is_language_model()
        self._set_tokens(chat_ids(messages, self._tokenizer), editable_messages(messages))

    def _check_is_language_model(self) -> None:
        if not self._is_language_model:
            raise ValueError("Only a language model takes a prompt.")

    def _set_tokens(self, tokens: np.ndarray, messages: list[ChatMessage] | None) -> None:
        self._messages = messages
        self._example = 0
        # A transformer's only other argument is a padding mask, which was for the old tokens.
        if self._input is None or find_transformer(self.inspection.tree):
            self._set_input(ModelInput((tokens,)))
        else:
            self._set_input(ModelInput((tokens, *self._input.args[1:]), self._input.kwargs))

    def choose_example(self, index: int) -> None:
        """Shows another sequence of the batch."""
        examples = range(self.inspection.require_language().prompt.example_count)
        self._example = examples[index]  # which raises an IndexError if there is no such sequence
        self._set_input(self._input)

    def refresh(self) -> None:
        """Makes a new inspection, after the edits or the input have changed."""
        applied = self.history.current
        tree = self.history.tree_after(applied)
        edited_paths = [path for edit, _ in applied for path in edit.flagged_paths]
        edited_paths += [path_in_new_tree(change) for change in self._diff or ()]
        self.inspection = Inspection(
            tree,
            baseline=self._baseline,
            model_input=self._input if _is_runnable(tree) else None,
            prompt=self._prompt,
            edited_paths=edited_paths,
            previous=self.inspection if self.version else None,
            known_diff=self._diff,
        )
        self.experiments.follow(self.inspection)
        self.version += 1

    def restore_point(self) -> Callable[[], None]:
        """Returns a function that puts the edits and the input back as they are now."""
        attributes = {**vars(self), "history": copy.copy(self.history)}
        return lambda: vars(self).update(attributes)

    def check_values(self, seconds: float = math.inf) -> None:
        """Looks for NaN and inf for about this long, or until every array has been checked."""
        if self.inspection.finite_check.run(seconds):
            self.flag_version += 1

    def last_result(self, operation: str) -> Any:
        """Returns what an operation last sent to the browser for this tree and input, or None."""
        answered = self.inspection.answered.get(operation)
        return answered.result if answered else None

    def code(self) -> str:
        """Returns the source of a function `edit(model)` that repeats the edits."""
        return source_code([edit for edit, _ in self.history.current])

    def python_for_row(self, row: Row) -> str:
        """Returns an expression whose value is a row's node, for the user to copy."""
        place = row.place if row.is_array else row.outer_place
        return python_reaching(place, self.id, self.name)

    def describe_structure(self, picked_ids: list[str]) -> StructureData:
        """Returns the top of the tree, and the way down to the last pick and to a failure."""
        inspection = self.inspection
        outline = inspection.outline
        failed_row = inspection.shapes.failed_row if inspection.shapes else None
        picked_row = outline.rows.get(picked_ids[-1]) if picked_ids else None
        ways_down = [
            inspection.grouped.open_down_to(row) for row in (failed_row, picked_row) if row
        ]
        open_rows = itertools.chain(inspection.grouped.open_first(ROWS_SENT_AT_FIRST), *ways_down)
        return {
            "version": self.version,
            "name": self.name,
            "root": inspection.describe_row(outline.root),
            "branches": inspection.describe_branches(open_rows),
            "bytes": outline.bytes,
            "devices": _device_names(outline),
            "requestCounts": dict(sorted(outline.request_counts.items())),
            "isChecked": inspection.finite_check.is_done,
            "editCount": len(self.history.current),
            "canUndo": self.history.can_undo,
            "canRedo": self.history.can_redo,
            "isDiff": self._diff is not None,
            "isRunnable": _is_runnable(inspection.tree),
            "hasDiagram": self._has_diagram(),
            "colourVersion": self.colours.version,
            "run": inspection.shapes.status() if inspection.shapes else None,
            "language": self._describe_language_model() if self._is_language_model else None,
        }

    def _has_diagram(self) -> bool:
        has_input = self.inspection.model_input is not None
        return has_input or find_transformer(self.inspection.tree) is not None

    def _describe_language_model(self) -> LanguageModelData:
        return {
            "hasTokenizer": self._tokenizer is not None,
            "canChat": can_chat(self._tokenizer),
            "isTransformer": find_transformer(self.inspection.tree) is not None,
            "prompt": self._prompt.describe() if self._prompt else None,
        }

    def _set_input(self, model_input: ModelInput | None) -> None:
        self._prompt: Prompt | None = None
        if model_input and model_input.args and self._is_language_model:
            try:
                self._prompt = Prompt(model_input, self._tokenizer, self._example, self._messages)
            except (ValueError, TypeError):
                pass  # the call of the model will say what is wrong with the input
            else:
                tokens, *other_args = model_input.args
                if isinstance(tokens, list):  # only an array becomes an input of the jaxpr
                    model_input = ModelInput((np.array(tokens), *other_args), model_input.kwargs)
        self._input = model_input
        self.refresh()


def _first_input(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tokenizer: Tokenizer | None
) -> ModelInput | None:
    """Checks the arguments of `jt.show`. A language model's token ids are put first."""
    if "tokens" in kwargs and not args and find_transformer(model):
        args = (kwargs.pop("tokens"),)
    if args or kwargs or tokenizer is not None:
        _check_runnable(model)
    if args and isinstance(args[0], str) and _takes_tokens(model, tokenizer):
        args = (token_ids(args[0], tokenizer), *args[1:])
    return ModelInput(args, kwargs) if args or kwargs else None


def _is_tokenizer(value: object) -> bool:
    if isinstance(value, str | bytes):
        return False
    has_methods = hasattr(value, "encode") and hasattr(value, "decode")
    return has_methods and not jax.tree_util.is_tree_node(type(value))  # or it is an autoencoder


def _takes_tokens(model: Any, tokenizer: Tokenizer | None) -> bool:
    if has_cross_attention(model):  # it reads two texts, and one prompt would mislabel the other
        return False
    return tokenizer is not None or find_transformer(model) is not None


def _takes_chats(model: Any, tokenizer: Tokenizer | None) -> bool:
    """Returns whether a list of dicts can only mean a conversation. Other models may take one."""
    return can_chat(tokenizer) or find_transformer(model) is not None


def _is_runnable(tree: Any) -> bool:
    return is_callable(tree) and not is_torch_module(tree)


def _check_runnable(model: Any) -> None:
    if is_torch_module(model):
        raise TypeError("A PyTorch module can be looked at, but not run. Use jt.show(module).")
    if not _is_runnable(model):
        hint = " load_pretrained returns (model, tokenizer)." if isinstance(model, tuple) else ""
        raise TypeError(f"A {type_name(model)} can't be called, so it takes no input.{hint}")


def _device_names(outline: Outline) -> list[str]:
    """Returns the devices that hold the tree's first arrays."""
    names: set[str] = set()
    for row in outline.array_rows[:_ARRAYS_ASKED_FOR_DEVICES]:
        if isinstance(row.node, jax.Array) and not why_unreadable(row.node):
            names.update(str(device) for device in row.node.devices())
    return sorted(names)
