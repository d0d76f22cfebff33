"""`jaxtutor doctor`: what is installed, what is broken, and the lines that would mend it.

This must run when little else does, so it imports neither JAX nor JupyterLab.
"""

import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxtutor import __version__
from jaxtutor.cli.doctor import accelerators
from jaxtutor.cli.doctor.accelerators import Accelerator, release
from jaxtutor.system import compile_cache, machine

PACKAGE = Path(__file__).parents[2]
TIMEOUT = 60  # seconds, since a TPU or a cold network disk is slow to start
LIBRARIES = ["jax", "jaxlib", "optax", "orbax-checkpoint", "tokenizers"]
JUPYTER = ["jupyterlab", "ipywidgets", "anywidget"]
PLUGINS = {
    "cuda13": ["jax-cuda13-plugin", "jax-cuda13-pjrt"],
    "cuda12": ["jax-cuda12-plugin", "jax-cuda12-pjrt"],
    "rocm7-local": ["jax-rocm7-plugin", "jax-rocm7-pjrt"],
    "tpu": ["libtpu"],
}
# Each lab extension, and the package that installs it.
EXTENSIONS = {
    "jaxtutor": "jaxtutor",
    "anywidget": "anywidget",
    "@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets",
}
VARIABLES = ("JAX_", "XLA_", "CUDA_VISIBLE_DEVICES")  # how the names that steer JAX begin
# A backend can list its devices and still be unable to compile, so this also adds two numbers.
PROBE = """
import jax
print("@imported", flush=True)
assert jax.jit(lambda x: x + 1)(1) == 2
for device in jax.devices():
    print("@device", device.device_kind)
"""


@dataclass(frozen=True)
class Finding:
    text: str
    lines: Sequence[str] = ()  # to be pasted, so they are never wrapped
    is_broken: bool = True


@dataclass(frozen=True)
class Start:
    """How far JAX got in another process."""

    devices: Sequence[str] = ()
    imported: bool = False
    failure: str = ""
    complaint: str = ""  # JAX may complain of a plugin, and then carry on with the CPU


# Lines for the user's shell


def _is_powershell() -> bool:
    return platform.system() == "Windows" and "MSYSTEM" not in os.environ  # Git Bash sets it


def _powershell_text(text: str) -> str:
    # PowerShell ends a string at a curly quote too.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def _command(*words: str) -> str:
    if not _is_powershell():
        return shlex.join(words)
    line = " ".join(it if re.fullmatch(r"[\w-]+", it) else _powershell_text(it) for it in words)
    return f"& {line}" if line.startswith("'") else line


def _export(name: str, value: str) -> str:
    if _is_powershell():
        return f"$env:{name} = {_powershell_text(value)}"
    return f"export {name}={shlex.quote(value)}"


def _unset(name: str) -> str:
    return f"Remove-Item Env:{name}" if _is_powershell() else f"unset {name}"


def _pip(action: str, *args: str) -> list[str]:
    """Names this interpreter, since the `pip` on the PATH may belong to another."""
    python = sys.executable
    pip = _command(python, "-m", "pip", action, *args)
    if importlib.util.find_spec("pip"):
        return [pip]
    if shutil.which("uv"):
        return [_command("uv", "pip", action, "--python", python, *args)]
    return [_command(python, "-m", "ensurepip"), pip]


def _reinstall(text: str, package: str) -> Finding:
    source = [package]
    if package == "jaxtutor" and (PACKAGE.parent / "hatch_build.py").exists():
        source = ["-e", str(PACKAGE.parent)]
    elif package == "jaxtutor":
        text, source = f"{text} Run this in a clone of jaxtutor.", ["."]
    return Finding(text, _pip("install", "--force-reinstall", "--no-deps", *source))


# Packages


def _version(package: str) -> str:
    try:
        return metadata.version(package) or ""
    except metadata.PackageNotFoundError:
        return ""


def _installed(packages: Sequence[str]) -> list[str]:
    return [package for package in packages if _version(package)]


def _oldest_versions() -> dict[str, str]:
    required = (metadata.requires("jaxtutor") if _version("jaxtutor") else None) or []
    return dict(re.findall(r"^([\w.-]+)>=([\d.]+)$", "\n".join(required), re.MULTILINE))


