"""Each effect inside each transformation, against the same program in plain Python."""

import itertools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Count, Inside, Noise, Report, Scale

KEY = jax.random.key(7)


def thrice(f, x):
    return f(f(f(x)))


def scan(f, x):
    return lax.scan(lambda carry, _: (f(carry), None), x, length=3)[0]


def while_loop(f, x):
    def step(carry):
        count, x = carry
        return count + 1, f(x)

    return lax.while_loop(lambda carry: carry[0] < 3, step, (0, x))[1]


def vmap(f, x):
    return jax.vmap(f)(x * jnp.arange(1.0, 4.0))


def jit(f):
    return jax.jit(lambda x: f(x))


def checkpoint(f):
    return jax.checkpoint(lambda x: jnp.sin(f(x)))


def cond(f):
    return lambda x: lax.cond(x > 0, lambda: f(x), lambda: -f(x))


def solve(f, x, **options):
    term = diffrax.ODETerm(lambda t, y, _: -f(y))
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.05, x, **options).ys[0]


def grad(run):
    return lambda f, x: jax.grad(lambda x: run(f, x))(x)


def sines(f, x):
    return thrice(lambda x: jnp.sin(f(x)), x)


# name: (the transformed program, the same without control flow)
PROGRAMS = {
    "jit": (lambda f, x: thrice(jit(f), x), thrice),
    "grad": (grad(thrice), grad(thrice)),
    "scan": (scan, thrice),
    "cond": (lambda f, x: thrice(cond(f), x), thrice),
    "while": (while_loop, thrice),
    "checkpoint": (lambda f, x: thrice(checkpoint(f), x), sines),
    "grad(scan)": (grad(scan), grad(thrice)),
    "grad(scan(jit))": (grad(lambda f, x: scan(jit(f), x)), grad(thrice)),
    "grad(scan(checkpoint))": (grad(lambda f, x: scan(checkpoint(f), x)), grad(sines)),
    "grad(checkpoint(scan))": (
        grad(lambda f, x: jax.checkpoint(lambda x: scan(f, x))(x)),
        grad(thrice),
    ),
    "jit(scan(cond))": (lambda f, x: jax.jit(lambda x: scan(cond(f), x))(x), thrice),
}


def ask(caller, x):
    return fx.Provide(Inside(Scale(), caller), {"factor": 2 * x})(x)


def ask_by_hand(caller, x):
    return caller(lambda y: 2 * x * y, x)


def random(caller, x):
    return fx.Seed(Inside(Noise(), caller), KEY, in_while=True)(x)


def random_by_hand(caller, x):
    keys = (jax.random.fold_in(KEY, n) for n in itertools.count())
    return caller(lambda y: y * (1 + jax.random.uniform(next(keys))), x)


def state(caller, x):
    y, new = fx.Stateful(Inside(Count(fx.State(x)), caller), in_while=True)(x)
    return jnp.stack([y, new.layer.calls.value])


def state_by_hand(caller, x):
    calls = [x]
    y = caller(lambda y: (calls.append(calls[-1] + 1), calls[-1] * y)[1], x)
    return jnp.stack([y, calls[-1]])


def emit(caller, x):
    y, log = fx.Collect(Inside(Report(), caller))(x)
    return jnp.hstack([y, *log["layer.out"]])


def emit_by_hand(caller, x):
    # Under an inner grad the emitted values are those of the forward pass.
    seen = []
    forward = sines if caller in (sines, PROGRAMS["grad(scan(checkpoint))"][1]) else thrice
    forward(lambda y: (seen.append(3 * y), y * y)[1], x)
    return jnp.hstack([caller(lambda y: y * y, x), *seen])


EFFECTS = {
    "Ask": (ask, ask_by_hand),
    "Random": (random, random_by_hand),
    "State": (state, state_by_hand),
    "Emit": (emit, emit_by_hand),
}
CELLS = [cell for cell in itertools.product(EFFECTS, PROGRAMS) if cell != ("Emit", "while")]


@pytest.mark.parametrize("effect, program", CELLS)
def test_value_and_derivative_match_plain_python(effect, program):
    (handled, by_hand), (transformed, plain) = EFFECTS[effect], PROGRAMS[program]
    x = jnp.float32(0.6)
    expected = by_hand(plain, x)
    np.testing.assert_allclose(handled(transformed, x), expected, rtol=1e-4)
    np.testing.assert_allclose(jax.jit(lambda x: handled(transformed, x))(x), expected, rtol=1e-4)
    derivative = jax.jacfwd if program == "while" else jax.jacrev
    np.testing.assert_allclose(
        derivative(lambda x: handled(transformed, x))(x),
        derivative(lambda x: by_hand(plain, x))(x),
        rtol=1e-3,
    )


