"""Which global names a top-level statement of Python reads, binds and may change.

This is used on a course's own code: to see which demonstrations a learner's code needs, and which
helpers a check needs. It never decides whether a learner's statement runs.
"""

import ast
import dataclasses
import dis
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_READING = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_CHANGING_METHODS = {"append", "extend", "insert", "pop", "popitem", "remove", "setdefault"}
_CHANGING_FUNCTIONS = {"setattr", "delattr", "next"}
# A statement that only calls one of these, or a function in one of these, just shows something.
_SHOWING = {"print", "display", "plt", "jt"}


@dataclasses.dataclass
class Names:
    """What some code does with names."""

    reads: set[str] = dataclasses.field(default_factory=set)
    binds: set[str] = dataclasses.field(default_factory=set)
    changes: set[str] = dataclasses.field(default_factory=set)  # as in table[key] = value
    # In a call made for its effect: the `f` of `f.defvjp(…)`, and the `Layer` of `register(Layer)`.
    may_change: set[str] = dataclasses.field(default_factory=set)
    handed_over: set[str] = dataclasses.field(default_factory=set)
    # For each function that is called by its plain name, the names among its arguments.
    arguments: dict[str, set[str]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement, with what it does to names."""

    node: ast.stmt
    now: Names  # as the statement runs
    later: Names  # when a function that it defines is called

    @property
    def reads(self) -> set[str]:
        return self.now.reads | self.later.reads

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def analyse(node: ast.stmt) -> Statement:
    """Reads a statement without running it. Raises SyntaxError if it can't be compiled."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code = compile(ast.Module([node], []), "<statement>", "exec", flags, dont_inherit=True)
    now, later = Names(), Names()
    _add_reads_and_binds(code, now, later, is_top=True)
    _add_changes(node, now, later)
    return Statement(node, now, later)


def effects(statements: list[Statement]) -> list[set[str]]:
    """Returns, for each statement, the names that it binds or whose values it may change.

    That includes changes through an alias, and by a function that the statements define.
    """
    modules = {name for it in statements if it.is_import for name in it.now.binds}
    aliases: dict[str, set[str]] = {}
    changed_by_calling: dict[str, set[str]] = {}
    changes_arguments: set[str] = set()
    functions: set[str] = set()

    def changed(names: Names) -> set[str]:
        passed = set(names.handed_over)
        # A function that is defined here is known better than one from a library.
        for function in functions & names.arguments.keys():
            passed -= names.arguments[function]
        for function in changes_arguments & names.arguments.keys():
            passed |= names.arguments[function]
        found = names.changes | ((names.may_change | (passed - functions)) - modules)
        for name in names.reads:
            found |= changed_by_calling.get(name, set())
        return found.union(*(aliases.get(name, ()) for name in found))

    result = []
    for statement in statements:
        now = statement.now
        result.append(now.binds | changed(now))

        in_calls = changed(statement.later)
        local = in_calls - statement.later.reads
        for name in now.binds:
            changed_by_calling[name] = statement.later.binds | (in_calls - _locals(statement.node))
            (changes_arguments.add if local else changes_arguments.discard)(name)
        if isinstance(statement.node, ast.FunctionDef):
            functions.add(statement.node.name)
        if isinstance(statement.node, ast.Assign):
            for source in _roots([statement.node.value]):
                for name in now.binds:
                    aliases.setdefault(name, set()).update({source}, aliases.get(source, ()))
                    aliases.setdefault(source, set()).add(name)
    return result


def _locals(node: ast.stmt) -> set[str]:
    """Returns the parameters and local variables of the functions in a statement."""
    inner = [
        it for outer in ast.walk(node) if isinstance(outer, _FUNCTIONS) for it in ast.walk(outer)
    ]
    stored = [it for it in inner if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)]
    return {it.id for it in stored} | {it.arg for it in inner if isinstance(it, ast.arg)}


def _add_reads_and_binds(code: CodeType, names: Names, later: Names, is_top: bool = False) -> None:
    """Takes them from the compiled code, where global names are already told from local ones."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in _READING:
            names.reads.add(instruction.argval)
        elif instruction.opname == "STORE_GLOBAL" or (
            instruction.opname == "STORE_NAME" and is_top
        ):
            names.binds.add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            is_function = inner.co_flags & inspect.CO_NEWLOCALS
            runs_later = is_function and inner.co_name not in _COMPREHENSIONS
            _add_reads_and_binds(inner, later if runs_later else names, later)


def _roots(nodes: Iterable[ast.expr]) -> Iterator[str]:
    """Yields the `a` of each expression that has the form `a.b[c].d`."""
    for node in nodes:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id


def _arguments(call: ast.Call) -> set[str]:
    return set(_roots([*call.args, *(keyword.value for keyword in call.keywords)]))


def _add_changes(node: ast.AST, names: Names, later: Names) -> None:
    match node:
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            names.changes.update(_roots([node]))
        case ast.AugAssign(target):
            names.changes.update(_roots([target]))
        case ast.Call(ast.Attribute(owner, method)) if method in _CHANGING_METHODS:
            names.may_change.update(_roots([owner]))
        case ast.Call(ast.Name(function), arguments) if function in _CHANGING_FUNCTIONS:
            names.changes.update(_roots(arguments[:1]))
        case ast.Call(ast.Name(function)):
            names.arguments.setdefault(function, set()).update(_arguments(node))
        case ast.Expr(ast.Call() as call):
            _add_call_for_effect(call, names)
        case ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators):
            for decorator in decorators:
                call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
                _add_call_for_effect(call, names)

    body: set[ast.AST] = set()
    if isinstance(node, _FUNCTIONS):
        body = {*node.body} if isinstance(node.body, list) else {node.body}
    for child in ast.iter_child_nodes(node):
        _add_changes(child, later if child in body else names, later)


def _add_call_for_effect(call: ast.Call, names: Names) -> None:
    owners = set(_roots([call.func]))
    if owners & _SHOWING:
        return
    names.handed_over |= _arguments(call)
    if isinstance(call.func, ast.Attribute):
        names.may_change |= owners
