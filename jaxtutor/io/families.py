"""Lists the families of pretrained models that can be loaded, such as GPT-2 and Llama.

Every family is the same `Transformer` with another configuration. To add a family, write a function
that makes its `TransformerConfig`, give the names of its layers, and add both to `FAMILIES`.
"""

import dataclasses
from collections.abc import Callable, Mapping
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


@dataclasses.dataclass(frozen=True)
class Family:
    """A description of how Hugging Face stores the models of one architecture.

    Attributes:
        make_config: Turns the options of a `config.json` into a `TransformerConfig`.
        defaults: The values that transformers assumes for options that a `config.json` leaves out.
        tensor_prefix: The text that starts every tensor's name in some of the family's files.
        layer_names: The name in the files for each layer of a `Transformer`. The keys leave out
            "blocks.N.", and "{}" in a name stands for that N.
        transposed: Whether the blocks' weights are stored as [inputs, outputs].
        heads_first: Whether the joint query, key and value projection is stored as
            [head, part, dim]. A `Transformer` keeps it as [part, head, dim].
        text_part: For a model that also reads images, the name of its language model in the files.
        image_parts: The names of such a model's other parts, whose tensors are not read.
    """

    make_config: Callable[[ConfigJson], TransformerConfig]
    defaults: ConfigJson
    tensor_prefix: str
    layer_names: Mapping[str, str]
    transposed: bool = False
    heads_first: bool = False
    text_part: str | None = None
    image_parts: tuple[str, ...] = ()


def read_config(options: ConfigJson) -> tuple[Family, TransformerConfig]:
    """Returns the family and the configuration of the model that a `config.json` describes.

    Raises:
        ValueError: The family or one of the options is not implemented.
        KeyError: An option that is needed is missing.
    """
    model_type = options.get("model_type")
    known_types = [*FAMILIES, "gemma3"]
    if model_type not in known_types:
        raise ValueError(f"model_type {model_type!r} is not implemented. These are: {known_types}.")
    check_supported(options)
    if model_type == "gemma3":
        family = _GEMMA3_WITH_IMAGES
        options = _gemma3_text_options(options)
    else:
        family = FAMILIES[model_type]
    return family, family.make_config({**family.defaults, **options})


def _gpt2_config(options: ConfigJson) -> TransformerConfig:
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


def _neox_config(options: ConfigJson) -> TransformerConfig:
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


def _llama_config(options: ConfigJson) -> TransformerConfig:
    mlp_biases = ("mlp",) if options.get("mlp_bias") else ()
    return _llama_style_config(options, bias=_attention_biases(options) + mlp_biases)


def _mistral_config(options: ConfigJson) -> TransformerConfig:
    window = read_windows(options, slides_by_default=lambda layer: True)
    return _llama_style_config(options, bias=False, window=window)


def _qwen_windows(options: ConfigJson) -> tuple[int | None, ...] | None:
    if not options.get("use_sliding_window"):
        return None
    first_sliding = options["max_window_layers"]
    return read_windows(options, slides_by_default=lambda layer: layer >= first_sliding)


def _qwen2_config(options: ConfigJson) -> TransformerConfig:
    return _llama_style_config(options, bias=("qkv",), window=_qwen_windows(options))


