import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor.data.chat import sandbox
from jaxtutor.training.display.samples import SampleWriter
from jaxtutor.training.end_tokens import with_end_tokens_of
from tests.data.chat.support import CHATML, LLAMA, tokenizer_with, turns
from tests.support import close

TOKENIZER = tokenizer_with(CHATML)
PAIRS = [(f"Hi {n}\u2028é", "cat " * (n % 7) + "e\u0301\x85") for n in range(30)]
CHATS = [turns(*pair) for pair in PAIRS]


def lines(records, separator="\n"):
    return separator.join(json.dumps(record, ensure_ascii=False) for record in records)


def sharegpt(question, reply):
    return [{"from": "human", "value": question}, {"from": "gpt", "value": reply}]


def in_parts(text):
    return [{"type": "text", "text": text[:2]}, {"type": "text", "text": text[2:]}]


RECORDS = [{"messages": chat, "id": number} for number, chat in enumerate(CHATS)]
FILES = {
    "messages": lines(RECORDS).encode(),
    "bare lists": lines(CHATS).encode(),
    "ShareGPT": lines({"conversations": sharegpt(*pair)} for pair in PAIRS).encode(),
    "prompt": lines({"prompt": q, "completion": a, "messages": None} for q, a in PAIRS).encode(),
    "prompt lists": lines({"prompt": c[:1], "completion": c[1:]} for c in CHATS).encode(),
    "Alpaca": lines({"instruction": q, "input": "", "output": a} for q, a in PAIRS).encode(),
    "parts": lines(turns(in_parts(q), in_parts(a)) for q, a in PAIRS).encode(),
    "an array": json.dumps(RECORDS, indent=2).encode(),
    "an array of lists": json.dumps(CHATS).encode(),
    "indented records": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "Windows": (lines(RECORDS, "\r\n \r\n") + "\r\n\r\n").encode("utf-8-sig"),
    "joined files": lines(RECORDS, "\n\ufeff").encode(),
    "UTF-16": lines(RECORDS, "\r\n").encode("utf-16"),
}


def written(question, reply):
    """Returns the ids of a prompt and those of its reply, without a template."""
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    return TOKENIZER.encode(prompt), TOKENIZER.encode(f"{reply}<|im_end|>")


def ids_of(pairs):
    return [token for pair in pairs for part in written(*pair) for token in part]


@pytest.mark.parametrize("form", FILES)
def test_a_file_gives_the_same_data_however_it_was_saved(form):
    Path("chats.jsonl").write_bytes(FILES[form])
    data = jt.TextData.from_chats("chats.jsonl", TOKENIZER)
    assert data.train.tolist() == ids_of(PAIRS[:27])
    assert data.validation.tolist() == ids_of(PAIRS[27:])
    assert data.fingerprint == jt.TextData.from_chats(iter(CHATS), TOKENIZER).fingerprint


GOOD = lines(RECORDS[:2])


