"""Peak memory of loading a checkpoint, over the size of its weights, beside transformers.

    python benchmarks/load_memory.py [NAME ...]

Each load has a process of its own. The runtime is what that process holds once its library is
imported and has run one operation. Linux only, since it reads /proc.
"""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

MODELS = [
    "distilbert/distilgpt2",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


def resident(field: str) -> int:
    """Returns one of this process's memory figures, such as VmRSS, in bytes."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def ours(name: str, dtype: str) -> tuple[int, int]:
    """Loads a model with jaxtutor. Returns the bytes of the runtime and of the weights."""
    import jax

    import jaxtutor as jt

    load = jt.load_pretrained
    jax.numpy.ones(1).block_until_ready()
    runtime = resident("VmRSS")
    model, _ = load(name, dtype=dtype)
    return runtime, sum(leaf.nbytes for leaf in jax.tree.leaves(model))


def theirs(name: str, dtype: str) -> tuple[int, int]:
    """Loads a model with transformers. Returns the bytes of the runtime and of the weights."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.ones(1).sum()
    runtime = resident("VmRSS")
    loaded = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name, dtype=dtype),
    )
    weights = [*loaded[1].parameters()]
    for weight in weights:
        weight.detach().max()  # it may only have mapped the file so far
    return runtime, sum(weight.nbytes for weight in weights)


def measure(side: str, name: str, dtype: str) -> tuple[float, float]:
    """Loads in a new process. Returns peak memory over the weights' size, and that size in MB."""
    command = [sys.executable, __file__, "--one", side, name, dtype]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    peak, weights = map(int, done.stdout.split()[-2:])
    return peak / weights, weights / 1e6


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        runtime, weights = {"ours": ours, "theirs": theirs}[sys.argv[2]](*sys.argv[3:])
        print(resident("VmHWM") - runtime, weights)
        sys.exit()
    if not importlib.util.find_spec("transformers"):
        sys.exit('The peer is missing: pip install ".[reference]"')
    print("| model | dtype | weights, MB | jaxtutor | transformers |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or MODELS:
        for dtype in ("float32", "bfloat16"):
            (mine, size), (peer, _) = (measure(side, name, dtype) for side in ("ours", "theirs"))
            print(f"| {name} | {dtype} | {size:.0f} | {mine:.2f} | {peer:.2f} |", flush=True)
