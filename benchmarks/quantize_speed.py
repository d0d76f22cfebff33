"""Speed, memory and held-out loss of `jt.quantize` on GPT-2, beside the same model in float32.

    python benchmarks/quantize_speed.py [--rounds 3] [--model NAME]

Each side is a new process. It loads a file from `jt.save`, and greedily adds 64 tokens to a prompt
of 16. The first call is cold, which includes compiling, and the next three are warm. The loss is on
2,048 tokens of Python's language reference, which the quantizer does not see.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NEW, CALLS = 64, 3
PROMPT = [*range(1000, 1016)]
ROWS, ROW_LENGTH = 8, 256
SIDES = ("float32", "int8")


def prepare(name: str, folder: Path) -> dict[str, float]:
    """Saves both models. Returns their losses, and the seconds that quantizing took."""
    import jax
    import numpy as np

    import jaxtutor as jt
    from jaxtutor.data.builtin_text import language_reference

    model, tokenizer = jt.load_pretrained(name)
    start = time.perf_counter()
    small = jax.block_until_ready(jt.quantize(model))
    figures = {"quantizing": time.perf_counter() - start}
    ids = tokenizer.encode(language_reference()[50_000:70_000])[: ROWS * ROW_LENGTH]
    batches = list(np.reshape(ids, (ROWS, 1, ROW_LENGTH)))
    for side, version in zip(SIDES, (model, small), strict=True):
        figures[side] = float(jt.evaluate(version, batches))
        jt.save(version, folder / f"{side}.safetensors")
    return figures


def measure(file: Path) -> dict[str, float]:
    """Returns the speed and the memory of generating with a saved model."""
    import jax

    import jaxtutor as jt

    model = jt.load(file)
    seconds = []
    for _ in range(1 + CALLS):
        start = time.perf_counter()
        jt.generate(model, PROMPT, NEW, temperature=0, end_tokens=()).tolist()
        seconds.append(time.perf_counter() - start)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return {
        "cold": seconds[0],
        "warm": NEW / statistics.median(seconds[1:]),
        "weights": sum(leaf.nbytes for leaf in jax.tree.leaves(model)) / 1e6,
        "process": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6,
    }


def in_new_process(*flags: str) -> dict[str, float]:
    """Runs this script with some flags, and returns the figures that it prints."""
    printed = subprocess.check_output([sys.executable, __file__, *flags], text=True)
    return json.loads(printed.splitlines()[-1])


def report(name: str, rounds: int) -> None:
    """Runs the sides in turns, and prints a table of the medians."""
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory() as folder:
        prepared = in_new_process("--model", name, "--prepare", folder)
        for _ in range(rounds):
            for side in SIDES:
                figures = in_new_process("--measure", str(Path(folder, f"{side}.safetensors")))
                runs[side].append(figures | {"loss": prepared[side]})

    print("| | float32 | int8 | ratio |\n|---|---|---|---|")
    for figure, label, digits in [
        ("warm", "tokens/s, warm", 1),
        ("cold", "seconds for the first call, cold", 1),
        ("weights", "MB of weights", 0),
        ("process", "MB of the whole process, at its peak", 0),
        ("loss", "held-out loss", 4),
    ]:
        plain, small = (statistics.median(run[figure] for run in runs[side]) for side in SIDES)
        print(f"| {label} | {plain:,.{digits}f} | {small:,.{digits}f} | {small / plain:.3f} |")
    print(f"\njt.quantize took {prepared['quantizing']:.1f} s, with its check and its compiling.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare:
        print(json.dumps(prepare(options.model, options.prepare)))
    elif options.measure:
        print(json.dumps(measure(options.measure)))
    else:
        report(options.model, options.rounds)
