"""Runs a chat template in Jinja's sandbox, with the settings and functions that transformers has.

A template is a small program that comes with a download. The sandbox keeps it away from files and
from Python's internals. This module also counts its work, and stops one that would never end.
"""

import contextvars
import dataclasses
import datetime
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_STEPS = 1_000_000
"""The most turns of loops, and calls, that a template may take for one conversation."""

MAX_LENGTH = 2**25
"""The length of the longest text or list that a template may make."""

_ITEMS_PER_STEP = 10_000  # to copy this many characters takes about as long as a turn of a loop
_MAX_INTEGER_BITS = 1024


def render_template(template: str, variables: Mapping[str, Any]) -> str:
    """Returns the text that a chat template writes. Raises a ValueError if the template fails."""
    budget = _WorkBudget()
    _current_budget.set(budget)
    try:
        texts = []
        length = 0
        for text in _compile(template).generate(variables):
            length += len(text)
            _check_length(length)
            texts.append(text)
        return "".join(texts)
    except _TemplateRefusal as error:
        raise ValueError(f"The chat template refuses this conversation: {error}") from None
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(
            f"Line {error.lineno} of the chat template is not valid Jinja: {error.message}"
        ) from None
    except Exception as error:  # a template can raise any error that Python can
        raise ValueError(
            f"The chat template failed on this conversation. {type(error).__name__}: {error}"
        ) from None


class _TemplateRefusal(Exception):
    """The error that a template raises on purpose, with `raise_exception`."""


@dataclasses.dataclass
class _WorkBudget:
    """Counts the steps that one run of a template has taken."""

    steps: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise OverflowError(f"it takes more than {MAX_STEPS:,} steps.")


_current_budget = contextvars.ContextVar[_WorkBudget]("budget")


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise OverflowError(f"it makes a text or a list that is longer than {MAX_LENGTH:,}.")


# `pass_context` keeps Jinja from calling these two filters while it compiles a template.
@jinja2.pass_context
def _count_turns(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    """Yields the items of a loop, and spends a step on each."""
    budget = _current_budget.get()
    for item in items:
        budget.spend(1)
        yield item


@jinja2.pass_context
def _count_size(context: Context, value: Any) -> Any:
    """Returns a value that the template keeps or passes on, and spends steps on its size."""
    if isinstance(value, str | list | tuple) and len(value) > _ITEMS_PER_STEP:
        _check_length(len(value))
        _current_budget.get().spend(len(value) // _ITEMS_PER_STEP)
    return value


class _AddCounting(NodeTransformer):
    """Rewrites a parsed template so that each loop and each assignment counts its work."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "_count_turns")
        return node

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        node.node = _filtered(node.node, "_count_size")
        return node

    def visit_AssignBlock(self, node: nodes.AssignBlock) -> nodes.Node:
        self.generic_visit(node)
        # In a block that is assigned, a filter with no input gets the block's text.
        node.filter = _filtered(node.filter, "_count_size")
        return node


def _filtered(expression: nodes.Node | None, name: str) -> nodes.Filter:
    return nodes.Filter(expression, name, [], [], None, None, lineno=1)


class _ChatSandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, which here also counts calls and refuses huge products."""

    intercepted_binops = frozenset(["*", "**"])

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _current_budget.get().spend(1)
        for argument in (*args, *kwargs.values()):
            _count_size(context, argument)
        return _count_size(context, super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if operator == "**":
                bits = (left.bit_length() - 1) * right
            else:
                bits = left.bit_length() + right.bit_length()
            if bits > _MAX_INTEGER_BITS:
                raise OverflowError(f"it makes a number of more than {_MAX_INTEGER_BITS} bits.")
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, str | list | tuple) and isinstance(count, int):
                _check_length(len(sequence) * count)
        return super().call_binop(context, operator, left, right)


class _GenerationTag(Extension):
    """Accepts `{% generation %}`, with which some templates mark the assistant's text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise _TemplateRefusal(message)


def _strftime_now(pattern: str) -> str:
    return datetime.datetime.now().strftime(pattern)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Returns a value as JSON. Jinja's own filter would sort the keys, and escape "<" for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.lru_cache(maxsize=16)
def _compile(template: str) -> jinja2.Template:
    sandbox = _ChatSandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
    )
    sandbox.filters.update(tojson=_to_json, _count_turns=_count_turns, _count_size=_count_size)
    sandbox.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    tree = _AddCounting().visit(sandbox.parse(template))
    return sandbox.from_string(tree.set_environment(sandbox))
