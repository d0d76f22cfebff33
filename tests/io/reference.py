"""GPT-2 in float64 NumPy, one head at a time, on tensors in the checkpoint's own layout."""

import json

import numpy as np
from safetensors.numpy import save_file

VOCAB, CONTEXT, LAYERS, HEADS, WIDTH = 12, 10, 11, 2, 8


def random_tensors():
    shapes = {"wte.weight": (VOCAB, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    parts = {"ln_f": (WIDTH,)}
    for i in range(LAYERS):
        parts |= {
            f"h.{i}.ln_1": (WIDTH,),
            f"h.{i}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{i}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{i}.ln_2": (WIDTH,),
            f"h.{i}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{i}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def write_checkpoint(folder, tensors, **options):
    sizes = {"vocab_size": VOCAB, "n_positions": CONTEXT, "n_layer": LAYERS, "n_head": HEADS}
    config = {"model_type": "gpt2", "n_embd": WIDTH, **sizes, **options}
    words = {"type": "WordLevel", "vocab": {f"w{i}": i for i in range(VOCAB)}, "unk_token": "w0"}
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": cut,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": words,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    save_file(tensors, folder / "model.safetensors")
    return folder


def forward(tensors, ids, ablated=()):
    """The logits, and each (layer, head)'s attention pattern."""

    def affine(name, x, product):
        return product(x, tensors[f"{name}.weight"]) + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return affine(name, x, np.multiply)

    x = (tensors["wte.weight"][ids] + tensors["wpe.weight"][: len(ids)]).astype(np.float64)
    patterns = {}
    for i in range(LAYERS):
        qkv = np.split(affine(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x), np.dot), 3 * HEADS, 1)
        outputs = []
        for head in range(HEADS):
            q, k, v = qkv[head::HEADS]
            weights = np.tril(np.exp(q @ k.T / np.sqrt(WIDTH / HEADS)))
            patterns[i, head] = weights / weights.sum(1, keepdims=True)
            output = patterns[i, head] @ v
            outputs.append(np.zeros_like(output) if (i, head) in ablated else output)
        x = x + affine(f"h.{i}.attn.c_proj", np.hstack(outputs), np.dot)
        h = affine(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x), np.dot)
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + affine(f"h.{i}.mlp.c_proj", h, np.dot)
    return norm("ln_f", x) @ tensors["wte.weight"].T, patterns
