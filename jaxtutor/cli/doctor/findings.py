"""Defines what the doctor reports, and writes the lines that the user pastes into a shell."""

import importlib.util
import os
import platform
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One problem, or one piece of advice.

    Attributes:
        text: What the doctor found.
        commands: The lines that repair it. They are printed unwrapped, so that they can be pasted.
        is_broken: False if this is only advice.
    """

    text: str
    commands: Sequence[str] = ()
    is_broken: bool = True


def pip(action: str, *args: str) -> str:
    """Returns a pip command for this Python. The `pip` on the PATH may belong to another one."""
    if importlib.util.find_spec("pip"):
        words = [sys.executable, "-m", "pip", action, *args]
    else:  # uv makes its environments without pip
        words = ["uv", "pip", action, "--python", sys.executable, *args]
    if _is_powershell():
        return "& " + " ".join(map(_quote_for_powershell, words))
    return shlex.join(words)


def set_variable(name: str, value: str) -> str:
    """Returns the command that sets an environment variable."""
    if _is_powershell():
        return f"$env:{name} = {_quote_for_powershell(value)}"
    return f"export {name}={shlex.quote(value)}"


def unset_variable(name: str) -> str:
    """Returns the command that removes an environment variable."""
    return f"Remove-Item Env:{name}" if _is_powershell() else f"unset {name}"


def _is_powershell() -> bool:
    return platform.system() == "Windows" and "MSYSTEM" not in os.environ  # Git Bash sets MSYSTEM


def _quote_for_powershell(text: str) -> str:
    # PowerShell also ends a string at a curly quote, so those are doubled too.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
