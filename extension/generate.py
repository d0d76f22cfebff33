"""Writes the front end's files that are made from Python sources. Run it with `make generated`.

The messages between the kernel and the browser are typed once, in modules named `protocol.py`.
Each of those names its TypeScript file in a constant, `TYPESCRIPT_FILE`.
"""

import ast
import itertools
import posixpath
from pathlib import Path

from jaxtutor.rendering.palette import PALETTE

EXTENSION = Path(__file__).parent
ROOT = EXTENSION.parent

_SIMPLE_TYPES = {
    "str": "string",
    "int": "number",
    "float": "number",
    "bool": "boolean",
    "bytes": "DataView",
    "object": "unknown",
}


def generated_files() -> dict[Path, str]:
    """Returns the text that each generated file should have."""
    files = {EXTENSION / "src/styles/palette.css": _palette_as_css()}
    for source in sorted(ROOT.glob("jaxtutor/**/protocol.py")):
        module = ast.parse(source.read_text("utf-8"))
        text = _header(source) + _imports(module) + _declarations(module)
        files[EXTENSION / _typescript_file_of(module)] = text
    return files


def _header(source: Path) -> str:
    name = source.relative_to(ROOT).as_posix()
    return f"/* Made from {name} by `make generated`. Do not edit it. */\n\n"


def _palette_as_css() -> str:
    widgets = ":is(.jt-explorer, .jt-training)"
    light = "".join(f"  --{name}: {colour.on_light};\n" for name, colour in PALETTE.items())
    dark = "".join(f"  --{name}: {colour.on_dark};\n" for name, colour in PALETTE.items())
    rules = f'{widgets} {{\n{light}}}\n\n[data-jp-theme-light="false"] {widgets} {{\n{dark}}}\n'
    return _header(ROOT / "jaxtutor/rendering/palette.py") + rules


def _typescript_file_of(module: ast.Module) -> str:
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name("TYPESCRIPT_FILE")], ast.Constant(str(path))):
                return path
    raise ValueError("A protocol.py must set TYPESCRIPT_FILE to a path inside extension/.")


def _imports(module: ast.Module) -> str:
    """Translates a module's imports from other protocols."""
    folder = posixpath.dirname(_typescript_file_of(module))
    lines = []
    for statement in module.body:
        match statement:
            case ast.ImportFrom(str(name), aliases) if name.endswith(".protocol"):
                source = ROOT.joinpath(*name.split(".")).with_suffix(".py")
                other_file = _typescript_file_of(ast.parse(source.read_text("utf-8")))
                path = posixpath.relpath(other_file.removesuffix(".ts"), folder)
                path = path if path.startswith(".") else f"./{path}"
                names = ", ".join(alias.name for alias in aliases)
                lines.append(f'import type {{ {names} }} from "{path}";\n')
    return "".join(lines) + "\n" if lines else ""


def _declarations(module: ast.Module) -> str:
    """Translates a module's TypedDicts, string enums and type aliases."""
    declarations = []
    for statement, following in itertools.zip_longest(module.body, module.body[1:]):
        match statement:
            case ast.ClassDef(bases=[base]) if ast.unparse(base).endswith("StrEnum"):
                declarations.append(_enum(statement))
            case ast.ClassDef():
                declarations.append(_interface(statement))
            case ast.Assign([ast.Name(name)], value) if not name.isupper():
                comment = _comment(_text_of(following))
                declarations.append(f"{comment}export type {name} = {_type(value)};\n")
    return "\n".join(declarations)


def _enum(definition: ast.ClassDef) -> str:
    members = [statement for statement in definition.body if isinstance(statement, ast.Assign)]
    values = [f'"{ast.literal_eval(member.value)}"' for member in members]
    comment = _comment(ast.get_docstring(definition))
    return f"{comment}export type {definition.name} = {' | '.join(values)};\n"


def _interface(definition: ast.ClassDef) -> str:
    is_total = "total=False" not in map(ast.unparse, definition.keywords)
    fields = []
    for field, following in itertools.zip_longest(definition.body, definition.body[1:]):
        if isinstance(field, ast.AnnAssign):
            fields.append(_comment(_text_of(following), indent="  ") + _field(field, is_total))
    bases = [name for name in map(ast.unparse, definition.bases) if name != "TypedDict"]
    start = f"{_comment(ast.get_docstring(definition))}export"
    if not fields:
        meaning = " & ".join(bases) or "Record<string, never>"
        return f"{start} type {definition.name} = {meaning};\n"
    extends = f" extends {', '.join(bases)}" if bases else ""
    return f"{start} interface {definition.name}{extends} {{\n{''.join(fields)}}}\n"


def _field(field: ast.AnnAssign, is_required: bool) -> str:
    annotation = field.annotation
    match annotation:
        case ast.Subscript(ast.Name("Required" | "NotRequired" as marker), inner):
            is_required = marker == "Required"
            annotation = inner
    separator = ":" if is_required else "?:"
    return f"  {ast.unparse(field.target)}{separator} {_type(annotation)};\n"


def _type(annotation: ast.expr) -> str:
    """Translates one type annotation."""
    match annotation:
        case ast.Constant(None):
            return "null"
        case ast.Constant(str(text)):  # in quotes, since it names a class that comes later
            return _type(ast.parse(text, mode="eval").body)
        case ast.Name(name) if name != "Any":
            return _SIMPLE_TYPES.get(name, name)
        case ast.BinOp(left, ast.BitOr(), right):
            return f"{_type(left)} | {_type(right)}"
        case ast.Subscript(ast.Name("Literal"), values):
            return " | ".join(f'"{ast.literal_eval(value)}"' for value in _items(values))
        case ast.Subscript(ast.Name("list"), item):
            return f"Array<{_type(item)}>"
        case ast.Subscript(ast.Name("tuple"), items):
            return f"[{', '.join(map(_type, _items(items)))}]"
        case ast.Subscript(ast.Name("dict"), ast.Tuple([key, value])):
            return f"Record<{_type(key)}, {_type(value)}>"
    raise ValueError(f"The type {ast.unparse(annotation)} has no TypeScript form.")


def _items(expression: ast.expr) -> list[ast.expr]:
    return expression.elts if isinstance(expression, ast.Tuple) else [expression]


def _text_of(statement: ast.stmt | None) -> str | None:
    """Returns the text of a statement that is only a string, as a field's docstring is."""
    match statement:
        case ast.Expr(ast.Constant(str(text))):
            return text
    return None


def _comment(text: str | None, indent: str = "") -> str:
    return f"{indent}/** {' '.join(text.split())} */\n" if text else ""


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, "utf-8", newline="\n")
