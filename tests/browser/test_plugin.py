"""The JupyterLab plugin, driven from plain HTML outputs so that no widget is involved."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

CODE = "answer = 6 * 7\nprint(answer)"
BUTTON = """from IPython.display import HTML
HTML('<button class="ask">Insert</button><div style="height: {}px"></div>')"""
DISPATCH = """(button, detail) => {
    const options = {bubbles: true, cancelable: true, detail};
    const event = new CustomEvent("jaxtutor:insert-cell", options);
    button.dispatchEvent(event);
    return event.defaultPrevented;
}"""


def ask(button, detail):
    """Whether the plugin says that it inserted a cell."""
    return button.evaluate(DISPATCH, detail)


def cells(lab, name):
    return lab.page.evaluate(
        """name => [...jupyterapp.shell.widgets("main")]
            .find(tab => tab.context?.path == name).content.model.toJSON().cells""",
        name,
    )


def sources(lab, name):
    return [cell["source"] for cell in cells(lab, name)]


def open_another_notebook(lab):
    lab.command("notebook:create-new", kernelName="python3")
    lab.wait_for_kernel()
    return lab.page.evaluate("jupyterapp.shell.currentWidget.context.path")


@pytest.fixture
def name(lab):
    """A notebook of an empty cell, a cell that shows a button, and an active last cell."""
    name = lab.open()
    expect(lab.page.locator("body")).to_have_attribute("data-jaxtutor-plugin", "true")
    expect(lab.run(BUTTON.format(0)).locator(".ask")).to_be_visible()
    lab.run("last = 1")
    yield name
    assert not [error for error in lab.errors if "extensions/jaxtutor" in error]


def test_the_cell_goes_below_the_output_that_asked_and_is_not_run(lab, name):
    assert ask(lab.page.locator(".ask"), {"code": CODE})
    expect(lab.page.locator(".jp-Cell.jp-mod-active")).to_contain_text("6 * 7")
    expect(lab.run("'answer' in dir()")).to_contain_text("False")

    assert sources(lab, name)[:4] == ["", BUTTON.format(0), CODE, "last = 1"]
    new = cells(lab, name)[2]
    assert (new["cell_type"], new["execution_count"], new["outputs"]) == ("code", None, [])


def test_after_a_click_the_new_cell_is_in_sight_and_shift_enter_runs_it(lab, name):
    button = lab.run(BUTTON.format(4000)).locator(".ask")
    button.evaluate(
        f"(it, detail) => {{ it.onclick = () => ({DISPATCH})(it, detail) }}", {"code": CODE}
    )
    button.click()
    new = lab.page.locator(".jp-Cell", has_text="6 * 7")
    expect(new).to_be_in_viewport()
    expect(new).to_be_focused()
    lab.page.keyboard.press("Shift+Enter")
    expect(new.locator(".jp-OutputArea")).to_contain_text("42")


def test_an_event_whose_code_is_not_a_string_is_ignored(lab, name):
    before = sources(lab, name)
    for detail in (None, {}, {"code": 5}, {"code": ["x"]}, {"code": None}, "x"):
        assert not ask(lab.page.locator(".ask"), detail)
    assert sources(lab, name) == before


def test_the_cell_goes_to_its_own_notebook_when_another_is_current(lab, name):
    other = open_another_notebook(lab)
    assert ask(lab.page.locator(".ask"), {"code": CODE})
    assert sources(lab, name)[2] == CODE
    expect(lab.page.locator(".jp-Cell", has_text="6 * 7")).to_be_in_viewport()
    assert sources(lab, other) == [""]


def test_an_output_in_a_view_of_its_own_still_finds_its_notebook(lab, name):
    lab.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
    lab.command("notebook:create-output-view")
    button = lab.page.locator(".jp-LinkedOutputView .ask")
    expect(button).to_be_visible()
    lab.command("docmanager:open", path=name)
    lab.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 0")
    other = open_another_notebook(lab)

    assert ask(button, {"code": CODE})
    assert sources(lab, name) == ["", BUTTON.format(0), CODE, "last = 1"]
    assert sources(lab, other) == [""]
    lab.page.wait_for_function(
        "name => jupyterapp.shell.currentWidget.context?.path == name", arg=name
    )


def test_an_event_from_no_cell_goes_below_the_active_one_or_is_left_unanswered(lab, name):
    assert ask(lab.page.locator("body"), {"code": CODE})
    assert sources(lab, name)[2:] == ["last = 1", CODE]

    lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    assert not ask(lab.page.locator("body"), {"code": CODE})