def _check_packages() -> Iterator[Finding]:
    oldest = dict.fromkeys(LIBRARIES + JUPYTER, "") | _oldest_versions()
    if missing := [name for name in oldest if not _version(name)]:
        yield Finding(f"Not installed: {', '.join(missing)}.", _pip("install", *missing))
    for name in _installed(list(oldest)):
        if release(_version(name)) < release(oldest[name]):
            text = f"{name} is {_version(name)}, but jaxtutor needs {oldest[name]} or newer."
            yield Finding(text, _pip("install", "--upgrade", name))


def _check_cuda_versions() -> Iterator[Finding]:
    """JAX ignores the kernels of a CUDA plugin whose version is not jaxlib's."""
    jaxlib = _version("jaxlib")
    plugins = _installed(PLUGINS["cuda13"] + PLUGINS["cuda12"])
    if jaxlib and (odd := [it for it in plugins if release(_version(it)) != release(jaxlib)]):
        text = f"jaxlib {jaxlib} does not match {_versions(odd)}."
        yield Finding(text, _pip("install", *(f"{name}=={jaxlib}" for name in odd)))


# JAX and its devices


def _start_jax(found: Sequence[Accelerator]) -> Start:
    """Starts JAX in a child process, because a bad driver can crash it or hang it."""
    # Leave the GPU's memory to any notebook that is running, and leave the cache alone.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    settings["JAX_TRACEBACK_FILTERING"] = "off"  # or a note on filtering would follow each error
    if not any(it.extra == "tpu" for it in found):
        settings["TPU_SKIP_MDS_QUERY"] = "1"  # or libtpu would ask Google Cloud's metadata server
    command, env = [sys.executable, "-P", "-c", PROBE], os.environ | settings
    try:
        child = subprocess.run(
            command, env=env, capture_output=True, errors="replace", timeout=TIMEOUT
        )
    except subprocess.TimeoutExpired as error:
        imported = "@imported" in str(error.stdout)
        return Start(imported=imported, failure=f"It gave no answer in {TIMEOUT} s.")
    imported, complaint = "@imported" in child.stdout, _last_error(child.stderr)
    if child.returncode:
        return Start(imported=imported, failure=_failure(child.returncode, complaint))
    return Start(re.findall("@device (.*)", child.stdout), imported, complaint=complaint)


def _last_error(log: str) -> str:
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*(?:\n(?!\w+:).+)*", log, re.MULTILINE)
    return textwrap.shorten((errors or log.strip().splitlines() or [""])[-1], 400)


def _failure(status: int, complaint: str) -> str:
    if status == 1 and complaint:  # an exception, which speaks for itself
        return complaint
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"It crashed ({cause}). {complaint}".strip()


def _check_start(start: Start) -> Iterator[Finding]:
    jax, jaxlib = _version("jax"), _version("jaxlib")
    if not (start.failure and jax and jaxlib):  # a missing package is reported already
        return
    chosen = os.environ.get("JAX_PLATFORMS", "")
    if start.imported and chosen not in ("", "cpu"):
        text = f"JAX can't start with JAX_PLATFORMS={chosen}. {start.failure}"
        yield Finding(text, [_unset("JAX_PLATFORMS")])
    elif start.imported and _plugins() and not chosen:
        text = f"JAX can't start. {start.failure}\nUntil that is mended, you can use the CPU."
        yield Finding(text, [_export("JAX_PLATFORMS", "cpu")])
    elif not start.imported and release(jax) != release(jaxlib):
        text = f"jax {jax} can't be imported with jaxlib {jaxlib}. {start.failure}"
        yield Finding(text, _pip("install", "--upgrade", "jax", "jaxlib"))
    else:
        text = f"JAX can't {'start' if start.imported else 'be imported'}. {start.failure}"
        text += "\nIf no JAX_ or XLA_ variable is at fault, install it again."
        yield Finding(text, _pip("install", "--force-reinstall", f"jax=={jax}"))


def _plugins() -> list[str]:
    return _installed([name for names in PLUGINS.values() for name in names])


