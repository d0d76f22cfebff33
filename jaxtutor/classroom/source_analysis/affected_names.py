"""Finds the names that each statement of a program affects, directly or indirectly.

`name_usage` looks at one statement alone. This module adds what only earlier statements can tell:
that `b` is an alias of `a`, or that a call of `fill()` appends to a global list.
"""

import ast

from jaxtutor.classroom.source_analysis.name_usage import (
    FUNCTION_NODES,
    AnalysedStatement,
    NameUsage,
    root_names,
)


def affected_names(statements: list[AnalysedStatement]) -> list[set[str]]:
    """Returns, for each statement, the names that it binds or whose values it may change.

    Args:
        statements: All the top-level statements of a program, in the order in which they run.
    """
    imported: set[str] = set()
    for statement in statements:
        if statement.is_import:
            imported |= statement.when_run.binds

    tracker = _MutationTracker(imported)
    affected = []
    for statement in statements:
        affected.append(statement.when_run.binds | tracker.changed_by(statement.when_run))
        tracker.learn_from(statement)
    return affected


class _MutationTracker:
    """A record of the aliases and the functions that a program has defined so far."""

    def __init__(self, imported: set[str]) -> None:
        self._imported = imported
        self._aliases: dict[str, set[str]] = {}  # for each name, others that may share its value
        self._functions: set[str] = set()  # the names that a `def` has bound
        self._changed_by_calling: dict[str, set[str]] = {}  # the globals that each callable changes
        self._changes_its_arguments: set[str] = set()  # the callables that may do so

    def changed_by(self, usage: NameUsage) -> set[str]:
        """Returns the names whose values a piece of code may change."""
        may_change = usage.may_change | self._changed_arguments(usage)
        changed = usage.changes | (may_change - self._imported)
        for name in usage.reads:
            changed |= self._changed_by_calling.get(name, set())
        for name in list(changed):
            changed |= self._aliases.get(name, set())
        return changed

    def learn_from(self, statement: AnalysedStatement) -> None:
        """Records the functions and the aliases that a statement defines."""
        self._learn_what_calls_change(statement)
        if isinstance(statement.node, ast.FunctionDef):
            self._functions.add(statement.node.name)
        if isinstance(statement.node, ast.Assign):
            for original in root_names([statement.node.value]):
                for alias in statement.when_run.binds:
                    self._add_alias(alias, original)

    def _changed_arguments(self, usage: NameUsage) -> set[str]:
        """Returns the names that code passes to a function which may change them."""
        passed = set(usage.passed_for_side_effect)
        # For a library's function we can only guess. For one that is defined here, we know more.
        for function in self._functions & usage.call_arguments.keys():
            passed -= usage.call_arguments[function]
        for function in self._changes_its_arguments & usage.call_arguments.keys():
            passed |= usage.call_arguments[function]
        return passed - self._functions

    def _learn_what_calls_change(self, statement: AnalysedStatement) -> None:
        """Records what a call may change, for each name that a statement binds."""
        body = statement.when_called
        changed = self.changed_by(body)
        # A changed name that is not read as a global is a local one, and may be a parameter.
        changes_a_local = bool(changed - body.reads)
        for name in statement.when_run.binds:
            self._changed_by_calling[name] = body.binds | (changed - _local_names(statement.node))
            if changes_a_local:
                self._changes_its_arguments.add(name)
            else:
                self._changes_its_arguments.discard(name)

    def _add_alias(self, alias: str, original: str) -> None:
        """Records an assignment such as `alias = original` or `alias = original[0]`."""
        shared = self._aliases.setdefault(alias, set())
        shared.add(original)
        shared.update(self._aliases.get(original, set()))
        self._aliases.setdefault(original, set()).add(alias)


def _local_names(statement: ast.stmt) -> set[str]:
    """Returns the parameters and local variables of the functions in a statement."""
    names = set()
    functions = [node for node in ast.walk(statement) if isinstance(node, FUNCTION_NODES)]
    for function in functions:
        for node in ast.walk(function):
            if isinstance(node, ast.arg):
                names.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
    return names
