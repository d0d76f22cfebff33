"""Times `jt.capture`, not jitted by the user, beside TransformerLens's `run_with_cache`.

    python benchmarks/capture_speed.py

It needs `transformer-lens`. Both read GPT-2's activations on 8 prompts of 14 tokens. Each row is a
new process with no compilation cache, so its first call and its total include all compiling.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sides import PEER_AT_ITS_BEST

SITES = {"the patterns": "blocks.*.attention.pattern", "everything": "**"}
SIDES = ("TransformerLens", "jaxtutor")


Run = Callable[[np.ndarray], tuple[int, Any]]
"""Takes tokens, and returns the number of activations and the last attention pattern."""


def ours(sites: str) -> Run:
    """Loads GPT-2 in jaxtutor, and returns a function that reads these sites."""
    import jax

    import jaxtutor as jt

    model, _ = jt.load_pretrained("openai-community/gpt2")

    def run(tokens: np.ndarray) -> tuple[int, Any]:
        # A new `jt.capture` at each call is the slowest way to write this.
        _, activations = jax.block_until_ready(jt.capture(model, SITES[sites])(tokens))
        return len(activations), activations["blocks.11.attention.pattern"]

    return run


def peer(sites: str) -> Run:
    """Loads GPT-2 in TransformerLens, and returns a function that reads these sites."""
    import torch
    from transformer_lens.model_bridge import TransformerBridge

    torch.set_grad_enabled(False)
    model = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu")
    names = None if sites == "everything" else lambda name: name.endswith("hook_pattern")

    def run(tokens: np.ndarray) -> tuple[int, Any]:
        _, cache = model.run_with_cache(torch.from_numpy(tokens), names_filter=names)
        return len(cache), cache["blocks.11.attn.hook_pattern"]

    return run


def measure(side: str, sites: str, calls: int) -> dict[str, Any]:
    """Returns the time of each call, and what the last call read."""
    run = ours(sites) if side == "jaxtutor" else peer(sites)
    seconds = []
    for tokens in np.random.default_rng(0).integers(0, 50000, (calls, 8, 14)):
        start = time.perf_counter()
        count, pattern = run(tokens)
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "count": count, "pattern": np.asarray(pattern).tolist()}


def in_new_process(side: str, sites: str, calls: int) -> dict[str, Any]:
    """Returns what `measure` gives in a process that has compiled nothing yet."""
    environment = os.environ | (PEER_AT_ITS_BEST if side != "jaxtutor" else {})
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, __file__, "--side", side, "--sites", sites, "--calls", str(calls)]
    printed = subprocess.check_output(command, env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    """Prints the table, after checking that both sides read the same attention pattern."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--side", choices=SIDES)
    parser.add_argument("--sites", choices=SITES)
    options, _ = parser.parse_known_args()
    if options.side:
        print(json.dumps(measure(options.side, options.sites, options.calls)))
        return

    print(f"| sites | side | arrays | first call | second | {options.calls} calls | steady call |")
    print("|---|---|---|---|---|---|---|")
    for sites in [options.sites] if options.sites else SITES:
        results = {side: in_new_process(side, sites, options.calls) for side in SIDES}
        np.testing.assert_allclose(*(result["pattern"] for result in results.values()), atol=1e-3)
        for side, result in results.items():
            seconds = result["seconds"]
            steady = statistics.median(seconds[len(seconds) // 2 :])
            times = (
                f"{seconds[0]:.2f} s | {seconds[1]:.2f} s | {sum(seconds):.1f} s | {steady:.3f} s"
            )
            print(f"| {sites} | {side} | {result['count']} | {times} |", flush=True)


if __name__ == "__main__":
    main()
