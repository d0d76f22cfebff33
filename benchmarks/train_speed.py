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
    import jax

    import jaxtutor as jt
    from jaxtutor.training import trainer

    marks, display = [], trainer.open_display()
    show = display.update

    def update(status: Any) -> None:
        show(status)
        if status.phase == "training" and status.step >= 250 + WARM_UP:  # all has compiled
            marks.append((time.perf_counter(), status.step))

    display.update, trainer.open_display = update, lambda: display
    config = jt.TransformerConfig(VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, bias=False)
    data = jt.TextData.from_text("".join(chr(48 + it) for it in IDS))
    with contextlib.redirect_stderr(io.StringIO()):
        jt.train(jt.Transformer.init(config, jax.random.key(0)), data, 250 + WARM_UP + STEPS)
    seconds, steps = np.subtract(marks[-1], marks[0])
    return steps / seconds


def pytorch(compiled: bool) -> float:
    import torch
    from torch import nn
    from torch.nn import functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.out = nn.LayerNorm(WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, False)
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH, False)
            self.mlp = nn.Sequential(
                nn.LayerNorm(WIDTH, bias=False),
                nn.Linear(WIDTH, 4 * WIDTH, False),
                nn.GELU(),  # a little faster here than the tanh form that ours has
                nn.Linear(4 * WIDTH, WIDTH, False),
            )

        def forward(self, x: Any) -> Any:
            parts = self.qkv(self.norm(x)).view(BATCH, CONTEXT, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(*parts.unbind(), is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    table, positions = (nn.Parameter(0.02 * torch.randn(it, WIDTH)) for it in (VOCAB, CONTEXT))
    body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))
    weights = [table, positions, *body.parameters()]
    optimizer = torch.optim.AdamW(weights, 1e-3, (0.9, 0.99), weight_decay=0.1, fused=True)

    def loss(windows: Any) -> Any:
        logits = body(functional.embedding(windows[:, :-1], table) + positions) @ table.T
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    run, ids = torch.compile(loss) if compiled else loss, torch.from_numpy(IDS)
    for step in range(WARM_UP + STEPS):
        if step == WARM_UP:
            start = time.perf_counter()
        starts = torch.randint(len(ids) - CONTEXT, (BATCH, 1))
        optimizer.zero_grad()
        run(ids[starts + torch.arange(CONTEXT + 1)]).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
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
        from jaxtutor.machine import MOST_DEVICES, cores

        sides = {
            "PyTorch, eager": PEER_AT_ITS_BEST,
            "PyTorch, torch.compile": PEER_AT_ITS_BEST,
            "jt.train, one CPU device": {"JAX_NUM_CPU_DEVICES": "1"},
            "jt.train, a device a core": {"JAX_NUM_CPU_DEVICES": str(min(cores(), MOST_DEVICES))},
        }
        compare(__file__, sides, options.rounds, options.peer_python)
