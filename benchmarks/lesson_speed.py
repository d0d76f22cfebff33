"""Measures each solved lesson's time and memory, and its checks' times, with nothing compiled.

    python benchmarks/lesson_speed.py [LESSON ...] [--again]

The kernels have the settings that `jaxtutor lab` gives them. `--again` then runs each lesson in a
new kernel, which finds the first one's compiled code. Linux only, since it reads /proc.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from nbclient import NotebookClient

from jaxtutor.course.workspace import write_lessons
from jaxtutor.system import machine

LISTEN = """
import collections as _collections, jax
_events = _collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: _events.update([name.split("/")[-1]]))
"""
REPORT = """
_peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print([_events["compile_requests_use_cache"] - _events["cache_hits"], int(_peak) * 1024])
"""


class Figures(NamedTuple):
    """The measurements from one run of a lesson."""

    seconds: float
    programs: int
    peak_bytes: int
    checks: list[float]


def seconds_of(cell: Any) -> float:
    """Returns how long a cell took to run."""
    times = cell.metadata.execution
    start, end = (
        datetime.fromisoformat(times[f"iopub.status.{state}"]) for state in ("busy", "idle")
    )
    return (end - start).total_seconds()


def run(path: Path) -> Figures:
    """Runs a notebook in a new kernel, and measures it."""
    notebook = nbformat.read(path, 4)
    first, last = map(nbformat.v4.new_code_cell, (LISTEN, REPORT))
    notebook.cells = [first, *notebook.cells, last]
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(path.with_suffix(".cache"))}
    start = time.perf_counter()
    NotebookClient(notebook).execute(env=machine.missing_settings() | env, cwd=path.parent)
    checks = [seconds_of(cell) for cell in notebook.cells if cell.id.endswith("-check")]
    programs, peak = json.loads(notebook.cells[-1].outputs[0].text)
    return Figures(time.perf_counter() - start, programs, peak, checks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lessons", nargs="*", help="default: all of them")
    parser.add_argument("--again", action="store_true")
    options, checks = parser.parse_args(), []
    print("| lesson | seconds | programs compiled | peak, GB | slowest check, s |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for path in write_lessons(Path(folder), solved=True):
            if options.lessons and path.stem not in options.lessons:
                continue
            runs = [run(path) for _ in range(1 + options.again)]
            checks += runs[0].checks
            for name, result in zip([path.stem, "again"], runs, strict=False):
                figures = (
                    f"{result.seconds:.0f} | {result.programs} | {result.peak_bytes / 1e9:.1f}"
                )
                print(f"| {name} | {figures} | {max(result.checks):.1f} |", flush=True)
    print(f"The median of {len(checks)} checks takes {statistics.median(checks):.2f} s.")
