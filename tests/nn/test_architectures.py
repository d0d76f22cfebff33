"""The models in docs/architectures.md are short. test_docs.py trains them."""

import re

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("name", ["ViT", "EncoderDecoder"])
def test_a_model_and_the_function_that_builds_it_take_under_40_lines(name):
    page = (ROOT / "docs/architectures.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.S)
    [lines] = [block.splitlines() for block in blocks if f"class {name}(" in block]
    assert any(line.startswith("def new_") for line in lines)
    assert len(lines) < 40
    assert max(len(line) for line in lines) <= 100
