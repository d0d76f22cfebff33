import ast
import doctest
import importlib
import pkgutil
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.support import ROOT

MAY_IMPORT = {
    "tree": set(),
    "effects": {"tree"},
    "nn": {"tree", "effects"},
    "models": {"tree", "effects", "nn"},
    "training": {"tree", "effects", "nn", "models"},
    "explorer": {"tree", "effects", "nn", "models"},
    "course": {"tree"},
}
PAGES = [
    it.relative_to(ROOT).as_posix()
    for it in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in it.read_text("utf-8")
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way_and_one_module_uses_jax_internals():
    for path in (ROOT / "jaxtutor").glob("*/*.py"):
        for name in imports(path):
            if name.startswith("jaxtutor."):
                assert name.split(".")[1] in {path.parent.name, *MAY_IMPORT[path.parent.name]}, path
            assert not name.startswith("jax._src"), path
            if name.startswith(("jax.extend", "jax.interpreters")):
                assert path.name == "lift.py"


def test_importing_loads_no_jupyter_and_starts_no_backend():
    code = """
import sys, jaxtutor as jt, jaxtutor.cli
assert "jax" not in sys.modules
from jaxtutor import nn, effects
jt.Transformer, jt.train, jt.load_pretrained, jt.check, jt.to_html
assert not {"IPython", "ipywidgets", "anywidget", "torch"} & set(sys.modules)
import jax
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_examples_in_docstrings():
    config = jt.TransformerConfig(vocab=65, context=16, layers=2, heads=4, width=16)
    names = {"jax": jax, "jnp": jnp, "jt": jt, "nn": nn, "fx": fx}
    names["model"] = jt.Transformer.init(config, jax.random.key(0))
    results = [
        doctest.testmod(importlib.import_module(module.name), globs=dict(names))
        for module in pkgutil.walk_packages(jt.__path__, "jaxtutor.")
        if not module.name.endswith("__main__")
    ]
    assert sum(result.failed for result in results) == 0 < sum(r.attempted for r in results)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_in_the_docs_run(page, request):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S))
    assert code
    if "load_pretrained" in code:
        request.getfixturevalue("gpt2")
    exec(compile(code, page, "exec"), {"__name__": __name__})
