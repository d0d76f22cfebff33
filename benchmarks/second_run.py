"""Each solved lesson with an empty compilation cache, and then again in a new kernel.

    python benchmarks/second_run.py

The kernels have the settings that `jaxtutor lab` gives them.
"""

import os
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from jaxtutor import machine
from jaxtutor.course.workspace import write_lessons

LISTEN = """
import collections, jax
_events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: _events.update([name.split("/")[-1]]))
"""
REPORT = 'print(_events["compile_requests_use_cache"] - _events["cache_hits"])'


def run(path: Path) -> tuple[float, int]:
    """The seconds that it takes, and the number of programs that it compiles."""
    notebook = nbformat.read(path, 4)
    first, last = map(nbformat.v4.new_code_cell, (LISTEN, REPORT))
    notebook.cells = [first, *notebook.cells, last]
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(path.with_suffix(".cache"))}
    start = time.perf_counter()
    NotebookClient(notebook).execute(env=machine.missing_settings() | env, cwd=path.parent)
    return time.perf_counter() - start, int(notebook.cells[-1].outputs[0].text)


if __name__ == "__main__":
    print("| lesson | programs compiled | seconds | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for path in write_lessons(Path(folder), solved=True):
            (cold, compiled), (warm, again) = run(path), run(path)
            figures = f"{compiled}, then {again} | {cold:.0f}, then {warm:.0f} | {warm / cold:.2f}"
            print(f"| {path.stem} | {figures} |", flush=True)
