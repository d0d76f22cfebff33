"""`jt.path_patch` gives what a slow loop of `jt.capture` and `jt.patch` gives."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.explorer.results.grids import grid_figure
from jaxtutor.surgery.results.result import ToolResult
from jaxtutor.surgery.sweeping import block_runner, plain_transformer
from tests.support import close
from tests.surgery.sweeping import cases
from tests.surgery.sweeping.cases import LEFT_PADDED, RIGHT_PADDED, metric, plain_metric, prompts

HEADS = "blocks.*.attention.heads"
QUERIES = {"blocks.2.attention.queries": [1, 3]}
SENDERS = [0, 3]  # the heads of each layer that the loop tries


def by_a_loop(model, clean, corrupt, receivers, positions=None, padding_mask=None, **options):
    """Follows the steps of the paper, for one head at a time."""
    to_freeze = [HEADS, "blocks.*.mlp@MLP"] if options.get("freeze_mlps") else HEADS
    logits, clean_acts = jt.capture(model, to_freeze)(clean, padding_mask)
    _, corrupt_heads = jt.capture(model, HEADS)(corrupt, padding_mask)
    frozen = jt.patch(model, clean_acts)

    def patched_logits(path, head):
        sent = {path: corrupt_heads[path]}
        sending = jt.patch(frozen, sent, heads=head, positions=options.get("sender_positions"))
        if receivers == "logits":
            return sending(clean, padding_mask)
        _, received = jt.capture(sending, list(receivers))(clean, padding_mask)
        receiving = model
        for receiver, heads in receivers.items():
            where = {"heads": heads, "positions": options.get("receiver_positions")}
            receiving = jt.patch(receiving, {receiver: received[receiver]}, **where)
        return receiving(clean, padding_mask)

    scores = [
        [plain_metric(patched_logits(p, h), positions) for h in SENDERS] for p in corrupt_heads
    ]
    return np.array(scores) - plain_metric(logits, positions)


def by_the_tool(model, clean, corrupt, receivers, positions=None, **options):
    logits_at = None if positions is None else jt.per_prompt(positions)
    changes = jt.path_patch(
        model, clean, corrupt, receivers=receivers, metric=metric, logits_at=logits_at, **options
    )
    assert list(changes) == [f"blocks.{layer}.attention.heads" for layer in range(3)]
    return np.stack(list(changes.values()))[:, SENDERS]


CASES = {
    "to queries": ("model", QUERIES, {"positions": [5, 5]}),
    "to all logits": ("model", "logits", {"padding_mask": LEFT_PADDED}),
    "to some logits": ("modern", "logits", {"positions": [5, 4], "padding_mask": RIGHT_PADDED}),
    "to shared keys and values, in two blocks": (
        "modern",
        {"blocks.1.attention.values": 1, "blocks.2.attention.keys": None},
        {},
    ),
    "at positions of each prompt's own, with frozen MLPs": (
        "model",
        {"blocks.1.attention.keys": [0, -1]},
        {
            "positions": [5, 5],
            "padding_mask": LEFT_PADDED,
            "sender_positions": jt.per_prompt([[3, 4], 5]),
            "receiver_positions": jt.per_prompt([4, slice(4, None)]),
            "freeze_mlps": True,
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_both_ways_equal_a_loop(name, request, monkeypatch, blockwise_runs):
    base, receivers, options = CASES[name]
    arguments = (request.getfixturevalue(base), *prompts(seed=len(name)), receivers)
    expected = by_a_loop(*arguments, **options)
    assert np.abs(expected).max() > 0.01
    close(by_the_tool(*arguments, **options), expected)
    assert blockwise_runs

    blockwise_runs.clear()
    monkeypatch.setattr(plain_transformer, "LEAST_WORK", np.inf)
    close(by_the_tool(*arguments, **options), expected)
    assert not blockwise_runs


def test_an_edited_model_and_groups_of_heads_equal_a_loop(model, blockwise_runs, monkeypatch):
    monkeypatch.setattr(block_runner, "MOST_LANES", 3)
    edited = cases.with_edits_at_every_token(cases.with_experts(model))
    arguments = (edited, *prompts(seed=0), QUERIES, [5, 5])
    close(by_the_tool(*arguments), by_a_loop(*arguments))
    assert {shape[0] for _, shape in blockwise_runs} == {1, 2}


def test_a_stack_gets_numbered_blocks_and_late_senders_get_exactly_zero(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    changes = by_the_tool(stacked, *prompts(seed=0), QUERIES, [5, 5])
    close(changes, by_a_loop(model, *prompts(seed=0), QUERIES, [5, 5]))
    assert changes[:2].all() and not changes[2].any()


def test_the_result_is_drawn_as_changes_from_zero(model):
    options = {"receivers": QUERIES, "metric": metric, "logits_at": -1}
    changes = jt.path_patch(model, *prompts(seed=0), **options)
    result = ToolResult.of(changes)
    figure = grid_figure(result, None)
    assert figure["title"] == "Effect on metric, through the queries of 2 heads"
    path = "blocks.1.attention.heads"
    close(result.numbers_by_head()[path], changes[path])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"receivers": {}}, TypeError, "receivers is"),
        ({"receivers": "blocks.1.attention.keys"}, TypeError, "receivers is"),
        ({"receivers": {"blocks.1.mlp": 0}}, ValueError, "can't be a receiver"),
        ({"receivers": {"blocks.1.attention.keys": []}}, ValueError, "is empty"),
        ({"receivers": {"blocks.1.attention.keys": 3}}, IndexError, "heads 0 to 1.*share"),
        ({"receivers": "logits", "receiver_positions": 2}, ValueError, "give logits_at"),
        ({"sender_positions": 6}, IndexError, "sender_positions"),
        ({"corrupt": [[1, 2], [3, 4]]}, ValueError, "as long as its clean one"),
        ({"corrupt": [[1, 2], [3]]}, ValueError, "unequal lengths"),
        ({"corrupt": np.full((2, 6), 50)}, nn.ShapeError, "token id 50"),
        ({"padding_mask": RIGHT_PADDED, "logits_at": -1}, ValueError, "is padding"),
        ({"model": nn.Lambda(jnp.sin)}, TypeError, "no nn.Attention"),
    ],
)
def test_bad_arguments_are_refused(modern, change, error, words):
    clean, corrupt = prompts(seed=0)
    arguments = {"model": modern, "clean": clean, "corrupt": corrupt, "receivers": QUERIES}
    with pytest.raises(error, match=words):
        jt.path_patch(**arguments | change, metric=metric)
