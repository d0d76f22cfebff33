"""Tokens a second of `jt.train`, beside the same model and optimiser in PyTorch.

    python benchmarks/train_speed.py [--rounds 5] [--peer-python PYTHON]

The model has 4 layers, 4 heads, width 128, context 64 and no biases, and the batch is 12. Each side
is timed after it has warmed up. `jt.train` has its defaults, so its time includes an evaluation.
"""

import argparse
import contextlib
import io
import sys
import time
from typing import Any

import numpy as np
from sides import PEER_AT_ITS_BEST, compare

VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, BATCH = 65, 64, 4, 4, 128, 12
WARM_UP, STEPS = 50, 300
IDS = np.random.default_rng(0).integers(VOCAB, size=100_000)


def ours() -> float:
    """Returns the steps a second of `jt.train`."""
    import jax

    import jaxtutor as jt
    from jaxtutor.training import train

    marks, display = [], train.open_display()
    show = display.update

    def update(status: Any) -> None:
        show(status)
        if status.phase == "training" and status.step >= 250 + WARM_UP:  # all has compiled
            marks.append((time.perf_counter(), status.step))

    display.update, train.open_display = update, lambda: display
    config = jt.TransformerConfig(VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, bias=False)
    data = jt.TextData.from_text("".join(chr(48 + token) for token in IDS))
    with contextlib.redirect_stderr(io.StringIO()):
        jt.train(jt.Transformer.init(config, jax.random.key(0)), data, 250 + WARM_UP + STEPS)
    seconds, steps = np.subtract(marks[-1], marks[0])
    return steps / seconds


def pytorch(compiled: bool) -> float:
    """Returns the steps a second of the same model in PyTorch."""
    import torch
    import torch_gpt

    step = torch_gpt.stepper(torch_gpt.Loss(VOCAB), torch.from_numpy(IDS), 2000, compiled)
    for index in range(WARM_UP + STEPS):
        if index == WARM_UP:
            start = time.perf_counter()
        step()
    return STEPS / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        is_peer = options.side.startswith("PyTorch")
        print(BATCH * CONTEXT * (pytorch("compile" in options.side) if is_peer else ours()))
    else:
        from jaxtutor.system.machine import MOST_DEVICES, cores

        sides = {
            "PyTorch, eager": PEER_AT_ITS_BEST,
            "PyTorch, torch.compile": PEER_AT_ITS_BEST,
            "jt.train, one CPU device": {"JAX_NUM_CPU_DEVICES": "1"},
            "jt.train, a device a core": {"JAX_NUM_CPU_DEVICES": str(min(cores(), MOST_DEVICES))},
        }
        compare(__file__, sides, options.rounds, options.peer_python)
