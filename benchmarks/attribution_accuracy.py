"""Attribution patching of GPT-2's 144 heads on 8 prompts: its time, and how close it is to a sweep.

    python benchmarks/attribution_accuracy.py [--peer-python PYTHON] [--no-peer]

Each side has a process of its own, and runs twice. The time leaves out loading the model, and
includes recording the clean activations. Our first run includes compiling, with no compilation
cache. Each side gives the change in one logit difference, when a head gets its clean output.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sides import PEER_AT_ITS_BEST

NAME = "openai-community/gpt2"
TEXT = "When {} and {} went to the store, {} gave a drink to"
PAIRS = [("Mary", "John"), ("Tom", "James"), ("Dan", "Sid"), ("Martin", "Amy")]
PEER = "TransformerLens attribution_patch"


def inputs(encode: Callable[[str], list[int]]) -> tuple[np.ndarray, ...]:
    """Returns the clean prompts, the corrupt ones, and the right and the wrong name for each."""
    cases = [(pair, giver, taker) for pair in PAIRS for giver, taker in (pair, pair[::-1])]
    clean = [encode(TEXT.format(*pair, giver)) for pair, giver, _ in cases]
    corrupt = [encode(TEXT.format(*pair, taker)) for pair, _, taker in cases]
    names = [encode(f" {taker} {giver}") for _, giver, taker in cases]
    return np.array(clean), np.array(corrupt), np.array(names)


def ours(tool_name: str) -> Callable[[], np.ndarray]:
    """Returns a function that gives `[layer, head]` from one of our two tools."""
    import jax.numpy as jnp

    import jaxtutor as jt

    model, tokenizer = jt.load_pretrained(NAME)
    clean, corrupt, names = inputs(tokenizer.encode)

    def logit_difference(logits: Any) -> Any:
        right, wrong = jnp.take_along_axis(logits, names, axis=-1).T
        return (right - wrong).mean()

    def run() -> np.ndarray:
        _, values = jt.capture(model, "blocks.*.attention.heads")(clean)
        options = {"metric": logit_difference, "over": "head", "logits_at": -1}
        result = getattr(jt, tool_name)(model, values, corrupt, **options)
        return np.stack(list(result.values())) - result.origin.baseline

    return run


def peer() -> Callable[[], np.ndarray]:
    """Returns a function that gives `[layer, head]` from TransformerLens."""
    import torch
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.tools.analysis.attribution_patching import attribution_patch

    model = TransformerBridge.boot_transformers(NAME, device="cpu").eval()
    clean, corrupt, names = inputs(
        lambda text: model.tokenizer.encode(text, add_special_tokens=False)
    )
    clean, corrupt = torch.tensor(clean), torch.tensor(corrupt)

    def run() -> np.ndarray:
        changes = np.zeros((12, 12))
        # It runs one prompt at a time, and does not tell the metric which.
        for row, (right, wrong) in enumerate(names):

            def metric(logits: Any, right: int = right, wrong: int = wrong) -> Any:
                return logits[0, -1, right] - logits[0, -1, wrong]

            result = attribution_patch(model, clean[row : row + 1], corrupt[row : row + 1], metric)
            for node, score in result.node_scores.items():
                if node.head is not None:
                    changes[node.layer, node.head] += score / len(names)
        return changes

    return run


def measure(side: str) -> None:
    """Prints one side's two times and its numbers, as JSON."""
    run = peer() if side == PEER else ours(side.removeprefix("jt."))
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        changes = run()
        seconds.append(time.perf_counter() - start)
    print(json.dumps([seconds, changes.ravel().tolist()]))


def compare(sides: list[str], peer_python: str) -> None:
    """Prints a table that compares each side with the real sweep, and with our estimate."""
    results = {}
    for side in sides:
        python = peer_python if side == PEER else sys.executable
        settings = PEER_AT_ITS_BEST if side == PEER else {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        command = [python, __file__, "--side", side]
        printed = subprocess.check_output(command, env=os.environ | settings, text=True)
        seconds, changes = json.loads(printed.splitlines()[-1])
        results[side] = seconds, np.array(changes)

    swept, estimated = results["jt.sweep"][1], results["jt.attribution_patch"][1]
    strongest = set(np.argsort(-abs(swept))[:10])
    print("| side | first, s | again, s | correlation with the sweep | of its top 10 | ", end="")
    print("largest difference from our estimate |\n|---|---|---|---|---|---|")
    for side, ((first, again), changes) in results.items():
        correlation = np.corrcoef(swept, changes)[0, 1]
        shared = len(strongest & set(np.argsort(-abs(changes))[:10]))
        print(f"| {side} | {first:.1f} | {again:.1f} | {correlation:.3f} | {shared} | ", end="")
        print(f"{abs(changes - estimated).max():.2g} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--no-peer", action="store_true")
    flags = parser.parse_args()
    if flags.side:
        measure(flags.side)
    else:
        peers = [] if flags.no_peer else [PEER]
        compare(["jt.sweep", "jt.attribution_patch", *peers], flags.peer_python)