@pytest.mark.parametrize(
    "text, message",
    [
        (GOOD + '\n\n{"messages": [\n' + GOOD, "line 4: What starts here is not valid JSON"),
        (GOOD + "\n{'messages': []}", "line 3: .* double quotes at line 3, column 2"),
        (GOOD + '\n{"text": "Hi"}', r"line 3: .* This has \['text'\]"),
        (GOOD + '\n{"messages": "Hi"}', 'line 3: "messages" must be a list'),
        (GOOD + "\nnull", "line 3: A conversation is a list or a dict"),
        (lines(CHATS[0]), "line 1: This is one message"),
        (lines([CHATS[0], turns("Hi", None)]), 'line 2: Message 2 has no "content"'),
        (json.dumps([CHATS[0], []]), "line 1, conversation 2: The conversation has no messages"),
        (f"[\n{lines(CHATS[:2], ',' + chr(10))}", "line 3: The array lacks"),
        (lines([[{"role": "assistant", "content": "", "weight": 0.5}]]), "line 1: .* 0 or 1"),
        (lines([turns(*["Hi"] * 1001)]), "line 1: It has 1,001 messages"),
        ("[" * 100_000, "line 1: This JSON can't be read"),
    ],
    ids=range(12),
)
def test_a_bad_line_is_named(text, message):
    Path("chats.jsonl").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"^chats.jsonl, {message}"):
        jt.TextData.from_chats("chats.jsonl", TOKENIZER)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"conversations": []}, "no conversations"),
        ({"conversations": [turns("Hi")]}, "no conversations .* no reply"),
        ({"conversations": CHATS[0]}, "Conversation 1: This is one message"),
        ({"conversations": GOOD}, "not that file's text"),
        ({"tokenizer": "char"}, "tokenizer of a chat model"),
        ({"tokenizer": tokenizer_with(None)}, "no chat template"),
        ({"validation_share": 10}, "from 0 to 1"),
        ({"context": 64}, "context is no argument of from_chats"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jt.TextData.from_chats(**{"conversations": CHATS, "tokenizer": TOKENIZER} | arguments)


def test_a_records_system_prompt_and_tools_are_used_and_only_a_completion_is_scored():
    record = {"system": "Be", "tools": '[{"name": "f"}]', "prompt": turns("Hi", "cat", "Hi")}
    tokenizer = tokenizer_with(LLAMA)
    data = jt.TextData.from_chats([record | {"completion": "dog"}], tokenizer)
    conversation = turns("Hi", "cat", "Hi", system="Be")
    expected = tokenizer.chat(conversation, tools=[{"name": "f"}])
    assert tokenizer.decode(data.prompt) == tokenizer.decode(expected)


def test_a_copy_of_a_held_out_conversation_is_not_trained_on():
    data = jt.TextData.from_chats(CHATS[:10] * 2, TOKENIZER)
    assert data.train.tolist() == ids_of(PAIRS[:9] * 2)
    assert data.validation.tolist() == ids_of(PAIRS[9:10] * 2)


def test_the_fingerprint_follows_the_replies_and_the_split_but_not_the_date(monkeypatch):
    def fingerprint(chats, **options):
        return jt.TextData.from_chats(chats, dated, **options).fingerprint

    dated = tokenizer_with(LLAMA)
    both = turns("a", "b", "c", "d")
    second = [both[0], both[1] | {"weight": 0}, *both[2:]]
    others = [fingerprint([second, *CHATS]), fingerprint([both, *CHATS], validation_share=0.5)]
    today = fingerprint([both, *CHATS])
    assert len({today, *others}) == 3

    monkeypatch.setitem(sandbox._compile(LLAMA).globals, "strftime_now", lambda pattern: "1999")
    assert "Year: 1999" in dated.decode(dated.chat(both))
    assert fingerprint([both, *CHATS]) == today


def test_a_long_conversation_is_refused_or_left_out_but_never_cut():
    long = turns("Hi", "dog " * 400)
    length = len(ids_of([("Hi", "dog " * 400)]))
    data = jt.TextData.from_chats([*CHATS[:5], long, *CHATS[5:]], TOKENIZER)
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=f"Conversation 6: It has {length} tokens.*max_tokens=99"):
        data.batch(rng, 1, context=99)
    widths = {data.batch(rng, 2, context=8192)["scored"].shape[1] for _ in range(200)}
    assert widths == {32, length - 1}

    with pytest.warns(
        UserWarning, match="Left out 1 .* more than 99 tokens.*Conversation 1"
    ) as told:
        data = jt.TextData.from_chats([long, *CHATS], TOKENIZER, max_tokens=99)
    assert data.train.tolist() == ids_of(PAIRS[:27]) and told[0].filename == __file__


def small_model():
    config = jt.TransformerConfig(TOKENIZER.vocab_size, 8192, layers=1, heads=1, width=8)
    model = jt.Transformer.init(config, jax.random.key(0))
    return jt.select(model, "embedding").apply(lambda table: 30 * table)


@jax.jit
def log_probabilities(model, ids):
    return jax.nn.log_softmax(model(ids))


def plain_loss(model, pairs):
    """Returns the mean loss of the replies' tokens, from one conversation at a time."""
    losses = []
    for prompt, reply in (written(*pair) for pair in pairs):
        log_probs = np.asarray(log_probabilities(model, np.array(prompt + reply)))
        losses += [-log_probs[len(prompt) + n - 1, token] for n, token in enumerate(reply)]
    return np.mean(losses)


UNEVEN = [("Hi", "cat"), ("dog " * 40, "Bye"), ("a", "Hello " * 9)]


def test_evaluating_gives_the_mean_over_the_replies_tokens():
    model = small_model()
    data = jt.TextData.from_chats([turns(*p) for p in UNEVEN], TOKENIZER, validation_share=1)
    close(jt.evaluate(model, data, batch=2), plain_loss(model, UNEVEN), atol=1e-5)


