import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def lacking(reason):
    """Skips a test that this machine can't run. In CI, that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
