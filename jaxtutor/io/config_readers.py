"""Turns the options of each family's `config.json` into a `TransformerConfig`."""

from typing import Any

from jaxtutor.io.config_options import (
    ConfigJson,
    activation_named,
    check_supported,
    not_implemented,
    read_sizes,
    read_windows,
)
from jaxtutor.io.rope_options import RopeSettings, read_local_and_global_rope, read_rope
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.validation import check_count


def gpt2_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a GPT-2 model."""
    return TransformerConfig(
        vocab=options["vocab_size"],
        context=options.get("max_position_embeddings", options["n_positions"]),
        layers=options.get("num_hidden_layers", options["n_layer"]),
        heads=options.get("num_attention_heads", options["n_head"]),
        width=options.get("hidden_size", options["n_embd"]),
        hidden=options.get("n_inner"),
        eps=options.get("layer_norm_epsilon", 1e-5),
        activation=activation_named(options.get("activation_function", "gelu_new")),
        tied=options.get("tie_word_embeddings", True),
        score_multiplier=None if options.get("scale_attn_weights", True) else 1.0,
    )


def neox_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a GPT-NeoX model."""
    # GPT-NeoX has its own, older names for two of RoPE's options.
    rope_options = {
        **options,
        "rope_theta": options["rotary_emb_base"],
        "partial_rotary_factor": options["rotary_pct"],
    }
    return TransformerConfig(
        **read_sizes(options),
        **read_rope(rope_options, can_be_partial=True),
        bias=True if options.get("attention_bias", True) else ("norm", "mlp"),
        eps=options.get("layer_norm_eps", 1e-5),
        activation=activation_named(options.get("hidden_act", "gelu")),
        parallel=options.get("use_parallel_residual", True),
    )


def _llama_style_config(
    options: ConfigJson, rope: RopeSettings | None = None, **differences: Any
) -> TransformerConfig:
    """Returns a config with RMSNorm, RoPE and a gated MLP. `differences` are further settings."""
    if "activation" not in differences:
        differences["activation"] = activation_named(options.get("hidden_act", "silu"))
    return TransformerConfig(
        **read_sizes(options),
        **(rope or read_rope(options)),
        **differences,
        eps=options.get("rms_norm_eps", 1e-6),
        gated=True,
        norm="rms",
        kv_heads=options.get("num_key_value_heads") or options["num_attention_heads"],
        head_dim=options.get("head_dim"),
    )


def _attention_biases(options: ConfigJson) -> tuple[str, ...]:
    return ("qkv", "out") if options.get("attention_bias") else ()


def llama_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Llama model."""
    mlp_biases = ("mlp",) if options.get("mlp_bias") else ()
    return _llama_style_config(options, bias=_attention_biases(options) + mlp_biases)


def mistral_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Mistral model."""
    window = read_windows(options, slides_by_default=lambda layer: True)
    return _llama_style_config(options, bias=False, window=window)


def mixtral_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Mixtral model."""
    return _llama_style_config(
        options,
        bias=False,
        window=_window_of_all_layers(options, options.get("sliding_window")),
        experts=_expert_count(options, default=8),
        active_experts=options["num_experts_per_tok"],
        renormalise_experts=True,
    )


def _expert_count(options: ConfigJson, default: int) -> Any:
    """Reads the number of experts, which has two names."""
    counts = {options[name] for name in ("num_local_experts", "num_experts") if name in options}
    if len(counts) > 1:
        raise ValueError("its num_local_experts and num_experts differ.")
    count = counts.pop() if counts else default
    check_count("the number of experts", count)
    return count


def _window_of_all_layers(options: ConfigJson, window: int | None) -> int | None:
    """Returns the window, for a family in which transformers gives all layers the same one."""
    expected_type = "full_attention" if window is None else "sliding_attention"
    if set(options.get("layer_types") or ()) - {expected_type}:
        raise not_implemented("layer_types", options["layer_types"])
    return window


def _qwen_windows(options: ConfigJson) -> tuple[int | None, ...] | None:
    if not options.get("use_sliding_window"):
        return None
    first_sliding = options["max_window_layers"]
    return read_windows(options, slides_by_default=lambda layer: layer >= first_sliding)


def qwen2_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Qwen2 model."""
    return _llama_style_config(options, bias=("qkv",), window=_qwen_windows(options))