def _qwen3_config(options: ConfigJson) -> TransformerConfig:
    return _llama_style_config(
        options, bias=_attention_biases(options), window=_qwen_windows(options), qk_norm=True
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


def _gemma_config(options: ConfigJson) -> TransformerConfig:
    name = options.get("hidden_act", "gelu")
    if name == "gelu":  # Google's files use this name for the tanh approximation
        name = "gelu_new"
    return _gemma_style_config(options, activation=activation_named(name))


def _gemma2_config(options: ConfigJson) -> TransformerConfig:
    return _gemma_style_config(
        options,
        activation=activation_named(options.get("hidden_activation", "gelu_new")),
        out_norms=True,
        window=read_windows(options, slides_by_default=lambda layer: layer % 2 == 0),
        score_multiplier=options.get("query_pre_attn_scalar", 256) ** -0.5,
        score_cap=options.get("attn_logit_softcapping", 50.0),
        logit_cap=options.get("final_logit_softcapping", 30.0),
    )


def _gemma3_config(options: ConfigJson) -> TransformerConfig:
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


def _gemma3_text_options(options: ConfigJson) -> ConfigJson:
    """Returns the options of the language model inside a Gemma 3 that also reads images."""
    text_options = dict(options.get("text_config") or {})
    check_supported(text_options)
    if text_options.get("final_logit_softcapping"):  # transformers applies it only in gemma3_text
        raise not_implemented("final_logit_softcapping", text_options["final_logit_softcapping"])
    if "tie_word_embeddings" in options:
        text_options["tie_word_embeddings"] = bool(options["tie_word_embeddings"])
    return text_options


_GPT2_LAYER_NAMES = {
    "embedding": "wte",
    "embed": "wpe",
    "attention.norm": "h.{}.ln_1",
    "attention.qkv": "h.{}.attn.c_attn",
    "attention.out": "h.{}.attn.c_proj",
    "mlp.norm": "h.{}.ln_2",
    "mlp.up": "h.{}.mlp.c_fc",
    "mlp.down": "h.{}.mlp.c_proj",
    "norm": "ln_f",
}
_NEOX_LAYER_NAMES = {
    "embedding": "embed_in",
    "attention.norm": "layers.{}.input_layernorm",
    "attention.qkv": "layers.{}.attention.query_key_value",
    "attention.out": "layers.{}.attention.dense",
    "mlp.norm": "layers.{}.post_attention_layernorm",
    "mlp.up": "layers.{}.mlp.dense_h_to_4h",
    "mlp.down": "layers.{}.mlp.dense_4h_to_h",
    "norm": "final_layer_norm",
}
_LLAMA_LAYER_NAMES = {
    "embedding": "embed_tokens",
    "attention.norm": "layers.{}.input_layernorm",
    "attention.qkv.query": "layers.{}.self_attn.q_proj",
    "attention.qkv.key": "layers.{}.self_attn.k_proj",
    "attention.qkv.value": "layers.{}.self_attn.v_proj",
    "attention.out": "layers.{}.self_attn.o_proj",
    "mlp.norm": "layers.{}.post_attention_layernorm",
    "mlp.gate": "layers.{}.mlp.gate_proj",
    "mlp.up": "layers.{}.mlp.up_proj",
    "mlp.down": "layers.{}.mlp.down_proj",
    "norm": "norm",
}
_GEMMA2_LAYER_NAMES = _LLAMA_LAYER_NAMES | {
    "attention.out_norm": "layers.{}.post_attention_layernorm",
    "mlp.norm": "layers.{}.pre_feedforward_layernorm",
    "mlp.out_norm": "layers.{}.post_feedforward_layernorm",
}
_QK_NORM_NAMES = {
    "attention.queries.norm": "layers.{}.self_attn.q_norm",
    "attention.keys.norm": "layers.{}.self_attn.k_norm",
}
_QWEN3_LAYER_NAMES = _LLAMA_LAYER_NAMES | _QK_NORM_NAMES
_GEMMA3_LAYER_NAMES = _GEMMA2_LAYER_NAMES | _QK_NORM_NAMES

_GPT2_DEFAULTS = {
    "vocab_size": 50257,
    "n_positions": 1024,
    "n_layer": 12,
    "n_head": 12,
    "n_embd": 768,
}
_LLAMA_DEFAULTS = {"tie_word_embeddings": False, "max_position_embeddings": 2048}
_NEOX_DEFAULTS = _LLAMA_DEFAULTS | {"rotary_emb_base": 10_000, "rotary_pct": 0.25}
_MISTRAL_DEFAULTS = _LLAMA_DEFAULTS | {
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
    "num_key_value_heads": 8,
}
_QWEN2_DEFAULTS = _LLAMA_DEFAULTS | {
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_QWEN3_DEFAULTS = _QWEN2_DEFAULTS | {"head_dim": 128, "num_key_value_heads": 32}
_GEMMA_DEFAULTS = {"tie_word_embeddings": True, "max_position_embeddings": 8192, "head_dim": 256}
_GEMMA2_DEFAULTS = _GEMMA_DEFAULTS | {"sliding_window": 4096, "num_key_value_heads": 4}
# Google's files for the models that also read images leave out even some of the sizes.
_GEMMA3_DEFAULTS = _GEMMA2_DEFAULTS | {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window_pattern": 6,
    "rope_theta": 1_000_000.0,
    "rope_local_base_freq": 10_000.0,
}

FAMILIES = {
    "gpt2": Family(
        _gpt2_config, _GPT2_DEFAULTS, "transformer.", _GPT2_LAYER_NAMES, transposed=True
    ),
    "gpt_neox": Family(
        _neox_config, _NEOX_DEFAULTS, "gpt_neox.", _NEOX_LAYER_NAMES, heads_first=True
    ),
    "llama": Family(_llama_config, _LLAMA_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "mistral": Family(_mistral_config, _MISTRAL_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "qwen2": Family(_qwen2_config, _QWEN2_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "qwen3": Family(_qwen3_config, _QWEN3_DEFAULTS, "model.", _QWEN3_LAYER_NAMES),
    "gemma": Family(_gemma_config, _GEMMA_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "gemma2": Family(_gemma2_config, _GEMMA2_DEFAULTS, "model.", _GEMMA2_LAYER_NAMES),
    "gemma3_text": Family(_gemma3_config, _GEMMA3_DEFAULTS, "model.", _GEMMA3_LAYER_NAMES),
}
"""The families, by the `model_type` in their `config.json`."""

# This is no family of its own: what is loaded from it is a "gemma3_text" model.
_GEMMA3_WITH_IMAGES = dataclasses.replace(
    FAMILIES["gemma3_text"],
    text_part="language_model",
    image_parts=("vision_tower", "multi_modal_projector"),
)
