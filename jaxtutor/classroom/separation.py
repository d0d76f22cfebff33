"""Separates the checks in an exercise's file from its secrets: solutions and hidden checks.

A handout and the grader's worker each get a copy of the file that has only what they need.
"""

import ast
import dataclasses
import re
from collections.abc import Iterable

from jaxtutor.classroom import names
from jaxtutor.course.loading import ExerciseFile, Part, Role, parts_of

_SECRET_ROLES = {Role.SOLUTION, Role.MISTAKE, Role.EXAMPLE}
_SECRET_ATTRIBUTES = {"answers", "mistakes", "rules", "source", "explanation", "make_hidden_cases"}


@dataclasses.dataclass
class NeedsSecret(Exception):
    """A statement can't be shared, because it needs one that holds a secret."""

    line: int
    secret_line: int

    def __str__(self) -> str:
        what = "a solution, a mistake or a hidden check"
        if self.line == self.secret_line:
            return f"line {self.line} also holds {what}"
        return f"line {self.line} needs line {self.secret_line}, which holds {what}"


class Selection:
    """A growing choice of an exercise's top-level statements, none of which holds a secret.

    It starts with the `Exercise` itself and its givens. Hidden cases are secrets too, unless
    `allow_hidden_cases` is set.
    """

    def __init__(self, file: ExerciseFile, allow_hidden_cases: bool = False) -> None:
        self._file = file
        self._tree = ast.parse(file.source)
        _remove_explanation(self._tree)
        self._statements = [names.analyse(node) for node in self._tree.body]
        self._creation = min(file.origins.values())
        self._sources = self._find_sources()
        self._secrets = self._find_secrets(allow_hidden_cases)
        self._chosen: set[int] = set()
        self._signs: list[ast.expr] = []
        self._add([self._creation])
        self.add_role(Role.SETTING)
        self.add_role(Role.GIVEN)

    def add_role(self, role: Role) -> None:
        """Adds every part with this role, and what they need. Raises NeedsSecret if it can't."""
        self._add(index for part, index in self._file.origins.items() if part[0] is role)

    def add_visible_rules(self) -> None:
        """Adds each rule that is not hidden and needs no secret."""
        for index in range(len(self._file.exercise.rules)):
            needed = self._needs([self._file.origins[Role.RULE, index]])
            if not needed & self._secrets:
                self._chosen |= needed

    def add_signs(self) -> list[int]:
        """Adds the signs that share no code with the reference. Returns their mistakes' indices."""
        reference = self._file.origins.get((Role.SOLUTION, "reference"))
        behind_reference = self._needs([] if reference is None else [reference]) - self._chosen
        functions = {at for at in behind_reference if self._statements[at].later.reads}
        added = []
        for index, mistake in enumerate(self._file.exercise.mistakes):
            sign = self._sign_expression(index) if mistake.sign else None
            if sign is None or _reaches_for_secret(sign):
                continue
            reads = names.analyse(ast.copy_location(ast.Expr(sign), sign)).reads
            needed = self._needs(at for name in reads for at in self._sources.get(name, ()))
            if not needed & (self._secrets | functions):
                self._chosen |= needed
                self._signs.append(sign)
                added.append(index)
        return added

    @property
    def rules(self) -> list[int]:
        """The indices, in the whole exercise, of the rules that have been chosen."""
        indices = range(len(self._file.exercise.rules))
        return [index for index in indices if self._file.origins[Role.RULE, index] in self._chosen]

    def needless_hidden_names(self) -> set[str]:
        """Returns names that only hidden checks read, though a chosen statement binds them too."""
        exercise, origins = self._file.exercise, self._file.origins
        hidden = [origins[Role.RULE, index] for index in exercise._hidden_rules]
        behind_hidden = self._needs([*hidden, origins[Role.HIDDEN_CASES, None]]) - self._chosen
        chosen = [self._statements[at] for at in self._chosen]
        assignments = (it for it in chosen if isinstance(it.node, ast.Assign))
        bound = {name for statement in assignments for name in statement.now.binds}
        read_by_hidden = {name for at in behind_hidden for name in self._statements[at].reads}
        read_by_chosen = {name for statement in chosen for name in statement.reads}
        return (bound & read_by_hidden) - read_by_chosen

    def code_of(self, part: Part) -> list[ast.stmt]:
        """Returns the statements that a part needs, whether or not they are secret."""
        return [self._tree.body[at] for at in sorted(self._needs([self._file.origins[part]]))]

    def source(self) -> str:
        """Returns a file with the task and the chosen statements. No comment survives."""
        docstring = self._tree.body[:1] if ast.get_docstring(self._tree) is not None else []
        body = [*docstring, *(self._tree.body[at] for at in sorted(self._chosen))]
        lines = [ast.unparse(ast.Module(body, []))]
        lines += [f'exercise.mistake("", "", sign={ast.unparse(sign)})' for sign in self._signs]
        return "\n".join(lines) + "\n"

    def _add(self, roots: Iterable[int]) -> None:
        for root in roots:
            needed = self._needs([root])
            if secrets := needed & self._secrets:
                lines = [self._tree.body[at].lineno for at in (root, min(secrets))]
                raise NeedsSecret(*lines)
            self._chosen |= needed

    def _needs(self, roots: Iterable[int]) -> set[int]:
        """Returns these statements, and all those that supply the names that they read."""
        found = set(roots)
        waiting = list(found)
        while waiting:
            for name in ["*", *self._statements[waiting.pop()].reads]:
                new = self._sources.get(name, set()) - found
                found |= new
                waiting += new
        return found

    def _find_sources(self) -> dict[str, set[int]]:
        """Returns the statements that give each name its value. Those under "*" serve any name."""
        origins = set(self._file.origins.values())
        sources: dict[str, set[int]] = {}
        for index, effects in enumerate(names.effects(self._statements)):
            statement = self._statements[index]
            # Giving a function to the exercise changes neither of them for any other reader.
            supplied = statement.now.binds if index in origins else effects - {"exercise"}
            node = statement.node
            if isinstance(node, ast.ImportFrom) and (
                node.module == "__future__" or node.names[0].name == "*"
            ):
                supplied = {"*"}
            elif "sys" in statement.now.reads and not statement.now.binds:
                supplied = {"*"}  # as in sys.path.append(…), which a later import needs
            for name in supplied:
                sources.setdefault(name, set()).add(index)
        return sources

    def _find_secrets(self, allow_hidden_cases: bool) -> set[int]:
        exercise, origins = self._file.exercise, self._file.origins
        parts = parts_of(exercise)
        secret_parts = [part for part in parts if part[0] in _SECRET_ROLES]
        secret_parts += [(Role.RULE, index) for index in exercise._hidden_rules]
        if not allow_hidden_cases and origins[Role.HIDDEN_CASES, None] != self._creation:
            secret_parts.append((Role.HIDDEN_CASES, None))
        secrets = {origins[part] for part in secret_parts}

        # A function may be defined in one statement, and handed to the exercise in another.
        values = {id(parts[part]) for part in secret_parts if callable(parts[part])}
        values -= {id(helper) for helper in exercise._givens.values()}
        module = vars(self._file.module)
        for index, statement in enumerate(self._statements):
            defines_secret = any(id(module.get(name)) in values for name in statement.now.binds)
            if (defines_secret and not statement.is_import) or _reaches_for_secret(statement.node):
                secrets.add(index)
        return secrets

    def _sign_expression(self, index: int) -> ast.expr | None:
        """Returns what a mistake was given as `sign=`, if that can be worked out on its own."""
        origins = self._file.origins
        origin = origins[Role.MISTAKE, index]
        siblings = [part for part in origins if part[0] is Role.MISTAKE and origins[part] == origin]
        node = self._tree.body[origin]
        keywords = [it for it in ast.walk(node) if isinstance(it, ast.keyword) and it.arg == "sign"]
        is_plain = len(siblings) == len(keywords) == 1 and not isinstance(node, ast.For)
        return keywords[0].value if is_plain else None


def _remove_explanation(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and re.search(r"\b(Exercise|dict)$", ast.unparse(node.func)):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "explanation"]


def _reaches_for_secret(code: ast.AST) -> bool:
    """Whether code takes a solution from its own exercise, or from an earlier one."""
    for node in ast.walk(code):
        match node:
            case ast.Attribute(ast.Name("exercise"), name) if name in _SECRET_ATTRIBUTES:
                return True
            case ast.Call(function, [_], []) if re.search(r"\bearlier$", ast.unparse(function)):
                return True
    return False
