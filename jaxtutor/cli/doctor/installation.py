"""Checks that the packages are installed, and that JupyterLab can show the widgets."""

import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from jaxtutor.cli.doctor.findings import Finding, pip

PACKAGE = Path(__file__).parents[2]
_WIDGET_SCRIPTS = ("explorer/static/explorer.js", "training/static/training.js")
_PACKAGE_OF_EXTENSION = {
    "jaxtutor": "jaxtutor",
    "anywidget": "anywidget",
    "@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets",
}


def version_of(package: str) -> str | None:
    """Returns the version of a package, or None if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def check_packages() -> Iterator[Finding]:
    """Yields a finding for each dependency that is missing, or has a version that does not fit."""
    declared = metadata.requires("jaxtutor") if version_of("jaxtutor") else None
    for requirement in map(Requirement, declared or []):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        name = requirement.name
        version = version_of(name)
        install = pip("install", f"{name}{requirement.specifier}")
        if version is None:
            yield Finding(f"{name} is not installed.", [install])
        elif not requirement.specifier.contains(version, prereleases=True):
            text = f"{name} is {version}, but jaxtutor needs {requirement.specifier}."
            yield Finding(text, [install])


def check_widgets() -> Iterator[Finding]:
    """Yields a finding for each widget that is not built, and each extension that can't load."""
    for script in _WIDGET_SCRIPTS:
        if not (PACKAGE / script).is_file():
            yield _reinstall("jaxtutor", f"A widget is not built: {PACKAGE / script} is missing.")
    try:
        installed, disabled = _lab_extensions()
    except Exception as error:  # a package is missing, or a settings file is damaged
        yield Finding(f"JupyterLab can't list its extensions: {error!r}")
        return
    for extension, package in _PACKAGE_OF_EXTENSION.items():
        if extension not in installed:
            yield _reinstall(package, f"JupyterLab can't find the extension {extension}.")
        for entry in disabled:  # which names a whole extension, or one part as "extension:part"
            if entry.partition(":")[0] == extension:
                enable = f"jupyter labextension enable {entry}"
                yield Finding(f"The extension {entry} is disabled.", [enable])


def _lab_extensions() -> tuple[set[str], list[str]]:
    """Asks JupyterLab's server for the extensions that are installed, and those that are off."""
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_federated_extensions, get_page_config

    folders = jupyter_path("labextensions")
    installed = {
        name
        for name, extension in get_federated_extensions(folders).items()
        if "_build" in extension["jupyterlab"]
        if Path(extension["ext_path"], extension["jupyterlab"]["_build"]["load"]).is_file()
    }
    settings_folder = Path(sys.prefix, "share", "jupyter", "lab", "settings")
    return installed, get_page_config(folders, str(settings_folder))["disabledExtensions"]


def _reinstall(package: str, problem: str) -> Finding:
    source = [package]
    if package == "jaxtutor" and (PACKAGE.parent / "hatch_build.py").exists():
        source = ["-e", str(PACKAGE.parent)]
    elif package == "jaxtutor":
        source = ["."]
        problem += " Run this in a clone of jaxtutor."
    return Finding(problem, [pip("install", "--force-reinstall", "--no-deps", *source)])
