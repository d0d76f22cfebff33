"""Takes the docs' screenshots in a real JupyterLab. Run it with `make screenshots`."""

import re
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.lab import Lab, chromium, open_to, press, row, server, settled, tab

EXPLORER = """import jaxtutor as jt

gpt2, tokenizer = jt.load_pretrained("openai-community/gpt2")
jt.show(gpt2, "When Mary and John went to the store, John gave a drink to", tokenizer=tokenizer)"""

SECOND_PROMPT = "When Mary and John went to the store, Mary gave a drink to"

TRAINING = """import jax
import jaxtutor as jt

data = jt.TextData.builtin()
config = jt.TransformerConfig(data.vocab_size, context=64, layers=4, heads=4, width=64)
run = jt.train(jt.Transformer.init(config, jax.random.key(0)), data, steps=2000)"""


def take_in_both_themes(lab, view, target, name):
    lab.page.mouse.move(0, 0)
    for theme in ("Dark", "Light"):
        lab.theme(theme)
        settled(view)
        cell = lab.page.locator(".jp-Cell", has=lab.page.locator(".jt-explorer"))
        cell.screenshot(path=target / f"{name}-{theme.lower()}.png")


def explorer(lab, target):
    view = lab.show(EXPLORER)
    open_to(view, "blocks.8.attention")
    for head in (6, 10):
        press(view, f"Ablate head {head}")
        expect(view.locator("footer")).to_contain_text(f"(8, {head})")
        settled(view)
    for path in ("blocks.8.attention.qkv", "blocks.8.attention.qkv.weight"):
        row(view, path).click()
    view.get_by_label("Heatmap").wait_for()
    take_in_both_themes(lab, view, target, "explorer")


def diagram(lab, target):
    view = lab.show(EXPLORER)
    tab(view, "Run")
    tab(view, "Patching")
    view.get_by_label("Second prompt").fill(SECOND_PROMPT)
    view.get_by_label("Second prompt").press("Enter")
    expect(view.get_by_role("grid").locator(".jt-cell")).to_have_count(144, timeout=600_000)
    tab(view, "Diagram")
    view.locator('.jt-node[data-path="blocks.0"] .jt-toggle').click()
    view.locator('.jt-member[data-path="blocks.8"]').click()
    view.locator('.jt-node[data-path="blocks.8.attention"] .jt-toggle').click()
    colours = view.get_by_label("Colour by")
    colours.select_option(index=colours.locator("option").count() - 1)
    view.locator('[data-path="blocks.8.attention.heads"] [data-head="6"]').dispatch_event("click")
    settled(view)
    press(view, "Fit")
    take_in_both_themes(lab, view, target, "diagram")


def training(lab, target):
    view = lab.run(TRAINING, wait=False).locator(".jt-training")
    expect(view).to_contain_text(re.compile(r"step 1,[2-9]\d\d of"), timeout=600_000)
    for theme in ("Dark", "Light"):
        lab.theme(theme)
        lab.page.locator(".jp-Cell", has=lab.page.locator(".jt-training")).screenshot(
            path=target / f"training-{theme.lower()}.png"
        )
    lab.command("notebook:interrupt-kernel")


ANSWERS = {
    "set_row": "def set_row(x, i, row):\n    return x.at[i].set(row)",
    "softmax": "def softmax(x):\n    return jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)",
}


def panel(lab, target):
    lab.page.set_viewport_size({"width": 1200, "height": 800})
    lab.open("01-arrays.ipynb")
    lab.run_in_place("cell-1")
    for name, source in ANSWERS.items():
        lab.set_source(f"{name}-answer", source)
        lab.run_in_place(f"{name}-answer", f"{name}-check")
    lab.command("jaxtutor:grade")
    side = lab.page.get_by_role("region", name="JAX Course")
    expect(side.get_by_role("status")).to_contain_text("points", timeout=300_000)
    side.get_by_role("region", name="Grade").screenshot(path=target / "panel-grade.png")
    press(side, "Close")
    press(side, "Hints for softmax")
    side.get_by_role("button", name="Next hint").wait_for()
    for theme in ("Dark", "Light"):
        lab.theme(theme)
        side.get_by_role("button", name="Continue").click()
        lab.page.mouse.move(0, 0)
        lab.page.wait_for_timeout(1000)  # for the notebook to finish scrolling
        lab.page.screenshot(path=target / f"panel-{theme.lower()}.png")


# The last one changes the size of the window.
SCENES = {"explorer": explorer, "diagram": diagram, "training": training, "panel": panel}


def main(target, names):
    target.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium() as browser,
        server(Path(folder)) as address,
    ):
        lab = Lab(browser, address, Path(folder), viewport={"width": 1290, "height": 1400})
        for name in names or SCENES:
            lab.open()
            SCENES[name](lab, target)
        lab.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
