"""Seconds to patch GPT-2's 144 heads on 8 prompts of 14 tokens, beside TransformerLens.

    python benchmarks/patching_speed.py [--tasks sweep paths] [--peer-python PYTHON]

Each side has a process of its own. Our times include compiling, with no compilation cache. Loading
the model is not timed. A sweep is given the clean activations, so recording those has a column of
its own. Every side measures the same logit difference, and the table gives the largest difference
from the first side's numbers.

"TransformerLens" is its own function. "By hand" is a faster loop over its hooks: it runs a block's
12 heads as one batch, unembeds only the last position, and stops a run early where it can. Its
`start_at_layer` would save nothing, because it still runs the earlier blocks. TransformerLens has
no function for paths through MLPs, so those are measured only by hand.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sides import PEER_AT_ITS_BEST

NAME = "openai-community/gpt2"
LAYERS = HEADS = 12
PAIRS = [("Mary", "John"), ("Tom", "James"), ("Dan", "Sid"), ("Martin", "Amy")]
NAME_MOVERS = {9: [6, 9], 10: [0]}

TASKS = {
    "sweep": "heads; the prompts differ at token 9",
    "sweep-early": "heads; the prompts differ from token 1 on",
    "paths": "paths to the queries of 9.6, 9.9 and 10.0",
}
SIDES = {
    "sweep": ["TransformerLens", "TransformerLens by hand", "jaxtutor", "jaxtutor, all logits"],
    "sweep-early": [
        "TransformerLens",
        "TransformerLens by hand",
        "jaxtutor",
        "jaxtutor, all logits",
    ],
    "paths": ["TransformerLens by hand", "jaxtutor"],
}


def inputs(task: str, encode: Callable[[str], list[int]]) -> tuple[np.ndarray, ...]:
    """Returns the clean and the corrupt tokens, and each prompt's right and wrong answer."""

    def prompt(first: str, second: str, giver: str) -> list[int]:
        return encode(f"When {first} and {second} went to the store, {giver} gave a drink to")

    clean, corrupt, right, wrong = [], [], [], []
    for pair in PAIRS:
        for giver, taker in (pair, pair[::-1]):
            clean.append(prompt(*pair, giver))
            corrupt.append(prompt(*(pair[::-1] if task == "sweep-early" else pair), taker))
            right.append(encode(f" {taker}")[0])
            wrong.append(encode(f" {giver}")[0])
    return tuple(np.array(ids) for ids in (clean, corrupt, right, wrong))


