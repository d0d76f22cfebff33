"""Writes the `config.json` of each family. This is the reverse of `io/families.py`.

A writer gives its family's nearest config, and need not check that the model fits. Reading that
config again shows what was lost. The options have the form of transformers 4, which transformers 5
reads too.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from jaxtutor.io.config_options import activation_named
from jaxtutor.transformer.config import TransformerConfig

Options = dict[str, Any]

_ACTIVATION_NAMES = ("silu", "gelu_pytorch_tanh", "gelu", "relu")
_UNUSED_WINDOW = 4096  # transformers wants a size even if no layer slides


@dataclasses.dataclass(frozen=True)
class ConfigWriter:
    """A description of how to write one family.

    Attributes:
        architecture: The name of the model's class in transformers.
        make_options: Turns a `TransformerConfig` into the options of a `config.json`.
        adds_zero_biases: Whether a model that lacks some of the family's biases gets zeros.
        heads_must_divide_width: Whether transformers refuses any other number of heads.
        unembedding_name: The name of the unembedding's layer in the family's files.
    """

    architecture: str
    make_options: Callable[[TransformerConfig], Options]
    adds_zero_biases: bool = False
    heads_must_divide_width: bool = False
    unembedding_name: str = "lm_head"


def with_explicit_sizes(config: TransformerConfig) -> TransformerConfig:
    """Returns an equivalent config in which no size is left to a default."""
    head_dim = config.head_dim or config.width // config.heads
    multiplier = config.score_multiplier
    parts = ("qkv", "out", "mlp") if config.norm == "rms" else ("norm", "qkv", "out", "mlp")
    hidden = config.hidden or 4 * config.width
    return dataclasses.replace(
        config,
        hidden=hidden,
        expert_hidden=(config.expert_hidden or hidden) if config.experts else None,
        head_dim=head_dim,
        kv_heads=config.kv_heads or config.heads,
        window=config._window_of_each_layer,
        score_multiplier=head_dim**-0.5 if multiplier is None else multiplier,
        bias=tuple(part for part in parts if config._has_bias(part)),
    )


def _activation_name(config: TransformerConfig) -> str:
    for name in _ACTIVATION_NAMES:
        if activation_named(name) is config.activation:
            return name
    return _ACTIVATION_NAMES[0]


def _gpt2_options(config: TransformerConfig) -> Options:
    return {
        "vocab_size": config.vocab,
        "n_positions": config.context,
        "n_layer": config.layers,
        "n_head": config.heads,
        "n_embd": config.width,
        "n_inner": None if config.hidden == 4 * config.width else config.hidden,
        "layer_norm_epsilon": float(config.eps),
        "activation_function": _activation_name(config).replace("gelu_pytorch_tanh", "gelu_new"),
        "tie_word_embeddings": config.tied,
        "scale_attn_weights": config.score_multiplier != 1,
        "embd_pdrop": float(config.dropout),
        "resid_pdrop": float(config.dropout),
        "attn_pdrop": 0.0,
    }


def _size_options(config: TransformerConfig) -> Options:
    return {
        "vocab_size": config.vocab,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "hidden_size": config.width,
        "intermediate_size": config.hidden,
        "tie_word_embeddings": config.tied,
    }


def _rope_options(config: TransformerConfig) -> Options:
    context = config.context
    stretch = float(config.rope_stretch)
    scaling: Options | None = None
    if config.rope_yarn is not None:
        yarn = config.rope_yarn
        scaling = {
            "rope_type": "yarn",
            "factor": stretch,
            "original_max_position_embeddings": yarn.original_context,
            "beta_fast": float(yarn.beta_fast),
            "beta_slow": float(yarn.beta_slow),
            "truncate": yarn.truncate,
        }
        if yarn.attention_factor is not None:
            scaling["attention_factor"] = float(yarn.attention_factor)
    elif config.rope_band is not None:
        short_wavelength, long_wavelength = config.rope_band
        original_context = math.ceil(long_wavelength)
        scaling = {
            "rope_type": "llama3",
            "factor": stretch,
            "original_max_position_embeddings": original_context,
            "low_freq_factor": original_context / long_wavelength,
            "high_freq_factor": original_context / short_wavelength,
        }
    elif stretch != 1:
        scaling = {"rope_type": "linear", "factor": stretch}
        context = math.ceil(context / max(stretch, 1))  # the file gives it before the stretch
    return {
        "max_position_embeddings": context,
        "rope_theta": float(config.rope_base or 10_000),
        "rope_scaling": scaling,
    }


def _has_attention_biases(config: TransformerConfig) -> bool:
    return config._has_bias("qkv") or config._has_bias("out")


def _neox_options(config: TransformerConfig) -> Options:
    rope = _rope_options(config)
    return {
        **_size_options(config),
        **rope,
        "rotary_emb_base": rope["rope_theta"],
        "rotary_pct": float(config.rope_fraction),
        "attention_bias": _has_attention_biases(config),
        "layer_norm_eps": float(config.eps),
        "hidden_act": _activation_name(config),
        "use_parallel_residual": config.parallel,
        "hidden_dropout": float(config.dropout),
    }


def _llama_style_options(config: TransformerConfig) -> Options:
    return {
        **_size_options(config),
        **_rope_options(config),
        "num_key_value_heads": config.kv_heads,
        "head_dim": config.head_dim,
        "rms_norm_eps": float(config.eps),
        "hidden_act": _activation_name(config),
    }


def _window_size(config: TransformerConfig) -> int | None:
    return next(filter(None, config._window_of_each_layer), None)


def _layer_types(config: TransformerConfig) -> list[str]:
    windows = config._window_of_each_layer
    return ["sliding_attention" if window else "full_attention" for window in windows]


def _llama_options(config: TransformerConfig) -> Options:
    biases = {"attention_bias": _has_attention_biases(config), "mlp_bias": config._has_bias("mlp")}
    return _llama_style_options(config) | biases


def _mistral_options(config: TransformerConfig) -> Options:
    return _llama_style_options(config) | {"sliding_window": _window_size(config)}


def _qwen2_options(config: TransformerConfig) -> Options:
    layer_types = _layer_types(config)
    return _llama_style_options(config) | {
        "use_sliding_window": _window_size(config) is not None,
        "sliding_window": _window_size(config),
        "max_window_layers": layer_types.count("full_attention"),
        "layer_types": layer_types,
    }


def _qwen3_options(config: TransformerConfig) -> Options:
    return _qwen2_options(config) | {"attention_bias": _has_attention_biases(config)}


def _mixtral_options(config: TransformerConfig) -> Options:
    return _mistral_options(config) | {
        "intermediate_size": config.expert_hidden or config.hidden,
        "num_local_experts": config.experts or config.active_experts,
        "num_experts_per_tok": config.active_experts,
    }


def _qwen3_moe_options(config: TransformerConfig) -> Options:
    return _mistral_options(config) | {
        "use_sliding_window": _window_size(config) is not None,
        "attention_bias": _has_attention_biases(config),
        "num_experts": config.experts or config.active_experts,
        "num_experts_per_tok": config.active_experts,
        "moe_intermediate_size": config.expert_hidden or config.hidden,
        "norm_topk_prob": bool(config.renormalise_experts),
        "decoder_sparse_step": 1,
        "mlp_only_layers": list(config.dense_layers),
    }


def _gemma_options(config: TransformerConfig) -> Options:
    return _llama_style_options(config) | {
        "attention_bias": _has_attention_biases(config),
        "hidden_activation": _activation_name(config),
    }


def _float_or_none(value: float | None) -> float | None:
    return None if value is None else float(value)


def _gemma2_options(config: TransformerConfig) -> Options:
    return _gemma_options(config) | {
        "sliding_window": _window_size(config) or _UNUSED_WINDOW,
        "layer_types": _layer_types(config),
        "query_pre_attn_scalar": max(round((config.score_multiplier or 1) ** -2), 1),
        "attn_logit_softcapping": _float_or_none(config.score_cap),
        "final_logit_softcapping": _float_or_none(config.logit_cap),
    }


def _gemma3_options(config: TransformerConfig) -> Options:
    options: Options = _gemma2_options(config) | {
        "attn_logit_softcapping": None,
        "max_position_embeddings": config.context,
        "rope_local_base_freq": float(config.local_rope_base or config.rope_base or 10_000),
    }
    if options["rope_scaling"]:
        options["rope_scaling"].pop("truncate", None)  # transformers ignores it in this family
    if config.local_rope_stretch != 1:  # only the form of transformers 5 can hold this
        full = options.pop("rope_scaling") or {"rope_type": "default"}
        sliding = {"rope_type": "linear", "factor": float(config.local_rope_stretch)}
        options["rope_parameters"] = {
            "full_attention": full | {"rope_theta": options["rope_theta"]},
            "sliding_attention": sliding | {"rope_theta": options["rope_local_base_freq"]},
        }
    return options


CONFIG_WRITERS = {
    "gpt2": ConfigWriter(
        "GPT2LMHeadModel", _gpt2_options, adds_zero_biases=True, heads_must_divide_width=True
    ),
    "gpt_neox": ConfigWriter(
        "GPTNeoXForCausalLM",
        _neox_options,
        adds_zero_biases=True,
        heads_must_divide_width=True,
        unembedding_name="embed_out",
    ),
    "llama": ConfigWriter(
        "LlamaForCausalLM", _llama_options, adds_zero_biases=True, heads_must_divide_width=True
    ),
    "mistral": ConfigWriter("MistralForCausalLM", _mistral_options),
    "qwen2": ConfigWriter("Qwen2ForCausalLM", _qwen2_options),
    "qwen3": ConfigWriter("Qwen3ForCausalLM", _qwen3_options),
    "gemma": ConfigWriter("GemmaForCausalLM", _gemma_options),
    "gemma2": ConfigWriter("Gemma2ForCausalLM", _gemma2_options, heads_must_divide_width=True),
    "gemma3_text": ConfigWriter("Gemma3ForCausalLM", _gemma3_options, heads_must_divide_width=True),
    "mixtral": ConfigWriter("MixtralForCausalLM", _mixtral_options),
    "qwen3_moe": ConfigWriter("Qwen3MoeForCausalLM", _qwen3_moe_options),
}
"""The writers, by `model_type`. If several families fit a model equally well, the first is used."""
