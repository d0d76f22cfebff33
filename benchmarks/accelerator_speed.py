"""Tokens a second of training and decoding at GPT-2's size, beside compiled PyTorch.

    python benchmarks/accelerator_speed.py [--small] [--batch N] [--peer-python PYTHON]

Each side has a process of its own. They all compile and warm up first. Then they take turns to be
timed, while the others wait. `make test-accelerator` ends by running this script.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

ROUNDS = 5
PROMPT = list(range(16))
_WARM_UP_STEPS = 20
_BYTES_PER_ROW = 3.5e9  # a batch of GPT-2's gets one row for so much of the device's memory


class Sizes(NamedTuple):
    """The sizes of the model and of the work."""

    vocab: int
    context: int
    layers: int
    heads: int
    width: int
    batch: int
    new_tokens: int
    seconds_per_round: float


GPT2 = Sizes(50257, 1024, 12, 12, 768, batch=16, new_tokens=240, seconds_per_round=0.9)
SMALL = Sizes(64, 32, 1, 2, 16, batch=2, new_tokens=8, seconds_per_round=0.02)


def describe_device() -> dict[str, Any]:
    """Returns facts about JAX's first device. It starts JAX, so it needs a process of its own."""
    import jax

    from jaxtutor.training.hardware import has_fast_bfloat16

    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "name": device.device_kind,
        "count": jax.device_count(),
        "bytes": (device.memory_stats() or {}).get("bytes_limit"),
        "dtype": "bfloat16" if has_fast_bfloat16(device) else "float32",
        "jax": jax.__version__,
    }


def ask_for_device() -> dict[str, Any]:
    """Returns the result of `describe_device`, without starting JAX in this process."""
    printed = subprocess.check_output([sys.executable, __file__, "--side", "device"], text=True)
    return json.loads(printed.splitlines()[-1])


# The sides. Each reports once when it is ready, and then once for each turn that it is given.


def report_and_wait(report: object) -> bool:
    """Sends a report to the first process. Returns True at the next turn, or False at the end."""
    print("REPORT", json.dumps(report), flush=True)
    return bool(sys.stdin.readline())


def take_turns(work: Callable[[], int], sizes: Sizes, about: dict[str, Any]) -> None:
    """Times a function that does some work, waits for the device, and returns a count of tokens."""
    for _ in range(3):
        work()
    report: object = about
    while report_and_wait(report):
        start = time.perf_counter()
        tokens = work()
        while time.perf_counter() - start < sizes.seconds_per_round:
            tokens += work()
        report = tokens / (time.perf_counter() - start)


def our_model(sizes: Sizes) -> tuple[Any, dict[str, Any]]:
    """Returns a transformer with random weights, and the facts to report about it."""
    import jax

    import jaxtutor as jt

    config = jt.TransformerConfig(*sizes[:5])
    model = jt.Transformer.init(config, jax.random.key(0))
    return model, {"parameters": jt.count_params(model), "version": jax.__version__}


def our_training(sizes: Sizes, dtype: str) -> None:
    """Times `jt.train` from inside its data, which it reads between its calls of the device."""
    import numpy as np

    import jaxtutor as jt

    model, about = our_model(sizes)
    finished_steps = []

    def batches() -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        start_step, start_time = 0, time.perf_counter()
        for step in itertools.count():
            seconds = time.perf_counter() - start_time
            is_device_idle = len(finished_steps) == step
            if is_device_idle and step >= _WARM_UP_STEPS and seconds >= sizes.seconds_per_round:
                rate = (step - start_step) * sizes.batch * sizes.context / seconds
                if not report_and_wait(rate if start_step else about):
                    sys.exit()
                start_step, start_time = step, time.perf_counter()
            yield rng.integers(sizes.vocab, size=(sizes.batch, sizes.context + 1))

    def on_step(step: int, numbers: dict[str, float]) -> None:
        finished_steps.append(step)

    jt.train(model, batches(), 100_000, layout={"data": 1}, show=False, on_step=on_step)


def our_decoding(sizes: Sizes, dtype: str) -> None:
    """Times whole calls of `jt.generate`."""
    import jax

    import jaxtutor as jt

    model, about = our_model(sizes)
    model = jax.tree.map(lambda weight: weight.astype(dtype), model)

    def generate() -> int:
        return len(jt.generate(model, PROMPT, sizes.new_tokens, temperature=0).tolist())

    take_turns(generate, sizes, about)


def peer_model(sizes: Sizes, dtype: str) -> tuple[Any, dict[str, Any]]:
    """Returns the same model in PyTorch, and the facts to report about it."""
    import torch
    import torch_gpt2

    model = torch_gpt2.new_model(sizes, dtype)
    parameters = sum(weight.numel() for weight in model.parameters())
    return model, {"parameters": parameters, "version": torch.__version__}


