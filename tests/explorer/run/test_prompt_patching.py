"""Patching from a second prompt draws what its code computes, and what a plain loop does."""

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.tokenizers import ByteTokenizer
from jaxtutor.explorer.run import operations
from jaxtutor.explorer.run.token_choice import token_named, with_default_tokens
from tests.explorer.asking import ask, edit, reply
from tests.explorer.run.experimenting import ALPHABET, as_notebook_variables, finished
from tests.explorer.run.test_token_labels import LLAMA, packed
from tests.support import close

FIRST, SECOND = '<b>"\n', "<'\\\"a"


def settings(other=SECOND, over="head", token="", rival=""):
    return {"otherText": other, "over": over, "token": token, "rival": rival}


def patched(view, **options):
    return finished(view, ask(view, "start_patching", settings=settings(**options)), "patch_more")


def drawn(progress):
    [grid] = progress["figure"]["grids"]
    return np.array([[cell["value"] if cell else np.nan for cell in row] for row in grid["cells"]])


def plain_loop(model, paths, option, count, token, rival):
    """Returns the change in the logit difference when each head or position is patched alone."""
    tokens = ALPHABET.encode(FIRST)

    def difference(model):
        logits = model(tokens)[-1]
        return logits[token] - logits[rival]

    _, acts = jt.capture(model, paths)(ALPHABET.encode(SECOND))
    scores = [
        [
            difference(jt.patch(model, {path: acts[path]}, **{option: index}))
            for index in range(count)
        ]
        for path in paths
    ]
    return np.array(scores) - difference(model)


def test_heads_of_an_edited_model_are_drawn_as_its_code_and_a_plain_loop_give(model, monkeypatch):
    notebook = as_notebook_variables(monkeypatch, net=model, letters=ALPHABET)
    view = jt.show(model, FIRST, tokenizer=ALPHABET)
    edit(view, "remove", "blocks.0.attention")
    edited = view.tree
    edit(view, "tap", "norm")  # the model now returns a tuple
    progress = patched(view, token="c", rival="#7")

    paths = ["blocks.1.attention.heads", "blocks.2.attention.heads"]
    expected = plain_loop(edited, paths, "heads", 4, token=2, rival=7)
    assert np.abs(expected).max() > 0.01
    close(drawn(progress), expected)
    [grid] = progress["figure"]["grids"]
    assert grid["rowLabels"] == ["1", "2"]
    assert (grid["cells"][1][3]["path"], grid["cells"][1][3]["head"]) == (paths[1], 3)
    assert progress["figure"]["title"] == "Effect on c − h, by head"

    exec(progress["code"], notebook)
    logits = edited(ALPHABET.encode(FIRST))[-1]
    close(np.stack(list(notebook["effects"].values())) - (logits[2] - logits[7]), drawn(progress))


def test_positions_are_patched_for_the_two_prompts_own_predictions(modern):
    model = modern  # unlike the other model, it predicts different tokens for these prompts
    token, rival = (int(model(ALPHABET.encode(text))[-1].argmax()) for text in (FIRST, SECOND))
    assert token != rival
    progress = patched(jt.show(model, FIRST, tokenizer=ALPHABET), over="position")
    paths = ["embed", "blocks.0", "blocks.1", "blocks.2"]
    expected = plain_loop(model, paths, "positions", 5, token, rival)
    close(drawn(progress), expected)
    assert progress["figure"]["grids"][0]["columnLabels"] == ["<", "b", ">", '"', "↵"]

    notebook = {"model": "another model"}  # no variable holds this one, so nothing is called
    exec(progress["code"], notebook)
    effects = np.stack(list(notebook["patch_each_position"](model, ALPHABET).values()))
    close(effects - effects[0, 0], expected)  # both prompts start with the same token