def qwen3_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Qwen3 model."""
    return _llama_style_config(
        options, bias=_attention_biases(options), window=_qwen_windows(options), qk_norm=True
    )


def qwen3_moe_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Qwen3-MoE model."""
    step = options.get("decoder_sparse_step", 1)
    check_count("decoder_sparse_step", step)
    mlp_only_layers = options.get("mlp_only_layers") or ()
    layers = range(options["num_hidden_layers"])
    dense_layers = [layer for layer in layers if layer in mlp_only_layers or (layer + 1) % step]
    window = options["sliding_window"] if options.get("use_sliding_window") else None
    return _llama_style_config(
        options,
        bias=_attention_biases(options),
        window=_window_of_all_layers(options, window),
        qk_norm=True,
        experts=_expert_count(options, default=128),
        active_experts=options["num_experts_per_tok"],
        expert_hidden=options["moe_intermediate_size"],
        renormalise_experts=bool(options.get("norm_topk_prob")),
        dense_layers=tuple(dense_layers),
    )


def _gemma_style_config(options: ConfigJson, **differences: Any) -> TransformerConfig:
    """Returns Llama's config with Gemma's norms and scaled embeddings, and with `differences`."""
    return _llama_style_config(
        options,
        bias=_attention_biases(options),
        norm_offset=1.0,
        embed_multiplier=options["hidden_size"] ** 0.5,
        **differences,
    )


def gemma_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Gemma model."""
    name = options.get("hidden_act", "gelu")
    if name == "gelu":  # Google's files use this name for the tanh approximation
        name = "gelu_new"
    return _gemma_style_config(options, activation=activation_named(name))


def gemma2_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Gemma 2 model."""
    return _gemma_style_config(
        options,
        activation=activation_named(options.get("hidden_activation", "gelu_new")),
        out_norms=True,
        window=read_windows(options, slides_by_default=lambda layer: layer % 2 == 0),
        score_multiplier=options.get("query_pre_attn_scalar", 256) ** -0.5,
        score_cap=options.get("attn_logit_softcapping", 50.0),
        logit_cap=options.get("final_logit_softcapping", 30.0),
    )


def gemma3_config(options: ConfigJson) -> TransformerConfig:
    """Returns the config of a Gemma 3 model."""
    if options.get("attn_logit_softcapping"):  # transformers stores it, and does not apply it
        raise not_implemented("attn_logit_softcapping", options["attn_logit_softcapping"])
    if options["sliding_window"] is None:  # the window is what gives a layer the local RoPE
        raise not_implemented("sliding_window", None)
    period = options["sliding_window_pattern"]
    check_count("sliding_window_pattern", period)
    return _gemma_style_config(
        options,
        rope=read_local_and_global_rope(options),
        activation=activation_named(options.get("hidden_activation", "gelu_new")),
        out_norms=True,
        qk_norm=True,
        window=read_windows(options, slides_by_default=lambda layer: (layer + 1) % period != 0),
        score_multiplier=options.get("query_pre_attn_scalar", 256) ** -0.5,
        logit_cap=options.get("final_logit_softcapping"),
    )


def gemma3_text_options(options: ConfigJson) -> ConfigJson:
    """Returns the options of the language model inside a Gemma 3 that also reads images."""
    text_options = dict(options.get("text_config") or {})
    check_supported(text_options)
    if text_options.get("final_logit_softcapping"):  # transformers applies it only in gemma3_text
        raise not_implemented("final_logit_softcapping", text_options["final_logit_softcapping"])
    if "tie_word_embeddings" in options:
        text_options["tie_word_embeddings"] = bool(options["tie_word_embeddings"])
    return text_options
