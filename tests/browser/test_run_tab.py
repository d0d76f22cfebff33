"""The Run tab's patching, continuations and comparisons, used as a person would use them."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, press, settled, tab

pytestmark = pytest.mark.browser

VIEW = """
model = jt.select(model, "blocks").parameters().apply(lambda weight: 8 * weight)
letters = jt.TextData.from_text("abcdefghijklmno <>/'" * 9).tokenizer
view = jt.show(model, "<b>ab", tokenizer=letters); view
"""
SLOWLY = """
import time
from jaxtutor.surgery.sweep import SweepRuns
measure = SweepRuns.measure
SweepRuns.measure = lambda *args: (time.sleep(0.5), measure(*args))[1]
"""


def enter(view, label, text):
    view.get_by_label(label, exact=True).fill(text)
    view.get_by_label(label, exact=True).press("Enter")


def copied(lab, listing):
    press(listing.locator(".."), "Copy code")
    return lab.page.evaluate("navigator.clipboard.readText()")


def test_a_sweep_is_stopped_finished_picked_from_and_repeated_by_its_code(lab):
    lab.open()
    view = lab.show(SETUP + VIEW)
    lab.run(SLOWLY)
    tab(view, "Run")
    tab(view, "Patching")
    expect(view.get_by_label("Second prompt")).to_have_value("<b>ab")
    enter(view, "Second prompt", "<i>a")
    expect(view.get_by_role("alert")).to_contain_text("has 5 tokens and the second has 4")
    enter(view, "Second prompt", "<i>ac")
    progress = view.locator(".jt-progress:visible")
    expect(progress).to_contain_text(re.compile(r"[1-9] of 12 patches"))
    press(view, "Stop")
    lab.run("SweepRuns.measure = measure")  # the kernel is free for cells
    expect(progress).to_contain_text("Stopped at")
    cells = view.get_by_role("grid").locator(".jt-cell")
    assert 0 < cells.count() < 12
    press(view, "Go on")
    expect(cells).to_have_count(12)
    expect(progress).to_have_count(0)

    cell = cells.nth(6)
    cell.click()
    expect(view.get_by_text("Head 2 reads, at “b”")).to_be_visible()
    expect(lab.run("print(view.selection.paths)")).to_have_text("['blocks.1.attention.heads']")
    code = copied(lab, view.get_by_label("The patching as code"))
    output = lab.run(f"{code}print(float(effects['blocks.1.attention.heads'][2]))")
    drawn = re.search(r"head 2: ([^,]*)", cell.get_attribute("title"))[1].replace("−", "-")
    assert float(output.inner_text()) == pytest.approx(float(drawn), rel=1e-5)

    press(view, "Ablate")
    expect(view.get_by_label("The edits as code")).to_contain_text("[(1, 2)]")
    expect(view.get_by_text("has changed since this was measured")).to_be_visible()
    tab(view, "Attention")
    for side in ("before the edits", "after"):
        expect(view.get_by_label(f"Pattern of Layer 1, head 2, {side}")).to_contain_text("reads")
    tab(view, "Patching")
    enter(view, "Second prompt", "ZZZZZ")
    expect(view.get_by_role("alert")).to_contain_text("alphabet")
    expect(cell).to_be_hidden()
    press(view, "Back to the last result")
    expect(cell).to_be_visible()

    lab.command("docmanager:save")
    lab.page.reload()
    expect(view.get_by_label("Second prompt")).to_have_value("<i>ac")
    expect(cells).to_have_count(12)


def test_before_and_after_an_edit_and_no_numbers_under_a_refused_prompt(lab):
    lab.open()
    view = lab.show(SETUP + VIEW + "view.selection = 'blocks.0.attention'; view")
    tab(view, "Run")
    expect(view.locator(".jt-tokens button")).to_have_count(5)
    enter(view, "Prompt", "XYZ")
    expect(view.get_by_role("alert")).to_contain_text("alphabet")
    tab(view, "Structure")
    press(view, "Remove")
    expect(view.locator("footer")).to_contain_text("For “<b>ab”")
    tab(view, "Run")
    expect(view.get_by_role("alert")).to_contain_text("alphabet")
    expect(view.locator(":is(.jt-tokens, .jt-chances):visible")).to_have_count(0)
    press(view, "Back to the last prompt")
    expect(view.get_by_label("Prompt", exact=True)).to_have_value("<b>ab")
    expect(view.locator(".jt-tokens button:visible")).to_have_count(10)

    tab(view, "Attention")
    expect(view.get_by_role("button", name="Layer 0, head 0")).to_have_count(1)
    expect(view.get_by_role("button", name="Layer 2, head 0")).to_have_count(2)
    view.get_by_role("button", name="Layer 0, head 3").click()
    expect(view.get_by_label("Layer 0, head 3, after")).to_contain_text("does not have this head")
    tab(view, "Logit lens")
    expect(view.get_by_role("table", name="Logit lens")).to_have_count(2)
    settled(view)

    tab(view, "Continue")
    enter(view, "New tokens", "4")
    enter(view, "Temperature", "2.5")
    press(view, "Another sample")
    listing = view.get_by_label("The continuation as code")
    expect(listing).to_contain_text("key(1)")
    expect(view.locator(".jt-progress:visible")).to_have_count(0)
    assert "tokens, 4, temperature=2.5" in listing.inner_text()
    texts = view.locator(".jt-continuation").all_text_contents()
    assert [len(text) for text in texts] == [9, 9]
    printed = lab.run(copied(lab, listing)).locator("pre")
    expect(printed).to_have_js_property("textContent", "\n".join(texts) + "\n")
    enter(view, "Top-p", "2")
    expect(view.get_by_role("alert")).to_contain_text("at most 1")
    expect(view.locator(".jt-continuation:visible")).to_have_count(0)


CHAT_VIEW = """
import tokenizers
from jaxtutor.data.tokenizers import PretrainedTokenizer
vocabulary = {character: index for index, character in enumerate("abcdefghijklmnsu<>/'")}
backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
backend.decoder = tokenizers.decoders.Fuse()
template = "{% for m in messages %}{{ m.role[0] ~ m.content }}/{% endfor %}a"
letters = PretrainedTokenizer(backend.to_str().encode(), chat_template=template)
model = jt.Transformer.init(jt.TransformerConfig(20, 32, 1, 2, 16), key)
view = jt.show(model, tokenizer=letters); view
"""


def test_a_chat_is_written_answered_kept_and_seen_as_text(lab):
    lab.open()
    view = lab.show(SETUP + CHAT_VIEW)
    tab(view, "Run")
    prompt = view.get_by_label("Prompt", exact=True)
    expect(view.get_by_label("Chat", exact=True)).to_be_checked()
    press(view, "Add a system message")
    lab.page.keyboard.type("c")
    enter(view, "Prompt", "<b>")
    enter(view, "New tokens", "3")
    expect(view.locator(".jt-continuation")).to_have_text(re.compile(r"^.{3}$"))
    expect(view.get_by_text("cut off before its end token")).to_be_visible()
    answer = view.locator(".jt-continuation").inner_text()

    press(view, "Keep this reply")
    expect(view.get_by_label("Text of message 3, from the assistant")).to_have_value(answer)
    expect(view.get_by_text("This text has not been run.")).to_be_visible()
    expect(view.get_by_text("Keep this reply")).to_be_hidden()
    press(view, "Remove message 1, from the system")
    lab.page.keyboard.type("d\n")
    expect(view.get_by_label("The continuation as code")).to_contain_text('"content": "d"')
    view.get_by_label("Chat", exact=True).uncheck()
    expect(prompt).to_have_value(f"u<b>/a{answer}/ud/a")
    expect(view.get_by_text("This text has not been run.")).to_be_hidden()
    view.get_by_label("Chat", exact=True).check()
    expect(prompt).to_have_value("d")
