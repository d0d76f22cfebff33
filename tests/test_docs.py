import doctest
import importlib
import pkgutil
import re

import pytest

import jaxtutor as jt
from docs import reference
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "lessons/README.md"]
WITH_EXAMPLES = [
    module.name
    for module in pkgutil.walk_packages(jt.__path__, "jaxtutor.")
    if ">>>" in (module.module_finder.find_spec(module.name).loader.get_source(module.name) or "")
]


def python_in(text):
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))


@pytest.fixture(scope="module")
def assumed():
    exec(python_in(reference.INTRODUCTION), names := {})
    return names


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_in_docstrings(name, assumed, request):
    module = importlib.import_module(name)
    examples = [
        example.source for test in doctest.DocTestFinder().find(module) for example in test.examples
    ]
    if "load_pretrained" in "".join(examples):
        request.getfixturevalue("gpt2")
    result = doctest.testmod(module, globs=assumed | {"__name__": "__main__"})
    assert result.failed == 0 < result.attempted


@pytest.mark.parametrize(
    "page",
    # test_circuits_example.py runs circuits.md, which is too slow to run twice.
    [page for page in PAGES if python_in(page.read_text("utf-8")) and page.name != "circuits.md"],
    ids=lambda page: page.name,
)
def test_the_examples_in_the_docs_run(page, request):
    code = python_in(page.read_text("utf-8"))
    if "load_pretrained" in code:
        request.getfixturevalue("gpt2")
    exec(compile(code, page, "exec"), {"__name__": __name__})


def test_every_public_name_has_an_example_in_a_fresh_reference():
    things = {name: thing for part in reference.sections().values() for name, thing in part.items()}
    assert [name for name, thing in things.items() if ">>>" not in (thing.__doc__ or "")] == []
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        text = re.sub(r"```.*?```|`[^`\n]+`", "", page.read_text("utf-8"), flags=re.S)
        for link in re.findall(r"""(?:\]\(|src="|srcset=")(?!http)([^)"]+)""", text):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, link)
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_every_file_that_the_architecture_names_exists():
    text = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## The front end")[0]
    paths = re.findall(r"`([a-z_]+/[a-z_/]+(?:\.py|\.ts|/))`", text)
    assert len(paths) > 50
    folders = (ROOT, ROOT / "jaxtutor")
    assert [path for path in paths if not any((top / path).exists() for top in folders)] == []
