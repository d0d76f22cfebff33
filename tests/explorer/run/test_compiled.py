import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.asking import ask, reply

TOKENS = jnp.array([3, 1, 4, 1, 5])


def rows_by_id(listing):
    return {
        row["id"]: row
        for _, rows in [("", [listing["root"]]), *listing["branches"]]
        for row in rows
    }


def test_each_layers_cost_is_what_its_shapes_say_and_the_total_is_xlas(model):
    view = jt.show(model, TOKENS)
    listing = ask(view, "costs")
    costs = rows_by_id(listing)
    assert costs["blocks.1.mlp.up"]["flops"] == 2 * 5 * 16 * 64 + 5 * 64  # the product, the bias
    assert costs["blocks.1.mlp.up"]["memory"] == [4 * (16 * 64 + 64), 2 * 4 * 5 * 64]
    assert costs["unembed"]["flops"] == 2 * 5 * 16 * 50 and listing["uncounted"] == []
    whole = jax.jit(lambda model, x: model(x)).lower(model, TOKENS).cost_analysis()
    assert costs[""]["flops"] == pytest.approx(whole["flops"] + whole["transcendentals"], rel=0.03)
    memory = ask(view, "memory")
    assert (memory["argument"], memory["output"]) == (4 * jt.count_params(model) + 20, 4 * 5 * 50)


def test_a_scanned_stack_costs_what_its_layers_do(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    listed, scanned = (rows_by_id(ask(jt.show(tree, TOKENS), "costs")) for tree in (model, stacked))
    assert scanned["blocks.each.mlp"]["flops"] == 3 * listed["blocks.0.mlp"]["flops"]


def test_the_jaxpr_is_folded_by_layer_and_names_the_weights(model):
    view = jt.show(jt.capture(model, "norm"), TOKENS)
    listing = ask(view, "jaxpr")
    [layer] = [row for row in rows_by_id(listing).values() if row["label"] == "blocks.2.mlp.down"]
    lines = dict(listing["branches"])[layer["id"]]
    assert {line["layerPath"] for line in lines} == {"blocks.2.mlp.down"}
    assert [line["type"] for line in lines].count("dot_general") == 1
    assert any("blocks.2.mlp.down.weight" in line["text"] for line in lines)
    text = ask(view, "stablehlo")
    assert text.count("stablehlo.dot_general") == 3 * 6 + 1 and "jaxtutor_layer" not in text


def test_a_plain_function_with_control_flow():
    def f(x):
        return jax.lax.cond(x.sum() > 0, jnp.sin, jnp.cos, jax.grad(lambda x: (x @ x).sum())(x))

    view = jt.show(f, jnp.ones((4, 4)))
    kinds = [row["type"] for row in rows_by_id(ask(view, "jaxpr")).values()]
    assert {"cond", "sin", "cos"} < set(kinds) and kinds.count("dot_general") == 3
    assert "needs an input" in reply(jt.show(f), "jaxpr")["error"]


def test_what_xla_cannot_count_is_named():
    assert "lu" in ask(jt.show(jnp.linalg.solve, jnp.eye(3), jnp.ones(3)), "costs")["uncounted"]


def branches(x):
    return x if x.sum() > 0 else -x


def masks(x):
    return x[x > 0]


def uses_numpy(x):
    return np.sort(x)


def counts(x):
    return sum(range(x[0]))


def converts(x):
    return float(x[0]) * x


def slices(x):
    return x[: x[0]]


@pytest.mark.parametrize(
    "function, cause",
    [
        (branches, "branches on the values"),
        (masks, "indexes with a mask"),
        (uses_numpy, "into a NumPy array"),
        (counts, "as a Python integer"),
        (converts, "needs the value"),
        (slices, "not without their values"),
    ],
)
def test_a_call_that_needs_its_values_is_explained_with_its_line(function, cause):
    (_, line), first_line_number = inspect.getsourcelines(function)
    for model in (function, nn.Sequential([nn.Identity(), function])):
        view = jt.show(model, TOKENS)
        for operation in ("costs", "jaxpr", "stablehlo", "memory"):
            text = reply(view, operation)["error"]
            assert text.startswith("This can't be compiled") and cause in text
            assert f"In {function.__name__}, line {first_line_number + 1}:\n{line}" in text
            assert "tracer" not in text.lower()


def test_a_call_that_is_simply_wrong_keeps_its_own_error():
    view = jt.show(lambda x: x @ jnp.ones(2), TOKENS)
    assert reply(view, "costs")["error"].startswith("TypeError: dot_general")
