import importlib.util
import json
import os
import platform
import shlex
import subprocess
import sys
from importlib import metadata

import pytest

from jaxtutor.cli import main
from jaxtutor.cli.doctor import accelerators, devices, installation
from jaxtutor.cli.doctor.devices import JaxStart
from jaxtutor.system import machine
from tests.support import ROOT

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the fake programs are shell scripts")
FIELDS = ["name", "driver_version", "compute_cap"]
MANAGER = "@jupyter-widgets/jupyterlab-manager"
START_JAX = devices.start_jax


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Computer:
    """A healthy installation with no accelerator, in a folder, for a test to damage."""

    def __init__(self, root, patch, capsys):
        self.root = root
        self.patch = patch
        self.capsys = capsys
        self.versions = {"jax": "9.1", "jaxlib": "9.1"}
        self.start = JaxStart(["cpu"])
        for name in list(os.environ):
            if name.startswith(("JAX_", "XLA_", "CUDA_", "MSYS")):
                patch.delenv(name)
        patch.setenv("PATH", str(root / "bin"))
        patch.setenv("JUPYTER_CONFIG_DIR", str(root / "config"))
        patch.setattr(accelerators, "PCI_DEVICES", root / "pci")
        patch.setattr(installation, "PACKAGE", root / "jaxtutor")
        patch.setattr(metadata, "version", self.version_of)
        patch.setattr(devices, "start_jax", lambda found: self.start)
        patch.setattr("jupyter_core.paths.jupyter_path", lambda name: [str(root / name)])
        self.runs("Linux", "x86_64")
        write(root / "jaxtutor/explorer/static/explorer.js", "built")
        write(root / "jaxtutor/training/static/training.js", "built")
        for name in ("jaxtutor", "anywidget", MANAGER):
            manifest = {"name": name, "version": "1", "jupyterlab": {"_build": {"load": "a.js"}}}
            write(root / "labextensions" / name / "package.json", json.dumps(manifest))
            write(root / "labextensions" / name / "a.js", "built")

    def version_of(self, name):
        if name in self.versions and self.versions[name] is None:
            raise metadata.PackageNotFoundError(name)
        return self.versions.get(name) or metadata.distribution(name).version

    def runs(self, system, processor):
        self.patch.setattr(platform, "system", lambda: system)
        self.patch.setattr(platform, "machine", lambda: processor)

    def program(self, name, script=""):
        write(self.root / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)

    def cards(self, *rows):
        """Imitates nvidia-smi. A row is a card's name, its driver and its compute capability."""
        columns = zip(*(row.split(", ") for row in rows), strict=True)
        cases = [
            f"*={field}) printf '%s\\n' {shlex.join(values)};;"
            for field, values in zip(FIELDS, columns, strict=False)
        ]
        self.program("nvidia-smi", f'case "$1" in {" ".join(cases)} *) exit 2;; esac')

    def pci(self, slot, vendor, device, kind):
        for name, value in {"vendor": vendor, "device": device, "class": kind}.items():
            write(self.root / "pci" / f"0000:00:{slot}" / name, f"{value}\n")

    def jax(self, source):
        write(self.root / "site/jax.py", source)
        self.patch.setenv("PYTHONPATH", str(self.root / "site"))
        self.patch.setattr(devices, "start_jax", START_JAX)

    def disable(self, entries):
        content = json.dumps({"disabledExtensions": entries})
        write(self.root / "config/labconfig/page_config.json", content)

    def report(self, status, has_pip=True):
        """Returns the report on one line. Its lines as printed are kept in `self.lines`."""
        with self.patch.context() as patch:
            find_spec = importlib.util.find_spec
            patch.setattr(
                "importlib.util.find_spec",
                lambda name, *args: has_pip if name == "pip" else find_spec(name, *args),
            )
            assert main(["doctor"]) == status
        self.lines = [line.strip() for line in self.capsys.readouterr().out.splitlines()]
        return " ".join(self.lines)


@pytest.fixture
def computer(tmp_path, monkeypatch, capsys):
    return Computer(tmp_path, monkeypatch, capsys)


def pip(*words):
    return shlex.join([sys.executable, "-m", "pip", *words])


def test_the_real_installation_is_healthy_and_the_doctor_imports_little():
    code = """
import sys, jaxtutor.cli
status = jaxtutor.cli.main(["doctor"])
assert not {"jax", "jupyterlab", "numpy"} & set(sys.modules)
sys.exit(status)
"""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    run = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "3 x cpu" in run.stdout and f"jaxlib {metadata.version('jaxlib')}" in run.stdout


