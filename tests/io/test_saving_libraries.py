"""Saving other libraries' models, and pytree nodes of a user's own."""

import collections
import dataclasses
import enum
import json
import subprocess
import sys
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors

import jaxtutor as jt
from jaxtutor import nn
from tests.io.test_saving import again, tamper
from tests.support import PROMISES, close, import_nnx

KEY = jax.random.key(0)
X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)

NNX_MODEL = """
import dataclasses, json, sys
import jax, numpy as np, jaxtutor as jt
from flax import nnx

@dataclasses.dataclass(frozen=True)
class Config:
    scale: float

class Count(nnx.Variable):
    pass

class Net(nnx.Module):
    def __init__(self, rngs):
        self.config, self.rngs, self.calls = Config(2.0), rngs, Count(jax.numpy.zeros(()))
        self.first, self.last = nnx.Linear(4, 4, rngs=rngs), nnx.Linear(4, 4, rngs=rngs)
        self.last.kernel = self.first.kernel
        norm, dropout = nnx.BatchNorm(4, momentum=0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.middle = nnx.Sequential(norm, nnx.relu, dropout)

    def __call__(self, x):
        self.calls[...] += 1
        noise = self.rngs.normal(())
        return self.config.scale * self.last(self.middle(self.first(x))) + noise

x = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)
if sys.argv[1] == "save":
    net = Net(nnx.Rngs(0))
    net(x)
    jt.save(net, "net.safetensors")
else:
    net = jt.load("net.safetensors")
assert net.first.kernel is net.last.kernel
training = nnx.jit(lambda net: net(x))(net)
net.eval()
print(json.dumps([training.tolist(), net(x).tolist(), float(net.calls[...])]))
"""


@pytest.mark.nnx
def test_an_nnx_model_goes_on_alike_in_a_new_process_and_still_switches_mode():
    import_nnx()
    original, loaded = (
        json.loads(subprocess.check_output([sys.executable, "-c", NNX_MODEL, action]))
        for action in ("save", "load")
    )
    assert loaded == original and loaded[2] == 3


@pytest.mark.nnx
def test_the_layers_of_nnx_and_their_state_round_trip():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    layers = nnx.Sequential(
        nnx.Conv(4, 4, 2, rngs=rngs, precision=jax.lax.Precision.HIGHEST),
        nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs),
        nnx.RNN(nnx.LSTMCell(4, 4, rngs=rngs)),
        nnx.LoRALinear(4, 4, lora_rank=1, rngs=rngs),
        nnx.Einsum("abc,cd->abd", (4, 4), rngs=rngs),
        nnx.LayerNorm(4, rngs=rngs),
    )
    loaded, state = again((layers, nnx.state(layers)))
    assert jax.tree.structure(loaded) == jax.tree.structure(layers)
    assert jax.tree.structure(state) == jax.tree.structure(nnx.state(layers))
    expected = layers(X[None])
    close(loaded(X[None]), expected, atol=0)
    close(nnx.merge(nnx.graphdef(layers), state)(X[None]), expected, atol=0)


@pytest.mark.nnx
def test_an_nnx_model_that_was_adapted_and_trained_round_trips():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    net = nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    tuned = jt.lora(net, "layers.0", 2, key=KEY)
    run = jt.train(tuned, [X], 3, loss=lambda model, x: (model(x) ** 2).mean(), show=False)
    loaded = again(run.model)
    close(loaded(X), run.model(X), atol=0)
    loaded.eval()
    close(loaded(X), run.model.layers[0](X), atol=0)


def test_an_equinox_model_keeps_its_state():
    def build():
        normed = eqx.nn.WeightNorm(eqx.nn.Linear(4, 4, key=KEY))
        return eqx.nn.Sequential([normed, eqx.nn.BatchNorm(4, "batch", mode="batch")])

    def call(model, state):
        return jax.vmap(model, (0, None), (0, None), axis_name="batch")(X, state)

    model, state = eqx.nn.make_with_state(build)()
    _, state = call(model, state)
    loaded, loaded_state = again((model, state))
    expected, _ = call(eqx.nn.inference_mode(model), state)
    close(call(eqx.nn.inference_mode(loaded), loaded_state)[0], expected, atol=0)


def test_an_equinox_index_still_finds_its_state_and_a_pool_its_operation():
    norm, pool = eqx.nn.BatchNorm(4, "batch", mode="batch"), eqx.nn.MaxPool1d(2)
    norm, state, loaded_pool = again((norm, eqx.nn.State(norm), pool))
    assert state.get(norm.batch_counter) == 0
    close(loaded_pool(X), np.maximum(X[:, 1:], X[:, :-1]))


