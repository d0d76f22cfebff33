"""The snapshot that a notebook saves follows the view."""

import pytest

from jaxtutor.explorer import tab_pictures
from jaxtutor.explorer.inspection import Inspection
from tests.explorer.asking import ask, edit, reply
from tests.explorer.notebook import fake_notebook


@pytest.fixture
def notebook(model):
    with fake_notebook(model=model) as notebook:
        yield notebook


def open_tab(view, **state):
    view.set_state({"_view_state": state})


def test_the_snapshot_has_the_edits_the_prompt_and_the_picks_and_follows_an_undo(notebook):
    view = notebook.run("jt.show(model)")
    assert "def edit" not in notebook.text(view) and "edited" not in notebook.text(view)
    edit(view, "zero", "norm.scale")
    ask(view, "prompt", text="3 1 4")
    view.set_state({"_picked": ["blocks.1.mlp"]})
    text = notebook.text(view)
    assert view.code.strip() in text and "edited" in text and "3 1 4" in text
    assert "Picked: blocks.1.mlp" in text and notebook.snapshot(view).count("jt-was-picked") == 1
    ask(view, "undo")
    assert "def edit" not in notebook.text(view) and "3 1 4" in notebook.text(view)


def test_a_change_from_python_reaches_the_snapshot_and_browsing_sends_nothing(notebook):
    view = notebook.run("view = jt.show(model); view")
    notebook.run("view.tree = {'other': np.ones(3)}")
    assert "other" in notebook.text(view) and "blocks" not in notebook.text(view)
    ask(view, "check")
    count = notebook.outputs.update_count
    ask(view, "describe", source={"kind": "node", "row": "other"})
    ask(view, "catch_up", revision=view._saved_output.revision)
    assert notebook.outputs.update_count == count
    ask(view, "catch_up", revision=1)
    assert notebook.outputs.update_count == count + 1


def test_a_snapshot_says_that_it_is_unchecked_until_it_has_the_nan_flag(notebook):
    view = notebook.run("jt.show({'w': np.array([1, np.nan])})")
    assert "not all been checked" in notebook.text(view) and "nan" not in notebook.text(view)
    ask(view, "check")
    assert "not all been checked" not in notebook.text(view) and "nan" in notebook.text(view)


def test_with_no_browser_to_ask_the_snapshot_has_the_nan_flag_at_once(notebook):
    notebook.shell.parent_header = {"content": {"allow_stdin": False}}
    view = notebook.run("view = jt.show({'w': np.array([1, np.nan])}); view")
    assert "nan" in notebook.text(view)
    notebook.run("view.tree = {'w': np.array([1, np.inf])}")
    assert "inf" in notebook.text(view) and "not all been checked" not in notebook.text(view)


def test_the_compiled_tab_is_drawn_from_the_last_reply_and_runs_nothing(notebook):
    notebook.run("calls = []\ndef f(x):\n calls.append(1)\n return x @ x")
    view = notebook.run("jt.show(f, jnp.ones((10, 10)))")
    assert "Compiled tab had no results yet" in notebook.text(view)
    ask(view, "costs")
    assert "2.0 kFLOPs" in notebook.text(view)  # 10 × 10 × 10 products, and as many sums
    ask(view, "jaxpr")
    ask(view, "stablehlo")
    call_count = len(notebook.variables["calls"])
    for tab, words in [("jaxpr", "dot_general"), ("StableHLO", "tensor<10x10xf32>")]:
        open_tab(view, **{"tab": "Compiled", "compiled.tab": tab})
        assert words in notebook.text(view) and "no results" not in notebook.text(view)
    assert len(notebook.variables["calls"]) == call_count


def test_the_changes_tab_keeps_a_users_text_as_text_and_stays_small(notebook):
    notebook.variables["name"] = name = "<script>'a'\n\"b\"</script>"
    view = notebook.run("jt.show(jt.diff({name: 1}, {name: 2}))")
    view.selection = "*"
    assert "changed" in notebook.text(view) and name[:8] in notebook.text(view)
    assert "<script" not in notebook.snapshot(view)
    notebook.run("trees = [{f'<{i}>' * 9: v for i in range(3000)} for v in (1, 2)]")
    view = notebook.run("jt.show(jt.diff(*trees))")
    view.selection = "*"
    assert "more changes" in notebook.text(view) and len(notebook.snapshot(view)) < 100_000


def test_a_tab_that_cannot_be_drawn_does_not_lose_the_edits(notebook, monkeypatch):
    monkeypatch.setitem(tab_pictures.TAB_PICTURES, "Changes", lambda session: 1 / 0)
    view = notebook.run("jt.show(model)")
    open_tab(view, tab="Changes")
    edit(view, "zero", "norm.scale")
    assert "ZeroDivisionError" in notebook.text(view) and "zeros_like" in notebook.text(view)


def test_an_interrupted_edit_is_answered_and_leaves_no_trace(notebook, model, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    view = notebook.run("jt.show(model)")
    with monkeypatch.context() as patch:
        patch.setattr(Inspection, "__init__", interrupt)
        assert reply(view, "edit", action="zero", rows=["norm.scale"], options={})["interrupted"]
    assert view.tree is model and not view._structure["canUndo"]
    edit(view, "zero", "norm.bias")
    assert "norm.scale" not in view.code and view.tree.norm.scale is model.norm.scale
