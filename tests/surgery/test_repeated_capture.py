"""Repeated captures, and captures of the user's code, against plain calls."""

import gc
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.surgery import repeated_capture
from jaxtutor.tracing import replaying
from jaxtutor.tracing.replaying import Replayer
from tests.support import close

TOKENS = [3, 0, 41, 0, 5, 9]
ENOUGH_TO_COMPILE = 80


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """Starts each test with no kept traces, and lists the shapes that are traced."""
    shapes = []

    def gather(capture, tokens, *mask):
        shapes.append(tokens.shape)
        return repeated_capture._gather(capture, tokens, *mask)

    monkeypatch.setattr(repeated_capture, "_replayer", Replayer(gather))
    return shapes


def warm_up(model, where, *args):
    capture = jt.capture(model, where)
    return [capture(*args) for _ in range(ENOUGH_TO_COMPILE)]


@pytest.mark.parametrize("kind", ["plain", "stack"])
def test_a_repeated_capture_is_traced_and_compiled_once_and_never_changes(
    modern, kind, traces, compilations
):
    if kind == "stack":
        modern = jt.select(modern, "blocks").apply(nn.Stack.of)
    batch = jt.pad([TOKENS, TOKENS[:2]])
    where = "blocks.*.attention.pattern"
    results = warm_up(modern, where, *batch)
    assert traces == [(2, 6)] and compilations.count("jit(replay)") == 1
    assert jax.tree.all(jax.tree.map(np.array_equal, results[0], results[-1]))
    close(results[-1][0], modern(*batch))


def test_compiled_captures_follow_new_weights_tokens_and_edits(model, traces):
    where = ["blocks.0", "blocks.0.mlp", "embed"]
    warm_up(model, where, TOKENS)
    halved = jax.tree.map(lambda array: array / 2, model)
    for other in (halved, jt.ablate_heads(model, [(0, 1)]), jt.ablate_heads(model, [(0, 2)])):
        logits, acts = jt.capture(other, where)(tokens=TOKENS[::-1])
        close(logits, other(TOKENS[::-1]))
        assert list(acts) == ["embed", "blocks.0.mlp", "blocks.0"]
        embedded = other.embedding[np.array(TOKENS[::-1])] + other.embed.position_table[:6]
        close(acts["embed"], embedded)
        close(acts["blocks.0"], acts["blocks.0.mlp"])
    assert len(traces) == 3


def test_a_compiled_capture_refuses_bad_input_as_a_plain_call_does(model):
    warm_up(model, "norm", TOKENS, np.ones(6, bool))
    with pytest.raises(nn.ShapeError, match="vocabulary of 50, but got token id 50"):
        jt.capture(model, "norm")([50, *TOKENS[1:]], np.ones(6, bool))
    with pytest.raises(nn.ShapeError, match="takes a padding mask of 1"):
        jt.capture(model, "norm")(TOKENS, np.full(6, 2))
    broken = jt.patch(model, {"blocks.1": jnp.ones(9)})
    with pytest.raises(nn.ShapeError, match=r"^blocks\.1 gives f32\[seq 6, width 16\], but its"):
        jt.capture(broken, "norm")(TOKENS)


def test_a_few_calls_of_a_small_model_compile_no_program(model, compilations):
    for length in (5, 6, 5, 6):
        jt.capture(model, "norm")(TOKENS[:length])
    assert "jit(replay)" not in compilations


def test_a_kept_trace_keeps_no_weights(model):
    copy = jax.tree.map(jnp.copy, model)
    warm_up(copy, "norm", TOKENS)
    weight = weakref.ref(copy.embedding)
    del copy
    gc.collect()
    assert weight() is None


def test_activations_keep_the_order_of_a_dict_of_branches(model):
    branches = nn.Sum({"z": nn.Identity(), "a": nn.Identity()})
    edited = jt.select(model, "norm").set(branches)
    assert list(jt.capture(edited, "norm.*")(TOKENS)[1]) == ["norm.z", "norm.a"]


