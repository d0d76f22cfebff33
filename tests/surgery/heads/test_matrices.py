"""QK and OV matrices rebuild the scores and the outputs that a model really computes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.support import close

TOKENS = np.array([3, 1, 4, 1, 5])
ATTENTION = "blocks.1.attention"
HEADS = f"{ATTENTION}.heads"

ROTARY = {"rope_base": 50.0, "norm": "rms"}
FAMILIES = {
    "gpt2": {},
    "pythia": {"rope_base": 50.0, "rope_fraction": 0.5, "parallel": True},
    "gemma2": {**ROTARY, "kv_heads": 2, "norm_offset": 1.0, "out_norms": True, "score_cap": 2.0},
    "gemma3": {**ROTARY, "kv_heads": 1, "norm_offset": 1.0, "out_norms": True, "qk_norm": True},
    "yarn": {**ROTARY, "rope_stretch": 4.0, "rope_yarn": nn.YaRN(4), "score_multiplier": 0.3},
    "layer norm after": {"out_norms": True, "head_dim": 6},
}


def with_random_arrays(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: jnp.asarray(rng.normal(0.2, 0.5, leaf.shape), "float32"), tree)


def family(name):
    config = jt.TransformerConfig(vocab=9, context=8, layers=2, heads=4, width=16, **FAMILIES[name])
    return with_random_arrays(
        jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    )


def divisor(vectors, norm):
    if isinstance(norm, nn.LayerNorm):
        return np.sqrt(vectors.var(axis=-1) + norm.eps)
    return np.sqrt((vectors**2).mean(axis=-1) + norm.eps)


def read(model, *paths, inputs=False):
    captured = jt.capture(model, [f"{ATTENTION}.{path}" for path in paths], inputs=inputs)
    _, activations = jax.jit(lambda run: run(TOKENS))(captured)
    return {path: np.asarray(activations[f"{ATTENTION}.{path}"], np.float64) for path in paths}


def check_matrices_rebuild_the_layer(model):
    attention = jt.unfreeze(model).blocks[1].attention
    has_out_norm = attention.out_norm is not None
    seen = read(model, "norm", "queries", "keys", "scores", "out", "dropout", inputs=True)
    outputs = read(model, "pattern", "out")
    x = seen["norm"] / divisor(seen["norm"], attention.norm)[:, None]
    x = np.concatenate([x, np.ones((len(x), 1))], axis=-1)

    expected_scores = seen["scores"]
    if isinstance(attention.queries, nn.QKNorm):
        query_sizes = divisor(seen["queries"], attention.queries.norm).T  # head, query
        key_sizes = divisor(seen["keys"], attention.keys.norm).T
        expected_scores = expected_scores * query_sizes[:, :, None] * key_sizes[:, None, :]
    for distance in (0, 1, 3):
        qk = np.asarray(jt.qk_matrices(model, ATTENTION, distance=distance, biases=True)[HEADS])
        rebuilt = np.einsum("qi,hij,kj->hqk", x, qk, x)
        close(rebuilt.diagonal(-distance, 1, 2), expected_scores.diagonal(-distance, 1, 2), 1e-3)

    ov = np.asarray(jt.ov_matrices(model, biases=True)[HEADS])
    written = np.einsum("hqk,ki,hij->qhj", outputs["pattern"], x, ov)
    out = attention.out
    if not has_out_norm:
        close(written, np.einsum("qhd,jhd->qhj", seen["out"], np.asarray(out.weight)), 1e-3)
        return
    # The rest of the output is what the norm makes of `out`'s bias, with the real divisor.
    norm = attention.out_norm
    sizes = divisor(outputs["out"], norm)[:, None]
    if isinstance(norm, nn.LayerNorm):
        rest = (out.bias - out.bias.mean()) * norm.scale / sizes + norm.bias
    else:
        rest = out.bias * (norm.scale + norm.offset) / sizes
    close(written.sum(axis=1) / sizes + rest, seen["dropout"], 1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_matrices_rebuild_a_familys_scores_and_outputs(name):
    check_matrices_rebuild_the_layer(family(name))


def test_the_matrices_hold_quantized_weights_adapters_and_ablated_heads():
    plain = jt.quantize(family("gpt2"))
    check_matrices_rebuild_the_layer(plain)
    edited = jt.lora(plain, [f"{ATTENTION}.qkv", f"{ATTENTION}.out"], rank=2, key=jax.random.key(0))
    edited = jt.select(edited, "**@LoRA.up").apply(with_random_arrays)
    edited = jt.ablate_heads(edited, [(1, 2)])
    check_matrices_rebuild_the_layer(edited)
    assert jt.ov_matrices(edited)[HEADS].norm()[2] == 0


def test_cross_attention_reads_its_source_with_no_norm():
    layer = jax.eval_shape(lambda: nn.Attention.init(16, 4, jax.random.key(0), source_width=6))
    layer, x, source = with_random_arrays((layer, np.zeros((3, 16)), np.zeros((5, 6))))
    output, seen = jax.jit(lambda run: run(x, source))(jt.capture(layer, ["scores", "pattern"]))
    x = np.pad(x / divisor(x, layer.norm)[:, None], [(0, 0), (0, 1)], constant_values=1)
    source = np.pad(source, [(0, 0), (0, 1)], constant_values=1)
    close((x @ jt.qk_matrices(layer, biases=True)["heads"] @ source.T).full(), seen["scores"])
    written = seen["pattern"] @ source @ jt.ov_matrices(layer, biases=True)["heads"]
    close(written.full().sum(axis=0) + layer.out.bias, output)


def test_without_biases_the_last_row_and_column_are_left_out():
    model = family("gpt2")
    with_biases = jt.qk_matrices(model, biases=True)[HEADS].full()
    close(jt.qk_matrices(model)[HEADS].full(), with_biases[:, :-1, :-1])
    with_biases = jt.ov_matrices(model, biases=True)[HEADS].full()
    close(jt.ov_matrices(model)[HEADS].full(), with_biases[:, :-1])


def test_stacks_freezing_and_edits_elsewhere_change_no_matrix():
    model = family("gpt2")
    expected = jt.qk_matrices(model)
    assert list(expected) == ["blocks.0.attention.heads", HEADS]
    for same in (
        jt.select(model, "blocks").apply(nn.Stack.of),
        jt.freeze(model),
        jt.patch(model, {"blocks.0": 0.0, ATTENTION: 1.0, f"{ATTENTION}.values": 0.0}),
        jt.select(model, "blocks.*.attention@Attention").apply(nn.Checkpoint),
    ):
        close(jt.qk_matrices(same, HEADS)[HEADS].full(), expected[HEADS].full())
    in_16_bits = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), model)
    assert jt.qk_matrices(in_16_bits)[HEADS].left.dtype == jnp.float32


@pytest.mark.parametrize(
    ("part", "tool"),
    [
        (".norm", jt.ov_matrices),
        (".qkv", jt.qk_matrices),
        (".keys", jt.qk_matrices),
        (".pattern", jt.qk_matrices),
        (".values", jt.ov_matrices),
        (".heads", jt.ov_matrices),
        ("@Attention", jt.ov_matrices),
    ],
)
def test_a_patched_part_is_refused_by_its_path(part, tool):
    patched = jt.patch(family("gpt2"), {ATTENTION + part: jnp.tanh})
    with pytest.raises(ValueError, match=f"{ATTENTION}{part.partition('@')[0]}@Patch can't be"):
        tool(patched)
    assert list(tool(patched, "blocks.0")) == ["blocks.0.attention.heads"]


def test_what_has_no_matrix_is_refused():
    rotary = family("pythia")
    with pytest.raises(ValueError, match="Give distance="):
        jt.qk_matrices(rotary)
    with pytest.raises(TypeError, match="whole number"):
        jt.qk_matrices(rotary, distance=0.5)
    with pytest.raises(ValueError, match="queries and its keys alike"):
        jt.qk_matrices(jt.select(rotary, f"{ATTENTION}.keys").remove(), distance=0)
    with pytest.raises(ValueError, match=r"holds no nn\.Attention"):
        jt.ov_matrices(rotary, "blocks.0.mlp")
    with pytest.raises(TypeError, match="load_pretrained returns"):
        jt.ov_matrices((rotary, None))

    class Sharper(nn.Attention):
        pass

    layer = rotary.blocks[0].attention.body
    fields = {field.name: getattr(layer, field.name) for field in dataclasses.fields(layer)}
    with pytest.raises(ValueError, match="@Sharper can't be folded"):
        jt.ov_matrices(Sharper(**fields))


def test_a_factored_matrix_computes_what_its_product_does(tmp_path):
    rng = np.random.default_rng(0)
    left, right, other = (rng.normal(size=shape) for shape in [(3, 5, 2), (3, 2, 5), (5, 5)])
    matrix, full = jt.FactoredMatrix(left, right), left @ right
    close((other @ matrix @ other).full(), other @ full @ other)
    close((jnp.asarray(other) @ matrix.T @ matrix[0]).full(), other @ full.mT @ full[0])
    close(other[0] @ matrix, other[0] @ full)
    close(matrix @ other[0], full @ other[0])
    close(matrix[[2, 0]].diagonal(), full[[2, 0]].diagonal(axis1=1, axis2=2))
    close(matrix.norm(), np.linalg.norm(full, axis=(1, 2)))
    u, singular_values, vh = matrix.svd()
    close(singular_values, np.linalg.svd(full)[1][:, :2])
    close(u * singular_values[:, None] @ vh, full)
    largest = np.sort(abs(np.linalg.eigvals(full)))[:, -2:]
    close(np.sort(abs(matrix.eigenvalues())), largest)

    jt.save({"a": matrix}, tmp_path / "matrix")
    close(jax.jit(lambda tree: tree["a"].full())(jt.load(tmp_path / "matrix")), full)
    with pytest.raises(IndexError, match="out of bounds"):
        matrix[3]
    with pytest.raises(ValueError, match="can't be multiplied"):
        matrix @ other[:4]
    with pytest.raises(ValueError, match="too large"):
        (np.ones((50_000, 5)) @ matrix[0] @ np.ones((5, 50_000))).full()


def plain_composition(model, kind, distance=None):
    ov = [np.asarray(matrices) for matrices in jt.ov_matrices(model).values()]
    qk = [np.asarray(one) for one in jt.qk_matrices(model, distance=distance).values()]
    if isinstance(model.norm, nn.LayerNorm):
        ov = [matrices - matrices.mean(axis=-1, keepdims=True) for matrices in ov]
    written = ov[0]
    read = {"q": qk[1], "k": qk[1].mT, "v": ov[1]}[kind]
    norm = np.linalg.norm
    return np.array([[norm(a @ b) / norm(a) / norm(b) for b in read] for a in written])


@pytest.mark.parametrize("kind", "qkv")
@pytest.mark.parametrize("name", ["gpt2", "gemma3"])
def test_composition_scores_are_those_of_the_full_matrices(name, kind):
    model = family(name)
    expected = plain_composition(model, kind, distance=2)
    first, second = jt.composition_scores(model, kind, distance=2).values()
    close(first[:, 1], expected)
    assert not first[:, 0].any() and not second.any()
    [scores] = jt.composition_scores(model, kind, sender=(0, 3), distance=2).values()
    close(scores, expected[3])
    [scores] = jt.composition_scores(model, kind, receiver=(-1, 1), distance=2).values()
    close(scores, expected[:, 1])


def test_composition_scores_draw_themselves_and_an_ablated_head_scores_zero():
    edited = jt.steer(jt.ablate_heads(family("gpt2"), [(0, 2)]), "blocks.0", jnp.ones(16))
    scores = jt.composition_scores(edited, "K", receiver=(1, 3))
    assert (scores["blocks.0.attention.heads"] == 0).tolist() == [False, False, True, False]
    assert repr(jt.show(scores)).startswith("K-composition into head 1.3")


def test_composition_refuses_what_it_can_not_score():
    model = family("gpt2")
    with pytest.raises(ValueError, match=r"blocks\.0\.mlp@Patch may change"):
        jt.composition_scores(jt.ablate(model, "blocks.0.mlp"), "k")
    with pytest.raises(ValueError, match="No head comes after layer 1"):
        jt.composition_scores(model, "k", sender=(1, 0))
    with pytest.raises(IndexError, match="has 4 heads"):
        jt.composition_scores(model, "k", sender=(0, 4))
    with pytest.raises(TypeError, match="pair"):
        jt.composition_scores(model, "k", sender=4.11)
    with pytest.raises(ValueError, match="kind must be"):
        jt.composition_scores(model, "o")


def test_gpt2_has_the_numbers_of_transformer_lens_and_its_induction_circuit(gpt2):
    # The expected values are from TransformerLens 4.5, after `enable_compatibility_mode()`. Its QK
    # lacks the score multiplier of 1/8, and its OV is centred on the side that writes.
    model, _ = gpt2
    qk = 8 * jt.qk_matrices(model, "blocks.4")["blocks.4.attention.heads"][11].full()
    ov = jt.ov_matrices(model, "blocks.9")["blocks.9.attention.heads"][9].full()
    ov = ov - ov.mean(axis=-1, keepdims=True)
    found = [jnp.linalg.norm(qk), qk[3, 5], jnp.linalg.norm(ov), ov[3, 5]]
    assert found == pytest.approx([58.16327, 0.06396605, 51.799206, 0.10513526], rel=1e-4)

    expected = {"q": [0.07049626, 0.04284665], "v": [0.04061993, 0.05867122]}
    expected["k"] = [0.10231169, 0.09718905]
    for kind, at_heads_1_and_5 in expected.items():
        scores = jt.composition_scores(model, kind, sender=(4, 11))
        close(scores["blocks.5.attention.heads"][1:6:4], at_heads_1_and_5, atol=1e-5)

    # Head 4.11 attends to the previous token, and the induction heads' keys read what it writes.
    by_size = np.argsort(-np.stack(list(scores.values())), axis=None)
    assert [divmod(5 * 12 + index, 12) for index in by_size[:3]] == [(6, 9), (5, 1), (5, 5)]