def test_it_reports_when_the_main_packages_cannot_be_imported(tmp_path):
    for name in ("numpy", "filelock", "jax", "jupyter_core"):
        write(tmp_path / "broken" / f"{name}.py", f"raise ImportError('no {name}')")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "broken"), str(ROOT)])}
    command = [sys.executable, "-m", "jaxtutor", "doctor"]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "")
    assert "ImportError: no jax" in run.stdout and "no jupyter_core" in run.stdout


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("raise ImportError('no AVX\\nhere')", "can't start. ImportError: no AVX here"),
        ("def jit(f): raise RuntimeError('no backend')", "can't start. RuntimeError: no backend"),
        ("import os\ndef jit(f): os.kill(os.getpid(), 9)", "can't start. It crashed (Killed"),
        ("import os; os._exit(3)", "It crashed (exit status 3)"),
    ],
)
def test_a_jax_that_fails_is_reported_with_its_reason(computer, source, expected):
    computer.jax(source)
    assert expected in computer.report(1)


def test_a_jax_that_hangs_is_given_up_on(computer, monkeypatch):
    computer.jax("import time; time.sleep(60)")
    monkeypatch.setattr(devices, "TIMEOUT_SECONDS", 0.2)
    assert "no answer in 0.2 s" in computer.report(1)


def test_without_a_tpu_jax_is_told_not_to_ask_for_cloud_metadata(computer, monkeypatch):
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    computer.jax("import os; raise ImportError('skip=' + os.environ['TPU_SKIP_MDS_QUERY'])")
    assert "skip=1" in computer.report(1)


def test_a_backend_that_fails_has_a_way_round(computer, monkeypatch):
    computer.start = JaxStart(error="No.")
    computer.versions["libtpu"] = "1"
    assert "export JAX_PLATFORMS=cpu" in computer.report(1)
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    assert "unset JAX_PLATFORMS" in computer.report(1)


def test_a_tpu_that_another_process_holds(computer, monkeypatch):
    computer.start = JaxStart(error="ABORTED: The TPU is already in use by process with pid 7.")
    monkeypatch.setenv("JAX_PLATFORMS", "tpu,cpu")
    assert "End the other one" in " ".join(computer.report(1).split())
    assert "export JAX_PLATFORMS=cpu" in computer.lines


def test_versions_that_do_not_match(computer):
    computer.versions |= {"jax-cuda13-plugin": "9.0", "jax-cuda13-pjrt": "9.1.post1"}
    computer.report(1)
    assert pip("install", "jax-cuda13-plugin==9.1") in computer.lines
    assert not any("pjrt==" in line for line in computer.lines)


def test_a_package_that_is_too_old_or_too_new(computer):
    computer.versions |= {"jupyterlab": "3.6.8", "tokenizers": "1.0.0"}
    report = computer.report(1)
    assert "jupyterlab is 3.6.8, but jaxtutor needs >=4." in report
    assert "tokenizers is 1.0.0, but" in report


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        (["T4, 580.65.06, 7.5"], "'jax[cuda13]'"),
        (["H100, 575.57, 9.0"], "'jax[cuda12]'"),
        (["V100, 580.65, 7.0"], "'jax[cuda12]'"),
        (["RTX 5090, 590.1, 12.0"], "'jax[cuda13]'"),
        (["RTX 5090, 580.1, 12.0", "GTX 1080, 580.1, 6.1"], "'jax[cuda12]'"),
        (["GRID, 580.1, [N/A]"], "'jax[cuda12]'"),
        (["A100, 520.61, 8.0"], "needs version 525"),
        (["GTX 750, 580.1, 5.0"], "too old"),
        (["No devices were found"], "nvidia-smi lists no card"),
    ],
)
def test_the_driver_and_the_oldest_card_choose_the_cuda(computer, cards, expected):
    computer.cards(*cards)
    report = computer.report(0)
    assert expected in report and report.count("jax[") == expected.count("jax[")


def test_a_driver_too_old_to_know_compute_capabilities(computer):
    computer.cards("P4, 470.8")
    assert "P4 (driver 470.8). Update the driver." in computer.report(0)


def test_a_card_in_use_needs_no_advice(computer):
    computer.cards("T4, 580.1, 7.5")
    computer.start = JaxStart(["Tesla T4"])
    report = computer.report(0)
    assert "1 x Tesla T4" in report and "not using" not in report


def test_cuda_13_on_an_old_card_is_swapped_for_cuda_12(computer):
    computer.cards("V100, 580.1, 7.0")
    computer.versions["jax-cuda13-plugin"] = "9.1"
    swap = f"{pip('uninstall', 'jax-cuda13-plugin')} {pip('install', '--upgrade', 'jax[cuda12]')}"
    assert swap in computer.report(1)


