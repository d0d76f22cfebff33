"""Tokens a second of `jt.stream` with top-p on GPT-2, beside `jt.generate` with the same options.

    python benchmarks/stream_speed.py [--rounds 5] [--quantize]

Each call adds 64 tokens to a prompt of 16. A side's first call is cold: JAX's caches are cleared
before it, so it includes compiling. The warm calls then take turns.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable

import jax
import numpy as np

import jaxtutor as jt

NAME, NEW = "openai-community/gpt2", 64
PROMPT = "The history of the city begins in the year when the first bridge was built over"


def timed(write: Callable[[], Iterable[str]]) -> tuple[str, list[float]]:
    """Returns a text, and the seconds at which each piece of it came and at which it ended."""
    text = ""
    times = []
    start = time.perf_counter()
    for piece in write():
        text += piece
        times.append(time.perf_counter() - start)
    return text, [*times, time.perf_counter() - start]


def report(rounds: int, quantize: bool) -> None:
    """Runs both sides, checks that they write the same text, and prints a table of the medians."""
    model, tokenizer = jt.load_pretrained(NAME)
    if quantize:
        model = jt.quantize(model)
    options = {"top_p": 0.9, "key": jax.random.key(0), "end_tokens": ()}

    def generate() -> Iterable[str]:
        ids = jt.generate(model, tokenizer.encode(PROMPT), NEW, **options).tolist()
        return [tokenizer.decode([token for token in ids if token not in model.config.end_tokens])]

    sides = {
        "jt.generate": generate,
        "jt.stream": lambda: jt.stream(model, tokenizer, PROMPT, NEW, **options),
    }
    cold = {}
    texts = set()
    for name, write in sides.items():
        jax.clear_caches()
        text, times = timed(write)
        cold[name] = times[-1]
        texts.add(text)
    if len(texts) > 1:
        raise SystemExit(f"The two sides wrote different texts: {texts}")

    runs: dict[str, list[list[float]]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, write in sides.items():
            runs[name].append(timed(write)[1])

    rates = {name: NEW / statistics.median(times[-1] for times in runs[name]) for name in sides}
    print("| side | cold, s | warm, tokens/s | ratio | first text, s | longest pause, s |")
    print("|---|---|---|---|---|---|")
    for name, rate in rates.items():
        first = statistics.median(times[0] for times in runs[name])
        pause = statistics.median(np.diff(times).max() for times in runs[name])
        ratio = rate / rates["jt.generate"]
        print(
            f"| {name} | {cold[name]:.1f} | {rate:.1f} | {ratio:.3f} | {first:.2f} | {pause:.2f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quantize", action="store_true", help="use int8 weights on both sides")
    arguments = parser.parse_args()
    report(arguments.rounds, arguments.quantize)
