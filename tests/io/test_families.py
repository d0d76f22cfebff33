"""Every family against transformers, on a tiny configuration with large random weights."""

import copy
import json

import jax
import numpy as np
import pytest

import jaxtutor as jt
from tests.support import close, import_torch, lacking

pytestmark = [pytest.mark.reference, pytest.mark.filterwarnings("ignore:.*no tokenizer.json")]

IDS = [3, 0, 11, 7, 3, 25, 1, 1, 8, 30]
SIZES = {
    "vocab_size": 31,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MLP = {"intermediate_size": 24}
GROUPED = MLP | {"num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
CAPS = {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 3}
QWEN3 = GROUPED | {"head_dim": 6}
GEMMA3 = QWEN3 | {"sliding_window": 3, "query_pre_attn_scalar": 3}
GEMMA3 |= {"layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"rope_type": "linear", "rope_theta": 40.0, "factor": 8.0}
YARN = {"rope_type": "yarn", "rope_theta": 9.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 8, "beta_fast": 1.2, "beta_slow": 0.3}


def by_layer_type(full, **sliding):
    sliding = {"rope_type": "default", "rope_theta": 5.0} | sliding
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


CASES = {
    "gpt2": ("gpt2", {}),
    "gpt2 untied": ("gpt2", {"tie_word_embeddings": False, "scale_attn_weights": False}),
    "llama": ("llama", MLP | {"attention_bias": True, "mlp_bias": True, "head_dim": 6}),
    "llama 3": ("llama", GROUPED | {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama 3, overridden": (
        "llama",
        MLP | {"rope_parameters": {**LLAMA3}, "original_max_position_embeddings": 16},
    ),
    "llama stretched": (
        "llama",
        GROUPED | {"rope_parameters": {"rope_type": "linear", "rope_theta": 9.0, "factor": 3.0}},
    ),
    "mistral": ("mistral", GROUPED | {"sliding_window": 3}),
    "qwen2": (
        "qwen2",
        GROUPED | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    ),
    "neox": ("gpt_neox", MLP | {"rotary_pct": 0.5, "rotary_emb_base": 20}),
    "neox in series": ("gpt_neox", MLP | {"use_parallel_residual": False, "attention_bias": False}),
    "gemma": ("gemma", MLP | {"num_key_value_heads": 1, "head_dim": 6, "hidden_act": "gelu"}),
    "gemma2": ("gemma2", GROUPED | CAPS | {"head_dim": 6, "sliding_window": 3}),
    "qwen3": ("qwen3", QWEN3 | {"tie_word_embeddings": True}),
    "qwen3 with yarn": (
        "qwen3",
        QWEN3
        | {"attention_bias": True, "rope_parameters": YARN}
        | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    ),
    "mixtral": ("mixtral", GROUPED | {"num_local_experts": 4, "sliding_window": 3}),
    "qwen3_moe": (
        "qwen3_moe",
        QWEN3
        | {"num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 12}
        | {"mlp_only_layers": [1], "use_sliding_window": True, "sliding_window": 4},
    ),
    "gemma3": ("gemma3_text", GEMMA3 | by_layer_type(LINEAR) | {"final_logit_softcapping": 3.0}),
    "gemma3 with yarn": (
        "gemma3_text",
        GEMMA3 | by_layer_type(YARN, rope_type="linear", factor=2.0) | {"attention_bias": True},
    ),
}


@pytest.fixture(scope="module")
def torch():
    try:
        import transformers  # noqa: F401
    except ImportError:
        lacking("needs the `reference` extra")
    return import_torch()


def with_large_weights(torch, config):
    """Returns a model of transformers in which no weight, norm or bias is at its default."""
    import transformers

    torch.manual_seed(0)
    theirs = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for weight in theirs.parameters():
            weight += 0.3 * torch.randn_like(weight)
    return theirs.eval().requires_grad_(False)


def saved(torch, case, folder, dtype=None):
    import transformers

    kind, options = CASES[case]
    config = transformers.AutoConfig.for_model(kind, **SIZES, **copy.deepcopy(options))
    theirs = with_large_weights(torch, config)
    theirs.to(dtype).save_pretrained(folder, max_shard_size="20KB")
    assert (folder / "model.safetensors.index.json").exists()
    return theirs.float()


@pytest.mark.parametrize("case", CASES)
def test_logits_and_cached_generation_match(torch, case, tmp_path):
    theirs = saved(torch, case, tmp_path)
    ours, _ = jt.load_pretrained(tmp_path)
    assert jt.count_params(ours) == sum(weight.numel() for weight in theirs.parameters())
    close(jax.jit(ours)(np.array(IDS)), theirs(torch.tensor([IDS])).logits[0].numpy())
    ids = IDS[:5]
    for _ in range(5):
        ids.append(int(theirs(torch.tensor([ids])).logits[0, -1].argmax()))
    assert ours.config.end_tokens == (SIZES["eos_token_id"],)
    assert jt.generate(ours, IDS[:5], 5, temperature=0, end_tokens=()).tolist() == ids[5:]


@pytest.mark.parametrize("case", ["qwen3 with yarn", "gemma3 with yarn", "mixtral"])
def test_long_padded_prompts_match_with_and_without_the_cache(torch, case, tmp_path):
    theirs = saved(torch, case, tmp_path)
    ours = jt.select(jt.load_pretrained(tmp_path)[0], "config.end_tokens").set(())
    prompts = [IDS * 4, IDS[:2]]
    tokens, mask = jt.pad(prompts)
    logits = jax.jit(ours)(tokens, mask)
    new = jt.generate(ours, tokens, 9, padding_mask=mask, temperature=0)
    for row, prompt in enumerate(prompts):
        expected = theirs(torch.tensor([prompt + new[row].tolist()])).logits[0].numpy()
        close(logits[row, -len(prompt) :], expected[: len(prompt)])
        assert new[row].tolist() == expected[len(prompt) - 1 : -1].argmax(-1).tolist()


@pytest.mark.parametrize("case, each", [("mixtral", "3.w1"), ("qwen3_moe", "10.gate_proj")])
def test_experts_load_alike_from_separate_and_from_joined_tensors(torch, case, each, tmp_path):
    theirs = saved(torch, case, tmp_path / "separate")
    theirs.save_pretrained(tmp_path / "joined", save_original_format=False)
    assert each in (tmp_path / "separate/model.safetensors.index.json").read_text()
    assert b"experts.gate_up_proj" in (tmp_path / "joined/model.safetensors").read_bytes()
    separate, joined = (jt.load_pretrained(tmp_path / name)[0] for name in ("separate", "joined"))
    assert not jt.diff(separate, joined)
    for folder in tmp_path.iterdir():
        rewrite_config(folder, ["num_experts"], num_local_experts=3)
        with pytest.raises(ValueError, match="no use for"):
            jt.load_pretrained(folder)


@pytest.mark.parametrize("original_names, tied", [(True, True), (False, True), (True, False)])
def test_the_text_part_of_a_gemma_3_with_images_matches(torch, original_names, tied, tmp_path):
    import transformers

    text = SIZES | GEMMA3 | copy.deepcopy(by_layer_type(LINEAR)) | {"eos_token_id": [2, 30]}
    vision = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 4, "patch_size": 2}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=1, tie_word_embeddings=tied
    )
    theirs = with_large_weights(torch, config)
    theirs.save_pretrained(tmp_path, save_original_format=original_names)
    (tmp_path / "generation_config.json").unlink()
    ours, _ = jt.load_pretrained(tmp_path)
    close(jax.jit(ours)(np.array(IDS)), theirs(torch.tensor([IDS])).logits[0].numpy())
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert list(ours.config.end_tokens) == reloaded.generation_config.eos_token_id == [2, 30]


@pytest.mark.parametrize("case", ["gemma2", "neox", "gemma3 with yarn"])
def test_bfloat16_stays_bfloat16_and_close(torch, case, tmp_path):
    expected = saved(torch, case, tmp_path, torch.bfloat16)(torch.tensor([IDS])).logits[0].numpy()
    ours, _ = jt.load_pretrained(tmp_path, dtype="bfloat16")
    logits = jax.jit(ours)(np.array(IDS))
    assert {leaf.dtype.name for leaf in [logits, *jax.tree.leaves(ours)]} == {"bfloat16"}
    assert np.linalg.norm(np.float32(logits) - expected) < 0.05 * np.linalg.norm(expected)


def test_linear_scaling_lengthens_the_context(torch, tmp_path):
    theirs = saved(torch, "llama stretched", tmp_path)
    ours, _ = jt.load_pretrained(tmp_path)
    ids = np.arange(3 * 64) % 31
    assert ours.config.context == len(ids)
    close(jax.jit(ours)(ids), theirs(torch.tensor(ids[None])).logits[0].numpy(), atol=1e-3)


def rewrite_config(folder, drop=(), **options):
    config = json.loads((folder / "config.json").read_text())
    config = {name: value for name, value in config.items() if name not in drop}
    (folder / "config.json").write_text(json.dumps(config | options))


@pytest.mark.parametrize(
    "case, older",
    [
        (
            "llama 3",
            {
                "rope_theta": 50.0,
                "rope_scaling": {k: v for k, v in LLAMA3.items() if k != "rope_theta"},
            },
        ),
        ("llama stretched", {"rope_theta": 9.0, "rope_scaling": {"type": "linear", "factor": 3.0}}),
        ("neox", {"rotary_pct": 0.5, "rotary_emb_base": 20}),
        ("gemma2", {"rope_theta": 10000.0}),
        (
            "gemma3",
            {"rope_theta": 40.0, "rope_local_base_freq": 5.0, "sliding_window_pattern": 2}
            | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
        ("qwen2", {"rope_theta": 10000.0, "rope_scaling": None}),
    ],
)
def test_a_config_from_transformers_4_gives_the_same_model(torch, case, older, tmp_path):
    saved(torch, case, tmp_path)
    newer, _ = jt.load_pretrained(tmp_path)
    rewrite_config(
        tmp_path, ["rope_parameters", "dtype", "layer_types"], torch_dtype="float32", **older
    )
    assert not jt.diff(newer, jt.load_pretrained(tmp_path)[0])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_type to 'longrope'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4.0}}, "rope_type to 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor to 0.5"),
        ({"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
    ],
)
def test_an_option_that_is_not_implemented_is_named(torch, options, message, tmp_path):
    saved(torch, "gemma2", tmp_path)
    rewrite_config(tmp_path, **options)
    with pytest.raises(ValueError, match=message):
        jt.load_pretrained(tmp_path)
