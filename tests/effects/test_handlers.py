import dataclasses
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Count, Inside, Noise, Report, Scale

KEY = jax.random.key(0)


def test_the_nearest_handler_answers_and_is_the_one_drawn():
    inner = fx.Provide(Scale(), {"factor": 2})
    model = fx.Provide(nn.Sequential([inner, Scale()]), {"factor": 5})
    assert model(1) == 10
    assert fx.wiring(model) == {"0.factor": "0@Provide", "1.factor": "@Provide"}
    assert fx.wiring(fx.Provide(inner, {"factor": 5})) == {"factor": "@Provide:2"}
    assert fx.Provide(fx.Provide(Scale(), {"other": 2}), {"factor": 5})(1) == 5


def test_the_nearest_of_two_threaded_handlers_answers():
    alone = fx.Seed(Noise(), KEY)
    assert fx.Seed(alone, jax.random.key(1))(1.0) == alone(1.0)
    second = fx.Seed(nn.Sequential([nn.Identity(), Noise()]), jax.random.key(1))
    both = fx.Seed(nn.Sequential([alone, Noise()]), jax.random.key(1))
    np.testing.assert_allclose(both(1.0), alone(1.0) * second(1.0), rtol=1e-6)
    (_, inner), outer = fx.Collect(fx.Collect(Report()))(1.0)
    assert (inner, outer) == ({"out": [3]}, {})


def test_all_four_handlers_work_together_in_any_order():
    body = nn.Sequential([Scale(), Count(fx.State(1.0)), Report(), Noise()])
    noise = 1 + jax.random.uniform(jax.random.fold_in(KEY, 0))
    model = fx.Collect(fx.Stateful(fx.Seed(fx.Provide(body, {"factor": 3.0}), KEY)))
    (y, new), log = model(1.0)
    np.testing.assert_allclose(y, 36 * noise, rtol=1e-6)
    assert log == {"2.out": [18]}
    assert jt.select(new, "1.calls.value").get() == 2
    model = fx.Provide(fx.Seed(fx.Stateful(fx.Collect(body)), KEY), {"factor": 3.0})
    (same, _), _ = jax.jit(model)(1.0)
    np.testing.assert_allclose(same, y, rtol=1e-6)


@pytest.mark.parametrize("run", [lambda model: model(1.0), jax.jit(lambda model: model(1.0))])
def test_the_body_that_comes_back_is_ready_for_new_handlers(run):
    body = nn.Sequential([Count(fx.State(jnp.float32(0))), Report(), Scale()])
    (_, new), _ = run(fx.Provide(fx.Collect(fx.Stateful(body)), {"factor": 2.0}))
    assert jax.tree.structure(new) == jax.tree.structure(body)
    (y, _), log = fx.Provide(fx.Collect(fx.Stateful(new)), {"factor": 10.0})(1.0)
    assert (y, log) == (40, {"1.out": [6]})


@pytest.mark.parametrize(
    "layer, message",
    [
        (Scale(), r"factor .*fx\.Provide\(model, \{'factor'"),
        (Noise(), r"rng .*fx\.Seed"),
        (Report(), r"out .*fx\.Collect"),
        (Count(fx.State(0.0)), r"calls .*fx\.Stateful"),
    ],
)
def test_an_unhandled_request_names_its_path_and_the_handler_to_add(layer, message):
    model = nn.Sequential([nn.Identity(), nn.Residual(layer)])
    assert list(fx.wiring(model).values()) == [None]
    for run in (model, jax.jit(model), fx.Provide(model, {"other": 1})):
        with pytest.raises(fx.Unhandled, match=rf"^1\.{message}"):
            run(1.0)


def test_a_request_hidden_in_a_function_is_not_told_to_add_the_handler_that_it_has():
    noise, x = Noise(), jnp.ones(2)
    for body in (jax.vmap(noise), nn.Sequential([Scale(), jax.vmap(noise)])):
        with pytest.raises(fx.Unhandled, match="^rng has no handler, because the Seed .* function"):
            fx.Provide(fx.Seed(body, KEY), {"factor": 1.0})(x)
    with pytest.raises(fx.Unhandled, match=r"^0\.rng was reached through a function"):
        fx.Seed(nn.Sequential([noise, jax.vmap(noise)]), KEY)(x)
    with pytest.raises(fx.Unhandled, match=r"wrap the model in fx\.Seed"):
        fx.Collect(jax.vmap(noise))(x)


def test_a_layers_own_assertion_is_left_as_it_is():
    def failing(layer, x):
        raise AssertionError

    with pytest.raises(AssertionError):
        fx.Seed(Inside(Noise(), failing), KEY)(1.0)


