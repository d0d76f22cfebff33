"""Finds the IPython shell that is running, without importing IPython."""

import sys
from typing import Any


def current_shell() -> Any:
    """Returns the shell of the running notebook or IPython console, or None in plain Python."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
