"""Gathers the docstrings of the public names into reference.md. Run it with `make docs`."""

import ast
import importlib
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_suffix(".md")
MODULES = {
    "jt": "jaxtutor",
    "nn": "jaxtutor.nn",
    "named": "jaxtutor.nn.named",
    "fx": "jaxtutor.effects",
}
FOR_AUTHORS = ["course.exercise.Exercise", "course.catalog.earlier"]
# Functions return these. Their members are public, but their modules and constructors are not.
RETURNED = [
    "tree.select.Selection",
    "tree.changes.Diff",
    "tree.changes.Change",
    "surgery.nans.Fault",
    "data.tokenizers.CharTokenizer",
    "data.tokenizers.ByteTokenizer",
    "data.tokenizers.PretrainedTokenizer",
    "training.loop.Run",
    "explorer.widget.Explorer",
    "course.messages.Result",
]

_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):((?:\n    .+)+)", re.MULTILINE)

INTRODUCTION = """# Reference

`make docs` builds this page from the docstrings. Whatever is not on it is private. The examples run
in the tests, and assume:

```python
import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.nn import named

config = jt.TransformerConfig(vocab=65, context=16, layers=2, heads=4, width=16)
model = jt.Transformer.init(config, jax.random.key(0))
```"""


def find(path: str) -> Any:
    """Imports a class or a function, given its path inside the package."""
    module, _, name = f"jaxtutor.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def sections() -> dict[str, dict[str, Any]]:
    """Returns each section's public functions and classes, by the names that a user writes."""
    found = {}
    for alias, path in MODULES.items():
        module = importlib.import_module(path)
        named = {f"{alias}.{name}": getattr(module, name) for name in module.__all__}
        found[path] = {name: thing for name, thing in named.items() if not inspect.ismodule(thing)}
    found["For writing lessons"] = {f"jaxtutor.{path}": find(path) for path in FOR_AUTHORS}
    found["What functions return"] = {path.split(".")[-1]: find(path) for path in RETURNED}
    return found


class Shown(str):
    """A text that `inspect.Signature` prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def signature(function: Any, is_method: bool = False) -> str:
    """Returns a signature without annotations, which is the same under any Python and JAX."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty:
            text = getattr(default, "__name__", None) or repr(default)
            default = Shown("..." if text.startswith("<") or len(text) > 40 else text)
        return parameter.replace(annotation=parameter.empty, default=default)

    if isinstance(function, type) and issubclass(function, Exception):
        return ""
    parameters = [*inspect.signature(function).parameters.values()][is_method:]
    return str(
        inspect.Signature(
            [plain(parameter) for parameter in parameters if not parameter.name.startswith("_")]
        )
    )


def members(owner: Any) -> Iterator[tuple[str, str]]:
    """Yields each public member of a class, as a user writes it, with its docstring."""
    if not isinstance(owner, type):
        return
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    for node, after in itertools.zip_longest(definition.body, definition.body[1:]):
        match node, after:
            case ast.FunctionDef("__call__") as method, _:
                yield signature(owner.__call__, is_method=True), ast.get_docstring(method) or ""
                continue
            case ast.FunctionDef(name) as method, _ if not name.startswith("_"):
                written, docstring = name, ast.get_docstring(method) or ""
                if callable(member := getattr(owner, name)):
                    written += signature(member, inspect.isfunction(vars(owner)[name]))
            case (
                ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)),
                ast.Expr(ast.Constant(str(text))),
            ):
                written, docstring = name, text
            case ast.AnnAssign(ast.Name(name), kind), _ if "ClassVar" not in ast.unparse(kind):
                written, docstring = name, ""
            case _:
                continue
        if not name.startswith("_"):
            yield f".{written}", docstring


def heading(name: str, thing: Any) -> str:
    """Returns a name with its signature. A class that is only returned gets its fields."""
    if "." in name:
        return name + signature(thing)
    return " ".join([name, *(field for field, docstring in members(thing) if not docstring)])


def markdown(docstring: str) -> str:
    """Returns a docstring as Markdown: its examples as code, and its arguments as a list."""
    text = inspect.cleandoc(docstring)
    text = _SECTION.sub(lambda found: _section_as_markdown(found[1], found[2]), text)
    return _EXAMPLE.sub(lambda found: f"```pycon\n{found[0]}\n```", text)


def _section_as_markdown(title: str, indented_body: str) -> str:
    body = textwrap.dedent(indented_body).strip()
    if title in ("Returns", "Yields"):
        return f"**{title}:** {body}"
    items = re.sub(r"^(\S[^:]*):", r"- `\1`:", body, flags=re.MULTILINE)
    title = "Arguments" if title == "Args" else title
    return f"**{title}:**\n\n{items}"


def page() -> str:
    """Returns the whole text of reference.md."""
    parts = [INTRODUCTION]
    for title, things in sections().items():
        links = (f"[{name.split('.')[-1]}](#{name.replace('.', '').lower()})" for name in things)
        parts += [f"## {title}", " · ".join(links)]
        for name, thing in things.items():
            parts += [f"### {name}", f"`{heading(name, thing)}`", markdown(thing.__doc__)]
            parts += [f"`{member}`\\\n{markdown(doc)}" for member, doc in members(thing) if doc]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
