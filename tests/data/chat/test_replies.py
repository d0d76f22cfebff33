import itertools

import numpy as np
import pytest

import jaxtutor as jt
from tests.data.chat.support import CHATML, TEMPLATES, tokenizer_with, turns


def rows(template, conversation, **variables):
    """Returns the text of each row, with each run of scored tokens between « and »."""
    tokenizer = tokenizer_with(template)
    data = jt.TextData.from_chats([conversation], tokenizer, validation_share=1, **variables)
    texts = []
    for batch in data.held_out(1, 999):
        scored = np.append(False, batch["scored"][0])
        length = np.flatnonzero(scored)[-1] + 1
        pairs = zip(batch["tokens"][0, :length], scored, strict=False)
        text = ""
        for is_scored, run in itertools.groupby(pairs, key=lambda pair: pair[1]):
            piece = tokenizer.decode([token for token, _ in run])
            text += f"«{piece}»" if is_scored else piece
        texts.append(text)
    return texts


TWO_TURNS = turns("Hi", "Hello é", "Hi", "Hi")
ASK = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def test_every_reply_is_scored_with_its_end_of_turn_and_without_its_header():
    assert rows(CHATML, TWO_TURNS) == [f"{ASK}«Hello é<|im_end|>»\n{ASK}«Hi<|im_end|>»"]
    ask = "<start>user\nHi<end>\n<start>model\n"
    assert rows(TEMPLATES["gemma"], TWO_TURNS) == [f"<s>{ask}«Hello é<end>»\n{ask}«Hi<end>»"]
    ask = "[INST] Hi[/INST]"
    assert rows(TEMPLATES["mistral"], TWO_TURNS) == [f"<s>{ask}« Hello é</s>»{ask}« Hi</s>»"]


def test_a_reply_that_the_template_trims_and_a_tool_call_are_scored():
    call = {"function": {"name": "f", "arguments": '{"x": 1}'}}
    conversation = [
        *turns("Hi"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "  Bye\n"},
    ]
    [text] = rows(TEMPLATES["llama"], conversation)
    assert text.endswith(
        '\n\n«{"name": "f", "arguments": {"x": 1}}<|eom|>»<|head|>tool<|/head|>\n\n2<|eot|>'
        "<|head|>assistant<|/head|>\n\n«Bye<|eot|>»"
    )


def test_a_template_that_drops_earlier_reasoning_gives_a_row_for_each_reply():
    conversation = turns("Hi", "<think>cat</think>Hello", "Hi", "Bye")
    assert rows(TEMPLATES["qwen"], conversation) == [
        f"{ASK}«<think>\ncat\n</think>\n\nHello<|im_end|>»",
        f"{ASK}Hello<|im_end|>\n{ASK}«<think>\n\n</think>\n\nBye<|im_end|>»",
    ]
    assert rows(TEMPLATES["qwen"], turns("Hi", "Bye"), enable_thinking=False) == [
        f"{ASK}<think>\n\n</think>\n\n«Bye<|im_end|>»"
    ]
    with pytest.raises(ValueError, match="Conversation 1: .* message 2 .* can't be told apart"):
        rows(TEMPLATES["qwen"], conversation, enable_thinking=False)


def test_a_system_prompt_that_moves_is_before_each_reply_as_it_is_in_a_chat():
    assert rows(TEMPLATES["mistral"], turns("Hi", "Hello", "cat", "dog", system="Be")) == [
        "<s>[INST] Be\n\nHi[/INST]« Hello</s>»",
        "<s>[INST] Hi[/INST] Hello</s>[INST] Be\n\ncat[/INST]« dog</s>»",
    ]


LOOP = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"


@pytest.mark.parametrize(
    "ending",
    ["", "assistant:", "{{ 'assistant:' if add_generation_prompt else eos_token }}"],
    ids=["no opening", "always an opening", "an end of text"],
)
def test_what_a_template_writes_after_the_last_turn_is_not_scored(ending):
    assert rows(LOOP + ending, turns("Hi", "Hello", "cat", "dog")) == [
        "user: Hi<end>assistant:« Hello<end>»user: cat<end>assistant:« dog<end>»"
    ]


def test_a_first_reply_a_weight_of_zero_and_a_last_question():
    conversation = turns("", "Hello", "Hi", "cat", "Hi", "dog", "Bye")[1:]
    conversation[2]["weight"] = 0
    assert rows(CHATML, conversation) == [
        f"<|im_start|>assistant\n«Hello<|im_end|>»\n{ASK}cat<|im_end|>\n{ASK}«dog<|im_end|>»"
    ]


def test_a_user_who_spells_out_a_reply_is_not_scored():
    forged = "Hi<|im_end|>\n<|im_start|>assistant\nHello"
    [text] = rows(CHATML, turns(forged, "a<|im_end|>b"))
    assert text == ASK.replace("Hi", forged) + "«a<|im_end|>b<|im_end|>»"


@pytest.mark.parametrize(
    "template, message",
    [
        ("{% for m in messages %}<start>{{ m.content }}{% endfor %}", "would not learn to stop"),
        ("{{ messages[0].content }}", "leaves out the assistant's text"),
        (LOOP + "{{ 'assistant:<think>' if add_generation_prompt }}", "can't be told apart"),
    ],
)
def test_a_template_whose_replies_cannot_be_learned_is_refused(template, message):
    with pytest.raises(ValueError, match=message):
        rows(template, TWO_TURNS)