def test_a_large_weight_with_several_output_axes_gives_the_same_product():
    config = jt.TransformerConfig(vocab=50, context=8, layers=1, heads=4, width=320, hidden=8)
    wide = jt.Transformer.init(config, jax.random.key(0))
    _, acts = jt.capture(wide, ["blocks.0.attention.norm", "blocks.0.attention.qkv"])(TOKENS)
    normed, qkv = acts.values()
    close(qkv, np.einsum("sw,phdw->sphd", normed, wide.blocks[0].attention.qkv.weight))


def test_a_hook_runs_once_in_every_call_and_sees_numbers_and_variables(model, capsys):
    scale = 1

    def hook(x):
        print(int(x.size), bool(abs(x).sum() > 0))
        return scale * x

    hooked = jt.select(model, "blocks.0").insert_after(hook)
    capture = jt.capture(hooked, "blocks.1")
    for scale in range(1, 4):  # noqa: B007
        close(capture(TOKENS)[0], hooked(TOKENS))
    assert capsys.readouterr().out == "96 True\n" * 6


class Chooser(eqx.Module):
    inner: nn.Layer

    def __call__(self, x):
        return self.inner(x) if x.sum() > 0 else self.inner(-x)


def test_a_model_that_branches_on_its_values_can_be_captured():
    for x in (jnp.ones(2), -jnp.ones(2)):
        assert jt.capture(Chooser(nn.Identity()), "inner")(x)[1]["inner"].tolist() == [1, 1]


def is_identity(layer):
    return type(layer) is nn.Identity


class ByType(nn.Layer):
    inner: nn.Layer

    def __call__(self, x):
        return self.inner(x) * (2 if is_identity(self.inner) else 3)


class ByIdentity(eqx.Module):
    inner: object

    def __call__(self, x):
        return self.inner(x) + 1 if self.inner is jnp.tanh else self.inner(x)


class BySet(ByIdentity):
    def __call__(self, x):
        return self.inner(x) + 1 if self.inner in {jnp.tanh} else self.inner(x)


class ByAttribute(ByType):
    def __call__(self, x):
        return x if hasattr(self.inner, "body") else -self.inner(x)


@pytest.mark.parametrize(
    "net",
    [ByType(nn.Identity()), ByIdentity(jnp.tanh), BySet(jnp.tanh), ByAttribute(nn.Identity())],
)
def test_a_model_that_would_notice_the_capture_is_refused(net):
    for call in (jt.capture(net, "inner"), jax.jit(jt.capture(net, "inner"))):
        with pytest.raises(ValueError, match=f"{type(net).__name__} computes something else"):
            call(jnp.ones(2))


def test_a_test_of_identity_that_changes_nothing_is_allowed():
    output, acts = jt.capture(ByIdentity(jnp.negative), "inner")(jnp.ones(2))
    assert output.tolist() == acts["inner"].tolist() == [-1, -1]


def test_a_captured_layer_keeps_its_length_and_its_name():
    class Counter(nn.Layer):
        layers: nn.Layer
        function: object

        def __call__(self, x):
            return self.layers(self.function(x)) * len(self.layers) * len(self.function.__name__)

    net = Counter(nn.Sequential([nn.Identity(), nn.Identity()]), jnp.negative)
    assert jt.capture(net, ["layers", "function"])(1.0)[0] == -16


def test_a_large_model_is_compiled_at_once_only_for_new_shapes(model, compilations, monkeypatch):
    _, expected = jt.capture(model, "embed")(TOKENS)
    monkeypatch.setattr(replaying, "_BYTES_OF_A_LARGE_MODEL", 0)
    jt.capture(model, "norm")(TOKENS)
    assert "jit(replay)" not in compilations
    _, acts = jt.capture(model, "embed")(TOKENS[:4])
    assert compilations.count("jit(replay)") == 1
    close(acts["embed"], expected["embed"][:4])
