"""The options that Qwen3, Gemma 3 and Mixtral need, under each tool, and trained from scratch."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.generation.length_sensitive import may_be_sensitive
from jaxtutor.nn.fused_attention import with_fused_attention
from jaxtutor.training.gpu_forms import model_for_gpu
from jaxtutor.tree.shapes import axis_names
from jaxtutor.tree.walk import Place
from tests.support import close

TOKENS = np.array([3, 0, 11, 0, 5, 9])
SIZES = {"vocab": 13, "context": 8, "layers": 2, "heads": 2, "width": 8}
# Block 0 has a window, the local RoPE and a plain MLP. Block 1 has YaRN and experts.
CONFIG = jt.TransformerConfig(
    **SIZES,
    norm="rms",
    norm_offset=1.0,
    out_norms=True,
    qk_norm=True,
    gated=True,
    kv_heads=1,
    window=(3, None),
    rope_base=9.0,
    rope_stretch=2.0,
    rope_yarn=nn.YaRN(4, beta_fast=0.5, beta_slow=0.1),
    local_rope_base=5.0,
    experts=4,
    expert_hidden=6,
    dense_layers=(0,),
)


def shapes_of(config):
    return jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jax.device_put(np.float32(rng.normal(0, 0.5, leaf.shape))), shapes_of(CONFIG)
    )


@pytest.fixture(scope="module")
def logits(mixed):
    return jax.jit(mixed)(TOKENS)


def test_queries_and_keys_are_what_the_scores_are_made_of(mixed):
    paths = [f"blocks.1.attention.{name}" for name in ("queries", "keys", "scores")]
    _, seen = jax.jit(jt.capture(mixed, "blocks.1.attention.*"))(TOKENS)
    queries, keys, scores = (np.asarray(seen[path]) for path in paths)
    close(scores, np.einsum("qhd,kd->hqk", queries, keys[:, 0]) / 2)


def test_a_head_norm_names_its_axis_as_the_heads_do(mixed):
    names = {place.path: axis_names(place) for place in Place(mixed).arrays()}
    assert names["blocks.0.attention.keys.norm.scale"] == ("dim",)
    assert names["blocks.0.attention.norm.scale"] == ("width",)


def test_a_band_that_yarn_would_hide_is_refused(mixed):
    with pytest.raises(ValueError, match="Give only one"):
        jt.select(mixed, "blocks.1.attention.keys.rope.band").set((1.0, 2.0))


def test_attribution_gives_a_mixture_its_direct_share(mixed, logits):
    shares = jax.jit(lambda: jt.logit_attribution(mixed, TOKENS, target=7))()
    _, seen = jax.jit(jt.capture(mixed, "blocks.1.*"))(TOKENS)
    stream = np.asarray(seen["blocks.1.mlp"])
    added = stream - seen["blocks.1.attention"]
    direction = (1 + mixed.norm.scale) * mixed.embedding[7]
    close(shares["blocks.1.mlp"], added @ direction / np.sqrt((stream**2).mean(-1) + CONFIG.eps))


def test_the_forms_for_training_on_a_gpu_give_the_same_logits(mixed, logits):
    rewritten = model_for_gpu(with_fused_attention(mixed, "xla"))
    close(jax.jit(rewritten)(TOKENS[None])[0], logits)


def test_lora_merges_exactly_and_keeps_the_cache(mixed, logits):
    adapted = jt.lora(mixed, "blocks.**@Linear", rank=2, key=jax.random.key(0))
    adapted = jax.tree.map(lambda leaf: leaf + np.float32(0.05), adapted)
    assert not may_be_sensitive(adapted)
    close(jax.jit(jt.merge_lora(adapted))(TOKENS), jax.jit(adapted)(TOKENS))


def test_every_option_survives_saving(mixed):
    jt.save(mixed, "model.safetensors")
    loaded = jt.load("model.safetensors")
    assert loaded.config == CONFIG and not jt.diff(mixed, loaded)


def test_a_transformer_with_experts_trains_from_scratch_with_the_balance_loss():
    data = jt.TextData.from_text("abcd" * 200)
    sizes = SIZES | {"vocab": data.vocab_size, "layers": 1}
    config = jt.TransformerConfig(**sizes, experts=3, active_experts=1, dropout=0.1)
    model = jax.jit(jt.Transformer.init, static_argnums=0)(config, jax.random.key(0))
    router, experts = model.blocks[0].mlp.router, model.blocks[0].mlp.experts
    assert not np.allclose(experts[0].up.weight, experts[1].up.weight)
    assert not model.blocks[0].mlp.renormalise, "one expert's weight would always be 1"

    run = jt.train(model, data, steps=80, batch=4, learning_rate=0.03, show=False)
    assert run.losses[-1] < 0.5 * np.log(4)
    assert run.metrics["balance"][0] == pytest.approx(1, abs=0.1)
    assert not np.allclose(run.model.blocks[0].mlp.router.weight, router.weight, atol=0.01)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"experts": 1}, "active_experts is 2, but experts is only 1"),
        ({"experts": None}, "expert_hidden needs `experts`"),
        ({"active_experts": 0}, "active_experts must be a whole number"),
        ({"dense_layers": [2]}, "indices from 0 to 1"),
        ({"rope_base": None}, "rope_yarn needs a rope_base"),
        ({"rope_band": (1.0, 2.0)}, "Give only one"),
        ({"rope_yarn": True}, r"an nn\.YaRN"),
        ({"local_rope_base": None, "local_rope_stretch": 2.0}, "needs a local_rope_base"),
    ],
)
def test_options_that_disagree_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(CONFIG, **change)
