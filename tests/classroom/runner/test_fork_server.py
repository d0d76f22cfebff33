"""Tests the list of modules that the fork server imports. The server ignores a wrong name."""

import importlib.util

import pytest

from jaxtutor.classroom.runner import fork_server


@pytest.mark.parametrize("module", fork_server.PRELOADED_MODULES)
def test_every_preloaded_module_exists(module):
    assert importlib.util.find_spec(module) is not None
