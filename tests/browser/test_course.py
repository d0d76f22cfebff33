import json
import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import open_to, press, settled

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


def explorer_before(lab, lesson, exercise):
    """Runs a lesson's code as far as the last explorer above an exercise, and returns that."""
    cells = nbformat.read(lab.workspace / f"{lesson}.ipynb", 4).cells
    end = [cell.id for cell in cells].index(f"{exercise}-task")
    code = [cell.source for cell in cells[:end] if cell.cell_type == "code"]
    last = max(index for index, source in enumerate(code) if "jt.show(" in source)
    lab.open()
    return lab.show("\n".join(code[: last + 1]))


def check_copied_code(lab, view, exercise):
    expect(view.get_by_label("The edits as code")).to_contain_text("def edit")
    settled(view)
    press(view, "Copy code")
    code = lab.page.evaluate("navigator.clipboard.readText()")
    expect(lab.run(f"{code}\njt.check({exercise!r}, edit)")).to_contain_text(f"✓ {exercise}")


def test_the_clicks_that_a_task_describes_solve_it(lab):
    view = explorer_before(lab, "14-optax", "start_unsure")
    open_to(view, "head")
    press(view, "Zero")
    check_copied_code(lab, view, "start_unsure")
