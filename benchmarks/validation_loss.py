"""The held-out loss that `jt.train` reaches with its defaults, beside the same recipe in PyTorch.

    python benchmarks/validation_loss.py tinyshakespeare.txt [--seeds 1]

The model is that of train_speed.py. Each side takes 2,000 steps on the file's characters, and is
scored on the last tenth of them. It needs the `reference` extra.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import torch
import torch_gpt
from torch_gpt import CONTEXT, HEADS, LAYERS, WIDTH

import jaxtutor as jt

STEPS = 2000


def ours(data: jt.TextData, seed: int) -> float | None:
    """Trains with `jt.train`, and returns the held-out loss."""
    config = jt.TransformerConfig(data.vocab_size, CONTEXT, LAYERS, HEADS, WIDTH, bias=False)
    model = jt.Transformer.init(config, jax.random.key(seed))
    return jt.train(model, data, STEPS, seed=seed, show=False).validation_loss


def pytorch(data: jt.TextData, seed: int) -> float:
    """Trains with PyTorch, and returns the held-out loss."""
    torch.manual_seed(seed)
    train, held_out = (torch.tensor(ids.astype(np.int64)) for ids in (data.train, data.validation))
    loss = torch_gpt.Loss(data.vocab_size)
    step = torch_gpt.stepper(loss, train, STEPS)
    for _ in range(STEPS):
        step()
    with torch.no_grad():
        return loss(held_out.unfold(0, CONTEXT + 1, CONTEXT)).item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    data = jt.TextData.from_file(options.file)
    print(f"bigram {data.bigram_loss():.3f}")
    for seed in range(options.seeds):
        print(f"seed {seed}: jt.train {ours(data, seed):.3f}, PyTorch {pytorch(data, seed):.3f}")
