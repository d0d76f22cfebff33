"""The Run tab takes a conversation as its prompt, and stops a reply at the model's end token."""

import dataclasses

import numpy as np
import pytest
import tokenizers

import jaxtutor as jt
from jaxtutor.data.tokenizers import PretrainedTokenizer
from tests.explorer.asking import ask, edit, reply
from tests.explorer.run.experimenting import ALPHABET, as_notebook_variables, finished
from tests.explorer.run.test_prompt_patching import drawn, settings

TEMPLATE = "{% for m in messages %}{{ m.role[0] ~ m.content }}/{% endfor %}a"
MESSAGES = [{"role": "system", "content": '"'}, {"role": "user", "content": "\\"}]
TEXT = 's"/u\\/a'
GREEDY = {"tokenCount": 5, "temperature": 0, "topP": 1, "seed": 0}


def chat_tokenizer(alphabet):
    vocabulary = {character: index for index, character in enumerate(alphabet)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.decoder = tokenizers.decoders.Fuse()
    return PretrainedTokenizer(backend.to_str().encode(), chat_template=TEMPLATE)


TOKENIZER = chat_tokenizer(ALPHABET.alphabet + "!")


def language_of(view):
    return view._structure["language"]


def test_a_chat_is_run_as_the_text_that_its_template_writes(model):
    view = jt.show(model, tokenizer=TOKENIZER)
    assert language_of(view)["canChat"]
    ask(view, "chat", messages=MESSAGES)
    edit(view, "scale", "norm", factor=0.5)
    prompt = language_of(view)["prompt"]
    assert (prompt["text"], prompt["messages"]) == (TEXT, MESSAGES)
    as_chat = ask(view, "predictions")
    ask(view, "prompt", text=TEXT)
    assert language_of(view)["prompt"]["messages"] is None
    assert ask(view, "predictions") == as_chat


def test_show_takes_messages_and_keeps_as_text_those_that_the_box_cannot_hold(model):
    assert language_of(jt.show(model, MESSAGES, TOKENIZER))["prompt"]["messages"] == MESSAGES
    named = [MESSAGES[0], {**MESSAGES[1], "name": "Ada"}]
    prompt = language_of(jt.show(model, named, tokenizer=TOKENIZER))["prompt"]
    assert (prompt["text"], prompt["messages"]) == (TEXT, None)


@pytest.mark.parametrize(
    "tokenizer", [None, ALPHABET, dataclasses.replace(TOKENIZER, chat_template=None)]
)
def test_a_chat_needs_a_template(model, tokenizer):
    assert not language_of(jt.show(model, tokenizer=tokenizer))["canChat"]
    with pytest.raises(ValueError, match="needs a tokenizer that has a chat template"):
        jt.show(model, MESSAGES, tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("message", "error"),
    [({"role": "user", "content": " "}, "empty"), ({"role": "cat", "content": "a"}, "'cat'")],
)
def test_a_refused_chat_leaves_the_last_one(model, message, error):
    view = jt.show(model, MESSAGES, tokenizer=TOKENIZER)
    assert error in reply(view, "chat", messages=[message])["error"]
    assert language_of(view)["prompt"]["messages"] == MESSAGES


def test_a_reply_stops_at_the_end_token_as_its_code_does(model, monkeypatch, capsys):
    ids = ALPHABET.encode("ub/a")
    for _ in range(5):
        ids.append(int(model(ids)[-1].argmax()))
    *written, end_token = ids[4 : 4 + len(dict.fromkeys(ids[4:6]))]
    assert written
    config = dataclasses.replace(model.config, end_tokens=(end_token,))
    model = model.with_setting("config", config)

    notebook = as_notebook_variables(monkeypatch, net=model, letters=TOKENIZER)
    view = jt.show(model, [{"role": "user", "content": "b"}], tokenizer=TOKENIZER)
    progress = ask(view, "start_continuing", settings=GREEDY | {"tokenCount": 200})
    progress = finished(view, progress, "continue_more")
    text, ending = TOKENIZER.decode(written), TOKENIZER.decode(end_token)
    assert progress["after"] == {"shared": text, "own": "", "endToken": ending, "error": None}
    assert progress["isChat"] and not progress["slides"]
    assert "tokenizer.chat([" in progress["code"]
    exec(progress["code"], notebook)
    assert capsys.readouterr().out == f"{text}{ending}\n"


def test_the_second_prompt_of_a_chat_is_another_last_message(model, monkeypatch):
    notebook = as_notebook_variables(monkeypatch, net=model, letters=TOKENIZER)

    def patched(prompt, other):
        view = jt.show(model, prompt, tokenizer=TOKENIZER)
        return finished(view, ask(view, "start_patching", settings=settings(other)), "patch_more")

    as_chat = patched(MESSAGES, "'")
    np.testing.assert_array_equal(drawn(as_chat), drawn(patched(TEXT, "s\"/u'/a")))
    exec(as_chat["code"], notebook)
    effects = np.stack(list(notebook["effects"].values()))
    np.testing.assert_allclose(
        effects - effects[0, 0], drawn(as_chat) - drawn(as_chat)[0, 0], atol=1e-3
    )