@pytest.mark.parametrize(
    ("name", "value", "hides"),
    [
        ("JAX_PLATFORMS", "cpu", True),
        *(("CUDA_VISIBLE_DEVICES", value, True) for value in ("", "-1", "1")),
        *(("CUDA_VISIBLE_DEVICES", value, False) for value in ("0", "0,7", "GPU-8932f937")),
    ],
)
def test_a_hidden_card_is_told_from_a_failing_plugin(computer, monkeypatch, name, value, hides):
    computer.cards("T4, 580.1, 7.5")
    computer.versions["jax-cuda12-plugin"] = "9.1"
    computer.start = JaxStart(["cpu"], "No cuDNN.")
    monkeypatch.setenv(name, value)
    report = computer.report(0 if hides else 1)
    assert (f"unset {name}" in report) == hides
    assert ("No cuDNN." in report) == ("jax[cuda12]" in report) == (not hides)


def test_a_tpu_is_told_from_googles_other_devices(computer):
    computer.pci("03.0", "0x1ae0", "0x0042", "0x020000")
    assert "Accelerators  none" in computer.report(0)
    for slot in ("04.0", "04.1", "05.0"):
        computer.pci(slot, "0x1ae0", "0x0063", "0xff0000")
    assert "2 x Google TPU" in computer.report(0)
    assert pip("install", "--upgrade", "jax[tpu]") in computer.lines


@pytest.mark.parametrize(
    ("vendor", "expected"), [("0x1002", "jax[rocm7-local]"), ("0x10de", "Install NVIDIA's driver")]
)
def test_a_gpu_that_only_the_bus_knows(computer, vendor, expected):
    computer.pci("01.0", vendor, "0x744c", "0x030000")
    assert expected in computer.report(0)


def test_windows_and_macs_get_no_install_line(computer):
    computer.runs("Darwin", "arm64")
    assert "Apple GPU. JAX does not support it" in computer.report(0)
    computer.runs("Windows", "AMD64")
    computer.cards("RTX 4090, 581.1, 8.9")
    report = computer.report(0)
    assert "WSL2" in report and "jax[" not in report


def test_an_environment_without_pip(computer):
    computer.versions["optax"] = None
    install = f"uv pip install --python {shlex.quote(sys.executable)} 'optax>="
    assert f"optax is not installed. {install}" in computer.report(1, has_pip=False)


@pytest.mark.parametrize(
    ("lost", "expected", "source"),
    [
        ("jaxtutor/explorer/static/explorer.js", "not built", "."),
        ("labextensions/jaxtutor/a.js", "can't find the extension jaxtutor", "."),
        ("labextensions/anywidget/package.json", "find the extension anywidget", "anywidget"),
        (f"labextensions/{MANAGER}/package.json", f"extension {MANAGER}", "jupyterlab_widgets"),
    ],
)
def test_a_missing_part_of_the_front_end(computer, lost, expected, source):
    (computer.root / lost).unlink()
    assert expected in computer.report(1)
    assert pip("install", "--force-reinstall", "--no-deps", source) in computer.lines


def test_a_disabled_extension_or_part_of_one_is_reported(computer):
    computer.disable({"anywidget": True, "jaxtutor-other": True})
    assert computer.report(1).count("is disabled") == 1
    assert "jupyter labextension enable anywidget" in computer.lines
    computer.disable({"anywidget": False})
    computer.report(0)
    computer.disable({"jaxtutor:insert-cell": True})
    assert "jaxtutor:insert-cell is disabled" in computer.report(1)


def test_the_settings_survive_a_shell_and_a_notebook(computer, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", '/Jo\'s "$HOME" `x` \\n')
    settings = machine.missing_settings()
    computer.report(0)
    script = [line for line in computer.lines if line.startswith("export ")]
    script += [f'printf "%s\\n" "${name}"' for name in settings]
    printed = subprocess.check_output(["/bin/sh", "-c", "\n".join(script)], text=True)
    assert printed.splitlines() == list(settings.values())

    monkeypatch.setattr(os, "environ", dict(os.environ))
    exec("\n".join(line for line in computer.lines if line.startswith(("import os", "os."))), {})
    assert settings.items() <= os.environ.items()
    assert "Advice" not in computer.report(0)


def test_lines_for_powershell(computer, monkeypatch):
    computer.runs("Windows", "AMD64")
    computer.versions["optax"] = None
    monkeypatch.setenv("XDG_CACHE_HOME", "/Jo's $x’")
    monkeypatch.setattr(sys, "executable", r"C:\My Env\python.exe")
    computer.report(1)
    assert "$env:JAX_COMPILATION_CACHE_DIR = '/Jo''s $x’’/jaxtutor/jax'" in computer.lines
    assert r"& 'C:\My Env\python.exe' '-m' 'pip' 'install' 'optax>=0.2.6'" in computer.lines
