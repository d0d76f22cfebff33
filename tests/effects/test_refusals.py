"""Each refusal that docs/effects.md promises, and each cure that a refusal names."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Count, Inside, Noise, Report
from tests.effects.test_transformations import solve

KEY = jax.random.key(3)
MESH = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("shard",))
PAIR = np.array([0.7, 1.4], np.float32)


class Total(nn.Layer):
    total: fx.State

    def __call__(self, x):
        self.total.set(self.total.get() + x)
        return self.total.get() * x


class Largest(fx.Request):
    """An effect of a user's own. It returns the largest number that was sent so far, plus `x`."""

    def __call__(self, x):
        return self.perform(x, in_vmap="each") + x


def keep_largest(largest, call, x):
    largest = jnp.maximum(largest, x.max())
    return fx.Reply(state=largest, result=jnp.broadcast_to(largest, x.shape))


class KeepsLargest(nn.Wrapper, fx.Handler):
    handles = Largest

    def __call__(self, x):
        return self.thread(lambda wired: wired.body(x), keep_largest, 0.0, in_while=True)[0]


def noise_by_hand(x, steps, shard):
    for step in range(steps):
        key = jax.random.fold_in(KEY, step)
        key = key if shard is None else jax.random.fold_in(key, shard)
        x = x * (1 + jax.random.uniform(key))
    return x


def total_by_hand(x, steps, shard):
    total = 1.0
    for _ in range(steps):
        total = total + x
        x = total * x
    return x


def report_by_hand(x, steps, shard):
    emitted = 0.0
    for _ in range(steps):
        emitted = emitted + 3 * x
        x = x * x
    return x + emitted


def largest_by_hand(x, steps, shard):
    largest = 0.0
    for _ in range(steps):
        largest = jnp.maximum(largest, x)
        x = largest + x
    return x


def collected(body, x):
    y, log = fx.Collect(body)(x)
    values = [value.value if isinstance(value, fx.Maybe) else value for value in log["layer.out"]]
    return y + sum(value.sum() for value in values)


@dataclasses.dataclass
class Effect:
    layer: Callable
    handle: Callable  # calls a body under the handler
    by_hand: Callable  # the same as applying the layer several times, in plain Python

    def around(self, caller):
        """Returns a function in which the handler is outside `caller`'s transformation."""
        return lambda x: self.handle(Inside(self.layer, caller), x)


EFFECTS = {
    "Random": Effect(Noise(), lambda body, x: fx.Seed(body, KEY, in_while=True)(x), noise_by_hand),
    "State": Effect(
        Total(fx.State(1.0)), lambda body, x: fx.Stateful(body, in_while=True)(x)[0], total_by_hand
    ),
    "Emit": Effect(Report(), collected, report_by_hand),
    "own": Effect(Largest(), lambda body, x: KeepsLargest(body)(x), largest_by_hand),
}
each_effect = pytest.mark.parametrize("effect", EFFECTS.values(), ids=EFFECTS)


# Each of these applies `f` to both numbers of a pair, inside some transformation.


def shard_map(f, pair, **options):
    spec = jax.P("shard")
    return jax.shard_map(
        lambda x: f(x[0])[None], mesh=MESH, in_specs=spec, out_specs=spec, **options
    )(pair)


def unchecked_shard_map(f, pair):
    return shard_map(f, pair, check_vma=False)


def one_by_one(f, pair):
    return jnp.stack([f(x) for x in pair])


def custom_vjp(f, pair):
    function = jax.custom_vjp(lambda x: f(x))
    function.defvjp(lambda x: (f(x), x), lambda x, slope: jax.vjp(f, x)[1](slope))
    return one_by_one(function, pair)


def custom_jvp(f, pair):
    function = jax.custom_jvp(lambda x: f(x))
    function.defjvp(lambda primals, tangents: jax.jvp(f, primals, tangents))
    return one_by_one(function, pair)


def lanes_choose(f, pair):
    return jax.vmap(lambda x: lax.cond(x > 0, f, jnp.negative, x))(pair)


def lanes_switch_in_jit(f, pair):
    choose = jax.jit(lambda x: lax.switch((x > 0).astype(int), [jnp.negative, f], x))
    return jax.vmap(choose)(pair)


REFUSED = {
    shard_map: "inside shard_map",
    unchecked_shard_map: "inside shard_map",
    custom_vjp: "inside a custom_vjp function",
    custom_jvp: "inside a custom_jvp function",
    lanes_choose: "in a cond whose branch differs",
    lanes_switch_in_jit: "in a cond whose branch differs",
}


def gradient(function):
    return jax.grad(lambda x: function(x).sum())


# Each of these applies `f` twice to one number.


def twice(f, x):
    return f(f(x))


def scan(f, x):
    return lax.scan(lambda x, _: (f(x), None), x, length=2)[0]


def jit_and_checkpoint(f, x):
    return jax.jit(lambda x: f(x))(jax.checkpoint(lambda x: f(x))(x))


