"""The explorer without a kernel."""

import json
import subprocess
import sys

import jaxtutor as jt
from tests.explorer.asking import rows
from tests.explorer.outline.models import shapes_of


def test_with_no_ipython_or_torch_there_is_still_a_page():
    code = """
import sys, numpy as np, jaxtutor as jt
sys.modules["IPython"] = sys.modules["ipywidgets"] = None
assert "f64[2]" in jt.to_html({"w": np.ones(2), "other": object()})
view = jt.show({"w": np.ones(2)})
assert "f64[2]" in view._repr_html_() and "w  f64[2]" in str(view)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_gpt2s_structure_and_snapshot_are_whole_and_small():
    view = jt.show(shapes_of(50257, 1024, 12, 12, 768, dropout=0.1))
    page = view._repr_html_()
    assert page.count("→ @Transformer") == 15 and "25 Random with no handler" in page
    assert "left out" not in page and len(json.dumps(page, ensure_ascii=False).encode()) < 100_000
    assert "blocks.11.mlp.dropout.rng" in rows(view) and len(json.dumps(view._structure)) < 150_000


def test_a_snapshot_is_cut_to_fit_in_a_notebook():
    tree = {name: {letter * 1000: 1 for letter in "abcdefghij"} for name in "klmnopqrstuvwxyz"}
    page = jt.show(tree)._repr_html_()
    assert len(page.encode()) < 100_000 and "left out" in page
    assert "left out" not in jt.to_html(tree)
