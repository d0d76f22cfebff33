"""Takes the docs' screenshots in a real JupyterLab. Run it with `make screenshots`."""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.lab import Lab, chromium, open_to, press, row, server, settled

CELL = """import jaxtutor as jt

gpt2, tokenizer = jt.load_pretrained("openai-community/gpt2")
jt.show(gpt2, "When Mary and John went to the store, John gave a drink to", tokenizer=tokenizer)"""


def main(target):
    target.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as name,
        chromium() as browser,
        server(Path(name)) as address,
    ):
        lab = Lab(browser, address, Path(name), viewport={"width": 1290, "height": 1200})
        lab.open()
        view = lab.show(CELL)
        open_to(view, "blocks.8.attention")
        for head in (6, 10):
            press(view, f"Ablate head {head}")
            expect(view.locator("footer")).to_contain_text(f"(8, {head})")
            settled(view)
        for path in ("blocks.8.attention.qkv", "blocks.8.attention.qkv.weight"):
            row(view, path).click()
        lab.page.mouse.move(0, 0)
        for theme in ("Dark", "Light"):
            lab.theme(theme)
            view.get_by_label("Heatmap").wait_for()
            settled(view)
            lab.page.locator(".jp-Cell", has=lab.page.locator(".jt-explorer")).screenshot(
                path=target / f"explorer-{theme.lower()}.png"
            )
        lab.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