def test_training_accumulates_exactly_and_resumes_where_it_stopped():
    model = small_model()
    pairs = [("Hi", "cat"), ("a", "Hello " * 9), ("dog", "Bye")]
    data = jt.TextData.from_chats([turns(*pair) for pair in pairs], TOKENIZER)
    options = {"steps": 6, "batch": 4, "show": False}
    whole = jt.train(model, data, **options)
    drawn = data.batch(np.random.default_rng([0, 0]), 4, 8192)["scored"].sum(axis=1)
    by_count = {len(written(*pair)[1]): pair for pair in pairs[:2]}
    assert len(set(drawn)) == 2
    close(whole.losses[0], plain_loss(model, [by_count[count] for count in drawn]), atol=1e-5)
    close(whole.validation_loss, plain_loss(whole.model, pairs[2:]), atol=1e-5)

    def interrupt(step, numbers):
        if step == 1:
            raise KeyboardInterrupt

    options |= {"accumulate": 4, "checkpoint_dir": "run"}
    with pytest.warns(UserWarning, match="Interrupted after 1"):
        jt.train(model, data, on_step=interrupt, **options)
    close(jt.train(model, data, **options).losses, whole.losses, atol=1e-4)


def test_one_conversation_trains_with_no_validation_and_its_sample_is_one_reply():
    data = jt.TextData.from_chats([turns("Hi", "Hello cat")] * 5, TOKENIZER)
    run = jt.train(small_model(), data, steps=60, batch=1, learning_rate=0.05, show=False)
    assert run.validation_loss is None
    assert SampleWriter(data, window=32, can_shorten=True).write(run.model) == "Hello cat"


def test_the_bigram_baseline_counts_only_replies():
    data = jt.TextData.from_chats([turns("a", "x"), turns("b", "x")], TOKENIZER)
    assert data.bigram_loss() == pytest.approx(-math.log(2 / (1 + TOKENIZER.vocab_size)))


def test_a_model_may_lack_special_tokens_that_the_data_never_uses():
    tokenizer = tokenizer_with(CHATML)
    tokenizer._backend.add_special_tokens(["<image>"])
    data = jt.TextData.from_chats([turns("a", "x"), turns("b", "x")], tokenizer)
    close(jt.evaluate(small_model(), data), plain_loss(small_model(), [("b", "x")]), atol=1e-5)
    with pytest.raises(ValueError, match="vocabulary"):
        jt.evaluate(small_model(), jt.TextData.from_text("a <image> " * 9, tokenizer), context=4)


def test_a_base_model_stops_at_the_end_of_the_turn_that_it_was_taught():
    end_of_text, end_of_turn = TOKENIZER.encode("</s><|im_end|>")
    base = jt.select(small_model(), "config.end_tokens").set((end_of_text,))
    data = jt.TextData.from_chats([turns("Hi", "Hello cat")], TOKENIZER)
    options = {"steps": 60, "batch": 1, "learning_rate": 0.05, "show": False}
    tuned = jt.train(base, data, checkpoint_dir="run", **options).model
    reply = jt.generate(tuned, TOKENIZER.chat(turns("Hi")), 12, temperature=0)
    assert TOKENIZER.decode(reply) == "Hello cat<|im_end|>"
    assert tuned.config.end_tokens == (end_of_text, end_of_turn)
    assert not jt.diff(tuned, jt.train(base, data, checkpoint_dir="run", **options).model)


@pytest.mark.parametrize(
    "ending, end_tokens", [("<end>\n", "<end>"), ("</think>", "</think>"), ("\n\n", "")]
)
def test_only_a_whole_token_of_the_template_ends_a_turn(ending, end_tokens):
    template = "{% for message in messages %}> {{ message.content + ENDING }}{% endfor %}"
    tokenizer = tokenizer_with(template.replace("ENDING", repr(ending)))
    data = jt.TextData.from_chats([turns("Hi", "cat", "Bye", "dog")], tokenizer)
    adapted = jt.lora(small_model(), "blocks.*.mlp", key=jax.random.key(0))
    model = with_end_tokens_of(data, fx.Seed(adapted, jax.random.key(1)))
    assert TOKENIZER.decode(model.body.config.end_tokens) == end_tokens


@pytest.mark.parametrize(
    "more, message",
    [
        ({"context": "Ann has a cat."}, 'without reading "context"'),
        ({"context": ["Who", "Ann has a cat."]}, 'without reading "context"'),
        ({"system_prompt": "Be short."}, 'without reading "system_prompt"'),
        ({"label": False}, "marks the .* as a bad one"),
    ],
)
def test_a_key_that_changes_what_a_pair_means_is_not_ignored(more, message):
    pair = {"question": "Who has a cat?", "answer": "Ann"}
    with pytest.raises(ValueError, match=message):
        jt.TextData.from_chats([pair | more], TOKENIZER)
    harmless = {"context": "a cat", "passage": "", "label": True, "source": "a book"}
    data = jt.TextData.from_chats([pair | harmless], TOKENIZER)
    assert data.train.tolist() == ids_of([pair.values()])
