"""What a call of a handler leaves in the caches, and what a later call takes from them."""

import dataclasses
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Count, Inside, Noise, Report, Scale

SIZE = 100_000


def call(layer, x):
    return layer(x)


def call_in_loop(carry, _=None):
    layer, x, steps = carry
    return layer, layer(x), steps + 1


def scan_step(carry, _):
    return call_in_loop(carry), None


def is_first_step(carry):
    return carry[2] < 1


LONG_LIVED = {
    "jit": jax.jit(call),
    "jit with options": jax.jit(call, donate_argnums=1),
    "jit in jit": jax.jit(lambda layer, x: LONG_LIVED["jit"](layer, x)),
    "scan": lambda layer, x: lax.scan(scan_step, (layer, x, 0), length=1)[0][1],
    "cond": lambda layer, x: lax.cond(True, call, call, layer, x),
    "switch": lambda layer, x: lax.switch(0, [call, call], layer, x),
    "while": lambda layer, x: lax.while_loop(is_first_step, call_in_loop, (layer, x, 0))[1],
    "Stack": lambda layer, x: nn.Stack(layer, 1)(x),
    "Checkpoint": lambda layer, x: nn.Checkpoint(layer)(x),
}


@pytest.mark.parametrize("caller", LONG_LIVED.values(), ids=LONG_LIVED)
def test_no_cache_keeps_a_provided_array_that_was_replaced(caller):
    references = []
    for number in range(4):
        factor = jnp.full(SIZE, float(number))
        references.append(weakref.ref(factor))
        y = fx.Provide(Inside(Scale(), caller), {"factor": factor})(jnp.full(SIZE, 2.0))
        assert y[0] == 2 * number
    gc.collect()
    assert [reference() for reference in references[:-1]] == [None] * 3


def test_an_inner_jit_compiles_once_for_a_large_answer_that_has_stopped_changing(compilations):
    body = Inside(nn.Sequential([Scale(), Noise()]), jax.jit(lambda layer, x: layer(x)))

    def run(factor):
        fx.Seed(fx.Provide(body, {"factor": jnp.full(SIZE, factor)}), jax.random.key(0))(1.0)

    for factor in [1.0, 2.0, 2.0]:
        run(factor)
    compilations.clear()
    run(2.0)
    run(2.0)
    assert not compilations


def test_an_answer_that_was_deleted_does_not_break_the_next_call():
    body = Inside(Scale(), jax.jit(lambda layer, x: layer(x)))
    first = jnp.array(2.0)
    assert fx.Provide(body, {"factor": first})(1.0) == 2
    first.delete()
    assert fx.Provide(body, {"factor": jnp.array(3.0)})(1.0) == 3


def scan(f, x):
    return lax.scan(lambda x, _: (f(x), None), x, length=3)[0]


def cond_and_checkpoint(f, x):
    return lax.cond(x > 0, f, f, jax.checkpoint(lambda x: scan(f, x))(x))


@pytest.mark.parametrize("caller", [scan, cond_and_checkpoint])
def test_an_eager_call_of_handlers_around_control_flow_compiles_once(caller, compilations):
    def run(number):
        layers = nn.Sequential([Noise(), Count(fx.State(jnp.float32(number))), Report()])
        model = fx.Collect(fx.Stateful(fx.Seed(Inside(layers, caller), jax.random.key(number))))
        (_, new), _ = model(jnp.float32(1 / number))
        return float(new.body.layer[1].calls.value)

    uses = run(1) - 1
    compilations.clear()
    assert (run(2), run(3)) == (2 + uses, 3 + uses)
    assert not compilations


def test_a_loop_under_a_handler_can_write_to_a_ref_and_call_back():
    seen = []

    def loop(f, x):
        def step(x, _):
            total[...] += x
            jax.debug.callback(seen.append, x)
            return f(x), None

        return lax.scan(step, x, length=2)[0]

    for _ in range(2):
        total = jax.new_ref(jnp.float32(0))
        fx.Collect(Inside(Report(), loop))(jnp.float32(2))
        assert total[...] == 2 + 4
    jax.effects_barrier()
    assert seen == [2, 4, 2, 4]


def new_box_class():
    """Defines the same class again, as running a notebook's cell does."""

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Box:
        content: jax.Array

    return Box


@pytest.mark.parametrize("caller", [jax.jit(call), LONG_LIVED["scan"]], ids=["jit", "scan"])
def test_state_of_a_class_that_was_defined_again_comes_back_in_the_new_class(caller):
    class Doubles(nn.Layer):
        state: fx.State

        def __call__(self, x):
            box = self.state.get()
            self.state.set(type(box)(2 * box.content))
            return x

    for _ in range(20):
        kind = new_box_class()
        _, new = fx.Stateful(Inside(Doubles(fx.State(kind(jnp.ones(())))), caller))(1.0)
        assert type(new.layer.state.value) is kind
        assert new.layer.state.value.content == 2


def test_an_emit_of_a_class_that_was_defined_again_comes_out_in_the_new_class():
    for _ in range(20):
        kind = new_box_class()
        body = Inside(fx.Emit(), lambda out, x, kind=kind: lax.map(lambda x: out(kind(x)), x))
        [box] = fx.Collect(body)(jnp.arange(2.0))[1]["layer"]
        assert type(box) is kind
        np.testing.assert_array_equal(box.content, [0, 1])


def test_state_is_not_set_to_another_class_with_the_same_fields():
    held, given = new_box_class(), new_box_class()
    body = Inside(fx.State(held(0.0)), lambda state, x: state.set(given(x)))
    with pytest.raises(nn.ShapeError, match="Their classes differ"):
        fx.Stateful(body)(1.0)