def test_vmap_shares_an_ask_and_stacks_emits():
    assert fx.Provide(Inside(Scale(), vmap), {"factor": 2.0})(1.0).tolist() == [2, 4, 6]
    twice = Inside(Report(), lambda f, x: jax.vmap(jax.vmap(f))(x))
    x = jnp.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(fx.Collect(twice)(x)[1]["layer.out"][0], 3 * x)


def test_every_lane_and_step_gets_its_own_key():
    def lanes(f, x):
        def four_steps(_):
            return lax.scan(lambda carry, _: (carry, f(1.0)), 0, length=4)[1]

        return jax.vmap(jax.vmap(four_steps))(x)

    draws = fx.Seed(Inside(Noise(), lanes), KEY)(jnp.zeros((2, 3)))
    assert len(np.unique(draws)) == 2 * 3 * 4


@pytest.mark.parametrize("caller", ["vmap", "scan"])
def test_stacked_layers_each_keep_their_own_state(caller):
    stacked = jax.vmap(lambda start: Count(fx.State(start)))(jnp.array([1.0, 10.0, 100.0]))
    each = {"vmap": lambda f, layers: jax.vmap(f)(layers), "scan": lax.map}[caller]
    y, new = fx.Stateful(Inside(stacked, lambda layers, x: each(lambda one: one(x), layers)))(2.0)
    assert y.tolist() == [4, 22, 202]
    assert new.layer.calls.value.tolist() == [2, 11, 101]


def test_an_ask_inside_an_ode_solve_reaches_its_handler():
    def decay(rate):
        return fx.Provide(Inside(Scale(), solve), {"factor": rate})(jnp.float32(1))

    value, slope = jax.value_and_grad(decay)(0.5)
    np.testing.assert_allclose([value, slope], [np.exp(-0.5), -np.exp(-0.5)], rtol=1e-4)


def test_a_frozen_seed_gives_an_ode_solve_one_vector_field():
    rate = fx.Seed(Inside(Noise(), lambda f, x: f(x)), KEY, frozen=True)(1.0)
    end = fx.Seed(Inside(Noise(), solve), KEY, frozen=True)(jnp.float32(1))
    np.testing.assert_allclose(end, np.exp(-rate), rtol=1e-4)


def custom_vjp(f, x):
    rule = jax.custom_vjp(lambda x: f(x))
    rule.defvjp(lambda x: (f(x), None), lambda _, g: (g,))
    return rule(x)


def lanes_choose(f, x):
    return vmap(lambda x: lax.cond(x > 1, f, lambda x: x, x), x)


def lanes_stop(f, x):
    return vmap(lambda x: lax.while_loop(lambda x: x < 9, f, x), x)


class Remember(nn.Layer):
    last: fx.State

    def __call__(self, x):
        self.last.set(x)
        return x


def seeded(layer):
    return fx.Seed(layer, KEY)


@pytest.mark.parametrize(
    "handler, layer, caller, message",
    [
        (fx.Collect, Report(), while_loop, "out is inside a while_loop.*Use lax.scan"),
        (fx.Collect, Report(), solve, "out is inside .*ODE solve"),
        (fx.Stateful, Count(fx.State(0.0)), vmap, "calls is written by every lane"),
        (fx.Stateful, Count(fx.State(0.0)), solve, "calls is inside .*ODE solve"),
        (fx.Stateful, Count(fx.State(0.0)), while_loop, "calls is inside .*in_while=True"),
        (
            fx.Stateful,
            Remember(fx.State(0.0)),
            grad(thrice),
            "last is given a value inside jax.grad",
        ),
        (seeded, Noise(), while_loop, "rng is inside a while_loop.*frozen=True"),
        (seeded, Noise(), solve, "rng is inside .*frozen=True"),
        (seeded, Noise(), custom_vjp, "rng is inside a custom_vjp function"),
        (seeded, Noise(), lambda f, x: jax.jacfwd(f)(x), "rng .*as jacfwd"),
        (seeded, Noise(), lambda f, x: jax.hessian(jax.jit(f))(x), "rng .*and hessian do"),
        (seeded, Noise(), lanes_choose, "rng .*both branches would run"),
        (lambda body: fx.Seed(body, KEY, in_while=True), Noise(), lanes_stop, "rng .*finished"),
    ],
)
def test_a_case_without_meaning_is_refused_by_its_full_path(handler, layer, caller, message):
    model = nn.Sequential([nn.Identity(), handler(Inside(layer, caller))])
    with pytest.raises(fx.Refused, match=rf"^1\.layer\.{message}"):
        model(jnp.float32(1))


