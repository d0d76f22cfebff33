import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tracing.jax_internals import probes

X = jnp.arange(6.0).reshape(2, 3)


def probed(label, x):
    probes.probe(label, [x])
    return x


def readings(function, *args):
    jaxpr = jax.make_jaxpr(function)(*args)
    reached = probes.run_in_steps(jaxpr, [*jaxpr.consts, *args])
    return [(probe.label, np.asarray(probe.arrays[0]).tolist()) for probe in reached]


def test_a_probe_does_nothing_in_a_plain_call():
    assert jax.jit(lambda x: probed("x", x) + 1)(1.0) == probed("x", 2.0) == 2


def test_a_vmap_puts_its_axis_first():
    assert readings(jax.vmap(lambda x: probed("x", x), in_axes=1), X) == [("x", X.T.tolist())]


def test_a_gradient_keeps_the_probes_of_its_forward_pass():
    assert readings(jax.grad(lambda x: probed("x", 2 * x) ** 2), 3.0) == [("x", 6)]


def test_loops_and_branches_run_as_they_do_in_python():
    def function(x):
        step = jax.checkpoint(lambda total, x: (probed("scan", total + x), total))
        _, totals = jax.lax.scan(step, 0.0, x, reverse=True)
        probed("totals", totals)
        count = jax.lax.while_loop(lambda n: n < 2, lambda n: probed("while", n + 1), 0)
        branches = [lambda: probed("first", 0), lambda: probed("last", count)]
        return jax.lax.switch(count, branches)

    assert readings(function, jnp.array([1.0, 10.0])) == [
        *[("scan", 10), ("scan", 11), ("totals", [10, 0])],
        *[("while", 1), ("while", 2), ("last", 2)],
    ]


def test_a_run_donates_nothing():
    x = jnp.ones(3)
    readings(lambda x: probed("y", jax.jit(jnp.negative, donate_argnums=0)(x)), x)
    assert not x.is_deleted()


def test_the_listing_counts_weights_and_knows_what_a_run_can_reach():
    def function(weight, x):
        probed("before", x)
        x = probed("after", jax.jit(jnp.dot)(weight.reshape(3, 2), x))
        halve = lambda x: jax.lax.while_loop(lambda x: x > 1, lambda x: probed("mapped", x / 2), x)  # noqa: E731
        return jax.vmap(halve)(x)

    listing = probes.ProbeListing(jax.make_jaxpr(function)(X, jnp.ones(2)), weight_count=1)
    listed = [(probe.label, probe.weights_before, probe.is_readable) for probe in listing.probes]
    assert listed == [("before", 0, True), ("after", 6, True), ("mapped", 6, False)]


def test_a_cached_trace_is_not_reused_while_probing():
    calls = []
    function = jax.jit(lambda x: calls.append(1) or x)
    function(1.0)
    with probes.probing():
        jax.make_jaxpr(function)(1.0)
    assert len(calls) == 2
