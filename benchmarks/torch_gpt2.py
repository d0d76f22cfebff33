"""The peer in accelerator_speed.py: GPT-2 in compiled PyTorch, written to be as fast as we know."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# On a CPU this is only a rehearsal. The model is traced, but no slow C++ compiler is run.
_BACKEND = "inductor" if DEVICE == "cuda" else "eager"
_FASTEST_KERNELS_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class Cache(NamedTuple):
    """One layer's keys and values so far, each `[batch, head, slot, dim]`."""

    keys: Tensor
    values: Tensor


class Block(nn.Module):
    """One transformer block."""

    def __init__(self, sizes: Any) -> None:
        super().__init__()
        width = sizes.width
        self.heads = sizes.heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * width, width),
        )
        for reader, writer in (self.qkv, self.out), (self.mlp[1], self.mlp[3]):
            nn.init.normal_(reader.weight, std=0.02)
            nn.init.normal_(writer.weight, std=0.02 / math.sqrt(2 * sizes.layers))

    def forward(self, x: Tensor, slots: Tensor, cache: Cache | None) -> Tensor:
        parts = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in parts.unbind(2))  # [batch, head, seq, dim]
        if cache is None:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            cache.keys[:, :, slots] = k
            cache.values[:, :, slots] = v
            mask = torch.arange(cache.keys.shape[2], device=x.device) <= slots[:, None]
            mixed = functional.scaled_dot_product_attention(q, cache.keys, cache.values, mask)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT2(nn.Module):
    """The whole model. As in jaxtutor, the residual stream has the dtype that it computes in."""

    def __init__(self, sizes: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.table = nn.Parameter(0.02 * torch.randn(sizes.vocab, sizes.width))
        self.positions = nn.Parameter(0.02 * torch.randn(sizes.context, sizes.width))
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, tokens: Tensor, slots: Tensor, caches: list[Cache] | None = None) -> Tensor:
        x = functional.embedding(tokens, self.table) + functional.embedding(slots, self.positions)
        x = x.to(self.dtype)
        for index, block in enumerate(self.blocks):
            x = block(x, slots, caches[index] if caches else None)
        return functional.linear(self.norm(x), self.table)


def new_model(sizes: Any, dtype: str) -> GPT2:
    """Returns a model with random float32 weights, on the GPU if there is one."""
    torch.set_float32_matmul_precision("high")  # TF32, which is also JAX's default
    with torch.device(DEVICE):
        return GPT2(sizes, getattr(torch, dtype))


def stepper(model: GPT2, sizes: Any, mode: str | None = None) -> Callable[[], Tensor]:
    """Returns a function that takes a step as `jt.train` does by default, and returns the loss."""
    weights = list(model.parameters())
    groups = [
        {"params": [weight for weight in weights if weight.ndim == ndim], "weight_decay": decay}
        for ndim, decay in [(1, 0.0), (2, 0.1)]
    ]
    optimizer = torch.optim.AdamW(groups, 5e-4, (0.9, 0.99), fused=True)
    slots = torch.arange(sizes.context, device=DEVICE)

    @torch.compile(backend=_BACKEND, fullgraph=True, mode=mode)
    def loss_of(windows: Tensor) -> Tensor:
        logits = model(windows[:, :-1], slots)
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    def step() -> Tensor:
        windows = torch.randint(sizes.vocab, (sizes.batch, sizes.context + 1), device=DEVICE)
        mixed_precision = torch.autocast(DEVICE, model.dtype, model.dtype != torch.float32)
        with mixed_precision, sdpa_kernel(_FASTEST_KERNELS_FIRST, set_priority=True):
            loss = loss_of(windows)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def generator(model: GPT2, sizes: Any, prompt: list[int]) -> Callable[[], list[int]]:
    """Returns a function that continues a prompt greedily. Each token replays one CUDA graph."""
    model = model.to(model.dtype).requires_grad_(False)
    slot_count = len(prompt) + sizes.new_tokens

    def zeros() -> Tensor:
        shape = (1, sizes.heads, slot_count, sizes.width // sizes.heads)
        array = torch.zeros(shape, dtype=model.dtype, device=DEVICE)
        torch._dynamo.mark_static_address(array)  # so that a CUDA graph may write to it
        return array

    caches = [Cache(zeros(), zeros()) for _ in model.blocks]
    slots = torch.arange(slot_count, device=DEVICE)

    def next_token(tokens: Tensor, slots: Tensor) -> Tensor:
        return model(tokens, slots, caches)[:, -1:].argmax(-1)

    mode = "reduce-overhead" if DEVICE == "cuda" else None
    decode = torch.compile(next_token, backend=_BACKEND, fullgraph=True, mode=mode)

    @torch.no_grad()
    def generate() -> list[int]:
        tokens = [next_token(torch.tensor([prompt], device=DEVICE), slots[: len(prompt)])]
        for slot in range(len(prompt), slot_count - 1):
            tokens.append(decode(tokens[-1], slots[slot : slot + 1]).clone())
        return torch.cat(tokens, dim=1)[0].tolist()

    return generate
