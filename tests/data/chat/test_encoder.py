import dataclasses
import datetime
import random

import pytest
import tokenizers
from tokenizers import models, pre_tokenizers

from jaxtutor.data.tokenizers import PretrainedTokenizer
from tests.data.chat.support import CHATML, SPECIAL, TEMPLATES, tokenizer_with, turns

YEAR = datetime.date.today().year
WRITTEN = {
    "llama": f"<s><|head|>system<|/head|>\n\nYear: {YEAR}<|eot|><|head|>user<|/head|>\n\nHi<|eot|>"
    "<|head|>assistant<|/head|>\n\n",
    "qwen": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
    "gemma": "<s><start>user\nHi<end>\n<start>model\n",
    "mistral": "<s>[INST] Hi[/INST]",
    "chatml": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
}


@pytest.mark.parametrize("style", TEMPLATES)
def test_a_prompt_ends_with_the_assistants_opening_and_gets_no_second_start_token(style):
    tokenizer = tokenizer_with(TEMPLATES[style])
    assert tokenizer.chat(turns("Hi")) == tokenizer.encode(WRITTEN[style])


def test_variables_reach_the_template_and_the_opening_can_be_left_out():
    tokenizer = tokenizer_with(TEMPLATES["qwen"])
    ids = tokenizer.chat(turns("Hi"), enable_thinking=False)
    assert tokenizer.decode(ids) == WRITTEN["qwen"] + "<think>\n\n</think>\n\n"
    ids = tokenizer.chat(turns("Hi"), add_generation_prompt=False)
    assert tokenizer.decode(ids) == "<|im_start|>user\nHi<|im_end|>\n"


def test_tools_choose_their_own_template_and_are_written_as_plain_json():
    templates = {"tool_use": "{{ tools | tojson }}"}
    tokenizer = dataclasses.replace(tokenizer_with(CHATML), other_chat_templates=templates)
    ids = tokenizer.chat(turns("Hi"), tools=[{"z": "<é>", "a": 1}])
    assert tokenizer.decode(ids) == '[{"z": "<é>", "a": 1}]'
    assert tokenizer.decode(tokenizer.chat(turns("Hi"))) == WRITTEN["chatml"]


@pytest.mark.parametrize("style", TEMPLATES)
def test_a_message_never_adds_a_special_token_and_keeps_its_text(style):
    tokenizer = tokenizer_with(TEMPLATES[style])
    special = {tokenizer.encode(spelling)[0] for spelling in SPECIAL}
    expected = [token for token in tokenizer.chat(turns("Hi")) if token in special]
    pieces = [*SPECIAL, "<", "|>", "<script>", '"', "\n", " é", "{{ 1 + 1 }}", "\U0010f000"]
    rng = random.Random(0)
    for _ in range(20):
        text = "a" + "".join(rng.choices(pieces, k=6)) + "z"
        ids = tokenizer.chat(turns(text))
        assert [token for token in ids if token in special] == expected
        assert tokenizer.decode(ids) == WRITTEN[style].replace("Hi", text)


def test_a_spelling_that_is_split_over_parts_or_lies_in_a_tool_stays_text():
    tokenizer = tokenizer_with(TEMPLATES["llama"])
    [end] = tokenizer.encode("<|eot|>")
    parts = [{"type": "text", "text": "<|e"}, {"type": "text", "text": "ot|>"}]
    assert tokenizer.chat(turns(parts), tools=[{"<|eot|>": "<|eot|>"}]).count(end) == 2


def test_a_spelling_changes_no_token_around_it_where_only_the_first_word_gets_a_space():
    vocabulary = {token: index for index, token in enumerate("▁ab<>s")}
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.add_special_tokens([tokenizers.AddedToken("<s>", rstrip=True)])
    tokenizer = PretrainedTokenizer(backend.to_str().encode(), "a<s> {{ messages[0].content }}")
    ids = tokenizer.chat(turns("b<s> b"))
    assert [backend.id_to_token(token) for token in ids] == ["▁", "a", "<s>", *"b<s>▁b"]


@pytest.mark.parametrize(
    "messages, message",
    [
        ("Hi", "a list of messages, as in"),
        ([], "no messages"),
        ([turns("Hi")], "Message 1 is a list"),
        ([{"content": "Hi"}], 'Message 1 has no "role"'),
        ([{"role": "human", "content": "Hi"}], "has the role 'human'"),
        (turns("Hi", None), 'Message 2 has no "content"'),
        (turns(7), "of type int"),
        (turns([{"type": "image_url"}]), "part of type 'image_url'"),
        (turns("\ud83d"), "half of a character"),
        (turns(object()), "only text, numbers"),
        ([{"role": "assistant", "content": "", "tool_calls": [{}]}], "would leave out"),
        (turns("Hi") * 2, "refuses this conversation: Roles must alternate."),
    ],
)
def test_a_bad_conversation_is_refused_with_its_cause(messages, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tokenizer_with(TEMPLATES["gemma"]).chat(messages)


def test_an_option_of_transformers_is_not_silently_ignored():
    with pytest.raises(TypeError, match="continue_final_message is an option of transformers"):
        tokenizer_with(CHATML).chat(turns("Hi"), continue_final_message=True)


GROW = "{% set n = namespace(text='ab') %}{% for _ in range(99) %}"


@pytest.mark.parametrize(
    "template, message",
    [
        (None, "has no chat template"),
        ("\n{% if %}", "Line 2 of the chat template"),
        ("{{ messages[5].content }}", "UndefinedError"),
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{{ messages[0].content.split('<s>') | length }}", "the chat template acts on it"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "RecursionError"),
        (GROW + "{% set n.text = n.text ~ n.text %}{% endfor %}", "longer than"),
        (GROW + "{% set n.text %}{{ n.text }}{{ n.text }}{% endset %}{% endfor %}", "longer than"),
        ("{% for _ in range(99) %}{{ 'a' * 1000000 }}{% endfor %}", "longer than"),
        ("{{ 'a' * 10**12 }}", "longer than"),
        ("{{ 9 ** (9 ** 9) }}", "bits"),
    ],
)
def test_a_missing_broken_or_endless_template_is_refused_with_its_cause(template, message):
    with pytest.raises(ValueError, match=message):
        tokenizer_with(template).chat(turns("Hi<s>"))


def test_counting_a_templates_work_changes_nothing_that_it_writes():
    template = (
        "{% set a | upper %}x{% endset %}{% set b %}y{% endset %}{% set c, d = 1, 2 %}"
        "{{ a ~ b ~ d }}"
        "{% for n in [[1, [2]], 3] recursive %}{{ loop(n) if n is iterable else n }}{% endfor %}"
        "{% for n in 'ab' %}{{ loop.length }}{{ loop.last }}{% endfor %}"
        "{% for n in missing %}{% else %}{{ '-' * 2 ** 2 }}{% endfor %}"
    )
    tokenizer = tokenizer_with(template)
    assert tokenizer.decode(tokenizer.chat(turns("Hi"))) == "Xy21232False2True----"
