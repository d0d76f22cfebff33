"""Takes the docs' screenshots in a real JupyterLab. Run it with `make screenshots`."""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.lab import Lab, chromium, row, server

CELL = """import jaxtutor as jt

model, tokenizer = jt.load_pretrained("openai-community/gpt2")
view = jt.show(model)
view"""


def main(target):
    target.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as name,
        chromium() as browser,
        server(Path(name)) as address,
    ):
        lab = Lab(browser, address, Path(name), viewport={"width": 1290, "height": 1100})
        lab.open()
        view = lab.show(CELL)
        for path in ("blocks.1", "blocks.1.attention", "blocks.1.attention.qkv"):
            row(view, path).click()
        for head in (1, 5):
            view.get_by_role("button", name=f"Ablate head {head}", exact=True).click()
            expect(view.locator("footer")).to_contain_text(f"(1, {head})")
        row(view, "blocks.1.attention.qkv.weight").click()
        view.locator(".jt-picture canvas").first.wait_for()
        lab.page.mouse.move(0, 0)
        for theme in ("Dark", "Light"):
            lab.theme(theme)
            view.locator(".jt-picture canvas").first.wait_for()
            lab.page.locator(".jp-Cell", has=lab.page.locator(".jt-explorer")).screenshot(
                path=target / f"explorer-{theme.lower()}.png"
            )
        lab.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
