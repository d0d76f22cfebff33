"""Finds the global names that one top-level statement reads, binds and may change.

The result is an estimate, because Python code can reach a name in ways that its source does not
show. It is used to decide which of the course's own statements are needed. It never decides whether
a learner's statement runs.
"""

import ast
import dataclasses
import dis
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType

FUNCTION_NODES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# Python can compile a comprehension as a function with one of these names, which it calls at once.
_COMPREHENSION_NAMES = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_READ_INSTRUCTIONS = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
# These methods change their object, even where the code uses their result.
_MUTATING_METHODS = {"append", "extend", "insert", "pop", "popitem", "remove", "setdefault"}
# These functions change their first argument.
_MUTATING_FUNCTIONS = {"setattr", "delattr", "next"}
# A call of one of these functions, or of a function in one of these modules, only shows something.
_DISPLAY_NAMES = {"print", "display", "plt", "jt"}


@dataclasses.dataclass
class NameUsage:
    """The names that a piece of code uses, grouped by what it does with them.

    Code that ignores the result of a call probably makes the call to change something. So the
    object and the arguments of such a call are listed too.

    Attributes:
        reads: The global names that the code reads.
        binds: The global names that the code assigns, defines or imports.
        changes: The names whose values it certainly changes, such as `table` in `table[key] = 1`.
        may_change: The objects of method calls that may change them, such as `f` in `f.defvjp(…)`.
        passed_for_side_effect: The arguments of calls whose results are ignored, such as `Layer` in
            `register(Layer)`.
        call_arguments: For each function that is called by its bare name, the names among its
            arguments.
    """

    reads: set[str] = dataclasses.field(default_factory=set)
    binds: set[str] = dataclasses.field(default_factory=set)
    changes: set[str] = dataclasses.field(default_factory=set)
    may_change: set[str] = dataclasses.field(default_factory=set)
    passed_for_side_effect: set[str] = dataclasses.field(default_factory=set)
    call_arguments: dict[str, set[str]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class AnalysedStatement:
    """A top-level statement, together with the names that it uses.

    Attributes:
        node: The statement's syntax tree.
        when_run: The names that are used while the statement itself runs.
        when_called: The names that are used later, when a function that it defines is called.
    """

    node: ast.stmt
    when_run: NameUsage
    when_called: NameUsage

    @property
    def reads(self) -> set[str]:
        """The global names that the statement or any of its functions reads."""
        return self.when_run.reads | self.when_called.reads

    @property
    def is_import(self) -> bool:
        """Whether the statement is an `import` or a `from … import`."""
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def analyse(node: ast.stmt) -> AnalysedStatement:
    """Finds the names that a statement uses. Raises SyntaxError if it can't be compiled."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code = compile(ast.Module([node], []), "<statement>", "exec", flags, dont_inherit=True)
    when_run = NameUsage()
    when_called = NameUsage()
    _add_reads_and_binds(code, when_run, when_called, is_top_level=True)
    _add_changes(node, when_run, when_called)
    return AnalysedStatement(node, when_run, when_called)


def root_names(expressions: Iterable[ast.expr]) -> Iterator[str]:
    """Yields the variable that each expression starts from, such as `a` for `a.b[c].d`.

    An expression of any other form, such as `a + b`, yields nothing.
    """
    for node in expressions:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id


def applies_to_whole_module(node: ast.stmt) -> bool:
    """Returns whether a statement is `from x import *` or an import from `__future__`.

    Any later statement may depend on such an import, whichever names it reads.
    """
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.module == "__future__" or node.names[0].name == "*"


def _add_reads_and_binds(
    code: CodeType, usage: NameUsage, when_called: NameUsage, is_top_level: bool = False
) -> None:
    """Adds the names that code reads and binds to `usage`. Its functions' go to `when_called`.

    This looks at bytecode, because the compiler has already told global names from local ones.
    """
    for instruction in dis.get_instructions(code):
        # Below the top level, STORE_NAME sets an attribute in the body of a class.
        stores_at_top_level = is_top_level and instruction.opname == "STORE_NAME"
        if instruction.opname in _READ_INSTRUCTIONS:
            usage.reads.add(instruction.argval)
        elif instruction.opname == "STORE_GLOBAL" or stores_at_top_level:
            usage.binds.add(instruction.argval)

    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            is_function = constant.co_flags & inspect.CO_NEWLOCALS
            runs_later = is_function and constant.co_name not in _COMPREHENSION_NAMES
            _add_reads_and_binds(constant, when_called if runs_later else usage, when_called)


def _add_changes(node: ast.AST, usage: NameUsage, when_called: NameUsage) -> None:
    """Adds the names that code may change to `usage`. Its functions' go to `when_called`."""
    match node:
        case ast.Attribute(ctx=context) | ast.Subscript(ctx=context):
            if isinstance(context, ast.Store | ast.Del):
                usage.changes.update(root_names([node]))
        case ast.AugAssign(target):
            usage.changes.update(root_names([target]))
        case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
            usage.may_change.update(root_names([owner]))
        case ast.Call(ast.Name(function), arguments) if function in _MUTATING_FUNCTIONS:
            usage.changes.update(root_names(arguments[:1]))
        case ast.Call(ast.Name(function)):
            usage.call_arguments.setdefault(function, set()).update(_argument_names(node))
        case ast.Expr(ast.Call() as call):
            _add_call_for_side_effect(call, usage)
        case ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators):
            for decorator in decorators:
                call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
                _add_call_for_side_effect(call, usage)

    function_body = _function_body(node)
    for child in ast.iter_child_nodes(node):
        _add_changes(child, when_called if child in function_body else usage, when_called)


def _function_body(node: ast.AST) -> set[ast.AST]:
    """Returns the children of a node that run only when it is called. Only a function has any."""
    if not isinstance(node, FUNCTION_NODES):
        return set()
    if isinstance(node, ast.Lambda):
        return {node.body}
    return set(node.body)


def _add_call_for_side_effect(call: ast.Call, usage: NameUsage) -> None:
    """Notes that a call may change its arguments, and the object whose method it is."""
    called = set(root_names([call.func]))
    if called & _DISPLAY_NAMES:
        return
    usage.passed_for_side_effect |= _argument_names(call)
    if isinstance(call.func, ast.Attribute):
        usage.may_change |= called


def _argument_names(call: ast.Call) -> set[str]:
    keyword_values = [keyword.value for keyword in call.keywords]
    return set(root_names([*call.args, *keyword_values]))
