"""A language model's prompt, predictions, attention and logit lens."""

import base64
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer
from tests.explorer.asking import ask, edit, found, reply, rows, tile
from tests.support import close

TOKENS, KEY = [3, 1, 4], jax.random.key(0)
LETTERS = CharTokenizer("abcdefghij")  # fewer than the model's vocabulary, as Pythia's is


def test_predictions_and_losses_before_and_after_an_edit(model):
    view = jt.show(model, "dbe", tokenizer=LETTERS)
    assert ask(view, "predictions")["before"] is None
    edit(view, "remove", "blocks.1")
    edit(view, "tap", "norm")
    result = ask(view, "predictions")
    assert result["tokens"] == ["d", "b", "e"]
    for side, logits in [("before", model(TOKENS)), ("after", view.tree(TOKENS)[0])]:
        close(
            result[side]["losses"],
            optax.softmax_cross_entropy_with_integer_labels(logits[:-1], jnp.array([1, 4])),
        )
        best, (label, chance) = int(logits[-1].argmax()), result[side]["topTokens"][-1][0]
        assert label == (LETTERS.alphabet[best] if best < 10 else f"#{best}")
        close(chance, jax.nn.softmax(logits[-1]).max())
    lens = ask(view, "lens")["after"]["stages"]
    assert len(lens) == 4 and lens[-1]["topTokens"] == [
        top[0] for top in result["after"]["topTokens"]
    ]


def test_a_new_prompt_replaces_the_input_and_a_bad_one_does_not(model):
    view = jt.show(model, tokenizer=LETTERS)
    ask(view, "prompt", text="abcab")
    assert "alphabet" in reply(view, "prompt", text="xyz")["error"]
    assert "empty" in reply(view, "prompt", text="")["error"]
    assert rows(view)[""]["outputShape"] == "f32[seq 5, vocab 50]"
    plain = jt.show(model)
    ask(plain, "prompt", text="3, 1 4")
    assert ask(plain, "predictions")["tokens"] == ["3", "1", "4"]


def test_one_sequence_of_a_padded_batch_reads_as_it_does_alone(modern):
    batch, alone = jt.show(modern, *jt.pad([[5, 6, 7, 8, 9], TOKENS])), jt.show(modern, TOKENS)
    ask(batch, "example", index=1)
    close(*(ask(view, "predictions")["after"]["losses"] for view in (batch, alone)))
    head = {"kind": "attention", "layer": 2, "head": 3}
    expected = jt.capture(modern, "blocks.2.attention.pattern")(TOKENS)[1].popitem()[1][3]
    close(tile(batch, head, [0, 0]), expected)
    assert ask(batch, "describe", source=head)["axes"][1] == {
        "name": "key",
        "size": 3,
        "labels": ["3", "1", "4"],
    }


def test_of_144_long_patterns_only_thumbnails_and_the_viewed_tile_travel():
    model = jt.Transformer.init(jt.TransformerConfig(4, 512, 12, 12, 12), KEY)
    view = jt.show(model, np.zeros(512, int))
    grid = ask(view, "attention")["after"]
    assert [(layer["heads"], layer["side"]) for layer in grid] == [(12, 16)] * 12
    assert len(json.dumps(grid)) < 60_000
    assert tile(view, {"kind": "attention", "layer": 11, "head": 5}, [0, 0]).shape == (128, 128)


def test_everything_can_be_read_under_a_mesh(model):
    mesh = jax.make_mesh((2,), ("data",))
    with jax.set_mesh(mesh):
        tokens = jax.device_put(jnp.array([TOKENS, TOKENS]), jax.P("data"))
        spread = jax.device_put(model, jax.P())
        view = jt.show(spread, tokens)
        losses = ask(view, "predictions")["after"]["losses"]
        assert len(ask(view, "attention")["after"]) == 3
        assert len(ask(view, "lens")["after"]["stages"]) == 4
        assert tile(view, {"kind": "node", "row": "norm.bias"}, [0], -1, 0).size == 16
        assert found(jt.show([tokens * jnp.nan]), "nan") == ["0"]
    close(losses, ask(jt.show(model, tokens=TOKENS), "predictions")["after"]["losses"])


def test_attention_layers_keep_their_blocks_numbers_before_and_after_an_edit(model):
    view = jt.show(model, TOKENS)
    assert ask(view, "attention")["before"] is None
    edit(view, "remove", "blocks.0.attention")
    layers = ask(view, "attention")
    assert [layer["label"] for layer in layers["before"]] == ["0", "1", "2"]
    assert [layer["label"] for layer in layers["after"]] == ["1", "2"]
    assert layers["after"][0]["headsRow"] == "blocks.1.attention.heads"
    for tree, source in [(model, {"layer": 1, "isBefore": True}), (view.tree, {"layer": 0})]:
        source |= {"kind": "attention", "head": 2}
        expected = jt.capture(tree, "blocks.1.attention.pattern")(TOKENS)[1].popitem()[1][2]
        close(tile(view, source, [0, 0]), expected)
        text = ask(view, "attention_over_text", source=source)
        assert text["tokens"] == ["3", "1", "4"] and text["heads"] == [2]
        close(np.frombuffer(base64.b64decode(text["weights"]), "<f4").reshape(3, 3), expected)


def test_attention_layers_that_numbers_can_not_tell_apart_are_labelled_by_path(model):
    def labels_and_rows(tree):
        layers = ask(jt.show(tree, TOKENS), "attention")["after"]
        return [layer["label"] for layer in layers], [layer["headsRow"] for layer in layers]

    twice = jt.select(model, "blocks.1.mlp").set(model.blocks[0].attention)
    expected = ["blocks.0.attention", "blocks.1.attention", "blocks.1.mlp", "blocks.2.attention"]
    assert labels_and_rows(twice)[0] == expected
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    assert labels_and_rows(stacked) == (["0", "1", "2"], [None] * 3)


def test_the_lens_has_the_ids_of_both_models(model):
    view = jt.show(model, TOKENS)
    edit(view, "remove", "blocks.1")
    lens = ask(view, "lens")
    assert lens["before"] != lens["after"]
    for side, tree in [("before", model), ("after", view.tree)]:
        expected = [logits.argmax(-1).tolist() for logits in jt.logit_lens(tree, TOKENS).values()]
        assert [stage["topIds"] for stage in lens[side]["stages"]] == expected


def test_parts_of_characters_read_as_bytes_and_no_two_guesses_read_alike():
    model = jt.Transformer.init(jt.TransformerConfig(256, 8, 1, 1, 4), KEY)
    result = ask(jt.show(model, "I 😀", tokenizer=ByteTokenizer()), "predictions")
    assert result["tokens"] == ["I", " ", r"\xf0", r"\x9f", r"\x98", r"\x80"]
    assert all(len({label for label, _ in top}) == 8 for top in result["after"]["topTokens"])
