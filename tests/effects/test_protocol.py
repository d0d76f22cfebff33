"""Effects that a user defines, with nothing but the public names."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Count, Inside, Noise, Report, Scale
from tests.support import close


class Spend(fx.Request):
    def __call__(self, amount):
        return self.perform(amount)


def pay(left, call, amount):
    paid = jnp.minimum(amount, left)
    return fx.Reply(state=left - paid, result=paid, log=paid)


class Budget(nn.Wrapper, fx.Handler):
    handles = Spend
    total: float

    def __call__(self, x):
        return self.thread(lambda wired: wired.body(x), pay, self.total)


def scan(f, x):
    return lax.scan(lambda _, x: (None, jax.checkpoint(lambda x: f(x))(x)), None, x)[1]


def test_it_threads_through_jit_scan_and_checkpoint_with_gradients():
    wishes = jnp.array([2.0, 2.0, 2.0])
    paid, left, log = jax.jit(lambda model: model(wishes))(Budget(Inside(Spend(), scan), 5.0))
    assert (paid.tolist(), left, log["layer"][0].tolist()) == ([2, 2, 1], 0, [2, 2, 1])
    slopes = jax.grad(lambda x: Budget(Inside(Spend(), scan), 5.0)(x)[0][-1])(wishes)
    assert slopes.tolist() == [-1, -1, 0]


def test_the_wiring_and_the_explorer_show_it_and_its_absence_names_its_handler():
    model = nn.Sequential([Budget(Inside(Spend(), scan), 5.0), Inside(Spend(), scan)])
    assert fx.wiring(model) == {"0.layer": "0@Budget", "1.layer": None}
    assert "Spend" in jt.to_html(model)
    with pytest.raises(fx.Unhandled, match=r"^layer .* Spend request: wrap the model in Budget"):
        model[1](jnp.ones(2))


@pytest.mark.parametrize("transform, words", [(jax.vmap, "a vmap"), (jax.jacrev, "jax.grad")])
def test_what_it_has_not_opted_into_is_refused(transform, words):
    with pytest.raises(fx.Refused, match=rf"^layer .*inside {words}"):
        Budget(Inside(Spend(), lambda f, x: transform(f)(x)), 5.0)(
            jnp.ones(()) if words != "a vmap" else jnp.ones(2)
        )


def test_a_step_that_breaks_the_rules_is_told_which():
    class Each(Spend):
        def __call__(self, amount):
            return self.perform(amount, in_vmap="each")

    def run(step, caller=lambda f, x: f(x)):
        handler = Budget(Inside(Each(), caller), 0)
        handler.thread(lambda wired: wired.body(jnp.ones(2)), step, 0.0, in_while=True)

    with pytest.raises(TypeError, match=r"returns an fx\.Reply"):
        run(lambda state, call, x: state)
    with pytest.raises(fx.Refused, match=r"state f32\[2\], where it was f32\[\]"):
        run(lambda state, call, x: fx.Reply(state + x))
    with pytest.raises(fx.Refused, match=r"needs the result f32\[2\]"):
        run(lambda state, call, x: fx.Reply(state, state), lambda f, x: jax.vmap(f)(x))
    with pytest.raises(fx.Refused, match="logs in a while_loop"):
        loop = lambda f, x: lax.while_loop(lambda x: x[0] < 0, f, x)  # noqa: E731
        run(lambda state, call, x: fx.Reply(state, x, x), loop)


def test_a_handler_that_is_written_wrongly_is_told_how():
    with pytest.raises(TypeError, match="handles = "):
        type("Aimless", (nn.Wrapper, fx.Handler), {})

    class Unwired(Budget):
        def __call__(self, x):
            return self.thread(lambda _: self.body(x), pay, 1.0)

    with pytest.raises(fx.Unhandled, match=r"^layer was reached .* Use the copy"):
        Unwired(Inside(Spend(), scan), 1.0)(jnp.ones(2))


def test_a_users_handler_can_answer_a_built_in_request():
    class Ones(nn.Wrapper, fx.Handler):
        handles = fx.Ask

        def __call__(self, x):
            return self.answer(lambda wired: wired.body(x), lambda path, ask: len(ask.name))

    assert Ones(Scale())(2) == 2 * len("factor")


def test_disabling_jit_shows_numbers_and_changes_no_result():
    seen = []

    def look(x):
        seen.append(float(x))
        return x

    body = nn.Sequential([Count(fx.State(1.0)), look, Report(), Noise()])
    model = fx.Collect(fx.Stateful(fx.Seed(body, jax.random.key(0))))
    with pytest.raises(jax.errors.ConcretizationTypeError, match="disable_jit"):
        model(3.0)
    with jax.disable_jit():
        (y, new), log = model(3.0)
    assert (seen, log, new[0].calls.value) == ([6], {"2.out": [18]}, 2)
    close(y, jt.select(model, "1").remove()(3.0)[0][0])


def test_all_four_handlers_compile_to_the_cost_of_hand_threaded_code():
    class Step(nn.Layer):
        weight: fx.Ask
        rng: fx.Random
        out: fx.Emit
        total: fx.State

        def __call__(self, x):
            def step(x, _):
                x = jnp.tanh(x @ self.weight()) + jax.random.normal(self.rng(), x.shape)
                self.total.set(self.total.get() + x)
                self.out(x.sum())
                return x, None

            return lax.scan(step, x, length=8)[0]

    def handled(weight, key, total, x):
        step = Step(fx.Ask("w"), fx.Random(), fx.Emit(), fx.State(total))
        (y, new), log = fx.Collect(fx.Stateful(fx.Seed(fx.Provide(step, {"w": weight}), key)))(x)
        return y, new.total.value, log["out"][0]

    def by_hand(weight, key, total, x):
        def step(carry, _):
            x, total, count = carry
            x = jnp.tanh(x @ weight) + jax.random.normal(jax.random.fold_in(key, count), x.shape)
            return (x, total + x, count + 1), x.sum()

        (y, total, _), sums = lax.scan(step, (x, total, jnp.uint32(0)), length=8)
        return y, total, sums

    def with_gradient(function):
        return lambda *args: jax.value_and_grad(lambda *a: sum(map(jnp.sum, function(*a))))(*args)

    args = jnp.eye(64), jax.random.key(0), jnp.zeros((32, 64)), jnp.ones((32, 64))

    def cost(function):
        compiled = jax.jit(function).lower(*args).compile()
        analysis, memory = compiled.cost_analysis(), compiled.memory_analysis()
        return (
            compiled(*args)[0],
            analysis["flops"],
            analysis["bytes accessed"],
            memory.temp_size_in_bytes,
        )

    for wrap in (lambda function: function, with_gradient):
        (ours, *our_cost), (theirs, *their_cost) = cost(wrap(handled)), cost(wrap(by_hand))
        close(ours, theirs, atol=1e-2)
        assert our_cost == their_cost
