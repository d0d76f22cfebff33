import ast
import collections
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
    "corpus": MODEL | {"surgery", "data", "generation"},
    "training": MODEL | {"surgery", "data", "generation"},
    "explorer": MODEL | {"surgery", "data", "generation", "corpus"},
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


def signs_of_jax_internals(path):
    """Yields what a module does that could break with any new version of JAX."""
    private_modules = ("jax._src", "jax.core", "jax.extend", "jax.interpreters", "jaxlib")
    yield from (name for name in imports(path) if name.startswith(private_modules))

    allowed = {"jax.core.Tracer", "jax.core.eval_jaxpr"}
    attributes = {"get_bind_params", "source_info", "in_avals", "out_avals", "multiple_results"}
    # These are the names of JAX's primitives and parameters that are not also everyday words.
    names = {"remat2", "closed_call", "custom_jvp_call", "custom_vjp_call", "call_jaxpr", "eqns"}
    names |= {"reduce_sum", "select_n", "random_bits", "convert_element_type"}
    names |= {"broadcast_in_dim", "dynamic_slice", "dynamic_update_slice", "stop_gradient", "iota"}
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Constant) and node.value in names:
            yield node.value
        elif isinstance(node, ast.Attribute):
            text = ast.unparse(node)
            is_private = text.startswith(tuple(f"{module}." for module in private_modules))
            if node.attr in attributes or (is_private and text not in allowed):
                yield text


def test_one_module_uses_jax_internals():
    inside, outside = [], []
    for module, path in MODULES.items():
        signs = inside if module.startswith("jaxtutor.tracing.jax_internals") else outside
        signs += [(module, sign) for sign in signs_of_jax_internals(path)]
    assert outside == []
    assert inside and not any(sign.startswith("jax._src") for _, sign in inside)


def test_each_module_of_jax_internals_has_its_own_tests():
    for path in (ROOT / "jaxtutor/tracing/jax_internals").glob("[!_]*.py"):
        assert (ROOT / f"tests/tracing/jax_internals/test_{path.name}").exists()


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


def test_only_interop_names_the_modules_of_other_libraries():
    libraries = {"flax", "equinox", "haiku", "penzai", "torch"}

    def mentions(path):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        names = [*imports(path), *(text for text in constants if isinstance(text, str))]
        return any(name.partition(".")[0] in libraries for name in names)

    packages = {module.rpartition(".")[0] for module, path in MODULES.items() if mentions(path)}
    assert packages == {"jaxtutor.tree.interop"}


def test_a_class_name_has_one_meaning():
    names = collections.Counter(
        statement.name.lstrip("_")
        for path in MODULES.values()
        for statement in ast.parse(path.read_text("utf-8")).body
        if isinstance(statement, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_pages_take_their_colours_from_the_palette():
    templates = (ROOT / "jaxtutor").glob("**/templates/*")
    with_colours = [
        path.name
        for path in [*MODULES.values(), *templates]
        if re.search(r"#[0-9a-fA-F]{6}\b", path.read_text("utf-8"))
    ]
    assert with_colours == ["palette.py"]
