import json
import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

ATTENTION = """
import jax, jax.numpy as jnp, jaxtutor as jt
def causal_attention(q, k, v):
    allowed = jnp.{triangle}(jnp.ones((len(q), len(q))))
    scores = jnp.where(allowed == 1, q @ k.T / q.shape[1] ** 0.5, -1e9)
    return jax.nn.softmax(scores) @ v
jt.check("causal_attention", causal_attention)
"""


def test_the_server_opens_on_the_tour(lab):
    lab.page.goto(lab.address)
    expect(lab.page.get_by_role("heading", name="00 · Tour")).to_be_visible()


def test_a_cells_error_is_explained_under_its_traceback(lab):
    lab.open()
    output = lab.run("import jax, jaxtutor as jt; jt.explain_errors(); jax.numpy.ones(2)[0] = 1")
    expect(output).to_contain_text(
        re.compile("TypeError.*What this error means.*never changes", re.S)
    )


def test_a_wrong_tree_opens_in_the_explorer_as_a_difference(lab):
    lab.open()
    view = lab.show("import jaxtutor as jt; jt.check('tree_axpy', lambda a, x, y: y)")
    expect(view).to_contain_text("differ")


def test_a_flipped_mask_is_diagnosed_and_the_right_one_passes(lab):
    lab.open("18-attention.ipynb")
    expect(lab.run(ATTENTION.format(triangle="triu"))).to_contain_text("Flipped mask")
    expect(lab.run(ATTENTION.format(triangle="tril"))).to_contain_text("✓ causal_attention")
    stored = json.loads((lab.workspace / "jaxtutor-progress.json").read_text())
    assert stored["exercises"]["causal_attention"] == {"passed": True, "attempts": 2, "hints": 0}
