"""Finds the running IPython without importing it. It is here so that every layer can ask."""

import sys
from typing import Any


def current_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
