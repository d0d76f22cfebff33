"""Tools and edits on models that change as they run. None of them changes the user's own."""

import collections
import functools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.tree.copies import isolated_copy
from tests.explorer.asking import ask
from tests.support import close, import_nnx
from tests.training.libraries import KEY, X, nnx_network

pytestmark = pytest.mark.filterwarnings("ignore:Adapters are plain arrays")


@pytest.fixture
def net():
    """A fresh NNX model, which must be as fresh at the end."""
    net = nnx_network().model
    yield net
    assert not jt.diff(net, nnx_network().model)


class Trainer:
    def __init__(self, model):
        self.model = model

    def forward(self, x):
        return self.model(x)


@pytest.mark.nnx
@pytest.mark.parametrize("way", ["closure", "jit", "method", "layer"])
def test_a_model_inside_a_function_runs_and_is_left_as_it_was(net, way):
    forward = import_nnx().jit(lambda model, x: model(x))
    function = {
        "closure": lambda x: net(x),
        "jit": lambda x: forward(net, x),
        "method": Trainer(net).forward,
        "layer": nn.Sequential([lambda x: forward(net, x)]),
    }[way]
    assert jt.find_nan(function, X) is None
    close(jt.capture(function, "")(X)[0], import_nnx().clone(net)(X))
    drawing = jt.to_svg(function, X, colour_by="activations")
    assert "stopped here" not in drawing and "fails" not in drawing


@pytest.mark.nnx
def test_the_tools_give_what_a_plain_call_of_a_fresh_model_gives(net):
    plain = import_nnx().clone(net)(X)
    output, acts = jt.capture(net, "layers.0")(X)
    close(output, plain)
    close(acts["layers.0"], net.layers[0](X))
    close(jt.patch(net, acts)(X), plain)
    close(jt.sweep(net, acts, X, metric=jnp.sum)["layers.0"], plain.sum())
    close(jt.activation_grads(net, "layers.3", X, metric=jnp.sum)[1]["layers.3"], np.ones((8, 1)))
    close(jt.isolate(net, "layers.1", X)[1], acts["layers.0"])
    assert jt.find_nan(net, X) is None


@pytest.mark.nnx
@pytest.mark.parametrize(
    "edit",
    [
        lambda net: jt.lora(net, "layers.0", 1, key=KEY),
        lambda net: jt.freeze(net),
        lambda net: jt.patch(net, {"layers.*": lambda x: x}),
        lambda net: jt.capture(net, "layers.*"),
        lambda net: jt.merge_lora(jt.lora(net, "layers.0", 1, key=KEY)),
    ],
    ids=["lora", "freeze", "patch", "capture", "merge"],
)
def test_an_edited_model_switches_between_its_modes(net, edit):
    nnx = import_nnx()
    edited, expected = edit(net), nnx.clone(net)
    assert "Linear" in repr(jt.select(edited, nnx.Sequential).get()[0])
    for switch in ("eval", "train"):
        getattr(edited, switch)(), getattr(expected, switch)()
        close(jax.tree.leaves(jt.inference(edited)(X))[0], jt.inference(expected)(X))
        close(jax.tree.leaves(edited(X))[0], expected(X))


HOLDERS = {
    "closure": lambda net: lambda x: net(x),
    "default": lambda net: lambda x, net=net: net(x),
    "global": lambda net: eval("lambda x: [net(x) for _ in range(1)][0]", {"net": net}),
    "helper": lambda net: (lambda helper: lambda x: helper(x))(
        functools.partial(type(net).__call__, net)
    ),
    "object": lambda net: (lambda holder: lambda x: holder.nets[0](x))(
        types.SimpleNamespace(nets=[net])
    ),
    "layer": lambda net: nn.Sequential([lambda x: net(x)]),
    "nnx.jit": lambda net: lambda x: import_nnx().jit(lambda net, x: net(x))(net, x),
}


@pytest.mark.nnx
@pytest.mark.parametrize("holder", HOLDERS)
def test_showing_a_function_leaves_the_model_that_it_holds(net, holder):
    view = jt.show(HOLDERS[holder](net), jnp.asarray(X))
    assert view._structure["run"]["error"] is None
    assert ask(view, "activation", row="") == ["f32[8, 1]"]
    ask(view, "costs"), ask(view, "steps")


def test_an_equinox_state_is_not_spent_by_a_tool():
    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, "rows", mode="batch", inference=False)

    class Setter(eqx.Module):
        inner: nn.Layer

        def __call__(self, x, state):
            return self.inner(x), state.set(norm.batch_counter, jnp.array(1))

    net = Setter(nn.Identity())
    assert (
        jt.sweep(net, {"inner": 2.0}, X, state, metric=lambda output: output[0].mean())["inner"]
        == 2
    )
    assert jt.show(lambda x: net(x, state), X)._structure["run"]["error"] is None
    assert state.get(norm.batch_counter) == 0


def test_a_copy_of_a_callable_object_has_its_own_state_and_shares_its_arrays():
    class Counter:
        __slots__ = ("calls", "history", "weight")

        def __call__(self):
            self.calls += 1

    original = Counter()
    original.calls = 0
    original.weight = jnp.ones(3)
    original.history = collections.deque([{"last": jnp.zeros(3)}])
    [copy] = isolated_copy([original])
    copy()
    assert (original.calls, copy.calls) == (0, 1)
    assert copy.weight is original.weight
    assert copy.history is not original.history
    assert copy.history[0]["last"] is original.history[0]["last"]