def cond(f, x):
    return lax.cond(x > 0, lambda: twice(f, x), lambda: x)


def while_loop(f, x):
    def step(carry):
        return carry[0] + 1, f(carry[1])

    return lax.while_loop(lambda carry: carry[0] < 2, step, (0, x))[1]


@each_effect
@pytest.mark.parametrize("transformation", REFUSED)
def test_a_request_out_of_its_handlers_reach_is_refused_however_it_is_called(
    effect, transformation
):
    model = effect.around(transformation)
    for call in [model, jax.jit(model), gradient(model), jax.disable_jit()(model)]:
        with pytest.raises(fx.Refused, match=f"^layer.* is {REFUSED[transformation]}"):
            call(jnp.asarray(PAIR))


@pytest.mark.parametrize("filtering", ["off", "tracebackhide", "remove_frames"])
def test_a_refusal_does_not_depend_on_which_frames_jax_hides(filtering):
    before = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", filtering)
    try:
        with pytest.raises(fx.Refused, match="both branches would run"):
            EFFECTS["Random"].around(lanes_choose)(PAIR)
    finally:
        jax.config.update("jax_traceback_filtering", before)


@pytest.mark.parametrize("transformation", [custom_vjp, custom_jvp])
def test_a_custom_derivative_is_refused_under_an_inner_grad_too(transformation):
    # The forward and the backward pass would draw different keys.
    def inner_grad(f, pair):
        return gradient(lambda pair: transformation(f, pair))(pair)

    with pytest.raises(fx.Refused, match=REFUSED[transformation]):
        EFFECTS["Random"].around(inner_grad)(PAIR)


def test_a_request_that_only_a_backward_rule_makes_is_refused():
    def noisy_backward(f, x):
        function = jax.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (x, None), lambda _, slope: (f(slope),))
        return function(x)

    with pytest.raises(fx.Refused, match="rng is inside a custom_vjp"):
        jax.grad(EFFECTS["Random"].around(noisy_backward))(1.0)


def expected_pair(effect, transformation):
    is_sharded = transformation in (shard_map, unchecked_shard_map)
    return lambda pair: jnp.stack(
        [effect.by_hand(pair[index], 2, index if is_sharded else None) for index in range(2)]
    )


def assert_same_values_and_gradient(function, expected):
    pair = jnp.asarray(PAIR)
    np.testing.assert_allclose(function(pair), expected(pair), rtol=1e-5)
    np.testing.assert_allclose(jax.jit(function)(pair), expected(pair), rtol=1e-5)
    np.testing.assert_allclose(gradient(function)(pair), gradient(expected)(pair), rtol=1e-4)


@each_effect
@pytest.mark.parametrize("transformation", REFUSED)
def test_moving_the_handler_inside_gives_what_a_plain_loop_gives(effect, transformation):
    assert_same_values_and_gradient(
        lambda pair: transformation(effect.around(scan), pair),
        expected_pair(effect, transformation),
    )


@each_effect
@pytest.mark.parametrize("caller", [twice, jit_and_checkpoint, cond])
def test_a_handler_in_a_shard_map_keeps_a_state_for_each_shard(effect, caller):
    assert_same_values_and_gradient(
        lambda pair: shard_map(effect.around(caller), pair), expected_pair(effect, shard_map)
    )


@pytest.mark.parametrize("name", ["Random", "State", "own"])
def test_a_while_loop_works_in_a_shard_map_and_in_lanes_that_stop_apart(name):
    effect = EFFECTS[name]
    expected = expected_pair(effect, shard_map)(PAIR)
    np.testing.assert_allclose(shard_map(effect.around(while_loop), PAIR), expected, rtol=1e-5)

    def stop_apart(f, x):
        steps = jnp.where(x > 1, 2, 1)
        return lax.fori_loop(0, steps, lambda _, x: f(x), x)

    with pytest.raises(fx.Refused, match="ends at different times"):
        effect.around(lambda f, pair: jax.vmap(lambda x: stop_apart(f, x))(pair))(PAIR)
    expected = [effect.by_hand(PAIR[0], 1, None), effect.by_hand(PAIR[1], 2, None)]
    np.testing.assert_allclose(jax.vmap(effect.around(stop_apart))(PAIR), expected, rtol=1e-5)


@pytest.mark.parametrize("transformation", [shard_map, lanes_choose, custom_vjp])
@pytest.mark.parametrize("caller", [scan, jit_and_checkpoint])
def test_handlers_that_were_moved_inside_work_together_and_under_another(transformation, caller):
    def inside(x):
        body = Inside(nn.Sequential([Total(fx.State(1.0)), Report()]), caller)
        return fx.Collect(fx.Stateful(body))(x)[0][0]

    def by_hand(x):
        total = 1.0
        for _ in range(2):
            total = total + x
            x = (total * x) ** 2
        return x

    model = fx.Seed(nn.Sequential([lambda pair: transformation(inside, pair), Noise()]), KEY)
    assert_same_values_and_gradient(model, lambda pair: noise_by_hand(by_hand(pair), 1, None))


