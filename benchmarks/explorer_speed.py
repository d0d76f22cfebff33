"""Time from a call to a painted view in real JupyterLab, beside treescope.

    python -m benchmarks.explorer_speed [REPEATS] [tree | diagram]

Each library has a kernel of its own, warmed up on a tiny tree, and the two take turns. treescope is
timed both plain and with pictures of its arrays. A figure is the median of the repeats.

On 10,000 leaves treescope can hold the browser for many minutes. So there it is timed once, last,
plain, and for a minute at most.

A diagram is timed from the click on its tab, or on a box, to its painting. Each repeat has a new
view, so the model is traced each time. The script fails if a diagram misses one of its targets.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from playwright.sync_api import TimeoutError as TimedOut

from tests.browser.lab import Lab, chromium, press, server

PATIENCE = 60
SETUP = """
import gc, json, resource, jax, numpy as np, treescope, jaxtutor as jt

def leaves(count):
    rng = np.random.default_rng(0)
    array = lambda: jax.device_put(rng.normal(size=(8, 8)).astype("float32"))
    return {f"layer_{i}": {f"w{j}": array() for j in range(10)} for i in range(count // 10)}

tree = leaves(10)
"""
TREES = {
    "GPT-2": 'jt.load_pretrained("openai-community/gpt2")[0]',
    "1,000 leaves": "leaves(1_000)",
    "10,000 leaves": "leaves(10_000)",
    "100,000 leaves": "leaves(100_000)",
}
CALLS = {
    "explorer": "view = jt.show(tree); view",
    "treescope": "treescope.display(tree)",
    "with pictures": "treescope.display(tree, autovisualize=True)",
}

TIME_A_CELL = """async source => {
    const notebook = jupyterapp.shell.currentWidget.content;
    const frame = () => new Promise(requestAnimationFrame);
    notebook.model.sharedModel.addCell({cell_type: "code", source, metadata: {trusted: true}});
    notebook.activeCellIndex = notebook.widgets.length - 1;
    await notebook.activeCell.ready;
    await frame();
    const output = notebook.activeCell.node, start = performance.now();
    await jupyterapp.commands.execute("notebook:run-cell");
    const isDrawn = () => output.querySelector("[role=treeitem]") || (
        output.querySelector("treescope-container")?.shadowRoot?.querySelector(".treescope_root")
    );
    while (!isDrawn()) await frame();
    await frame();
    await new Promise(done => setTimeout(done)); // which follows that frame's painting
    return (performance.now() - start) / 1000;
}"""

DEEP_MODEL = """jt.Transformer.init(
    jt.TransformerConfig(vocab=256, context=64, layers={layers}, heads=4, width=64),
    jax.random.key(0),
)"""
DIAGRAMS = {
    "GPT-2": TREES["GPT-2"],
    "12 layers": DEEP_MODEL.format(layers=12),
    "120 layers": DEEP_MODEL.format(layers=120),
}

TIME_A_CLICK = """async element => {
    const frame = () => new Promise(requestAnimationFrame);
    const explorer = element.closest(".jt-explorer");
    const drawing = () => explorer.querySelector(".jt-stage svg");
    const old = drawing();
    await frame();
    const start = performance.now();
    element.dispatchEvent(new MouseEvent("click", {bubbles: true, detail: 1}));
    while (drawing() === old) await frame();
    await frame();
    await new Promise(done => setTimeout(done));
    return (performance.now() - start) / 1000;
}"""

SCROLL = """async tree => {
    const gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 300; ) {
        tree.scrollTop += 400;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def printed(lab: Lab, code: str) -> Any:
    """Evaluates an expression in the kernel, and returns its value by way of JSON."""
    return json.loads(lab.run(f"print(json.dumps({code}))").locator("pre").inner_text())


def clear(lab: Lab) -> None:
    """Deletes every cell. JupyterLab draws only the cells in sight, so the timed one goes first."""
    lab.command("notebook:select-all")
    lab.command("notebook:delete-cell")


def timed(lab: Lab, call: str) -> float:
    """Returns the seconds from running one of CALLS to its painted output."""
    lab.run("'view' in dir() and view.close(); gc.collect();")
    clear(lab)
    start = f"source => {{ window.took = 0; ({TIME_A_CELL})(source).then(s => took = s); }}"
    lab.page.evaluate(start, CALLS[call])
    return lab.page.wait_for_function("took", polling=500, timeout=PATIENCE * 1000).json_value()


def report_sizes(lab: Lab, notebook: Path, peak_before: int) -> None:
    """Prints what the open explorer has sent, what it adds to the notebook, and its memory."""
    lab.page.wait_for_timeout(5000)  # for the check for NaN
    sent = printed(lab, "len(json.dumps(view._structure))")
    grown = printed(lab, "resource.getrusage(0).ru_maxrss") - peak_before
    lab.command("docmanager:save")
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    saved = max(len(json.dumps(cell["outputs"], indent=1)) for cell in cells)
    print(
        f"  {sent / 1e3:.0f} kB sent, {saved / 1e3:.0f} kB saved, peak memory +{grown / 1e3:.0f} MB"
    )


def report_scrolling(lab: Lab) -> None:
    """Opens every row of the explorer, scrolls through them, and prints the time of a frame."""
    view = lab.page.locator(".jt-explorer")
    lab.run("view._session.check_values()")
    press(view, "Open all")
    lab.page.wait_for_function("document.querySelector('.jt-canvas').clientHeight > 400_000")
    gaps = sorted(view.locator(".jt-tree").evaluate(SCROLL))
    rows = view.locator(".jt-canvas").evaluate("canvas => canvas.clientHeight") // 25
    print(
        f"  scrolling {rows:,} open rows: {view.locator('*').count()} elements, "
        f"{gaps[150]:.0f} ms a frame, {gaps[285]:.0f} ms at the 95th percentile"
    )


def time_diagram(lab: Lab) -> dict[str, float]:
    """Returns the seconds to paint the tree, then its diagram, and then a box that is opened."""
    tree = timed(lab, "explorer")
    lab.page.wait_for_timeout(3000)  # for the check for NaN, which would delay the kernel's reply
    view = lab.page.locator(".jt-explorer")
    diagram = view.get_by_role("tab", name="Diagram").evaluate(TIME_A_CLICK)
    lab.page.wait_for_timeout(1000)
    opening = view.locator('[data-kind="stack"] .jt-toggle').last.evaluate(TIME_A_CLICK)
    return {"tree": tree, "diagram": diagram, "opening a box": opening}


def report_diagrams(repeats: int) -> bool:
    """Prints the diagrams' median times and their targets. Returns whether all targets are met."""
    medians = {}
    with tempfile.TemporaryDirectory() as name, chromium() as browser, server(Path(name)) as url:
        lab = Lab(browser, url, Path(name))
        lab.open()
        lab.run(f"{SETUP}\ntree = {DEEP_MODEL.format(layers=4)}")
        time_diagram(lab)
        for model, code in DIAGRAMS.items():
            lab.run(f"tree = {code}")
            runs = [time_diagram(lab) for _ in range(repeats)]
            medians[model] = {
                part: statistics.median(run[part] for run in runs) for part in runs[0]
            }
            words = (f"{part} {seconds:.2f} s" for part, seconds in medians[model].items())
            print(f"{model}: {', '.join(words)}", flush=True)

    gpt2, shallow, deep = medians.values()
    targets = [
        ("GPT-2's diagram, over its tree", gpt2["diagram"] / gpt2["tree"], 3),
        ("opening a box of GPT-2, over its tree", gpt2["opening a box"] / gpt2["tree"], 1),
        ("the diagram of 120 layers, over that of 12", deep["diagram"] / shallow["diagram"], 10),
    ]
    for subject, ratio, limit in targets:
        print(f"{subject}: {ratio:.1f}× (at most {limit}×){', missed' if ratio > limit else ''}")
    return all(ratio <= limit for _, ratio, limit in targets)


def report_trees(repeats: int) -> None:
    """Times each tree with each library, and prints the medians."""
    with tempfile.TemporaryDirectory() as name, chromium() as browser, server(Path(name)) as url:
        ours, theirs = (Lab(browser, url, Path(name)) for _ in range(2))
        labs = {"explorer": ours, "treescope": theirs, "with pictures": theirs}
        notebook = ours.workspace / ours.open()
        theirs.open()
        for call, lab in labs.items():
            lab.run(SETUP)
            timed(lab, call)
        explorer = {}
        for tree, code in TREES.items():
            calls = list(CALLS) if tree in ("GPT-2", "1,000 leaves") else ["explorer"]
            for lab in {labs[call] for call in calls}:
                lab.run(f"tree = {code}")
            peak = printed(ours, "resource.getrusage(0).ru_maxrss")
            times: dict[str, list[float]] = {call: [] for call in calls}
            for _ in range(repeats):
                for call in reversed(calls):  # ours goes last, since it works on after painting
                    times[call].append(timed(labs[call], call))
                    if call != "explorer":
                        clear(theirs)
                ours.run("view._session.check_values()")
            medians = {call: statistics.median(found) for call, found in times.items()}
            explorer[tree] = medians["explorer"]
            words = (
                f"{call} {seconds:.2f} s ({seconds / medians['explorer']:.0f}×)"
                for call, seconds in medians.items()
            )
            print(f"{tree}: {', '.join(words)}", flush=True)
            if tree == "GPT-2":
                report_sizes(ours, notebook, peak)
        report_scrolling(ours)
        ours.page.close()
        theirs.run(f"tree = {TREES['10,000 leaves']}")
        try:
            over, seconds = "", timed(theirs, "treescope")
        except TimedOut:
            over, seconds = "over ", PATIENCE
        ratio = seconds / explorer["10,000 leaves"]
        print(f"10,000 leaves: treescope {over}{seconds:.1f} s ({over}{ratio:.0f}×)", flush=True)


def main() -> None:
    """Takes the figures that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repeats", nargs="?", type=int, default=3)
    parser.add_argument("only", nargs="?", choices=["tree", "diagram"])
    arguments = parser.parse_args()
    if arguments.only != "diagram":
        report_trees(arguments.repeats)
    if arguments.only != "tree" and not report_diagrams(arguments.repeats):
        sys.exit("A diagram has missed a target.")


if __name__ == "__main__":
    main()
