"""Keeps the edits that have been made, with the tree after each one, for undo and redo."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxtutor.explorer.edit.edits import Edit


class AppliedEdit(NamedTuple):
    """An edit, and the tree that it gave."""

    edit: Edit
    tree: Any


AppliedEdits = tuple[AppliedEdit, ...]
"""The edits that lead from the original tree to an edited one. The oldest is first."""


class EditHistory:
    """Holds the edits that are in force, and those that undo or redo would put in their place.

    Attributes:
        original: The tree before any edit.
        current: The edits that are in force.
    """

    def __init__(self, original: Any) -> None:
        self.original = original
        self.current: AppliedEdits = ()
        self._undo_stack: list[AppliedEdits] = []
        self._redo_stack: list[AppliedEdits] = []

    def __copy__(self) -> "EditHistory":
        duplicate = EditHistory(self.original)
        duplicate.current = self.current
        duplicate._undo_stack = list(self._undo_stack)
        duplicate._redo_stack = list(self._redo_stack)
        return duplicate

    @property
    def can_undo(self) -> bool:
        """Whether `undo` would change anything."""
        return bool(self._undo_stack)

    @property
    def can_redo(self) -> bool:
        """Whether `redo` would change anything."""
        return bool(self._redo_stack)

    def tree_after(self, applied: AppliedEdits) -> Any:
        """Returns the tree that some edits lead to."""
        return applied[-1].tree if applied else self.original

    def extended(self, applied: AppliedEdits, edits: Iterable[Edit]) -> AppliedEdits:
        """Returns `applied` with more edits made after it. The history itself does not change."""
        for edit in edits:
            new_tree = edit.apply(self.tree_after(applied))
            applied = (*applied, AppliedEdit(edit, new_tree))
        return applied

    def commit(self, applied: AppliedEdits) -> None:
        """Puts these edits in force, as one step that can be undone."""
        self._undo_stack.append(self.current)
        self._redo_stack.clear()
        self.current = applied

    def undo(self) -> None:
        """Goes back one step, if there is one."""
        if self._undo_stack:
            self._redo_stack.append(self.current)
            self.current = self._undo_stack.pop()

    def redo(self) -> None:
        """Repeats the step that was last undone, if there is one."""
        if self._redo_stack:
            self._undo_stack.append(self.current)
            self.current = self._redo_stack.pop()
