"""Attention that stands alone: causal, bidirectional or with a source, and the tools on each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.data.tokenizers import CharTokenizer
from jaxtutor.nn.fused_attention import with_fused_attention
from tests.explorer import asking
from tests.nn.support import KEY, call, lively_transformer, normal, randomised
from tests.support import close, greedy, import_torch

KINDS = {"causal": {}, "bidirectional": {"causal": False}, "cross": {"source_width": 6}}
X, SOURCE = normal(2, 5, 8), normal(2, 3, 6, seed=1)
REAL = {
    5: np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]], bool),
    3: np.array([[1, 1, 0], [0, 1, 1]], bool),
}


def attention(kind, seed=0):
    return randomised(lambda: nn.Attention.init(8, 2, KEY, norm=nn.Identity(), **KINDS[kind]), seed)


def inputs(kind):
    return ((X, SOURCE), REAL[3]) if kind == "cross" else ((X,), REAL[5])


def projections(layer):
    if isinstance(layer.qkv, nn.QKV):
        parts = [layer.qkv.query, layer.qkv.key, layer.qkv.value]
        return [(np.array(part.weight), np.array(part.bias)) for part in parts]
    return list(zip(np.array(layer.qkv.weight), np.array(layer.qkv.bias), strict=True))


def by_loop(layer, kind, x, source, is_real, heads=(0, 1)):
    (wq, bq), (wk, bk), (wv, bv) = projections(layer)
    y = np.tile(np.array(layer.out.bias), (*x.shape[:-1], 1))
    for row, query in np.ndindex(x.shape[:-1]):
        seen = [key for key in np.flatnonzero(is_real[row]) if kind != "causal" or key <= query]
        for head in heads:
            q = wq[head] @ x[row, query] + bq[head]
            scores = np.exp([q @ (wk[head] @ source[row, key] + bk[head]) / 2 for key in seen])
            values = np.array([wv[head] @ source[row, key] + bv[head] for key in seen])
            y[row, query] += np.array(layer.out.weight)[:, head] @ (scores @ values / scores.sum())
    return y


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_fused", [False, True])
def test_attention_gives_what_a_loop_gives(kind, is_fused):
    plain = attention(kind)
    layer = with_fused_attention(plain, "xla") if is_fused else plain
    args, is_real = inputs(kind)
    close(call(layer, *args), by_loop(plain, kind, X, args[-1], np.ones_like(is_real)))
    padded = by_loop(plain, kind, X, args[-1], is_real)
    close(call(nn.Residual(layer), *args, padding_mask=is_real), X + padded)
    name = "source_padding_mask" if kind == "cross" else "padding_mask"
    close(call(fx.Provide(layer, {name: is_real}), *args), padded)


def test_one_source_serves_a_whole_batch():
    layer = attention("cross")
    expected = by_loop(layer, "cross", X, SOURCE[[0, 0]], np.ones((2, 3), bool))
    close(call(with_fused_attention(layer, "xla"), X, SOURCE[0]), expected)


@pytest.mark.reference
@pytest.mark.parametrize("kind", KINDS)
def test_attention_gives_what_pytorch_gives(kind):
    torch = import_torch()
    layer = attention(kind)
    args, is_real = inputs(kind)
    width = args[-1].shape[-1]
    peer = torch.nn.MultiheadAttention(8, 2, kdim=width, vdim=width, batch_first=True)
    weights, biases = zip(*projections(layer), strict=True)
    state = {"in_proj_bias": np.ravel(biases), "out_proj.bias": layer.out.bias}
    state["out_proj.weight"] = layer.out.weight.reshape(8, 8)
    if kind == "cross":
        for name, weight in zip("qkv", weights, strict=True):
            state[f"{name}_proj_weight"] = weight.reshape(8, -1)
    else:
        state["in_proj_weight"] = np.reshape(weights, (24, 8))
    peer.load_state_dict({name: torch.tensor(np.array(array)) for name, array in state.items()})
    hidden = torch.tensor(~np.tri(5, dtype=bool)) if kind == "causal" else None
    x, source = torch.tensor(X), torch.tensor(args[-1])
    expected, _ = peer(x, source, source, torch.tensor(~is_real), attn_mask=hidden)
    close(call(layer, *args, padding_mask=is_real), expected.detach().numpy())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: attention("cross")(X), "needs a source"),
        (lambda: attention("causal")(X, REAL[5]), "Pass a mask by name"),
        (lambda: attention("causal")(X[0, 0]), "seq, width"),
        (lambda: attention("cross")(X, X), "qkv.key takes width 6"),
        (lambda: attention("cross")(X, SOURCE, padding_mask=REAL[5]), r"shape \(2, 3\)"),
        (lambda: attention("causal")(X, padding_mask=np.full(5, -np.inf)), "1 at real tokens"),
        (lambda: nn.Attention.init(8, 3, KEY), "among 3 heads"),
        (lambda: nn.Attention.init(8, 2, KEY, causal=True, source_width=6), "can't be causal"),
        (lambda: jt.select(attention("cross"), "causal").set(True), "Make a new layer"),
        (lambda: nn.Embed.init(5, 4, KEY)([1, 5]), "the id 5"),
        (lambda: nn.Embed.init(5, 4, KEY)([1.0]), "integer token ids"),
        (lambda: nn.Embed.init(5, 4, KEY, context=2)([1, 2, 3]), "up to 2 tokens"),
        (lambda: nn.MLP.init(4, 0, KEY), "hidden"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises((ValueError, nn.ShapeError), match=message):
        attempt()


def test_an_embedding_does_not_count_padding_as_a_position():
    embed = randomised(lambda: nn.Embed.init(5, 4, KEY, context=3))
    table, positions = np.array(embed.table), np.array(embed.position_table)
    close(embed([4, 2, 2]), table[[4, 2, 2]] + positions)
    tokens, is_real = jt.pad([[4, 2, 2], [1, 3]])
    close(call(embed, tokens, padding_mask=is_real)[1, 1:], table[[1, 3]] + positions[:2])


def test_a_new_mlp_is_a_norm_and_two_layers():
    mlp = nn.MLP.init(8, 3, KEY, gated=True, bias=False, activation=jnp.tanh)
    x = (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True)
    close(call(mlp, X), np.tanh(x @ mlp.gate.weight.T) * (x @ mlp.up.weight.T) @ mlp.down.weight.T)
    assert not np.allclose(mlp.gate.weight, mlp.up.weight)


@pytest.fixture(scope="module")
def transformer():
    return lively_transformer(vocab=20, width=8)


def greedy_and_compiled(model, prompt, count):
    return greedy(lambda ids: call(model, np.array(ids)), prompt, count)


def test_a_new_causal_layer_uses_a_transformers_mask_and_cache(transformer):
    model = jt.select(transformer, "blocks.0.attention@Attention").set(
        attention("causal"), resize=True
    )
    prompts = [[3, 1, 4], [5, 9]]
    expected = [greedy_and_compiled(model, prompt, 3) for prompt in prompts]
    assert jt.generate(model, prompts, 3, temperature=0, cache=True).tolist() == expected


def test_a_bidirectional_transformer_is_never_cached(transformer):
    model = jt.select(transformer, "blocks.*.attention.causal").set(False)
    first, second = call(model, np.array([[3, 1, 4], [3, 1, 7]]))
    assert not np.allclose(first[0], second[0], atol=1e-3)

    prompts = np.random.default_rng(0).integers(0, 20, (32, 3))
    first = call(model, prompts)[:, -1:].argmax(-1)
    assert (first != call(transformer, prompts)[:, -1:].argmax(-1)).any()
    second = call(model, np.hstack([prompts, first]))[:, -1:].argmax(-1)
    expected = np.hstack([first, second]).tolist()
    assert jt.generate(model, prompts, 2, temperature=0).tolist() == expected
    padded, is_real = np.pad(prompts, [(0, 0), (1, 0)]), np.tile([0, 1, 1, 1], (32, 1))
    assert jt.generate(model, padded, 2, temperature=0, padding_mask=is_real).tolist() == expected
    with pytest.raises(ValueError, match=r"blocks\.0\.attention.* is bidirectional"):
        jt.generate(model, [5, 9], 3, cache=True)


def test_a_layer_whose_mask_was_removed_is_not_cached(transformer):
    model = jt.select(transformer, "blocks.0.attention.mask").set(None)
    with pytest.raises(ValueError, match="has no mask"):
        jt.generate(model, [5, 9], 3, cache=True)


def test_a_bidirectional_layer_is_not_exported_as_a_causal_one(tmp_path):
    config = jt.TransformerConfig(vocab=20, context=8, layers=1, heads=2, width=8)
    model = randomised(lambda: jt.Transformer.init(config, KEY))
    with pytest.raises(ValueError, match=r"blocks\.0\.attention"):
        jt.save_pretrained(jt.select(model, "**.causal").set(False), tmp_path / "model")


class ReadsMemory(nn.Layer):
    cross: nn.Layer
    memory: jax.Array

    def __call__(self, x):
        return self.cross(x, self.memory)


def test_the_keys_of_a_source_stay_out_of_the_cache(transformer):
    reader = ReadsMemory(nn.Residual(attention("cross")), SOURCE[0])
    model = jt.select(transformer, "blocks.0").insert_after(reader)
    expected = greedy_and_compiled(model, [5, 9], 3)
    assert jt.generate(model, [5, 9], 3, temperature=0, cache=True).tolist() == expected


class Reader(nn.Layer):
    embed: nn.Layer
    cross: nn.Layer

    def __call__(self, source, target, is_real=None):
        memory = fx.Provide(self.embed, {"padding_mask": is_real})(source)[..., :6]
        return self.cross(self.embed(target), memory, padding_mask=is_real)


@pytest.fixture(scope="module")
def reader():
    embed = randomised(lambda: nn.Embed.init(9, 8, KEY, context=5))
    return Reader(embed, nn.Residual(attention("cross")))


TEXTS = (np.array([[1, 2, 3], [4, 5, 6]]), np.array([[1, 2, 3, 4, 5], [8, 7, 6, 5, 4]]), REAL[3])


def test_both_inputs_are_captured_patched_and_isolated(reader):
    other = (TEXTS[0][::-1], TEXTS[1][::-1], TEXTS[2])
    expected, seen = call(jt.capture(reader, "cross", inputs=True), *TEXTS)
    assert [array.shape for array in seen["cross"]] == [(2, 5, 8), (2, 3, 6)]
    close(call(jt.patch(reader, seen), *other), expected)
    layer, layer_inputs = jt.isolate(reader, "cross", *TEXTS)
    close(call(layer, *layer_inputs), expected)


def test_a_quantized_model_computes_with_its_rounded_weights(reader):
    quantized = jt.quantize(reader)
    rounded = jt.dequantize(quantized)
    assert not np.array_equal(rounded.embed.table, reader.embed.table)
    close(call(quantized, *TEXTS), call(rounded, *TEXTS), atol=0.1)


def test_ablating_a_head_of_cross_attention():
    layer = attention("cross")
    expected = by_loop(layer, "cross", X, SOURCE, REAL[3], heads=[1])
    close(call(jt.ablate(layer, "heads", heads=[0]), X, SOURCE, padding_mask=REAL[3]), expected)


def test_a_sweep_goes_over_each_activations_own_positions(reader):
    zeros = {"cross.values": 0, "cross.pattern": 0}
    result = jt.sweep(reader, zeros, *TEXTS, metric=jnp.sum, over="position")
    assert [effects.shape for effects in result.values()] == [(3,), (5,)]
    for path, effects in result.items():
        close(effects[2], call(jt.ablate(reader, path, positions=2), *TEXTS).sum())
    assert result.origin.tokens is None  # or the source would label the target's positions


def test_the_explorer_does_not_take_a_second_text_for_a_mask(reader):
    view = jt.show(reader, TEXTS[0], TEXTS[0], tokenizer=CharTokenizer("abcdefghi"))
    assert view._structure["language"] is None
    assert asking.found(view, "unhandled") == []
    assert asking.ask(view, "steps")["error"] is None
    assert "Attention · cross" in jt.to_svg(reader, *TEXTS)


def test_every_kind_is_saved_and_loaded(tmp_path):
    layers = nn.Branch([attention(kind) for kind in KINDS] + [nn.Embed.init(5, 4, KEY, context=3)])
    jt.save(layers, tmp_path / "layers.safetensors")
    assert not jt.diff(layers, jt.load(tmp_path / "layers.safetensors"))
