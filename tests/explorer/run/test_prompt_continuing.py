"""The Run tab continues a prompt as `jt.generate` does, before and after the edits."""

import jax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer
from jaxtutor.explorer.run import operations, prompt_continuing
from jaxtutor.explorer.run.token_labels import added_text, whole_character_count
from tests.explorer.asking import ask, edit, reply
from tests.explorer.run.experimenting import ALPHABET, as_notebook_variables, finished
from tests.explorer.run.test_token_labels import LLAMA, packed

LETTERS = CharTokenizer(ALPHABET.alphabet + "!")
PROMPT = "<'\"\n"
SETTINGS = {"tokenCount": 5, "temperature": 3.5, "topP": 0.8, "seed": 7}


def continued(view, **changes):
    progress = ask(view, "start_continuing", settings=SETTINGS | changes)
    return finished(view, progress, "continue_more")


def text_of(side):
    return side["shared"] + side["own"]


def generated(model, count=5, **options):
    options = {"temperature": 3.5, "top_p": 0.8, "key": jax.random.key(7), **options}
    return LETTERS.decode(jt.generate(model, LETTERS.encode(PROMPT), count, **options))


def test_both_texts_are_those_of_generate_and_of_the_code(model, monkeypatch, capsys):
    notebook = as_notebook_variables(monkeypatch, net=model, letters=LETTERS)
    view = jt.show(model, PROMPT, tokenizer=LETTERS)
    edit(view, "remove", "blocks.0")
    progress = continued(view, tokenCount=9)  # it outgrows the context of 8
    before, after = generated(model, 9, slide=True), generated(view.tree, 9, slide=True)
    assert before != after and progress["slides"]
    assert (text_of(progress["before"]), text_of(progress["after"])) == (before, after)
    assert progress["before"]["shared"] == progress["after"]["shared"]
    assert progress["before"]["own"][0] != progress["after"]["own"][0]
    exec(progress["code"], notebook)
    assert capsys.readouterr().out == f"{PROMPT}{before}\n{PROMPT}{after}\n"


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"seed": 8}, {"key": jax.random.key(8)}),
        ({"topP": 0.1}, {"top_p": 0.1}),
        ({"temperature": 0.2}, {"temperature": 0.2}),
    ],
)
def test_each_setting_reaches_the_sampler(model, changes, options):
    view = jt.show(model, PROMPT, tokenizer=LETTERS)
    assert text_of(continued(view)["after"]) == generated(model)
    progress = continued(view, **changes)
    assert progress["before"] is None and not progress["slides"]
    assert text_of(progress["after"]) == generated(model, **options) != generated(model)


def test_it_comes_in_steps_and_an_edit_keeps_only_the_text_from_before(model, monkeypatch):
    monkeypatch.setattr(operations, "STEP_SECONDS", 0)
    view = jt.show(model, PROMPT, tokenizer=LETTERS)
    assert ask(view, "start_continuing", settings=SETTINGS)["done"] == 0
    assert [ask(view, "continue_more")["done"] for _ in range(2)] == [1, 2]
    edit(view, "scale", "norm", factor=0.5)
    assert ask(view, "continue_more") is None
    progress = ask(view, "start_continuing", settings=SETTINGS)
    assert (progress["done"], progress["total"]) == (2, 10)
    assert (text_of(progress["before"]), text_of(progress["after"])) == (generated(model)[:2], "")
    ask(view, "prompt", text="ab")
    assert ask(view, "continue_more") is None


def test_an_interrupt_does_not_cut_the_text_short(model, monkeypatch):
    whole = prompt_continuing.Continuation.tokens_as_they_come

    def interrupted(self, tokens_per_call):
        monkeypatch.undo()
        yield next(whole(self, tokens_per_call))
        raise KeyboardInterrupt

    monkeypatch.setattr(operations, "STEP_SECONDS", 600)
    monkeypatch.setattr(prompt_continuing.Continuation, "tokens_as_they_come", interrupted)
    view = jt.show(model, PROMPT, tokenizer=LETTERS)
    progress = ask(view, "start_continuing", settings=SETTINGS)
    assert "error" in reply(view, "continue_more")
    assert text_of(finished(view, progress, "continue_more")["after"]) == generated(model)


def test_a_side_that_fails_says_why_and_the_other_is_written(model):
    broken = jt.select(model, "norm").parameters().apply(lambda weight: weight * float("nan"))
    progress = continued(jt.show(jt.diff(model, broken), PROMPT, tokenizer=LETTERS))
    assert text_of(progress["before"]) == generated(model)
    assert "NaN" in progress["after"]["error"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokenCount": 0}, "number of tokens must be a whole number"),
        ({"tokenCount": 2001}, "at most 2,000 tokens"),
        ({"temperature": -1}, "temperature must be 0 or more"),
        ({"temperature": "1); print(2"}, "must be a number"),
        ({"topP": 1.5}, "top_p must be above 0"),
        ({"seed": 0.5}, "seed must be a whole number"),
        ({"seed": 2**40}, "seed must be at most"),
    ],
)
def test_bad_settings_are_refused_by_name(model, changes, message):
    view = jt.show(model, PROMPT, tokenizer=LETTERS)
    assert message in reply(view, "start_continuing", settings=SETTINGS | changes)["error"]


def test_only_a_transformer_is_continued():
    view = jt.show(nn.Lambda(lambda ids: jax.nn.one_hot(ids, 50)), "ab", tokenizer=LETTERS)
    assert "jt.Transformer" in reply(view, "start_continuing", settings=SETTINGS)["error"]


def test_new_text_keeps_its_first_space_and_shows_broken_characters_as_bytes():
    assert added_text(packed(LLAMA), [2], [3, 3]) == " b b"
    ids = [*"日".encode(), 0xFF, *"a😀".encode(), 0xF0, 0x9F]
    assert added_text(ByteTokenizer(), [97], ids) == r"日\xffa😀\xf0\x9f"
    assert whole_character_count(ByteTokenizer(), ids) == len(ids) - 2
    assert added_text(None, [3], [1, 4]) == " 1 4"