def test_linen_variables_round_trip_and_a_module_is_told_to_save_them():
    from flax import core, linen

    split = linen.with_partitioning(linen.initializers.lecun_normal(), ("data", None))
    module = linen.Sequential([linen.Dense(2, kernel_init=split), linen.BatchNorm(True)])
    variables = core.freeze(module.init(KEY, X))
    loaded = again(variables)
    assert jax.tree.structure(loaded) == jax.tree.structure(variables)
    close(module.apply(loaded, X), module.apply(variables, X), atol=0)
    with pytest.raises(TypeError, match="Save its variables"):
        jt.save(module, "module")


def test_haiku_parameters_and_state_round_trip():
    import haiku as hk

    net = hk.transform_with_state(lambda x: hk.BatchNorm(True, True, 0.9)(hk.Linear(2)(x), True))
    params, state = net.init(KEY, X)
    loaded = again((hk.data_structures.to_immutable_dict(params), state))
    close(net.apply(*loaded, None, X)[0], net.apply(params, state, None, X)[0], atol=0)


def test_a_penzai_model_keeps_its_shared_parameters():
    from penzai import pz

    axes = {"input_axes": {"width": 4}, "output_axes": {"width": 4}}
    linear = pz.nn.Affine.from_config(name="linear", init_base_rng=KEY, **axes)
    model = pz.nn.Sequential([linear, pz.nn.Elementwise(jax.nn.relu), linear])
    loaded, count = again((model, pz.StateVariable(3)))
    x = pz.nx.wrap(X, "batch", "width")
    close(loaded(x).unwrap("batch", "width"), model(x).unwrap("batch", "width"), atol=0)
    assert len(pz.unbind_params(loaded)[1]) == 2 and count.value == 3


class Mode(enum.IntEnum):
    DOUBLE = 2


@jax.tree_util.register_pytree_node_class
class Scale:
    __slots__ = ("__mode", "weight")
    built = 0

    def __init__(self, weight, mode):
        Scale.built += 1
        self.weight, self.__mode = weight, mode

    def __call__(self, x):
        return self.weight * x * self.__mode.value

    def tree_flatten(self):
        return [self.weight], self.__mode

    @classmethod
    def tree_unflatten(cls, mode, children):
        return cls(*children, mode)


@jax.tree_util.register_pytree_node_class
class Table(dict):
    def tree_flatten(self):
        return [*self.values()], (*self,)

    @classmethod
    def tree_unflatten(cls, keys, values):
        return cls(zip(keys, values, strict=True))


def test_a_users_own_nodes_load_without_their_constructors():
    jt.save(Table(scale=Scale(jnp.array(3.0), Mode.DOUBLE)), "model")
    built = Scale.built
    loaded = jt.load("model")
    assert Scale.built == built and type(loaded) is Table and loaded["scale"](5) == 30


def test_a_dataclass_keeps_an_attribute_that_is_no_field_even_if_a_function_made_its_class():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Twice:
        size: int

        def __post_init__(self):
            self.double = 2 * self.size

    assert again(Twice(2)).double == 4


def rare_settings():
    counts = collections.defaultdict(list, a=[1])
    values = [..., slice(1, None), float, jax.lax.Precision.HIGH, jax.P("a", None), counts]
    return [*values, types.SimpleNamespace(width=3)]


def test_rare_settings_round_trip_under_the_later_version():
    assert again(rare_settings()) == rare_settings()
    with safetensors.safe_open("model.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["jaxtutor"])["version"] == 1.1
    assert again(jax.tree_util.Partial(jnp.add, 1))(2) == 3


def test_a_file_in_format_1_1_still_loads():
    saved = jt.load(PROMISES / "model-1.1.safetensors")
    assert saved["settings"] == rare_settings()
    norm, state = saved["equinox"]
    close(norm(saved["x"], state)[0], saved["y"])
    close(jt.patch(nn.Sequential([jnp.negative]), saved["inputs"])(0 * saved["x"]), -saved["x"])


class Plain:
    pass


@dataclasses.dataclass
class Command:
    def __call__(self):
        pass


@pytest.mark.parametrize("kind", ["instance", "object", "mapping", "trace", "enum", "class"])
@pytest.mark.parametrize("name", ["subprocess:Popen", f"{__name__}:Plain", f"{__name__}:Command"])
def test_no_kind_of_record_can_name_a_class_that_is_no_part_of_a_model(kind, name):
    jt.save(Scale(1.0, 2), "model")
    old = f'"kind":"instance","class":"{__name__}:Scale"'
    tamper("model", old, f'"kind":"{kind}","class":"{name}"')
    with pytest.raises(ValueError, match="needs the class"):
        jt.load("model")


def test_a_class_that_has_lost_a_slot_is_named():
    jt.save(Scale(1.0, 2), "model")
    tamper("model", '"weight"', '"gain"')
    with pytest.raises(ValueError, match="Scale has changed since.* gain"):
        jt.load("model")
