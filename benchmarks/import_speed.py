"""Measures what importing jaxtutor adds to importing JAX, and how long `jaxtutor --help` takes.

    python benchmarks/import_speed.py

Each line runs in a new process, in turns, and a figure is the median of seven. The package loads a
module at the first use of one of its names, so the third line also times that.
"""

import statistics
import subprocess
import sys
import time

LINES = {
    "import jax": ["-c", "import jax"],
    "and jaxtutor": ["-c", "import jax, jaxtutor"],
    "and jt.Transformer": ["-c", "import jax, jaxtutor as jt; jt.Transformer"],
    "jaxtutor --help": ["-m", "jaxtutor", "--help"],
}


def seconds(arguments: list[str]) -> float:
    """Returns how long a new Python process takes with these arguments."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    rounds = [[seconds(arguments) for arguments in LINES.values()] for _ in range(7)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print("| | seconds | ratio to JAX |\n|---|---|---|")
    for name, median in zip(LINES, medians, strict=True):
        print(f"| {name} | {median:.2f} | {median / medians[0]:.2f} |")