def test_a_stack_with_no_tokenizer_is_patched_as_its_blocks_are(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    options = {"other": "3 9 4", "token": "5", "rival": "6"}
    progress = patched(jt.show(stacked, [3, 1, 4]), **options)
    close(drawn(progress), drawn(patched(jt.show(model, [3, 1, 4]), **options)))
    notebook = {}
    exec(progress["code"], notebook)
    [effects] = notebook["patch_each_head"](stacked).values()
    logits = model([3, 1, 4])[-1]
    close(effects - (logits[5] - logits[6]), drawn(progress))


def test_a_sweep_comes_in_steps_outlasts_an_edit_and_goes_with_its_prompt(model, monkeypatch):
    monkeypatch.setattr(operations, "STEP_SECONDS", 0)
    view = jt.show(model, FIRST, tokenizer=ALPHABET)
    offers = []
    monkeypatch.setattr(view._session.colours, "offer_result", lambda *offer: offers.append(offer))
    assert ask(view, "latest_patching") is None
    progress = ask(view, "start_patching", settings=settings(token="a", rival="b"))
    assert (progress["done"], progress["total"]) == (0, 12)
    ask(view, "patch_more")
    progress = ask(view, "patch_more")
    assert np.isfinite(drawn(progress)).ravel().tolist() == [True] * 2 + [False] * 10
    assert ask(view, "latest_patching") == progress and not offers

    edit(view, "zero", "blocks.1.mlp")  # the rest is still measured on the model that it began with
    progress = finished(view, progress, "patch_more")
    assert progress["isOutdated"] and "def edit" not in progress["code"]
    paths = [f"blocks.{layer}.attention.heads" for layer in range(3)]
    close(drawn(progress), plain_loop(model, paths, "heads", 4, token=0, rival=1))
    ask(view, "undo")
    assert not ask(view, "latest_patching")["isOutdated"]
    labels = [choice.label for choice, _ in offers]
    assert labels == ["effect on a − b, before the model changed", "effect on a − b"]
    assert list(offers[-1][1]) == paths

    assert "error" in reply(view, "start_patching", settings=settings(other="a"))
    assert ask(view, "latest_patching")["done"] == 12
    ask(view, "prompt", text="abc")
    assert ask(view, "patch_more") is None and offers[-1][1] is None


def test_a_sweep_is_outdated_once_the_users_own_code_may_have_changed(model):
    hooked = jt.patch(model, {"norm": lambda x: 2 * x})
    for tree, is_outdated in [(model, False), (hooked, True)]:
        view = jt.show(tree, FIRST, tokenizer=ALPHABET)
        ask(view, "start_patching", settings=settings())
        view.tree = view.tree
        assert ask(view, "latest_patching")["isOutdated"] == is_outdated


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"other": "<b c"}, "has 5 tokens and the second has 4"),
        (
            {"other": "<b c"},
            'From position 2, the first has “>” “"” “↵”, and the second has “·” “c”',
        ),
        ({"other": FIRST}, "are the same"),
        ({"other": ""}, "Give a second prompt"),
        ({"other": "ééééé"}, "not in this tokenizer's alphabet"),
        ({"token": "ab"}, "is 2 tokens: “a”, “b”"),
        ({"token": "é"}, "has no token “é”"),
        ({"rival": "#50"}, "ids end at 49"),
        ({"token": "a", "rival": "#0"}, "two different tokens"),
        ({"over": "width"}, "by head or by position"),
    ],
)
def test_settings_that_can_not_be_patched_are_refused_with_the_reason(model, options, message):
    view = jt.show(model, FIRST, tokenizer=ALPHABET)
    assert message in reply(view, "start_patching", settings=settings(**options))["error"]


def test_a_prompt_that_is_too_long_to_draw_by_position_is_refused():
    model = jt.Transformer.init(jt.TransformerConfig(50, 200, 1, 1, 4), jax.random.key(0))
    view = jt.show(model, "a" * 129, tokenizer=ALPHABET)
    refusal = reply(view, "start_patching", settings=settings("b" * 129, "position"))
    assert "at most 128 tokens" in refusal["error"]


def test_a_token_is_named_by_its_label_with_or_without_marks():
    llama = packed(LLAMA)
    assert [token_named(text, llama, 261) for text in ("b", " b", "·b", "··")] == [2, 3, 3, 1]
    assert token_named(r"\xf0", ByteTokenizer(), 256) == 0xF0
    assert token_named("\xa0", llama, 261) == token_named(r"\u00a0", llama, 261) == 4


def test_if_both_prompts_predict_one_token_the_defaults_are_those_that_tell_them_apart():
    chances, other_chances = np.array([0.5, 0.1, 0.3, 0.1]), np.array([0.5, 0.15, 0.05, 0.3])
    assert with_default_tokens(None, None, chances, other_chances) == (2, 3)
    assert with_default_tokens(3, None, chances, other_chances) == (3, 1)
    assert with_default_tokens(None, None, chances, chances) == (0, 2)
