"""The options of a config.json: what is refused, and what is assumed for those left out."""

import copy
import json

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor.io.families import FAMILIES, read_config
from tests.support import close, import_torch

SIZES = {
    "vocab_size": 31,
    "hidden_size": 64,
    "intermediate_size": 24,
    "num_hidden_layers": 7,
    "num_attention_heads": 32,
}
# The form of Google's file for Gemma 3 4B, which leaves most options to their defaults.
GEMMA3_4B = {
    "model_type": "gemma3",
    "text_config": {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 1024,
    },
}
SPARSE_FILES = [
    *({"model_type": kind, **SIZES} for kind in FAMILIES if kind not in ("gpt2", "gemma")),
    GEMMA3_4B,
    {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_local_base_freq": 77},
    {"model_type": "qwen3_moe", **SIZES, "num_experts": 9, "decoder_sparse_step": 2},
    {"model_type": "qwen3", **SIZES, "use_sliding_window": True, "max_window_layers": 3},
]


def as_transformers_reads(options):
    import_torch()
    import transformers

    return transformers.AutoConfig.for_model(**copy.deepcopy(options))


@pytest.mark.reference
@pytest.mark.parametrize("options", SPARSE_FILES, ids=lambda options: options["model_type"])
def test_an_option_that_is_left_out_gets_the_default_of_transformers(options):
    complete = json.loads(as_transformers_reads(options).to_json_string(use_diff=False))
    if options["model_type"] in ("llama", "mistral"):  # transformers writes out width / heads
        assert complete.pop("head_dim") == 2
    assert read_config(options)[1] == read_config(complete)[1]


def test_the_linear_scaling_of_gemma_3_is_global_and_already_in_its_context():
    _, config = read_config(GEMMA3_4B)
    assert (config.context, config.rope_stretch, config.local_rope_stretch) == (131072, 8, 1)
    assert [layer for layer in range(34) if config.window[layer] is None] == [5, 11, 17, 23, 29]


@pytest.mark.reference
@pytest.mark.parametrize("spelling", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize(
    "yarn, others",
    [
        ({}, {}),
        ({"truncate": False, "beta_fast": 9, "beta_slow": 2}, {}),
        ({"attention_factor": 0.7, "mscale": 2.0, "mscale_all_dim": 0.5}, {}),
        ({"mscale": 2.0, "mscale_all_dim": 0.5}, {}),
        ({"mscale": 2.0, "beta_fast": None}, {}),
        ({"factor": None}, {}),
        ({"factor": 0.5}, {}),
        ({"beta_fast": 4, "beta_slow": 4, "truncate": False}, {}),
        ({}, {"original_max_position_embeddings": 8}),
        ({}, {"rope_theta": 3.0}),
        ({}, {"model_type": "gpt_neox", "hidden_size": 2048, "rotary_pct": 0.25}),
    ],
)
def test_yarn_rotates_as_in_transformers(spelling, yarn, others):
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256} | yarn
    options = {"model_type": "qwen2", **SIZES, "hidden_size": 512, "max_position_embeddings": 640}
    options |= {spelling: scaling, "num_hidden_layers": 1} | others
    theirs = as_transformers_reads(options)
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    frequencies, factor = ROPE_INIT_FUNCTIONS["yarn"](theirs)
    positions = np.array([1, 300, 600])
    angles = positions[:, None] * frequencies.numpy()

    _, config = read_config(options)
    model = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    rope = fx.Provide(model.blocks[0].attention.queries, {"positions": positions})
    x = np.zeros((3, 1, config.width // config.heads), np.float32)
    x[..., :8] = 1  # the first feature of each of the 8 pairs
    close(rope(x)[:, 0, :16], factor * np.hstack([np.cos(angles), np.sin(angles)]))


@pytest.mark.parametrize(
    "scaling, context",
    [
        ({"factor": 4.0, "original_max_position_embeddings": 32}, 128),
        ({"factor": 2.0, "original_max_position_embeddings": 16}, 40),
        ({"factor": 2.0}, 80),
    ],
)
def test_yarn_lengthens_a_context_that_the_file_gives_from_before_the_stretch(scaling, context):
    options = {"model_type": "qwen3", **SIZES, "max_position_embeddings": 40}
    options["rope_scaling"] = {"rope_type": "yarn", **scaling}
    assert read_config(options)[1].context == context


YARN = {"rope_type": "yarn", "factor": 2.0}


@pytest.mark.parametrize(
    "kind, options, message",
    [
        ("qwen3", {"per_layer_config": {"0": {"head_dim": 4}}}, "per_layer_config"),
        ("qwen3", {"rope_scaling": YARN | {"beta_fast": -1}}, "beta_fast must be above 0"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"sliding_window": None}, "sliding_window to None"),
        ("gemma3_text", {"sliding_window_pattern": 0}, "sliding_window_pattern"),
        ("gemma3_text", {"rope_parameters": YARN}, "rope_parameters"),
        ("gemma3_text", {"rope_parameters": {"sliding_attention": YARN}}, "sliding_attention"),
        ("gemma3_text", {"rope_scaling": YARN | {"truncate": False}}, "truncate"),
        ("gemma3_text", {"rope_scaling": {"type": "linear", "factor": 2}}, "Rename it"),
        ("gemma3", {"text_config": {"use_bidirectional_attention": True}}, "bidirectional"),
        ("gemma3", {"text_config": {"final_logit_softcapping": 30.0}}, "final_logit_softcapping"),
        ("gemma3", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("mixtral", {"layer_types": ["sliding_attention"] * 7}, "layer_types"),
        ("mixtral", {"num_experts": 4, "num_local_experts": 8}, "differ"),
        ("mixtral", {"num_local_experts": None}, "number of experts"),
        ("qwen3_moe", {"num_experts": 4}, "active_experts is 8, but experts is only 4"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        read_config({"model_type": kind, **SIZES, **options})
