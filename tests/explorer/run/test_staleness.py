"""A view starts afresh when a cell changes what the user's code computes, and only then."""

import pytest

from tests.explorer.asking import ask
from tests.explorer.notebook import fake_notebook


@pytest.fixture
def notebook():
    with fake_notebook() as notebook:
        yield notebook


def redraws(notebook, view, cell):
    ask(view, "recheck")
    version = view._structure["version"]
    notebook.run(cell)
    ask(view, "recheck")
    return view._structure["version"] != version


@pytest.mark.parametrize(
    ("setup", "factor", "change"),
    [
        ("scale = 2.0", "scale", "scale = 3.0"),
        ("config = {'scale': 2.0}", "config['scale']", "config['scale'] = 3.0"),
        ("scale = np.full(4, 2.0, np.float32)", "scale", "scale[:] = 3.0"),
        ("scale = jnp.full(200_000, 2.0)", "scale[:4]", "scale = scale + 1"),
        ("def scale(): return 2.0", "scale()", "def scale(): return 3.0"),
        ("", "scale", "scale = 3.0"),
    ],
)
def test_only_a_cell_that_changes_the_result_redraws_the_view(notebook, setup, factor, change):
    view = notebook.run(f"{setup}\njt.show(lambda x: x * {factor}, jnp.ones(4))")
    assert not redraws(notebook, view, "unrelated = 1")
    assert redraws(notebook, view, change)
    source = {"kind": "output", "row": "", "index": 0}
    assert ask(view, "describe", source=source)["statistics"]["mean"] == 3.0
    assert not redraws(notebook, view, "unrelated = 2")


def test_a_model_that_cannot_be_traced_is_redrawn_once_after_each_cell(notebook):
    view = notebook.run("jt.show(lambda x: x if float(x.sum()) > 0 else -x, jnp.ones(4))")
    version = view._structure["version"]
    ask(view, "recheck")
    notebook.run("pass")
    for _ in range(3):
        ask(view, "recheck")
    assert view._structure["version"] == version + 1


def test_a_model_of_our_layers_is_never_redrawn(notebook, model):
    notebook.variables["model"] = model
    view = notebook.run("jt.show(model, [3, 1, 4])")
    assert not redraws(notebook, view, "model = None")
