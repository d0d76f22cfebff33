"""Peak memory of finding the top examples of 3,072 of GPT-2's neurons, as the corpus grows.

    python benchmarks/corpus_memory.py [--tokens 10000 100000] [--layer 0]

Each row has a process of its own. Its peak includes Python, JAX and the model, but not the peak of
loading the model. The last column is what keeping the activations would take. Linux only, since it
reads /proc.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import jaxtutor as jt

CONTEXT = 128


def one(token_count: int, layer: int) -> None:
    """Searches a corpus of this size, and prints a row of the table."""
    model, tokenizer = jt.load_pretrained("openai-community/gpt2")
    ids = jt.TextData.builtin(tokenizer).train
    starts = np.random.default_rng(0).integers(len(ids) - CONTEXT, size=token_count // CONTEXT)
    corpus = (ids[start : start + CONTEXT] for start in starts)

    Path("/proc/self/clear_refs").write_text("5")  # this starts the peak again from here
    start = time.perf_counter()
    top = jt.top_examples(model, f"blocks.{layer}.mlp.down", corpus, inputs=True)
    seconds = time.perf_counter() - start
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    kept = top.token_count * len(top) * 4
    print(f"| {top.token_count:,} | {seconds:.1f} | {peak / 1e6:,.0f} | {kept / 1e6:,.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tokens", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--layer", type=int, default=0)
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.one:
        one(flags.one, flags.layer)
    else:
        print("| tokens | seconds | peak MB | all activations, MB |\n|---|---|---|---|", flush=True)
        for count in flags.tokens:
            command = [sys.executable, __file__, "--one", str(count), "--layer", str(flags.layer)]
            subprocess.run(command, check=True)