def test_an_emit_in_a_branch_says_whether_it_was_taken():
    model = fx.Collect(Inside(Report(), lambda f, x: lax.cond(x >= 0, f, jnp.abs, x)))
    for x, value, taken in [(2.0, 6, True), (0.0, 0, True), (-2.0, 0, False)]:
        assert model(x)[1]["layer.out"] == [fx.Maybe(value, taken)]


def test_disabling_jit_changes_no_result():
    with jax.disable_jit():
        _, log = fx.Collect(Inside(Report(), scan))(2.0)
    assert [value.tolist() for value in log["layer.out"]] == [[6, 12, 48]]


def test_each_shard_draws_its_own_numbers():
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    spec = jax.P("data")
    sharded = jax.shard_map(seeded(Noise()), mesh=mesh, in_specs=spec, out_specs=spec)
    first, second = jax.jit(sharded)(jnp.ones(2)).tolist()
    assert first != second


def lanes_by_hand(f, x):
    return jnp.stack([f(x * lane) for lane in (1.0, 2.0, 3.0)])


def noise_in_lanes(x):
    keys = iter(jax.random.split(jax.random.fold_in(KEY, 0), 3))
    return lanes_by_hand(lambda y: y * (1 + jax.random.uniform(next(keys))), x)


def stacked_state(x):
    stacked = jax.vmap(lambda start: Count(fx.State(start)))(x * jnp.arange(3.0))
    y, new = fx.Stateful(Inside(stacked, lambda layers, x: jax.vmap(lambda one: one(x))(layers)))(x)
    return jnp.stack([y, new.layer.calls.value])


def frozen_solve(x):
    return fx.Seed(Inside(Noise(), solve), KEY, frozen=True)(x)


def frozen_solve_by_hand(x):
    return x * jnp.exp(-fx.Seed(Inside(Noise(), lambda f, x: f(x)), KEY, frozen=True)(1.0))


@pytest.mark.parametrize(
    "handled, by_hand",
    [
        (lambda x: ask(vmap, x), lambda x: ask_by_hand(lanes_by_hand, x)),
        (lambda x: random(vmap, x), noise_in_lanes),
        (
            lambda x: emit(vmap, x),
            lambda x: jnp.hstack([lanes_by_hand(jnp.square, x), 3 * lanes_by_hand(abs, x)]),
        ),
        (stacked_state, lambda x: jnp.outer(jnp.array([x, 1]), x * jnp.arange(3) + 1)),
        (lambda x: ask(solve, x), lambda x: x * jnp.exp(-2 * x)),
        (frozen_solve, frozen_solve_by_hand),
    ],
    ids=["Ask vmap", "Random vmap", "Emit vmap", "State vmap", "Ask solve", "Random solve"],
)
def test_value_and_derivative_in_a_vmap_or_a_solve(handled, by_hand):
    x = jnp.float32(0.6)
    np.testing.assert_allclose(handled(x), by_hand(x), rtol=1e-4)
    np.testing.assert_allclose(jax.jacrev(handled)(x), jax.jacrev(by_hand)(x), rtol=1e-3)


def test_a_handled_model_is_the_vector_field_of_a_solve():
    def end(rate):
        body = nn.Sequential([Scale(), Report(), jnp.sqrt, Noise()])
        field = fx.Collect(fx.Seed(fx.Provide(body, {"factor": rate}), KEY))
        return solve(lambda y: field(y)[0], jnp.float32(1))

    noise = 1 + jax.random.uniform(jax.random.fold_in(KEY, 0))
    expected = jnp.exp(-0.5 * noise)
    np.testing.assert_allclose(jax.value_and_grad(end)(0.5), [expected, -noise * expected], 1e-4)


def test_vmap_of_vmap_gives_each_stacked_layer_its_own_state():
    starts = jnp.arange(6.0).reshape(2, 3)
    stacked = jax.vmap(jax.vmap(lambda start: Count(fx.State(start))))(starts)
    each = Inside(stacked, lambda layers, x: jax.vmap(jax.vmap(lambda one: one(x)))(layers))
    y, new = fx.Stateful(each)(2.0)
    np.testing.assert_array_equal([y, new.layer.calls.value], [2 * (starts + 1), starts + 1])
    shared = Inside(stacked, lambda layers, x: vmap(lambda x: each.caller(layers, x), x))
    with pytest.raises(fx.Refused, match="written by every lane"):
        fx.Stateful(shared)(2.0)
