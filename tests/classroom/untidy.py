"""Makes untidy notebooks from a seed, and asks a real kernel what each of them deserves."""

import contextlib
import dataclasses
import json
import os
import random

from jupyter_client.manager import start_new_kernel

from jaxtutor.course import progress
from tests.classroom.support import FACTORS, IMPORTS, ipynb, write_files

# Ways to set up a factor. NAME is the exercise, and VALUE is right or wrong. Each ends with the
# expression that reads the factor.
SETUPS = [
    ["VALUE"],
    ["k_NAME = VALUE", "k_NAME"],
    ["k_NAME = 0", "k_NAME += VALUE", "k_NAME"],
    ["%time k_NAME = VALUE", "k_NAME"],
    ["%%capture noise\nprint('hello')\nk_NAME = VALUE", "k_NAME"],
    ["%env K_NAME=VALUE", "import os", "int(os.environ['K_NAME'])"],
    ["c_NAME = {'k': 0}\nalias = c_NAME", "alias['k'] = VALUE", "c_NAME['k']"],
    ["l_NAME = []\ndef fill(items): items.append(VALUE)\nfill(l_NAME)", "l_NAME[0]"],
    ["globals()['g_' + 'NAME'] = VALUE", "g_NAME"],
    ["exec('e_NAME = VALUE')", "e_NAME"],
    ["VALUE", "0\nk_NAME = _", "k_NAME"],
    ["import asyncio\nk_NAME = await asyncio.sleep(0, VALUE)", "k_NAME"],
    [
        "import asyncio\ntask = asyncio.create_task(asyncio.sleep(0, VALUE))",
        "k_NAME = await task",
        "k_NAME",
    ],
    ["%%writefile w_NAME.py\nk = VALUE", "import w_NAME", "w_NAME.k"],
    ["%%writefile r_NAME.py\nk_NAME = VALUE", "%run r_NAME.py", "k_NAME"],
    ["from beside_NAME import *", "b_NAME"],
    ["k_NAME = 0\nif jt.passed('double') or 'NAME' == 'double':\n    k_NAME = VALUE", "k_NAME"],
    [
        "class C_NAME: pass\ndef add_to(kind): return lambda f: setattr(kind, f.__name__, f)",
        "@add_to(C_NAME)\ndef k(self): return VALUE",
        "C_NAME().k()",
    ],
]
DEFINITIONS = [
    "def ANSWER(x):\n    return FACTOR * x",
    "@jax.jit\ndef ANSWER(x):\n    return FACTOR * x",
    "ANSWER = lambda x: FACTOR * x",
    "%%time\ndef ANSWER(x):\n    print(x.shape)\n    return FACTOR * x",
    "class Times:\n    def __call__(self, x): return FACTOR * x\nANSWER = Times()",
]
CHECKS = [
    'jt.check("NAME", ANSWER)',
    'print(jt.check("NAME", ANSWER))',
    'result = jt.check(answer=ANSWER, exercise="NAME")',
    'from jaxtutor import check as test\ntest("NAME", ANSWER)',
    'for name, answer in {"NAME": ANSWER}.items():\n    display(jt.check(name, answer))',
    'def run():\n    assert jt.check("NAME", ANSWER).passed\nrun()',
    '%time jt.check("NAME", ANSWER)',
    'jt.check("NAME", lambda x: ANSWER(x))',
]
AFTERWARDS = [
    "NAME = NAME(jnp.ones(2))",
    "from elsewhere import NAME",
    "from elsewhere import *",
    "del NAME",
    "",
]
NOISE = [
    "!echo hello",
    "%matplotlib inline",
    "import abacus",
    "print(undefined)",
    "def broken(:",
    "%timeit -n 1 -r 1 1 + 1",
    "x = jnp.arange(3.0)\nx[0] = 1",
    "jnp.ones?",
    'jt.hint("double")',
    "",
]


@dataclasses.dataclass
class UntidyNotebook:
    """A generated notebook, with the modules that lie beside it."""

    cells: list[str]
    # The same cells, with more that save each of the learner's definitions and check the last ones.
    cells_for_kernel: list[str]
    beside: dict[str, str]

    @property
    def files(self):
        return {"hw.ipynb": ipynb(*self.cells)} | self.beside


def untidy_notebook(seed):
    """Returns a notebook that defines, checks and redefines its answers in random ways."""
    rng = random.Random(seed)
    right = "\n".join(f"def {name}(x): return {factor} * x" for name, factor in FACTORS.items())
    notebook = UntidyNotebook([], [], {"elsewhere.py": right})
    last_checks = []

    def add(cell, **words):
        for word, text in words.items():
            cell = cell.replace(word, str(text))
        notebook.cells.append(cell)
        notebook.cells_for_kernel.append(cell)

    def define(name, answer, factor):
        add(rng.choice(DEFINITIONS), ANSWER=answer, FACTOR=factor, NAME=name)
        if answer == name:
            notebook.cells_for_kernel.append(f"own_{name} = {name}")

    for name, factor in FACTORS.items():
        add(rng.choice(NOISE))
        value = rng.choice([factor, factor, 7])
        *setup, reading = rng.choice(SETUPS)
        reading = reading.replace("VALUE", str(value)).replace("NAME", name)
        notebook.beside[f"beside_{name}.py"] = f"b_{name} = {value}"
        for cell in setup:
            add(cell, NAME=name, VALUE=value)
        add(f"def {name}(x):\n    raise NotImplementedError")
        answer = rng.choice([name, name, name, f"my_{name}"])
        define(name, answer, reading)
        if rng.random() < 0.75:
            add(rng.choice(CHECKS), NAME=name, ANSWER=answer)
            if reading == f"k_{name}" and answer == name and rng.random() < 0.5:
                add(f"k_{name} = {rng.choice([factor, 9])}")  # corrected, or reused
        add(rng.choice(NOISE))
        if rng.random() < 0.25:
            define(name, name, rng.choice([factor, 9]))  # an experiment
        add(rng.choice(AFTERWARDS), NAME=name)
        last_checks.append(f'jt.check("{name}", own_{name})')
    notebook.cells_for_kernel += last_checks
    return notebook


# Between notebooks the kernel forgets all but its imports, which take seconds.
_RESET = """
%reset -f
import os, sys, jaxtutor.course.learner
for name in list(sys.modules):
    is_learners = name.endswith(("_double", "_triple")) or name == "elsewhere"
    if is_learners and not name.startswith("jaxtutor"):
        del sys.modules[name]
sys.path_importer_cache.clear()
jaxtutor.course.learner._passing.clear()
os.chdir({folder!r})
%reset -f
"""


@contextlib.contextmanager
def real_kernel(scratch):
    """Yields a function that runs a notebook in a kernel, and returns the exercises that pass."""
    manager, client = start_new_kernel(env=os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"})

    def passed(notebook):
        folder = scratch / str(len(list(scratch.glob("*"))))
        write_files(
            folder, notebook.beside | {progress.FILE_NAME: progress.encode({"exercises": {}})}
        )
        for cell in [_RESET.format(folder=str(folder)), IMPORTS, *notebook.cells_for_kernel]:
            client.execute_interactive(
                cell, timeout=120, output_hook=lambda _: None, stop_on_error=False
            )
        entries = json.loads((folder / progress.FILE_NAME).read_text())["exercises"]
        return {name for name, entry in entries.items() if entry["passed"]}

    try:
        yield passed
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
