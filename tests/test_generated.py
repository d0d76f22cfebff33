"""The front end's files that are made from Python sources."""

import ast

import pytest

from extension import generate


def test_the_generated_files_are_fresh():
    files = generate.generated_files()
    assert {path.name for path in files} == {"palette.css", "protocol.ts"}
    for path, text in files.items():
        assert path.read_text("utf-8") == text, "run `make generated`"


def test_python_types_become_the_typescript_that_a_person_would_write():
    source = '''
class Phase(enum.StrEnum):
    RUNNING = "running"
    DONE = "done"

class Row(TypedDict):
    """One row."""
    size: tuple[int, float | None]
    children: NotRequired[list["Row"]]
    kinds: dict[str, Literal["a", "b"]]
'''
    assert generate._declarations(ast.parse(source)) == (
        'export type Phase = "running" | "done";\n\n'
        "/** One row. */\n"
        "export interface Row {\n"
        "  size: [number, number | null];\n"
        "  children?: Array<Row>;\n"
        '  kinds: Record<string, "a" | "b">;\n'
        "}\n"
    )


def test_a_message_may_not_hold_an_untyped_value():
    with pytest.raises(ValueError, match="Any has no TypeScript form"):
        generate._declarations(ast.parse("Message = dict[str, Any]"))
