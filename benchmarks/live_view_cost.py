"""What the live view costs a run in real JupyterLab.

    python -m benchmarks.live_view_cost [--rounds 3] [--steps 2000]

The model is that of train_speed.py. Whole runs vary by more than the view costs, so beside their
ratio this adds up the view's own work: the time that training waits for it to draw and to write
samples, and the extra CPU time of the browser and the server, spread over the cores.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import psutil

from jaxtutor.system.machine import cores
from tests.browser.lab import Lab, chromium, server

SETUP = """
import os, time, jax, jaxtutor as jt
from jaxtutor.training.display import open_display, samples

def timed(function):
    def call(*args):
        start = time.perf_counter()
        result = function(*args)
        waits.append(time.perf_counter() - start)
        return result
    return call

guarded = open_display.GuardedDisplay
guarded._try_displays = timed(guarded._try_displays)
samples.SampleWriter.write = timed(samples.SampleWriter.write)
data, waits = jt.TextData.builtin(), []
config = jt.TransformerConfig(data.vocab_size, 64, 4, 4, 128, bias=False)
model = jt.Transformer.init(config, jax.random.key(0))
os.getpid()
"""
RUN = """
waits, start = [], time.perf_counter()
jt.train(model, data, {steps}, show={show})
[time.perf_counter() - start, sum(waits)]
"""


def result(lab: Lab, code: str) -> str:
    """Runs a cell, and returns the text of its result."""
    return lab.run(code).locator(".jp-OutputArea-executeResult pre").inner_text()


def cpu_seconds(kernel: int) -> float:
    """Returns the CPU time of every process that this one started, except the kernel."""
    others = [child for child in psutil.Process().children(recursive=True) if child.pid != kernel]
    return sum(sum(child.cpu_times()[:2]) for child in others)


def measure(lab: Lab, kernel: int, steps: int, show: bool) -> tuple[float, float, float]:
    """Trains once. Returns the run's seconds, its wait for the view, and the others' CPU time."""
    before = cpu_seconds(kernel)
    seconds, waiting = json.loads(result(lab, RUN.format(steps=steps, show=show)))
    return seconds, waiting, cpu_seconds(kernel) - before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, chromium() as browser, server(Path(name)) as url:
        lab, shares, ratios = Lab(browser, url, Path(name)), [], []
        lab.open()
        kernel = int(result(lab, SETUP))
        measure(lab, kernel, 10, True), measure(lab, kernel, 10, False)
        print(
            "| with, s | without, s | waiting, s | browser and server, CPU s |\n" + "|---" * 4 + "|"
        )
        for index in range(options.rounds):
            order = (True, False) if index % 2 else (False, True)
            runs = {show: measure(lab, kernel, options.steps, show) for show in order}
            (seconds, waiting, cpu), (plain, _, idle) = runs[True], runs[False]
            print(f"| {seconds:.1f} | {plain:.1f} | {waiting:.2f} | {cpu - idle:.2f} |", flush=True)
            shares.append((waiting + (cpu - idle) / cores()) / plain)
            ratios.append(seconds / plain)
        print(f"The view's work is {statistics.median(shares):.1%} of a run without it.")
        print(f"Whole runs take {min(ratios):.2f} to {max(ratios):.2f} times as long with it.")
