"""Copies the statements of an exercise's file that a learner may see, and omits its secrets.

The secrets are the solutions, the mistakes, the explanation and the hidden checks. A handout and
the grader's worker each get a copy of the file with only the statements that they need.

In this module, a statement is identified by its index among the file's top-level statements.
"""

import ast
import dataclasses
import re
from collections.abc import Iterable

from jaxtutor.classroom.source_analysis.affected_names import affected_names
from jaxtutor.classroom.source_analysis.name_usage import (
    AnalysedStatement,
    analyse,
    applies_to_whole_module,
)
from jaxtutor.course.loading import ExerciseFile, ExercisePart, Role, parts_of

_SECRET_ROLES = {Role.SOLUTION, Role.MISTAKE, Role.EXAMPLE}
# Code that reads one of these attributes of `exercise` can reach a secret.
_SECRET_ATTRIBUTES = {"answers", "mistakes", "rules", "source", "explanation", "make_hidden_cases"}
# Every statement is taken to read this name. So it needs each statement that supplies this name.
_ANY_NAME = "*"


@dataclasses.dataclass
class NeedsSecret(Exception):
    """The error for a statement that can't be shared, because it holds a secret or needs one."""

    line: int
    secret_line: int

    def __str__(self) -> str:
        secret = "a solution, a mistake or a hidden check"
        if self.line == self.secret_line:
            return f"line {self.line} also holds {secret}"
        return f"line {self.line} needs line {self.secret_line}, which holds {secret}"


class ShareableCode:
    """A set of statements from an exercise's file, none of which holds a secret.

    The set starts with the statements that make the `Exercise`, its settings and its given helpers.
    Each `add_…` method adds more statements, together with all those that they need. `source` then
    writes the set as a file.

    Args:
        file: The exercise's file, after it has run.
        allow_hidden_cases: Whether the code that makes the hidden cases may be shared.

    Raises:
        NeedsSecret: If even the first statements can't be shared.
    """

    def __init__(self, file: ExerciseFile, allow_hidden_cases: bool = False) -> None:
        self._file = file
        self._tree = ast.parse(file.source)
        _remove_explanation(self._tree)
        self._statements = [analyse(node) for node in self._tree.body]
        self._creation = min(file.origins.values())  # the statement `exercise = Exercise(…)`
        self._suppliers = _suppliers_of_names(self._statements, set(file.origins.values()))
        self._secrets = self._find_secret_statements(allow_hidden_cases)
        self._shared: set[int] = set()
        self._signs: list[ast.expr] = []

        self._add_statement(self._creation)
        self.add_role(Role.SETTING)
        self.add_role(Role.GIVEN)

    def add_role(self, role: Role) -> None:
        """Adds each part of the exercise that has this role. Raises NeedsSecret if it can't."""
        for (part_role, _), index in self._file.origins.items():
            if part_role is role:
                self._add_statement(index)

    def add_visible_rules(self) -> None:
        """Adds each rule that is not hidden and needs no secret."""
        for rule_index in range(len(self._file.exercise.rules)):
            needed = self._needed_for_part((Role.RULE, rule_index))
            if not needed & self._secrets:
                self._shared |= needed

    def add_signs(self) -> list[int]:
        """Adds each mistake's `sign`, unless it needs a secret or a helper of the reference.

        Returns:
            The indices, among the exercise's mistakes, of those whose signs were added.
        """
        forbidden = self._secrets | self._unshared_helpers_of_reference()
        added = []
        for mistake_index, mistake in enumerate(self._file.exercise.mistakes):
            sign = self._sign_expression(mistake_index) if mistake.sign else None
            if sign is None or _reads_a_secret(sign):
                continue
            needed = self._needed_for_expression(sign)
            if not needed & forbidden:
                self._shared |= needed
                self._signs.append(sign)
                added.append(mistake_index)
        return added

    @property
    def rule_indices(self) -> list[int]:
        """The indices, among the exercise's rules, of the rules that have been added."""
        origins = self._file.origins
        indices = range(len(self._file.exercise.rules))
        return [index for index in indices if origins[Role.RULE, index] in self._shared]

    def leaked_hidden_names(self) -> set[str]:
        """Returns the names that a shared assignment sets, although only hidden checks read them.

        For example, `LOW, SECRET = 1, 777` is shared if a visible case reads `LOW`. That shows the
        learner the value of `SECRET`.
        """
        origins = self._file.origins
        hidden_checks = [origins[Role.RULE, index] for index in self._file.exercise._hidden_rules]
        hidden_checks.append(origins[Role.HIDDEN_CASES, None])
        hidden_code = self._with_dependencies(hidden_checks) - self._shared

        assigned: set[str] = set()
        for index in self._shared:
            statement = self._statements[index]
            if isinstance(statement.node, ast.Assign):
                assigned |= statement.when_run.binds
        return (assigned & self._names_read_by(hidden_code)) - self._names_read_by(self._shared)

    def code_of(self, part: ExercisePart) -> list[ast.stmt]:
        """Returns the statements that a part of the exercise needs, including secret ones."""
        return [self._tree.body[index] for index in sorted(self._needed_for_part(part))]

    def source(self) -> str:
        """Returns the text of a file with the task and the shared statements, and no comments."""
        body = [self._tree.body[index] for index in sorted(self._shared)]
        if ast.get_docstring(self._tree) is not None:
            body.insert(0, self._tree.body[0])
        lines = [ast.unparse(ast.Module(body, []))]
        for sign in self._signs:
            lines.append(f'exercise.mistake("", "", sign={ast.unparse(sign)})')
        return "\n".join(lines) + "\n"

    def _add_statement(self, index: int) -> None:
        """Adds a statement and those that it needs. Raises NeedsSecret if one of them is secret."""
        needed = self._with_dependencies([index])
        if secrets := needed & self._secrets:
            body = self._tree.body
            raise NeedsSecret(line=body[index].lineno, secret_line=body[min(secrets)].lineno)
        self._shared |= needed

    def _with_dependencies(self, statements: Iterable[int]) -> set[int]:
        """Returns these statements, and all those that they need, directly or indirectly."""
        needed = set(statements)
        unvisited = list(needed)
        while unvisited:
            statement = self._statements[unvisited.pop()]
            for name in [_ANY_NAME, *statement.reads]:
                new = self._suppliers.get(name, set()) - needed
                needed |= new
                unvisited += new
        return needed

    def _needed_for_part(self, part: ExercisePart) -> set[int]:
        return self._with_dependencies([self._file.origins[part]])

    def _needed_for_expression(self, expression: ast.expr) -> set[int]:
        statement = ast.copy_location(ast.Expr(expression), expression)
        suppliers: set[int] = set()
        for name in analyse(statement).reads:
            suppliers |= self._suppliers.get(name, set())
        return self._with_dependencies(suppliers)

    def _names_read_by(self, statements: Iterable[int]) -> set[str]:
        names: set[str] = set()
        for index in statements:
            names |= self._statements[index].reads
        return names

    def _unshared_helpers_of_reference(self) -> set[int]:
        """Returns the definitions of functions that the reference needs and that are not shared.

        Such a function may hold much of the solution. A statement counts as one if it defines a
        function that reads a global name.
        """
        reference = (Role.SOLUTION, "reference")
        if reference not in self._file.origins:
            return set()
        unshared = self._needed_for_part(reference) - self._shared
        return {index for index in unshared if self._statements[index].when_called.reads}

    def _find_secret_statements(self, allow_hidden_cases: bool) -> set[int]:
        """Returns the statements that give the exercise a secret, define one, or read one."""
        exercise = self._file.exercise
        origins = self._file.origins
        parts = parts_of(exercise)

        secret_parts = [part for part in parts if part[0] in _SECRET_ROLES]
        secret_parts += [(Role.RULE, index) for index in exercise._hidden_rules]
        has_hidden_cases = origins[Role.HIDDEN_CASES, None] != self._creation
        if has_hidden_cases and not allow_hidden_cases:
            secret_parts.append((Role.HIDDEN_CASES, None))
        secrets = {origins[part] for part in secret_parts}

        # A function may be defined in one statement, and given to the exercise in another.
        secret_ids = {id(parts[part]) for part in secret_parts if callable(parts[part])}
        secret_ids -= {id(helper) for helper in exercise._givens.values()}
        namespace = vars(self._file.module)
        for index, statement in enumerate(self._statements):
            bound_ids = {id(namespace.get(name)) for name in statement.when_run.binds}
            defines_secret = bool(bound_ids & secret_ids) and not statement.is_import
            if defines_secret or _reads_a_secret(statement.node):
                secrets.add(index)
        return secrets

    def _sign_expression(self, mistake_index: int) -> ast.expr | None:
        """Returns the expression that a mistake was given as `sign=`.

        Returns None if that expression can't be taken out of its statement. That is so if the
        statement is a loop, or makes several mistakes, or does not have exactly one `sign=`.
        """
        origins = self._file.origins
        origin = origins[Role.MISTAKE, mistake_index]
        statement = self._tree.body[origin]
        mistakes = [part for part in origins if part[0] is Role.MISTAKE and origins[part] == origin]
        keywords = [node for node in ast.walk(statement) if isinstance(node, ast.keyword)]
        signs = [keyword.value for keyword in keywords if keyword.arg == "sign"]
        if len(mistakes) != 1 or len(signs) != 1 or isinstance(statement, ast.For):
            return None
        return signs[0]