def ours(task: str, side: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Loads GPT-2. Returns a function that records activations, and one that patches with them."""
    import jax

    import jaxtutor as jt

    jax.config.update("jax_enable_compilation_cache", False)
    model, tokenizer = jt.load_pretrained(NAME)
    jax.block_until_ready(model)
    clean, corrupt, right, wrong = inputs(task, lambda text: list(tokenizer.encode(text)))
    rows = np.arange(len(clean))

    def logit_difference(logits: Any) -> Any:
        return (logits[rows, right] - logits[rows, wrong]).mean()

    options = {"metric": logit_difference, "logits_at": -1}
    if "all logits" in side:
        options = {"metric": lambda logits: logit_difference(logits[:, -1])}

    def clean_heads() -> Any:
        _, heads = jt.capture(model, "blocks.*.attention.heads")(clean)
        return jax.block_until_ready(heads)

    def sweep(heads: Any) -> Any:
        return list(jt.sweep(model, heads, corrupt, over="head", **options).values())

    def paths(_: None) -> Any:
        receivers = {f"blocks.{i}.attention.queries": heads for i, heads in NAME_MOVERS.items()}
        return list(jt.path_patch(model, clean, corrupt, receivers=receivers, **options).values())

    return (lambda: None, paths) if task == "paths" else (clean_heads, sweep)


def peer(task: str, side: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Does what `ours` does, with TransformerLens."""
    import torch
    from transformer_lens import patching
    from transformer_lens.model_bridge import TransformerBridge

    torch.set_grad_enabled(False)
    model = TransformerBridge.boot_transformers(NAME, device="cpu").eval()
    tokens = inputs(task, lambda text: model.tokenizer(text, add_special_tokens=False).input_ids)
    clean, corrupt, right, wrong = map(torch.tensor, tokens)
    rows = torch.arange(len(clean))
    last_position_only = ("unembed.hook_in", lambda x, hook: x[:, -1:])

    def logit_difference(logits: Any) -> Any:
        return (logits[..., rows, -1, right] - logits[..., rows, -1, wrong]).mean(-1)

    def heads_on(tokens: Any) -> Any:
        return model.run_with_cache(tokens, names_filter=lambda name: name.endswith("hook_z"))[1]

    def z(layer: int) -> str:
        return f"blocks.{layer}.attn.hook_z"

    def for_each_head(x: Any) -> Any:
        return x.repeat(HEADS, *[1] * (x.ndim - 1))

    def one_head_each(old: Any, new: Any) -> Any:
        """Returns a batch of 12 copies of `old`. Copy number h has head h from `new`."""
        is_new = torch.eye(HEADS, dtype=torch.bool)[:, None, None, :, None]
        return torch.where(is_new, new, old).flatten(0, 1)

    def fixed(value: Any) -> Callable[..., Any]:
        return lambda _, hook: value

    def measure(tokens: Any, hooks: list[Any]) -> Any:
        logits = model.run_with_hooks(for_each_head(tokens), fwd_hooks=[*hooks, last_position_only])
        return logit_difference(logits.unflatten(0, (HEADS, -1)))

    def own_sweep(new: Any) -> Any:
        sweep = patching.get_act_patch_attn_head_out_all_pos
        return sweep(model, corrupt, new, logit_difference)

    def sweep_by_hand(new: Any) -> Any:
        old = heads_on(corrupt)
        patches = [(z(i), fixed(one_head_each(old[z(i)], new[z(i)]))) for i in range(LAYERS)]
        return torch.stack([measure(corrupt, [patch]) for patch in patches])

    def paths_by_hand(_: None) -> Any:
        old, new = heads_on(clean), heads_on(corrupt)
        baseline = logit_difference(model(clean))
        queries = {f"blocks.{i}.attn.hook_q": heads for i, heads in NAME_MOVERS.items()}
        received = {}

        def record(name: str, q: Any, hook: Any) -> None:
            received[name] = q.clone()

        def receive(name: str, q: Any, hook: Any) -> Any:
            q[:, :, queries[name]] = received[name][:, :, queries[name]]
            return q

        changes = torch.zeros(LAYERS, HEADS)
        last = max(NAME_MOVERS)
        for sender in range(last):
            hooks = [(z(sender), fixed(one_head_each(old[z(sender)], new[z(sender)])))]
            hooks += [(z(i), fixed(for_each_head(old[z(i)]))) for i in range(sender + 1, last)]
            hooks += [(name, partial(record, name)) for name in queries]
            model.run_with_hooks(for_each_head(clean), fwd_hooks=hooks, stop_at_layer=last + 1)
            hooks = [(name, partial(receive, name)) for name in queries]
            changes[sender] = measure(clean, hooks) - baseline
        return changes

    if task == "paths":
        return lambda: None, paths_by_hand
    return lambda: heads_on(clean), sweep_by_hand if "by hand" in side else own_sweep


def compare(tasks: list[str], peer_python: str) -> None:
    """Runs every side of some tasks, and prints a table."""
    print("| patching | side | seconds | speed | seconds to record | largest difference |")
    print("|---|---|---|---|---|---|")
    for task in tasks:
        first = None
        for side in SIDES[task]:
            is_peer = side.startswith("TransformerLens")
            python = peer_python if is_peer else sys.executable
            command = [python, __file__, "--tasks", task, "--side", side]
            settings = {"TQDM_DISABLE": "1", **(PEER_AT_ITS_BEST if is_peer else {})}
            printed = subprocess.check_output(command, env=os.environ | settings, text=True)
            run = json.loads(printed.splitlines()[-1])
            first = first or run
            speed = first["seconds"] / run["seconds"]
            difference = np.abs(np.subtract(run["numbers"], first["numbers"])).max()
            cells = [TASKS[task], side, f"{run['seconds']:.1f}", f"{speed:.2f}"]
            cells += [f"{run['recording']:.1f}", f"{difference:.0e}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--peer-python", default=sys.executable, help="one with TransformerLens")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        prepare = peer if options.side.startswith("TransformerLens") else ours
        record, do_task = prepare(options.tasks[0], options.side)
        start = time.perf_counter()
        activations = record()
        recorded = time.perf_counter()
        numbers = [row.tolist() for row in do_task(activations)]
        times = {"recording": recorded - start, "seconds": time.perf_counter() - recorded}
        print(json.dumps({**times, "numbers": numbers}))
    else:
        compare(options.tasks, options.peer_python)