def _hiding(accelerator: Accelerator) -> Iterator[str]:
    """The environment variables that keep JAX from using it."""
    if os.environ.get("JAX_PLATFORMS", "").split(",")[0] == "cpu":
        yield "JAX_PLATFORMS"
    # CUDA reads the list up to its first bad entry, so the first decides whether any card is seen.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    is_card = first.startswith(("GPU-", "MIG-")) or first in map(str, range(accelerator.count))
    if accelerator.extra in accelerators.CUDA and not is_card:
        yield "CUDA_VISIBLE_DEVICES"


def _check_unused(accelerator: Accelerator, start: Start) -> Finding:
    extra = accelerator.extra
    text = f"JAX is not using the {accelerator.name}. {accelerator.note}".strip()
    if not extra:
        return Finding(text, is_broken=False)
    hiding = list(_hiding(accelerator))
    text += "".join(f" {name}={os.environ[name]!r} hides it." for name in hiding)
    unset = [_unset(name) for name in hiding]
    install = _pip("install", "--upgrade", f"jax[{extra}]")
    if extra == "cuda12" and (too_new := _installed(PLUGINS["cuda13"])):
        text += " The card or its driver is too old for CUDA 13, so change to CUDA 12."
        return Finding(text, [*unset, *_pip("uninstall", *too_new), install[-1]])
    if extra == "cuda13" and _installed(PLUGINS["cuda12"]):  # it suits these cards as well
        extra, install = "cuda12", _pip("install", "--upgrade", "jax[cuda12]")
    if not _installed(PLUGINS[extra]):
        return Finding(text, unset + install, is_broken=False)
    if hiding or start.failure:  # a failure is reported already
        return Finding(text, unset, is_broken=False)
    text += f" Its plugin is installed, but did not start. {start.complaint}"
    if extra in accelerators.CUDA and os.environ.get("LD_LIBRARY_PATH"):
        text += "\nLD_LIBRARY_PATH may be putting other CUDA libraries first."
    return Finding(text, install)


# The front end


def _bundles() -> dict[Path, list[str]]:
    """The built scripts in each static folder. The explorer's is expected even if it is absent."""
    folders = sorted({PACKAGE / "explorer" / "static", *PACKAGE.glob("*/static")})
    return {it: sorted(js.name for js in it.rglob("*.js") if js.stat().st_size) for it in folders}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _is_on_jupyters_path(extension: str) -> bool:
    from jupyter_core.paths import jupyter_path

    for folder in (Path(root, extension) for root in jupyter_path("labextensions")):
        if manifest := _read_json(folder / "package.json"):  # the first one hides any others
            script = manifest.get("jupyterlab", {}).get("_build", {}).get("load", "")
            return (folder / script).is_file()
    return False


def _page_configs() -> Iterator[Path]:
    """The files that can disable an extension. A later one overrides an earlier one."""
    from jupyter_core.paths import jupyter_config_path

    app = os.environ.get("JUPYTERLAB_DIR") or Path(sys.prefix, "share", "jupyter", "lab")
    yield Path(app, "settings", "page_config.json")
    for root in reversed(jupyter_config_path()):
        yield from sorted(Path(root, "labconfig", "page_config.d").glob("*.json"))
        yield Path(root, "labconfig", "page_config.json")


def _disabled_by(extension: str) -> Path | None:
    switches: dict[str, Path | None] = {}
    for path in _page_configs():
        entries = _read_json(path).get("disabledExtensions") or {}
        entries = entries if isinstance(entries, dict) else dict.fromkeys(entries, True)
        switches |= {name: path if is_off else None for name, is_off in entries.items()}
    # An entry names a whole extension, or one part of it as "extension:part".
    paths = (path for name, path in switches.items() if name.split(":")[0] == extension)
    return next(filter(None, paths), None)


def _state(extension: str) -> str:
    if not _is_on_jupyters_path(extension):
        return "missing"
    return "disabled" if _disabled_by(extension) else "ok"


def _extension_states() -> dict[str, str]:
    has_jupyter = importlib.util.find_spec("jupyter_core")
    return {name: _state(name) for name in EXTENSIONS} if has_jupyter else {}


