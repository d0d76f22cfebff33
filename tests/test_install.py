"""Installs the package as a user would: outside the checkout, with no Node on the PATH."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from playwright.sync_api import expect

import jaxtutor
from tests.browser.lab import Lab, chromium, server
from tests.support import ROOT, lacking

pytestmark = [pytest.mark.install, pytest.mark.browser]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def no_node(tmp_path_factory):
    """An environment whose PATH has only what pip and npm's scripts need."""
    if os.name == "nt" or not (ROOT / ".git").exists():
        lacking("this test needs a git checkout on Linux or macOS")
    probe = [sys.executable, "-m", "pip", "index", "versions", "hatchling", "--retries=0"]
    if subprocess.run(probe, capture_output=True).returncode:
        lacking("building the package needs the network")
    folder = tmp_path_factory.mktemp("bin")
    for name in ("git", "sh", "env", "uname", "basename", "dirname", "sed"):
        (folder / name).symlink_to(shutil.which(name))
    return {**os.environ, "PATH": str(folder)}


@pytest.fixture(scope="module")
def repository(tmp_path_factory, no_node):
    """A repository of the working tree as git sees it, so without the built front end."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *step, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["git", "wheel", "editable"])
def test_an_install_gives_a_working_lab(source, repository, no_node, tmp_path):
    target = [f"git+{repository.as_uri()}"]
    if source == "wheel":  # built from the sdist, which tests that too
        run(sys.executable, "-m", "build", repository, "--outdir", tmp_path, env=no_node)
        target = [*tmp_path.glob("*.whl")]
    if source == "editable":  # from a clone, since building a wheel leaves the front end built
        run("git", "clone", repository, tmp_path / "clone")
        target = ["-e", tmp_path / "clone"]

    # The dependencies are borrowed from this environment. Its .pth files, which lead back to the
    # checkout, are not read.
    home = tmp_path / "env"
    venv.create(home, with_pip=True, symlinks=True)
    run(home / "bin/python", "-m", "pip", "install", "--no-deps", *target, env=no_node)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    # Our plugin must come from the install alone.
    plugin = home / "share/jupyter/labextensions/jaxtutor/package.json"
    assert json.loads(plugin.read_text())["version"] == jaxtutor.__version__
    ours = shutil.ignore_patterns("jaxtutor*")
    shared = Path(sys.prefix, "share/jupyter")
    shutil.copytree(shared, home / "share/jupyter", ignore=ours, dirs_exist_ok=True)
    code = tmp_path / "clone" if source == "editable" else packages

    with chromium() as browser, server(tmp_path, [home / "bin/jaxtutor"], no_node) as address:
        lab = Lab(browser, address, tmp_path)
        lab.open("00-tour.ipynb")
        expect(lab.run("import jaxtutor as jt; print(jt.__file__)")).to_contain_text(str(code))
        expect(lab.page.locator("body")).to_have_attribute("data-jaxtutor-plugin", "true")
        expect(lab.show("jt.show({'answer': 42})").get_by_role("treeitem").last).to_contain_text(
            "42"
        )
        expect(lab.run("jt.hint('softmax')")).to_contain_text("hint 1 of 3")
        live = "from jaxtutor.training.display.live import TrainingWidget as it; print(it._css)"
        expect(lab.run(live)).to_contain_text(".jt-training")
        lab.close()
