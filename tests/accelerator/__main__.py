"""Checks jaxtutor on this computer's GPU or TPU, and then times it beside PyTorch.

    make test-accelerator FLAGS="--all-lessons"

Each check has a process of its own. This process never starts JAX, since a TPU serves only one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import accelerator_speed
from jaxtutor.course.lesson import BUILT_IN, lessons_in
from jaxtutor.system import machine
from tests.support import NO_OPTIMISER, ROOT

BYTES_PER_PROCESS = 2e9  # of the device's memory
SECONDS_PER_CHECK = 420
MODEL_CHECKS = ["logits_and_gradients", "cache", "attention_kernel"]


def full_checks(all_lessons):
    """Returns each check as its module, function and arguments. The slowest come first."""
    lessons = lessons_in(BUILT_IN)[::-1]
    whole = [lesson for lesson in lessons if all_lessons or "LARGE = " in lesson.source]
    checks = [("training", "resuming", "large")]
    checks += [("course", "solved_lesson", lesson.name) for lesson in whole]
    checks += [("course", "exercises", lesson.name) for lesson in lessons]
    for family in ("gpt2", "modern"):
        checks += [("model", name, family) for name in MODEL_CHECKS]
    return [*checks, ("training", "losses"), ("pallas", "attention")]


def small_checks():
    """Returns one check of each kind, on the least that exercises its code."""
    return [
        ("training", "resuming", "small"),
        ("course", "solved_lesson", "01-arrays"),
        ("course", "exercises", "01-arrays"),
        *[("model", name, "small") for name in MODEL_CHECKS],
        ("training", "losses"),
        ("pallas", "attention"),
    ]


def run_check(check, environment):
    """Runs a check in an empty folder, prints the result, and returns whether it passed."""
    module, function, *arguments = check
    code = f"from tests.accelerator.{module}_checks import {function}; {function}(*{arguments})"
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [sys.executable, "-c", code],
                cwd=folder,
                env=environment,
                capture_output=True,
                errors="replace",
                timeout=SECONDS_PER_CHECK,
            )
            passed = done.returncode == 0
            details = done.stdout if passed else done.stdout + done.stderr[-5000:]
        except subprocess.TimeoutExpired:
            passed, details = False, "It was stopped."
    name = " ".join([function.replace("_", " "), *arguments])
    heading = f"{'ok' if passed else 'FAILED':7}{name} ({time.monotonic() - start:.0f} s)"
    print("\n         ".join([heading, *details.splitlines()]), flush=True)
    return passed


def process_count(device):
    if device["platform"] == "tpu":
        return 1
    if device["platform"] == "cpu":
        return machine.cores()
    return max(min(machine.cores(), int(device["bytes"] / BYTES_PER_PROCESS)), 1)


def parse_flags():
    parser = argparse.ArgumentParser("make test-accelerator", description=__doc__)
    parser.add_argument("--small", action="store_true", help="rehearse quickly, even on a CPU")
    parser.add_argument("--all-lessons", action="store_true", help="run every solved lesson")
    parser.add_argument("--only", metavar="WORD", help="run the checks so named, and time nothing")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has PyTorch")
    return parser.parse_args()


def main():
    options = parse_flags()
    start = time.monotonic()
    machine.prepare()  # as `jaxtutor lab` does
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", str(ROOT))])
    os.environ["HF_HUB_OFFLINE"] = "1"
    device = accelerator_speed.ask_for_device()
    if device["platform"] == "cpu":
        if not options.small:
            sys.exit(
                "JAX sees no GPU or TPU. `jaxtutor doctor` says what to install. To rehearse on "
                "the CPU, pass FLAGS=--small."
            )
        os.environ.update(NO_OPTIMISER)
    print(f"{device['count']} × {device['name']}, JAX {device['jax']}", flush=True)

    checks = small_checks() if options.small else full_checks(options.all_lessons)
    checks = [check for check in checks if (options.only or "") in " ".join(check)]
    if not checks:
        sys.exit(f"No check has {options.only!r} in its name.")
    with ThreadPoolExecutor(process_count(device)) as pool:
        results = list(pool.map(lambda check: run_check(check, os.environ), checks))
    print(f"\n{sum(results)} of {len(results)} checks passed in {time.monotonic() - start:.0f} s.")

    if not options.only:
        command = [sys.executable, Path(accelerator_speed.__file__)]
        command += ["--peer-python", options.peer_python, *(["--small"] if options.small else [])]
        sys.stdout.flush()
        results.append(subprocess.call(command) == 0)
        print(f"\nAll this took {time.monotonic() - start:.0f} s.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
