"""A view's title, and the code that Copy Python gives, which is tested by running it."""

import pytest

import jaxtutor as jt
from tests.explorer.asking import ask, edit
from tests.explorer.notebook import fake_notebook


@pytest.fixture
def notebook(model):
    with fake_notebook(model=model) as notebook:
        yield notebook


def copied(notebook, view, path):
    """Returns the copied code, after checking that it reaches the array that the view shows."""
    python = ask(view, "inspect", rows=[path])["python"]
    assert eval(python, notebook.variables) is jt.select(view.tree, path).get()
    return python


def test_the_code_names_the_variable_only_while_that_holds_the_tree(notebook):
    view = notebook.run("jt.show(model)")
    assert copied(notebook, view, "norm.scale") == "model.norm.scale"
    assert not ask(view, "recheck")["hasNewPython"]
    notebook.run("old, model = model, jt.select(model, 'norm.scale').apply(jnp.zeros_like)")
    assert ask(view, "recheck")["hasNewPython"]
    assert copied(notebook, view, "norm.scale") == "old.norm.scale"
    notebook.run("del old")
    assert copied(notebook, view, "norm.scale") == f'jt.find_view("{view.id}").tree.norm.scale'


def test_each_of_several_edited_views_is_reached_by_its_own_name(notebook):
    notebook.run("view, second = jt.show(model), jt.show(model)")
    views = [notebook.variables["view"], notebook.variables["second"]]
    views.append(notebook.run("jt.show(model)"))
    for view in views:
        edit(view, "zero", "norm.scale")
    roots = [copied(notebook, view, "norm.scale").split(".tree")[0] for view in views]
    assert roots == ["view", "second", f'jt.find_view("{views[2].id}")']


def test_a_tree_that_no_variable_holds_is_reached_through_a_part_or_through_its_view(notebook):
    notebook.run("def edit(m): return jt.select(m, 'norm.scale').apply(lambda x: x + 1)")
    view = notebook.run("jt.show(edit(model))")
    assert view._structure["name"] is None
    copied(notebook, view, "norm.scale")
    notebook.run("a, b, n = model, edit(model), 3")
    view = notebook.run("jt.show((a, b, {'n': 3}))")
    assert copied(notebook, view, "1.norm.scale") == "b.norm.scale"
    notebook.run("del jt")
    assert copied(notebook, view, "2.n").endswith('.tree[2]["n"]')


def test_a_closed_view_is_not_found(notebook):
    view = notebook.run("jt.show([np.ones(2)])")
    python = copied(notebook, view, "0")
    view.close()
    with pytest.raises(LookupError, match="No open explorer"):
        eval(python, notebook.variables)


@pytest.mark.parametrize("name", ["trained", "writer"])
def test_the_title_is_the_variable_that_was_passed(notebook, name):
    notebook.run("trained = jt.freeze(model)")
    view = notebook.run(f"for writer in (model, trained): pass\njt.show({name})")
    assert view._structure["name"] == name
    assert copied(notebook, view, "norm.scale").startswith(f"{name}.")
