"""Peak memory of training on a long text, beside a 1 MB one and beside reading a text whole.

    python benchmarks/text_memory.py [--megabytes 1000] [--tokenizer char] [--steps 300]

Each row has a process of its own, and its peak includes Python and JAX. The peer reads the file
into a string and its characters' ids into an array. That takes over ten times the file's size, so
it gets 100 MB at most. Linux only, since it reads /proc.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor.data.tokenizers import CharTokenizer


def write_text(path: Path, megabytes: int) -> None:
    """Writes the built-in text's words in random order, so that no two megabytes are the same."""
    builtin, rng = jt.TextData.builtin(), np.random.default_rng(0)
    words = np.array(re.findall(r"\S+\s", builtin.tokenizer.decode(builtin.train)), object)
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write("".join(rng.choice(words, 200_000)).encode()[:1_000_000])


def read_whole(path: Path) -> jt.TextData:
    """Reads a text in the simplest way, with all of it in memory at once."""
    text = path.read_text("utf-8")
    alphabet = "".join(sorted(set(text)))
    places = {character: index for index, character in enumerate(alphabet)}
    ids = np.array([places[character] for character in text], np.int32)
    split = len(ids) * 9 // 10
    return jt.TextData(ids[:split], ids[split:], CharTokenizer(alphabet))


def one(path: Path, tokenizer: str, steps: int) -> None:
    """Loads a text and trains on it. Prints both times, and this process's peak memory."""
    start = time.perf_counter()
    data = read_whole(path) if tokenizer == "peer" else jt.TextData.from_file(path, tokenizer)
    loaded = time.perf_counter()
    config = jt.TransformerConfig(vocab=data.vocab_size, context=64, layers=1, heads=2, width=32)
    jt.train(jt.Transformer.init(config, jax.random.key(0)), data, steps=steps)
    trained = time.perf_counter()
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    print(f"{loaded - start:.1f} | {trained - loaded:.1f} | {peak / 1e6:.0f}")


def measure(megabytes: int, tokenizer: str, steps: int) -> str:
    """Writes a text of this size, and returns what `one` prints for it in a new process."""
    # /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        write_text(path := Path(folder, "text.txt"), megabytes)
        command = [sys.executable, __file__, "--one", str(path), tokenizer, str(steps)]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()[-1]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        one(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
        sys.exit()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--tokenizer", choices=["char", "byte", "bpe"], default="char")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    print("| read by | text, MB | loading, s | training, s | peak, MB |\n|---|---|---|---|---|")
    for reader, size, tokenizer in [
        ("from_file", 1, args.tokenizer),
        ("from_file", args.megabytes, args.tokenizer),
        ("reading it whole", min(args.megabytes, 100), "peer"),
    ]:
        print(f"| {reader} | {size:,} | {measure(size, tokenizer, args.steps)} |", flush=True)
