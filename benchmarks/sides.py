"""Runs each side of a comparison in a process of its own, in turns, and tabulates the medians."""

import os
import statistics
import subprocess
import sys

# Keeps glibc from handing memory back between steps, which can cost PyTorch a quarter of its speed.
PEER_AT_ITS_BEST = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**32)}


def compare(script: str, sides: dict[str, dict[str, str]], rounds: int, peer_python: str) -> None:
    """Runs each side several times, and prints a table that compares them with the first side.

    `script --side NAME` must print that side's rate as its last line.
    """
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, settings in sides.items():
            python = peer_python if name.startswith(("PyTorch", "transformers")) else sys.executable
            command = [python, script, *sys.argv[1:], "--side", name]
            printed = subprocess.check_output(command, env=os.environ | settings, text=True)
            rates[name].append(float(printed.split()[-1]))
    peer = statistics.median(next(iter(rates.values())))
    print("| side | tokens/s | range | ratio |\n|---|---|---|---|")
    for name, values in rates.items():
        rate, span = statistics.median(values), f"{min(values):,.1f} to {max(values):,.1f}"
        print(f"| {name} | {rate:,.1f} | {span} | {rate / peer:.2f} |")
