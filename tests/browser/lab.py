"""Starts `jaxtutor lab`, and drives it in Chromium."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import nbformat
from playwright.sync_api import Error, expect, sync_playwright

from tests.support import lacking

expect.set_options(timeout=60_000)  # generous, since a kernel may be compiling on a busy machine

# Keeps JupyterLab from asking outside hosts for news and extensions.
QUIET = ["--LabApp.extension_manager=readonly"]
NO_NBGRADER = '{"disabledExtensions": {"@jupyter/nbgrader": true}}'  # other tests install it
BASE_URL = "/user/ada/"  # as on JupyterHub
KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
NO_NEWS = '{"fetchNews": "false", "checkForUpdates": false}'


@contextlib.contextmanager
def chromium():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    with sync_playwright() as playwright:
        try:
            path = next(filter(None, map(shutil.which, names)), None)
            browser = playwright.chromium.launch(executable_path=path)
        except Error:
            lacking("no browser: install chromium, or run `playwright install chromium`")
        yield browser
        browser.close()


@contextlib.contextmanager
def server(folder, command=(sys.executable, "-m", "jaxtutor"), env=os.environ):
    """Yields the address that logs in. The workspace is `folder / "workspace"`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex(8)
    flags = ["--no-browser", f"--port={port}", f"--IdentityProvider.token={token}", *QUIET]
    flags += ["--ip=127.0.0.1", f"--ServerApp.base_url={BASE_URL}"]
    flags += ["--LabApp.expose_app_in_browser=True"]
    homes = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    settings = folder / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text(NO_NEWS)
    (folder / "CONFIG/labconfig").mkdir(exist_ok=True)
    (folder / "CONFIG/labconfig/page_config.json").write_text(NO_NBGRADER)
    base, log = f"http://127.0.0.1:{port}{BASE_URL}", folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "lab", "workspace", "--", *flags],
            cwd=folder,
            env={**env, **homes},
            stdout=output,
            stderr=output,
        )
    try:
        for _ in range(300):
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(OSError):
                urllib.request.urlopen(f"{base}api", timeout=5).close()
                break
            time.sleep(0.2)
        yield f"{base}?token={token}"
    finally:
        process.terminate()
        process.wait(60)


class Lab:
    """One browser tab."""

    def __init__(self, browser, address, folder, **options):
        self.address, self.workspace = address, folder / "workspace"
        self.page = browser.new_page(
            **{"viewport": {"width": 1300, "height": 1000}, **options},
            permissions=["clipboard-read", "clipboard-write"],
        )
        self.page.set_default_timeout(60_000)
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def command(self, name, **args):
        self.page.evaluate(
            "async ([n, a]) => void await jupyterapp.commands.execute(n, a)", [name, args]
        )

    def wait_for_kernel(self):
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
        self.page.wait_for_function(f"{session}?.kernel?.status == 'idle'")

    def open(self, name=None):
        """Opens a notebook, by default an empty one, in a layout of its own."""
        if name is None:
            name = f"{secrets.token_hex(4)}.ipynb"
            kernel = {"name": "python3", "display_name": "Python 3"}
            notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
            nbformat.write(notebook, self.workspace / name)
        place = f"/lab/workspaces/{secrets.token_hex(4)}/tree/{name}?"
        self.page.goto(self.address.replace("/?", place))
        self.wait_for_kernel()
        if self.page.locator("#filebrowser").is_visible():
            self.command("application:toggle-left-area")
        return name

    def run(self, source, wait=True):
        """Runs a new last cell, and returns its output area."""
        self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                const cell = {cell_type: "code", source, metadata: {trusted: true}};
                notebook.model.sharedModel.addCell(cell);
                notebook.activeCellIndex = notebook.widgets.length - 1;
            }""",
            source,
        )
        running = "jupyterapp.commands.execute('notebook:run-cell')"
        self.page.evaluate(f"async () => void {'await' * wait} {running}")
        index = self.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex")
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{index}"] .jp-OutputArea')

    def set_source(self, cell_id, source):
        """Fills in a cell, and neither runs nor saves it."""
        self.page.evaluate(
            """([id, source]) => jupyterapp.shell.currentWidget.model.sharedModel.cells
                .find(cell => cell.id == id).setSource(source)""",
            [cell_id, source],
        )

    def run_in_place(self, *cell_ids):
        for cell_id in cell_ids:
            self.page.evaluate(
                """id => {
                    const notebook = jupyterapp.shell.currentWidget.content;
                    notebook.activeCellIndex = notebook.widgets.findIndex(w => w.model.id == id);
                }""",
                cell_id,
            )
            self.command("notebook:run-cell")

    def show(self, source):
        """Runs a cell that ends in an explorer, and returns that once it is live."""
        view = self.run(source).locator(".jt-explorer")
        expect(view.locator(".jt-status")).to_have_text("live")
        return view

    def save(self):
        """Saves the open notebook, and returns what its file then holds."""
        self.command("docmanager:save")
        name = self.page.evaluate("jupyterapp.shell.currentWidget.context.path")
        return nbformat.read(self.workspace / name, as_version=4)

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f'body[data-jp-theme-name="JupyterLab {name}"]', state="attached"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    @contextlib.contextmanager
    def offline(self):
        """Cuts the page off from its server for the length of a `with` block."""
        # If JupyterLab happens to poll its server while offline, it covers the page with a dialog.
        dialog = self.page.get_by_role("dialog", name="Server Connection Error")
        self.page.add_locator_handler(dialog, lambda: press(dialog, "Close"))
        self.page.context.set_offline(True)
        try:
            self.page.wait_for_function("!navigator.onLine")
            self.page.evaluate(f"void {KERNEL}.reconnect().catch(() => {{}})")
            yield
        finally:
            self.page.context.set_offline(False)
        self.page.evaluate(f"{KERNEL}.reconnect()")  # or it would wait for a random while

    def close(self):
        self.page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")
        self.page.close()


def row(view, path):
    return view.locator(f'div[role="treeitem"][data-path="{path}"]')


def press(view, name):
    view.get_by_role("button", name=name, exact=True).click()


def tab(view, name):
    view.get_by_role("tab", name=name, exact=True).click()


def settled(view):
    """Waits until nothing on show is waiting for the kernel."""
    expect(view.locator(":is([aria-busy=true], .jt-late):visible")).to_have_count(0)


def open_to(view, path):
    """Clicks down to a row, through any run of blocks on the way."""
    steps = path.split(".")
    for count in range(1, len(steps) + 1):
        here, above = ".".join(steps[:count]), ".".join(steps[: count - 1])
        if not row(view, here).count():
            view.locator(f'[data-path^="{above} run"][aria-expanded="false"]').first.click()
        row(view, here).click()


SETUP = """
import os; os.environ["JAX_NUM_CPU_DEVICES"] = "2"
import jax, jax.numpy as jnp, numpy as np
import jaxtutor as jt
from jaxtutor import nn, effects as fx
key = jax.random.key(0)
model = jt.Transformer.init(jt.TransformerConfig(20, 8, 3, 4, 16), key)
"""
