"""The peer in the training benchmarks: the same model and optimiser in PyTorch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTEXT, LAYERS, HEADS, WIDTH, BATCH = 64, 4, 4, 128, 12


class Block(nn.Module):
    """One transformer block."""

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
        for reader, writer in (self.qkv, self.out), (self.mlp[1], self.mlp[3]):
            nn.init.normal_(reader.weight, std=0.02)
            nn.init.normal_(writer.weight, std=0.02 / math.sqrt(2 * LAYERS))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).view(len(x), CONTEXT, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*parts.unbind(), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)


class Loss(nn.Module):
    """The whole model, with its next-token loss."""

    def __init__(self, vocab: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(vocab, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        blocks = [Block() for _ in range(LAYERS)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH, bias=False))

    def forward(self, windows: Tensor) -> Tensor:
        x = self.body(functional.embedding(windows[:, :-1], self.table) + self.positions)
        return functional.cross_entropy((x @ self.table.T).flatten(0, 1), windows[:, 1:].flatten())


def stepper(loss: Loss, ids: Tensor, steps: int, compiled: bool = False) -> Callable[[], None]:
    """Returns a function that takes the next of `steps` steps, as `jt.train` does by default."""
    weights, run = [*loss.parameters()], torch.compile(loss) if compiled else loss
    groups = [
        {"params": [weight for weight in weights if weight.ndim == ndim], "weight_decay": decay}
        for ndim, decay in [(1, 0.0), (2, 0.1)]
    ]
    optimizer = torch.optim.AdamW(groups, 3e-3, (0.9, 0.99), fused=True)

    def share(step: int) -> float:
        falling = (1 + math.cos(math.pi * (step - 100) / (steps - 100))) / 2
        return 0.1 + 0.9 * (step / 100 if step < 100 else falling)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)

    def step() -> None:
        starts = torch.randint(len(ids) - CONTEXT, (BATCH, 1))
        optimizer.zero_grad()
        run(ids[starts + torch.arange(CONTEXT + 1)]).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()

    return step
