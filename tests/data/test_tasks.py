import collections
import math
import re

import numpy as np
import pytest

import jaxtutor as jt


def lines(data, ids):
    return data.tokenizer.decode(ids).splitlines()


def by_counting(digits):
    return "".join(digit * digits.count(digit) for digit in "0123456789")


def by_carrying(question):
    answer, carry = "", 0
    for a, b in zip(*question[::-1].split("+"), strict=True):
        carry, digit = divmod(int(a) + int(b) + carry, 10)
        answer = str(digit) + answer
    return str(carry) + answer


@pytest.mark.parametrize(
    ("name", "length", "form", "solve"),
    [
        ("copy", None, r"\d{8}=\d{8}", lambda digits: digits),
        ("sort", None, r"\d{6}=\d{6}", by_counting),
        ("add", None, r"\d{3}\+\d{3}=\d{4}", by_carrying),
        ("add", 1, r"\d\+\d=\d\d", by_carrying),
        ("add", np.int64(20), r"\d{20}\+\d{20}=\d{21}", by_carrying),
    ],
)
def test_examples_are_right_of_one_width_and_never_repeated(name, length, form, solve):
    data = jt.TextData.task(name, length)
    examples = lines(data, data.train) + lines(data, data.validation)
    assert len(set(examples)) == len(examples) and data.tokenizer.alphabet == "\n+0123456789="
    for example in examples[:: len(examples) // 100]:
        question, answer = example.split("=")
        assert re.fullmatch(form, example) and answer == solve(question)


def test_a_short_task_has_every_example_and_holds_out_a_tenth():
    data = jt.TextData.task("copy", length=2)
    assert (len(lines(data, data.train)), len(lines(data, data.validation))) == (90, 10)


def test_the_seed_chooses_the_examples():
    first, again, other = (jt.TextData.task("sort", 2, seed=seed).fingerprint for seed in (0, 0, 1))
    assert first == again != other


def scored_lines(data, batch):
    """Each row that is not padding, and its scored targets."""
    return [
        (data.tokenizer.decode(row), data.tokenizer.decode(row[1:][scored]))
        for row, scored in zip(batch["tokens"], batch["scored"], strict=True)
        if scored.any()
    ]


@pytest.mark.parametrize("context", [6, 64])
def test_a_batch_is_whole_training_examples_with_only_the_answers_scored(context):
    data = jt.TextData.task("add", length=1)
    batch = data.batch(np.random.default_rng(0), 1000, context)
    assert batch["tokens"].shape == (1000, 7) and batch["tokens"].dtype == np.int32
    assert set(scored_lines(data, batch)) == {
        (f"{line}\n", f"{line[4:]}\n") for line in lines(data, data.train)
    }


def test_each_held_out_answer_is_scored_once():
    data = jt.TextData.task("add", length=1)
    wanted = [(f"{line}\n", f"{line[4:]}\n") for line in lines(data, data.validation)]
    batches = list(data.held_out(4, 64))
    assert [batch["tokens"].shape for batch in batches] == [(4, 7)] * 3
    assert [line for batch in batches for line in scored_lines(data, batch)] == wanted
    assert scored_lines(data, *data.held_out(8, 64, limit=15)) == wanted[::2]
    assert data.tokenizer.decode(data.prompt) == wanted[0][0][:4]


def test_the_bigram_loss_is_on_the_answers_too():
    def pairs(ids):
        return [f"{line}\n"[start : start + 2] for line in lines(data, ids) for start in (2, 3, 4)]

    data = jt.TextData.task("sort", length=2)
    counts = collections.Counter(pairs(data.train))
    firsts = collections.Counter(pair[0] for pair in pairs(data.train))
    losses = [
        math.log((firsts[pair[0]] + 13) / (counts[pair] + 1)) for pair in pairs(data.validation)
    ]
    assert data.bigram_loss() == pytest.approx(np.mean(losses))


def test_a_context_shorter_than_an_example_is_refused():
    data = jt.TextData.task("add", length=1)
    with pytest.raises(ValueError, match="takes a context of 6, not 5"):
        data.batch(np.random.default_rng(0), 4, 5)
    with pytest.raises(ValueError, match="takes a context of 6, not 5"):
        next(data.held_out(4, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "addition"}, "no task 'addition'. Choose 'copy', 'sort' or 'add'"),
        ({"name": "add", "length": 0}, "length must be a whole number"),
        ({"name": "add", "length": 101}, "100 or less"),
        ({"name": "add", "seed": None}, "seed must be a whole number"),
    ],
)
def test_a_wrong_task_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jt.TextData.task(**options)
