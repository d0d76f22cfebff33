"""The time of a run with the live view in real JupyterLab, beside the same run with none.

    python -m benchmarks.live_view_cost [--rounds 3] [--steps 2000]

The model is that of train_speed.py. The browser shares the cores, so its work counts too. The two
take turns in one kernel, after a short run of each.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from tests.browser.lab import Lab, chromium, server

SETUP = """
import time, jax, jaxtutor as jt
data = jt.TextData.builtin()
config = jt.TransformerConfig(data.vocab_size, 64, 4, 4, 128, bias=False)
model = jt.Transformer.init(config, jax.random.key(0))
"""


def seconds(lab: Lab, steps: int, show: bool) -> float:
    call = f"jt.train(model, data, {steps}, show={show})"
    output = lab.run(f"start = time.perf_counter(); {call}; time.perf_counter() - start")
    return float(output.locator(".jp-OutputArea-executeResult pre").inner_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, chromium() as browser, server(Path(name)) as url:
        lab, ratios = Lab(browser, url, Path(name)), []
        lab.open()
        lab.run(SETUP)
        seconds(lab, 10, True), seconds(lab, 10, False)
        for index in range(options.rounds):
            order = (True, False) if index % 2 else (False, True)
            times = {show: seconds(lab, options.steps, show) for show in order}
            ratios.append(times[True] / times[False])
            print(f"with {times[True]:.1f} s, without {times[False]:.1f} s", flush=True)
        print(f"ratio {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")
