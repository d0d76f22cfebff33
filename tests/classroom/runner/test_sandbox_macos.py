"""Tests the text of the sandbox's profile for macOS. This runs on any system."""

from pathlib import Path

from jaxtutor.classroom.runner import sandbox_macos
from jaxtutor.classroom.runner.sandbox_paths import SandboxPaths


def test_the_profile_for_macos_quotes_its_paths_and_closes_only_what_it_must():
    python, lessons = Path("/c/.venv/lib"), Path("/c/.venv/lib/jaxtutor/lessons")
    paths = SandboxPaths(Path('/tmp/a"b'), [python], Path("/tmp/cache"), [Path("/c"), lessons])
    rules = sandbox_macos.profile(paths).splitlines()
    assert rules[1] == "(deny default)" and '(subpath "/tmp/a\\"b")' in rules[-1]
    assert f'(deny file-read-data (subpath "{lessons}"))' in rules