def peer_training(sizes: Sizes, dtype: str) -> None:
    """Times PyTorch's steps. It waits for the device about as seldom as `jt.train` does."""
    import torch_gpt2

    model, about = peer_model(sizes, dtype)
    step = torch_gpt2.stepper(model, sizes)

    def some_steps() -> int:
        losses = [step() for _ in range(_WARM_UP_STEPS)]
        assert losses[-1].isfinite()
        return len(losses) * sizes.batch * sizes.context

    take_turns(some_steps, sizes, about)


def peer_decoding(sizes: Sizes, dtype: str) -> None:
    """Times PyTorch's generation, with a static KV cache."""
    import torch_gpt2

    model, about = peer_model(sizes, dtype)
    generate = torch_gpt2.generator(model, sizes, PROMPT)
    take_turns(lambda: len(generate()), sizes, about)


SIDES = {side.__name__: side for side in (our_training, peer_training, our_decoding, peer_decoding)}


# The first process, which gives out the turns.


def next_report(process: subprocess.Popen[str]) -> Any:
    """Waits for a side's next report."""
    assert process.stdout is not None
    for line in process.stdout:
        if line.startswith("REPORT "):
            return json.loads(line.removeprefix("REPORT "))
    sys.exit(f"{process.args[3]} failed. Its error is above.")


def time_sides(commands: dict[str, list[str]]) -> dict[str, dict[str, Any]]:
    """Starts some sides together. Returns the first report of each, with its "rates" added."""
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, command in commands.items():
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            processes[name] = stack.enter_context(process)
            stack.callback(process.kill)
        results = {name: next_report(process) for name, process in processes.items()}
        for _ in range(ROUNDS):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                results[name].setdefault("rates", []).append(next_report(process))
    return results


def has_peer(python: str, platform: str) -> bool:
    """Returns whether a Python has a PyTorch that will run on the same kind of device as JAX."""
    code = "import torch; print('gpu' if torch.cuda.is_available() else 'cpu')"
    answer = subprocess.run([python, "-c", code], capture_output=True, text=True)
    return answer.stdout.strip() == platform


def batch_that_fits(sizes: Sizes, device: dict[str, Any]) -> int:
    """Halves the batch until both sides have room on the device."""
    batch = sizes.batch
    while batch > 1 and device["bytes"] and batch * _BYTES_PER_ROW > device["bytes"]:
        batch //= 2
    return batch


def print_table(results: dict[str, dict[str, Any]], sizes: Sizes, device: dict[str, Any]) -> None:
    """Prints the table for docs/hardware.md."""
    parameter_counts = {result["parameters"] for result in results.values()}
    assert len(parameter_counts) == 1, f"the sides' models differ in size: {parameter_counts}"
    versions = f"JAX {device['jax']}"
    if "peer_training" in results:
        versions += f", PyTorch {results['peer_training']['version']}"
    print(f"\n{device['name']}, {versions}, {device['dtype']}, {min(parameter_counts):,} weights\n")
    print("| tokens a second | jaxtutor | compiled PyTorch | ratio |\n|---|---|---|---|")
    labels = {
        "training": f"training, on {sizes.batch} × {sizes.context:,} tokens a step",
        "decoding": f"decoding {sizes.new_tokens} tokens of one text",
    }
    for work, label in labels.items():
        ours = results[f"our_{work}"]["rates"]
        cells = [label, _median_and_range(ours), "not timed", ""]
        if peer := results.get(f"peer_{work}"):
            ratio = statistics.median(ours) / statistics.median(peer["rates"])
            cells[2:] = _median_and_range(peer["rates"]), f"{ratio:.2f}"
        print(f"| {' | '.join(cells)} |")


def _median_and_range(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def compare(options: argparse.Namespace) -> None:
    """Times every side that can run here, and prints the table."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sides share the device's memory
    device = ask_for_device()
    sizes = SMALL if options.small else GPT2
    sizes = sizes._replace(batch=options.batch or batch_that_fits(sizes, device))
    pythons = {"our": sys.executable}
    if has_peer(options.peer_python, device["platform"]):
        pythons["peer"] = options.peer_python
    elif os.environ.get("CI"):
        sys.exit("CI must run the peer too. Install the `reference` extra.")
    else:
        print("PyTorch is not timed, because it is not installed or can't use this device.")

    flags = ["--batch", str(sizes.batch), "--dtype", device["dtype"]]
    flags += ["--small"] if options.small else []
    commands = {}
    for work, (owner, python) in itertools.product(["training", "decoding"], pythons.items()):
        name = f"{owner}_{work}"
        commands[name] = [python, __file__, "--side", name, *flags]
    if device["platform"] == "tpu":  # which serves one process at a time
        results = {name: time_sides({name: command})[name] for name, command in commands.items()}
    else:
        results = time_sides(commands)
    print_table(results, sizes, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="rehearse with a tiny model")
    parser.add_argument("--batch", type=int, help="default: 16, or fewer on a small device")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--dtype", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side == "device":
        print(json.dumps(describe_device()))
    elif options.side:
        sizes = SMALL if options.small else GPT2
        SIDES[options.side](sizes._replace(batch=options.batch), options.dtype)
    else:
        compare(options)