def test_a_request_cannot_be_used_after_its_handler_returns():
    kept = []
    fx.Seed(Inside(Noise(), lambda layer, x: kept.append(layer)), KEY)(1.0)
    with pytest.raises(fx.Unhandled, match="outlived"):
        kept[0](1.0)


def test_state_holds_a_pytree_and_refuses_another_shape_or_dtype():
    def setting(value):
        state = fx.State({"n": 0, "mean": jnp.zeros(2)})
        return fx.Stateful(Inside(state, lambda state, _: state.set(value)))(None)[1].layer.value

    assert setting({"n": 2, "mean": jnp.ones(2)})["mean"].tolist() == [1, 1]
    with pytest.raises(nn.ShapeError, match=r"layer holds f32\[2\], but was set to f32\[3\]"):
        setting({"n": 2, "mean": jnp.ones(3)})
    with pytest.raises(nn.ShapeError, match=r"holds i32\[\]"):
        setting({"n": 0.5, "mean": jnp.ones(2)})


def test_seed_takes_old_and_new_keys_and_nothing_else():
    assert fx.Seed(Noise(), jax.random.PRNGKey(3))(1.0) == fx.Seed(Noise(), jax.random.key(3))(1.0)
    with pytest.raises(TypeError, match="one random key"):
        fx.Seed(Noise(), 3)(1.0)


def test_a_long_lived_inner_jit_compiles_once_and_stays_right(compilations):
    inner = jax.jit(lambda layer, x: layer(x))

    def run(seed, factor):
        body = Inside(nn.Sequential([Scale(), Noise()]), inner)
        model = fx.Provide(fx.Seed(body, jax.random.key(seed)), {"factor": jnp.array(factor)})
        return float(model(1.0))

    first = run(0, 2.0)
    assert compilations
    compilations.clear()
    assert run(0, 2.0) == first and run(1, 2.0) != first
    assert not compilations
    np.testing.assert_allclose(run(0, 6.0), 3 * first, rtol=1e-6)


def test_an_inner_jit_keeps_its_sharding_and_donation():
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    split = jax.NamedSharding(mesh, jax.P("data"))
    sharding = Inside(Noise(), lambda f, x: jax.jit(lambda x: f(x), out_shardings=split)(x))
    assert fx.Seed(sharding, KEY)(jnp.ones(4)).sharding == split
    x = jnp.ones(4)
    fx.Seed(Inside(Noise(), lambda f, x: jax.jit(lambda x: f(x), donate_argnums=0)(x)), KEY)(x)
    assert x.is_deleted()


def test_scopes_and_source_lines_survive_a_handler():
    def scoped(f, x):
        with jax.named_scope("mine"):
            return jnp.sin(f(x))

    jaxpr = jax.make_jaxpr(fx.Seed(Inside(Noise(), scoped), KEY))(1.0)
    [sine] = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "sin"]
    assert str(sine.source_info.name_stack) == "mine"
    frames = sine.source_info.traceback.frames
    assert any(frame.function_name.endswith("scoped") for frame in frames)


def test_handled_state_compiles_to_the_cost_of_a_hand_threaded_cache():
    def write(cache, i):
        return lax.dynamic_update_slice(cache, jnp.ones((1, 256)) * i, (i, 0))

    def handled(cache):
        def fill(state, _):
            def step(carry, index):
                return carry, state.set(write(state.get(), index))

            lax.scan(step, None, jnp.arange(64))

        return fx.Stateful(Inside(fx.State(cache), fill))(None)[1].layer.value

    def by_hand(cache):
        return lax.scan(lambda cache, i: (write(cache, i), None), cache, jnp.arange(64))[0]

    def cost(function):
        compiled = jax.jit(function).lower(jnp.zeros((64, 256))).compile()
        bytes_accessed = compiled.cost_analysis()["bytes accessed"]
        return bytes_accessed, compiled.memory_analysis().temp_size_in_bytes

    assert cost(handled) == cost(by_hand)


def test_a_call_keeps_neither_tracers_nor_arrays():
    body = nn.Sequential([Scale(), Noise(), Report()])
    with jax.checking_leaks():
        jax.jit(lambda x: fx.Collect(fx.Seed(fx.Provide(body, {"factor": x}), KEY))(x))(1.0)
    factor = jnp.ones(1000)
    alive = weakref.ref(factor)
    fx.Seed(fx.Provide(dataclasses.replace(body, layers=body[:2]), {"factor": factor}), KEY)(1.0)
    del factor
    gc.collect()
    assert alive() is None
