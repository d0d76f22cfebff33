"""An eager call of a Stack is never stale, and compiles nothing that it has compiled before."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Count, Noise, Report
from tests.support import close

KEY = jax.random.key(0)

COMBINATORS = {
    "Stack": nn.Stack.of,
    "Checkpoint": lambda layers: nn.Checkpoint(nn.Sequential(layers)),
    "Stack in Checkpoint": lambda layers: nn.Checkpoint(nn.Stack.of(layers)),
    "Stack in Stack": lambda layers: nn.Stack.of([nn.Stack.of([layer]) for layer in layers]),
}
CALLS = {
    "plain": lambda model, x: model(x),
    "new jit": lambda model, x: jax.jit(lambda x: model(x))(x),
    "grad": lambda model, x: jax.grad(model)(x),
    "vmap": lambda model, x: jax.vmap(model)(x[None])[0],
    "handler": lambda model, x: fx.Collect(nn.Sequential([Report(), model]))(x)[0],
}


def stacked(model):
    return jt.select(model, "blocks").apply(nn.Stack.of)


def padded(length):
    return jt.pad([[1] * 6, [2] * length])


@pytest.mark.parametrize("hook", [nn.Identity(), lambda x: 2 * x], ids=["ours", "user's hook"])
def test_a_new_mask_compiles_nothing(model, hook, compilations):
    listed = jt.select(model, "blocks.*.mlp").insert_after(hook)
    scanned = stacked(listed)
    inputs = [padded(length) for length in range(1, 5)]
    expected = [listed(*arguments) for arguments in inputs]
    scanned(*inputs[0])
    compilations.clear()
    results = [scanned(*arguments) for arguments in inputs]
    assert not compilations
    close(results, expected)


def test_an_eager_gradient_with_a_new_mask_compiles_nothing(model, compilations):
    gradient = jax.grad(lambda model, tokens, mask: model(tokens, mask)[1, -1, 7])
    scanned, first, second = stacked(model), padded(2), padded(3)
    expected = gradient(model, *second).embedding
    gradient(scanned, *first)
    compilations.clear()
    result = gradient(scanned, *second).embedding
    assert not compilations
    close(result, expected)


def test_a_stack_under_handlers_compiles_once_and_agrees_with_a_list(compilations):
    layers = [nn.Sequential([Noise(), Count(fx.State(n * jnp.ones(()))), Report()]) for n in (1, 2)]
    listed, scanned = nn.Sequential(layers), nn.Stack.of(layers)

    def run(body, seed):
        model = fx.Collect(fx.Stateful(fx.Seed(body, jax.random.key(seed))))
        return model(jnp.float32(seed))[0][0]

    expected = [run(listed, seed) for seed in (2, 3)]
    run(scanned, 1)
    compilations.clear()
    results = [run(scanned, seed) for seed in (2, 3)]
    assert not compilations
    np.testing.assert_allclose(results, expected, rtol=1e-5)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("combine", COMBINATORS.values(), ids=COMBINATORS)
def test_a_hook_reads_the_present_value_of_a_variable(combine, call):
    strength = None
    layers = [nn.Lambda(lambda x: strength * x)] * 2
    model = combine(layers)
    for strength in [2.0, 3.0, jnp.float32(4), np.float32(5)]:  # noqa: B007 (the hook reads it)
        assert call(model, jnp.float32(1)) == call(nn.Sequential(layers), jnp.float32(1))


@pytest.mark.parametrize("combine", COMBINATORS.values(), ids=COMBINATORS)
def test_a_class_that_was_defined_again_runs_its_new_code(combine):
    for power in [1, 2, 3] * 4:

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Gain:
            scale: jax.Array

            def __call__(self, x, power=power):
                return x * self.scale**power

        assert combine([Gain(jnp.float32(2)), Gain(jnp.float32(3))])(1.0) == 6**power


def test_two_classes_with_the_same_fields_are_not_stacked():
    kinds = [dataclasses.make_dataclass("Gain", ["scale"]) for _ in range(2)]
    layers = [jax.tree_util.register_dataclass(kind)(jnp.ones(())) for kind in kinds]
    with pytest.raises(ValueError, match="not built like layer 0"):
        nn.Stack.of(layers)


def test_a_users_step_reads_the_present_value_of_a_variable():
    class Rate(fx.Request):
        def __call__(self, x):
            return x * self.perform()

    def reply(state, call):
        return fx.Reply(result=rate)

    class GivesRate(nn.Wrapper, fx.Handler):
        handles = Rate

        def __call__(self, x):
            return self.thread(lambda wired: wired.body(x), reply)[0]

    model = GivesRate(nn.Stack.of([Rate(), Rate()]))
    for rate in [2.0, 3.0]:
        assert model(jnp.float32(1)) == rate**2


def test_a_layer_in_a_stack_can_branch_on_a_provided_flag():
    class Optional(nn.Layer):
        is_on: fx.Ask

        def __call__(self, x):
            return 2 * x if self.is_on() else x

    stack = nn.Stack.of([Optional(fx.Ask("on"))] * 2)
    assert [fx.Provide(stack, {"on": flag})(1.0) for flag in (True, False)] == [4, 1]
