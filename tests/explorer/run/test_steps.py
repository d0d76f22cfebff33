"""The requests of a run, in order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.explorer.asking import ask, rows, tile
from tests.support import close

TOKENS, KEY = [3, 1, 4], jax.random.key(0)


class Tally(nn.Layer):
    scale: fx.Ask
    rng: fx.Random
    total: fx.State
    out: fx.Emit

    def __call__(self, x):
        def step(x, _):
            self.total.set(self.total.get() + self.scale() * x)
            self.out(jax.random.key_data(self.rng()))
            return x + 1, None

        return jax.lax.scan(step, x, length=3)[0]


@pytest.mark.parametrize("frozen", [False, True])
def test_steps_follow_a_scan_in_order_with_the_values_of_a_real_run(frozen):
    layer = Tally(fx.Ask("scale"), fx.Random(), fx.State(0.0), fx.Emit())
    model = fx.Collect(fx.Seed(fx.Stateful(fx.Provide(layer, {"scale": 10.0})), KEY, frozen=frozen))
    view = jt.show(model, jnp.float32(1))
    assert rows(view)["@Stateful"]["outputShape"] == "(f32[], Provide)"
    steps = ask(view, "steps")["steps"]
    assert [(step["row"], step["handlerPath"]) for step in steps] == 3 * [
        ("total", "@Stateful"),
        ("scale", "@Provide"),
        ("total", "@Stateful"),
        ("rng", "@Seed"),
        ("out", "@Collect"),
    ]
    totals = [
        (step["summary"], step["values"][0]["direction"], step["values"][0]["preview"])
        for step in steps
        if step["row"] == "total"
    ]
    assert totals[-3:] == [("set", "sent", "30"), ("get", "got", "30"), ("set", "sent", "60")]
    keys = model(jnp.float32(1))[1]["out"][0]
    assert steps[8]["values"][0]["preview"] == ", ".join(map(str, keys[1].tolist()))


def test_steps_run_up_to_a_failure_and_leave_a_large_value_on_its_device():
    model = jt.Transformer.init(jt.TransformerConfig(5000, 4, 1, 1, 4), KEY)
    view = jt.show(jt.select(model, "blocks.0.mlp.dropout.rate").set(0.5), TOKENS)
    run = ask(view, "steps")
    assert [step["row"] for step in run["steps"]] == [
        "embed.table",
        "embed.positions",
        "blocks.0.attention.mask",
    ]
    assert [step["values"][0]["preview"] for step in run["steps"]][1:] == [
        "0, 1, 2",
        "True, False, False, True, …",
    ]
    assert [step["values"][0]["hasArray"] for step in run["steps"]] == [False, False, True]
    assert "blocks.0.mlp.dropout.rng has no handler" in run["error"]
    close(tile(view, {"kind": "step", "step": 2, "index": 0}, [0, 0]), np.tri(3))


class Counting(nn.Layer):
    count: fx.State
    increment: float = nn.static()

    def __call__(self, x):
        for _ in range(3):
            self.count.set(self.count.get() + self.increment)
        return x


@pytest.mark.parametrize(
    "start, increment, expected",
    [
        (jnp.float32(1000), 1, ["1001", "1002", "1003"]),
        (jnp.float32(1000), 0.125, ["1000.125", "1000.25", "1000.375"]),
        (jnp.bfloat16(1000), 4, ["1004", "1008", "1012"]),
        (jnp.int32(2**24), 1, ["16777217", "16777218", "16777219"]),
    ],
)
def test_each_value_of_a_counter_is_written_differently(start, increment, expected):
    steps = ask(jt.show(fx.Stateful(Counting(fx.State(start), increment)), 0.0), "steps")["steps"]
    assert [step["values"][0]["preview"] for step in steps[1::2]] == expected


class Breaks(nn.Layer):
    rng: fx.Random
    out: fx.Emit
    width: int = nn.static()

    def __call__(self, x):
        def step(x, _):
            self.out(jax.random.bits(self.rng()))
            return x + jnp.ones(self.width), None

        return jax.lax.scan(step, x, length=2)[0]


@pytest.mark.parametrize("fails_in_scan", [False, True])
def test_a_failing_run_has_the_steps_that_a_working_one_has_before_that_point(fails_in_scan):
    def run_with(width):
        last = Breaks(fx.Random(), fx.Emit(), width if fails_in_scan else 2)
        tally = Tally(fx.Ask("scale"), fx.Random(), fx.State(0.0), fx.Emit())
        layers = [tally, lambda x: jnp.full(2, x), last, lambda x: x + jnp.ones(width)]
        provided = fx.Provide(nn.Sequential(layers), {"scale": 10.0})
        run = ask(jt.show(fx.Collect(fx.Seed(fx.Stateful(provided), KEY)), jnp.float32(1)), "steps")
        return run["error"], [(step["row"], step["values"]) for step in run["steps"]]

    no_error, working = run_with(2)
    error, failing = run_with(3)
    assert no_error is None and len(working) == 15 + 4
    assert "incompatible shapes" in error.lower()
    assert failing == working[: 15 + 2 if fails_in_scan else None]
