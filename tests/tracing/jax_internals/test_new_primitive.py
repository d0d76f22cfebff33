"""Each test fails if JAX changes how it treats a primitive that has a side effect and a token."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxtutor.tracing.jax_internals import jaxprs
from jaxtutor.tracing.jax_internals.new_primitive import (
    effectful_primitive,
    is_differentiated,
    shared_token,
    zero_tangent,
)


class WasRun(Exception):
    pass


class Marker:
    """A primitive that returns one number, and records what its rules are given."""

    def __init__(self):
        self.seen = []
        self.primitive = effectful_primitive(
            "marker",
            output_shapes=lambda: [jax.ShapeDtypeStruct((), jnp.float32)],
            vmap_rule=self.vmap_rule,
            jvp_rule=self.jvp_rule,
            on_run=self.on_run,
        )

    def __call__(self, *inputs):
        [output] = self.primitive.bind(shared_token(), *inputs)
        return output

    def vmap_rule(self, axis, operands, mapped_axes):
        self.seen.append((axis.size, list(mapped_axes[1:])))
        return self.primitive.bind(operands[0]), [None]

    def jvp_rule(self, operands, tangents):
        self.seen.append([is_differentiated(tangent) for tangent in tangents[1:]])
        [output] = self.primitive.bind(*operands)
        return [output], [zero_tangent(output)]

    def on_run(self, *args):
        raise WasRun


def paths_to_markers(jaxpr, outer=()):
    """Returns, for each marker in a jaxpr, the names of the primitives around it."""
    paths = []
    for equation in jaxpr.eqns:
        name = jaxprs.primitive_name(equation)
        if name == "marker":
            paths.append(outer)
        for inner in jaxprs.inner_jaxprs(equation):
            inner_paths = paths_to_markers(inner, (*outer, name))
            assert equation.effects or not inner_paths
            paths += inner_paths
    return paths


def test_the_token_belongs_to_no_trace_even_if_it_is_made_inside_one():
    tokens = []
    jax.make_jaxpr(lambda: tokens.append(shared_token.__wrapped__()))()
    assert not isinstance(tokens[0], jax.core.Tracer)
    [constant] = jaxprs.constants_of(jax.make_jaxpr(Marker())())
    assert constant is shared_token()


def test_it_is_neither_run_nor_dropped_when_its_output_is_unused():
    marker = Marker()
    with pytest.raises(WasRun):
        marker()
    with pytest.raises(WasRun):
        jax.jit(lambda: [marker.primitive.bind(), 1.0][1])()


def test_the_gradient_of_a_scan_keeps_it_inside_the_loop():
    marker = Marker()

    def loop(x):
        return lax.scan(lambda x, _: (x * marker(), None), x, length=3)[0]

    [path] = paths_to_markers(jax.make_jaxpr(jax.grad(loop))(1.0))
    assert "scan" in path


def test_the_gradient_of_a_checkpoint_does_not_repeat_it():
    marker = Marker()
    function = jax.checkpoint(lambda x: jnp.sin(x * marker()))
    assert len(paths_to_markers(jax.make_jaxpr(jax.grad(function))(1.0))) == 1


def test_the_vmap_rule_is_called_even_if_no_input_is_mapped():
    marker = Marker()
    jax.make_jaxpr(jax.vmap(lambda x: marker(x) + marker(1.0)))(jnp.ones(3))
    assert marker.seen == [(3, [0]), (3, [None])]


def test_the_jvp_rule_can_tell_which_inputs_are_differentiated():
    marker = Marker()
    jax.make_jaxpr(jax.grad(lambda x: x * marker(x, lax.stop_gradient(x), x.astype(int))))(1.0)
    assert marker.seen == [[True, False, False]]