def test_state_that_no_shard_changes_on_its_own_stays_replicated():
    def step(layers, x):
        return layers[0](x) + layers[1](lax.psum(x, "shard"))

    def each_shard(x):
        body = Inside([Total(fx.State(0.0)), Total(fx.State(0.0))], step)
        _, new = fx.Stateful(Inside(body, scan))(x[0])
        return new.layer.layer[0].total.value[None], new.layer.layer[1].total.value

    specs = {"in_specs": jax.P("shard"), "out_specs": (jax.P("shard"), jax.P())}
    own, common = jax.shard_map(each_shard, mesh=MESH, **specs)(PAIR)
    second = PAIR * PAIR + PAIR.sum() ** 2
    np.testing.assert_allclose(own, PAIR + second, rtol=1e-5)
    np.testing.assert_allclose(common, PAIR.sum() + second.sum(), rtol=1e-5)


@each_effect
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, jax.hessian])
def test_a_handler_inside_a_derivative_gives_that_of_a_plain_loop(effect, derivative):
    expected = derivative(lambda x: effect.by_hand(x, 2, None))(0.7)
    np.testing.assert_allclose(derivative(effect.around(scan))(0.7), expected, rtol=1e-4)


def test_state_can_be_set_inside_grad_to_a_value_whose_gradient_is_stopped():
    def square_and_remember(state, x):
        state.set(lax.stop_gradient(x * x))
        return x * x

    body = Inside(fx.State(0.0), lambda state, x: jax.grad(square_and_remember, 1)(state, x))
    slope, new = fx.Stateful(body)(3.0)
    assert (slope, new.layer.value) == (6, 9)


@each_effect
def test_a_handler_inside_an_ode_solve_gives_the_plain_vector_field(effect):
    with pytest.raises(fx.Refused, match="ODE solve"):
        effect.around(solve)(jnp.float32(0.5))
    end = solve(effect.around(twice), jnp.float32(0.5))
    expected = solve(lambda y: effect.by_hand(y, 2, None), jnp.float32(0.5))
    np.testing.assert_allclose(end, expected, rtol=1e-4)


def test_a_frozen_seed_works_in_an_ode_solve_under_grad_of_jit():
    def end(x, key):
        return fx.Seed(Inside(Noise(), solve), key, frozen=True)(x)

    rate = fx.Seed(Inside(Noise(), lambda f, x: f(x)), KEY, frozen=True)(1.0)
    slope = jax.grad(jax.jit(end))(jnp.float32(1), KEY)
    np.testing.assert_allclose(slope, np.exp(-rate), rtol=1e-4)


def test_a_key_that_is_drawn_outside_can_be_passed_to_a_custom_vjp():
    @jax.custom_vjp
    def scaled(x, key):
        return x * jax.random.uniform(key)

    scaled.defvjp(
        lambda x, key: (scaled(x, key), key), lambda key, slope: (scaled(slope, key), None)
    )
    model = fx.Seed(Inside(fx.Random(), lambda rng, x: scaled(x, rng())), KEY)
    expected = jax.random.uniform(jax.random.fold_in(KEY, 0))
    np.testing.assert_allclose(jax.grad(jax.jit(model))(2.0), expected, rtol=1e-6)


@each_effect
def test_a_handler_inside_a_vmap_answers_only_the_branch_that_each_lane_takes(effect):
    expected = [-0.7, effect.by_hand(1.4, 2, None)]
    result = jax.vmap(effect.around(cond))(jnp.array([-0.7, 1.4]))
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.hessian, jax.jacrev])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_jacobian_makes_each_request_once(derivative, wrap):
    def jacobian(f, x):
        return derivative(wrap(lambda x: f(x)))(x)

    x = jnp.array([1.0, 2.0, 3.0])
    _, log = fx.Collect(Inside(Report(), jacobian))(x)
    assert [value.tolist() for value in log["layer.out"]] == [[3, 6, 9]]
    _, new = fx.Stateful(Inside(Count(fx.State(0.0)), jacobian))(x)
    assert new.layer.calls.value == 1


def test_a_vmap_inside_a_jacobian_still_stacks_its_emits():
    def lanes(f, x):
        return jax.jacfwd(lambda x: jax.vmap(lambda _: f(x))(x))(x)

    _, log = fx.Collect(Inside(Report(), lanes))(jnp.array([1.0, 2.0]))
    assert [value.tolist() for value in log["layer.out"]] == [[[3, 6], [3, 6]]]


def test_a_frozen_seed_works_around_jacfwd():
    slope = fx.Seed(Inside(Noise(), lambda f, x: jax.jacfwd(f)(x)), KEY, frozen=True)(2.0)
    factor = fx.Seed(Inside(Noise(), lambda f, x: f(x)), KEY, frozen=True)(1.0)
    np.testing.assert_allclose(slope, factor, rtol=1e-6)