def _check_front_end(extensions: dict[str, str]) -> Iterator[Finding]:
    for folder, scripts in _bundles().items():
        if not scripts:
            yield _reinstall(f"The widget is not built: {folder} has no script.", "jaxtutor")
    for name, state in extensions.items():
        if state == "missing":
            yield _reinstall(f"JupyterLab can't find the extension {name}.", EXTENSIONS[name])
        elif state == "disabled":
            text = f"The extension {name} is disabled. Take it out of disabledExtensions in:"
            yield Finding(text, [str(_disabled_by(name))])


# The report


def _check_settings() -> Iterator[Finding]:
    if removed := compile_cache.mend():
        text = f"Removed the damaged entries of JAX's compilation cache: {removed} in all."
        yield Finding(text, [], is_broken=False)
    if not (settings := machine.missing_settings()):
        return
    text = (
        "`jaxtutor lab` and `jaxtutor train` give JAX one CPU device a core, and a compilation "
        "cache that lasts between runs. To start any other way, first run these in "
        f"{'PowerShell' if _is_powershell() else 'your shell'}, or add them to its profile."
    )
    yield Finding(text, [_export(*it) for it in settings.items()], is_broken=False)
    cell = ["import os", *(f"os.environ[{name!r}] = {it!r}" for name, it in settings.items())]
    text = "Or put these in a notebook's first cell, before JAX is imported."
    yield Finding(text, cell, is_broken=False)


def _versions(packages: Sequence[str]) -> str:
    return ", ".join(f"{name} {_version(name) or 'missing'}" for name in packages)


def _facts(start: Start, found: Sequence[Accelerator], states: dict[str, str]) -> dict[str, str]:
    devices = Counter(start.devices).items()
    variables = sorted(name for name in os.environ if name.startswith(VARIABLES))
    return {
        "jaxtutor": f"{__version__} in {PACKAGE}",
        "Python": f"{platform.python_version()} at {sys.executable}",
        "Platform": f"{platform.platform()}, {machine.cores()} cores",
        "Libraries": _versions(LIBRARIES),
        "Plugins": _versions(_plugins()),
        "Jupyter": _versions(JUPYTER),
        "Widgets": ", ".join(", ".join(it) or "not built" for it in _bundles().values()),
        "Extensions": ", ".join(f"{name} {state}" for name, state in states.items()),
        "Accelerators": ", ".join(f"{it.count} x {it.name}" for it in found) or "none found",
        "JAX devices": ", ".join(f"{count} x {kind}" for kind, count in devices) or "none",
        "Variables": " ".join(f"{name}={os.environ[name]!r}" for name in variables),
    }


def _print_findings(title: str, findings: Sequence[Finding]) -> None:
    if findings:
        print(f"\n{title}")
    for finding in findings:
        for number, paragraph in enumerate(finding.text.splitlines()):
            print(_wrapped(paragraph, "  " if number else "- "))
        for line in finding.lines:
            print(f"      {line}")


def _wrapped(text: str, start: str) -> str:
    wrapper = textwrap.TextWrapper(100, start, " " * len(start))
    wrapper.break_long_words = wrapper.break_on_hyphens = False  # keeps paths and names whole
    return wrapper.fill(text)


def main() -> int:
    """Prints the report. Returns 1 if something is broken, and 0 if there is only advice."""
    found, extensions = accelerators.find(), _extension_states()
    start = _start_jax(found)
    for label, fact in _facts(start, found, extensions).items():
        if fact:
            print(_wrapped(fact, f"{label:14}"))
    findings = [*_check_packages(), *_check_cuda_versions(), *_check_start(start)]
    if set(start.devices) <= {"cpu"}:
        findings += [_check_unused(accelerator, start) for accelerator in found]
    findings += [*_check_front_end(extensions), *_check_settings()]
    broken = [finding for finding in findings if finding.is_broken]
    _print_findings("Broken", broken)
    _print_findings("Advice", [finding for finding in findings if not finding.is_broken])
    print("\nMend what is broken, then run this again." if broken else "\nNothing is broken.")
    return int(bool(broken))