def _suppliers_of_names(
    statements: list[AnalysedStatement], origins: set[int]
) -> dict[str, set[int]]:
    """Returns, for each name, the statements that bind it or may change its value.

    Args:
        statements: All the statements of the file.
        origins: The statements that give the exercise one of its parts.
    """
    suppliers: dict[str, set[int]] = {}
    for index, affected in enumerate(affected_names(statements)):
        statement = statements[index]
        usage = statement.when_run
        # For example `sys.path.append(…)`, which a later import needs.
        changes_sys = "sys" in usage.reads and not usage.binds
        if applies_to_whole_module(statement.node) or changes_sys:
            supplied = {_ANY_NAME}
        elif index in origins:
            # Giving a function to the exercise changes neither of the two for other statements.
            supplied = usage.binds
        else:
            supplied = affected - {"exercise"}
        for name in supplied:
            suppliers.setdefault(name, set()).add(index)
    return suppliers


def _remove_explanation(tree: ast.Module) -> None:
    """Removes the argument `explanation=…` from each call of `Exercise` or of `dict`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and re.search(r"\b(Exercise|dict)$", ast.unparse(node.func)):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "explanation"]


def _reads_a_secret(code: ast.AST) -> bool:
    """Returns whether code reads a secret of its own exercise, or an earlier one's solution."""
    for node in ast.walk(code):
        match node:
            case ast.Attribute(ast.Name("exercise"), name) if name in _SECRET_ATTRIBUTES:
                return True
            # With one argument, `earlier` gives a reference. With two, it gives a visible helper.
            case ast.Call(function, [_], []) if re.search(r"\bearlier$", ast.unparse(function)):
                return True
    return False
