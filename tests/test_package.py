import ast
import graphlib
import re
import subprocess
import sys
import tomllib

from tests.support import ROOT

BASICS = {"__version__", "system", "rendering", "validation"}
MODEL = {"tree", "tracing", "effects", "nn", "transformer"}
MAY_IMPORT = {
    "system": set(),
    "rendering": set(),
    "tree": set(),
    "tracing": {"tree"},
    "effects": {"tree", "tracing"},
    "nn": {"tree", "tracing", "effects"},
    "transformer": MODEL,
    "data": {"tree"},
    "surgery": MODEL,
    "generation": MODEL | {"surgery", "data"},
    "io": MODEL | {"surgery", "data"},
    "training": MODEL | {"surgery", "data", "generation"},
    "explorer": MODEL | {"surgery", "data"},
    "course": {"tree", "tracing"},
    "classroom": {"tree", "course"},
    "server": {"course"},
}
MAY_IMPORT["cli"] = set(MAY_IMPORT)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "jaxtutor").rglob("*.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_folder_imports_only_those_below_it():
    for path in (ROOT / "jaxtutor").glob("*/**/*.py"):
        folder = path.relative_to(ROOT / "jaxtutor").parts[0]
        allowed = {folder, *MAY_IMPORT[folder], *BASICS}
        for name in imports(path):
            if name.startswith("jaxtutor."):
                assert name.split(".")[1] in allowed, (path, name)


def test_no_modules_import_each_other_even_inside_a_function():
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imports(path)}
        for module, path in MODULES.items()
        # The first imports only for the type checker and for Jupyter. The second passes on `main`.
        if module not in ("jaxtutor", "jaxtutor.cli")
    }
    assert "jaxtutor.tree.walk" in graph["jaxtutor.tree.select"]
    # treescope asks a node to draw itself, and drawing takes all the rest of the folder.
    graph["jaxtutor.tree.node"].remove("jaxtutor.tree.interop.treescope_rendering")
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle, and names it


def test_one_module_uses_jax_internals():
    for path in MODULES.values():
        for name in imports(path):
            assert not name.startswith("jax._src"), path
            if name.startswith(("jax.extend", "jax.interpreters")):
                assert path.parent.name == "jax_internals"


def test_the_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxtutor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jaxtutor.cli" in imported and "jax" not in imported


def test_conda_and_pip_ask_for_the_same_versions():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    listed = re.findall(r"^  - (\S+>=\S+)", (ROOT / "environment.yml").read_text("utf-8"), re.M)
    listed = {line.replace("matplotlib-base", "matplotlib") for line in listed} - {"python>=3.11"}
    from_pip = ("orbax", "treescope", "landlockpy", "seccompy")
    assert listed == {line for line in wanted if not line.startswith(from_pip)}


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
