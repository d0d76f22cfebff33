"""Each pretrained family as a configuration of the one Transformer, with its tensors' names."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.tree.registry import saveable

Options = Mapping[str, Any]
"""The contents of a `config.json`."""


@dataclasses.dataclass(frozen=True)
class Family:
    configure: Callable[[Options], TransformerConfig]
    defaults: Options  # what transformers assumes where config.json is silent
    prefix: str  # on the names of the tensors, in some checkpoints
    layers: Mapping[str, str]  # the checkpoint's name for each of our layers, {} being the block
    transposed: bool = False  # weights are stored [inputs, outputs]
    heads_first: bool = False  # the fused projection is stored [head, part, dim]


@saveable
def exact_gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x, approximate=False)


_ACTIVATIONS = {
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], jax.nn.gelu),
    **dict.fromkeys(["silu", "swish"], jax.nn.silu),
    "gelu": exact_gelu,
    "relu": jax.nn.relu,
}

# Options that would change the result, and that are implemented only when unset or false.
_UNSET = (
    "add_cross_attention",
    "quantization_config",
    "rope_interleaved",
    "scale_attn_by_inverse_layer_idx",
    "use_bidirectional_attention",
)


def read_config(options: Options) -> tuple[Family, TransformerConfig]:
    kind = options.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ValueError(f"model_type {kind!r} is not implemented. These are: {[*FAMILIES]}.")
    for name in _UNSET:
        if options.get(name):
            raise _not_implemented(name, options[name])
    if options.get("is_causal") is False:
        raise _not_implemented("is_causal", False)
    if "AutoModelForCausalLM" in (options.get("auto_map") or ()):
        raise ValueError("auto_map names the model's own code, which is never run here.")
    family = FAMILIES[kind]
    return family, family.configure({**family.defaults, **options})


def _not_implemented(name: str, value: Any) -> ValueError:
    return ValueError(f"it sets {name} to {value!r}, which is not implemented.")


def _activation(name: str) -> Any:
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation {name!r} is not one of {[*_ACTIVATIONS]}.")
    return _ACTIVATIONS[name]


def _rope(options: Options, *, can_be_partial: bool = False) -> dict[str, Any]:
    """The settings of RoPE, and the context, which they may lengthen.

    transformers 4 spreads these over the file, and transformers 5 has `rope_parameters`.
    """
    rope = {
        "rope_theta": options.get("rope_theta", 10_000.0),
        "partial_rotary_factor": options.get("partial_rotary_factor") or 1.0,
        **(options.get("rope_scaling") or options.get("rope_parameters") or {}),
    }
    kind, fraction = (
        rope.get("rope_type", rope.get("type", "default")),
        rope["partial_rotary_factor"],
    )
    if kind not in ("default", "linear", "llama3"):
        raise _not_implemented("rope_type", kind)
    if nested := {name: it for name, it in rope.items() if isinstance(it, dict)}:
        raise _not_implemented("rope_parameters", nested)
    if fraction != 1 and not can_be_partial:
        raise _not_implemented("partial_rotary_factor", fraction)
    context = options["max_position_embeddings"]
    name = "original_max_position_embeddings"
    trained = options.get(name) or rope.get(name) or context
    found = {"context": context, "rope_base": float(rope["rope_theta"]), "rope_fraction": fraction}
    if kind != "default":
        found["rope_stretch"] = rope["factor"]
    if kind == "linear":  # unlike Llama 3's, such a file gives the length before it was stretched
        found["context"] = max(context, int(trained * rope["factor"]))
    if kind == "llama3":
        found["rope_band"] = trained / rope["high_freq_factor"], trained / rope["low_freq_factor"]
    return found


def _windows(options: Options, slides: Callable[[int], bool]) -> tuple[int | None, ...]:
    sizes = {"full_attention": None, "sliding_attention": options["sliding_window"]}
    kinds = options.get("layer_types") or [
        [*sizes][slides(layer)] for layer in range(options["num_hidden_layers"])
    ]
    if unknown := {*kinds} - {*sizes}:
        raise _not_implemented("layer_types", unknown)
    return tuple(sizes[kind] for kind in kinds)


def _sizes(options: Options) -> dict[str, Any]:
    return {
        "vocab": options["vocab_size"],
        "layers": options["num_hidden_layers"],
        "heads": options["num_attention_heads"],
        "width": options["hidden_size"],
        "hidden": options["intermediate_size"],
        "tied": options["tie_word_embeddings"],
    }


def _gpt2(options: Options) -> TransformerConfig:
    return TransformerConfig(
        vocab=options["vocab_size"],
        context=options.get("max_position_embeddings", options["n_positions"]),
        layers=options.get("num_hidden_layers", options["n_layer"]),
        heads=options.get("num_attention_heads", options["n_head"]),
        width=options.get("hidden_size", options["n_embd"]),
        hidden=options.get("n_inner"),
        eps=options.get("layer_norm_epsilon", 1e-5),
        activation=_activation(options.get("activation_function", "gelu_new")),
        tied=options.get("tie_word_embeddings", True),
        score_multiplier=None if options.get("scale_attn_weights", True) else 1.0,
    )


def _neox(options: Options) -> TransformerConfig:
    older = {
        "rope_theta": options["rotary_emb_base"],
        "partial_rotary_factor": options["rotary_pct"],
    }
    return TransformerConfig(
        **_sizes(options),
        **_rope({**options, **older}, can_be_partial=True),
        bias=options.get("attention_bias", True) or ("norm", "mlp"),
        eps=options.get("layer_norm_eps", 1e-5),
        activation=_activation(options.get("hidden_act", "gelu")),
        parallel=options.get("use_parallel_residual", True),
    )


def _llama_style(options: Options, **differences: Any) -> TransformerConfig:
    if "activation" not in differences:
        differences["activation"] = _activation(options.get("hidden_act", "silu"))
    return TransformerConfig(
        **_sizes(options),
        **_rope(options),
        **differences,
        eps=options.get("rms_norm_eps", 1e-6),
        gated=True,
        norm="rms",
        kv_heads=options.get("num_key_value_heads") or options["num_attention_heads"],
        head_dim=options.get("head_dim"),
    )


def _attention_biases(options: Options) -> tuple[str, ...]:
    return ("qkv", "out") if options.get("attention_bias") else ()


def _llama(options: Options) -> TransformerConfig:
    mlp = ("mlp",) if options.get("mlp_bias") else ()
    return _llama_style(options, bias=_attention_biases(options) + mlp)


def _mistral(options: Options) -> TransformerConfig:
    return _llama_style(options, bias=False, window=_windows(options, lambda _: True))


def _qwen2(options: Options) -> TransformerConfig:
    window = None
    if options.get("use_sliding_window"):
        window = _windows(options, lambda layer: layer >= options["max_window_layers"])
    return _llama_style(options, bias=("qkv",), window=window)


def _gemma_style(options: Options, **differences: Any) -> TransformerConfig:
    multiplier, bias = options["hidden_size"] ** 0.5, _attention_biases(options)
    return _llama_style(
        options, bias=bias, norm_offset=1.0, embed_multiplier=multiplier, **differences
    )


def _gemma(options: Options) -> TransformerConfig:
    name = options.get("hidden_act", "gelu")  # Google's files say "gelu" for the tanh form
    return _gemma_style(options, activation=_activation("gelu_new" if name == "gelu" else name))


def _gemma2(options: Options) -> TransformerConfig:
    return _gemma_style(
        options,
        activation=_activation(options.get("hidden_activation", "gelu_new")),
        out_norms=True,
        window=_windows(options, lambda layer: layer % 2 == 0),
        score_multiplier=options.get("query_pre_attn_scalar", 256) ** -0.5,
        score_cap=options.get("attn_logit_softcapping", 50.0),
        logit_cap=options.get("final_logit_softcapping", 30.0),
    )


_GPT2_LAYERS = {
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
_NEOX_LAYERS = {
    "embedding": "embed_in",
    "attention.norm": "layers.{}.input_layernorm",
    "attention.qkv": "layers.{}.attention.query_key_value",
    "attention.out": "layers.{}.attention.dense",
    "mlp.norm": "layers.{}.post_attention_layernorm",
    "mlp.up": "layers.{}.mlp.dense_h_to_4h",
    "mlp.down": "layers.{}.mlp.dense_4h_to_h",
    "norm": "final_layer_norm",
}
_LLAMA_LAYERS = {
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
_GEMMA2_LAYERS = _LLAMA_LAYERS | {
    "attention.out_norm": "layers.{}.post_attention_layernorm",
    "mlp.norm": "layers.{}.pre_feedforward_layernorm",
    "mlp.out_norm": "layers.{}.post_feedforward_layernorm",
}

_GPT2 = {"vocab_size": 50257, "n_positions": 1024, "n_layer": 12, "n_head": 12, "n_embd": 768}
_LLAMA = {"tie_word_embeddings": False, "max_position_embeddings": 2048}
_NEOX = _LLAMA | {"rotary_emb_base": 10_000, "rotary_pct": 0.25}
_MISTRAL = _LLAMA | {
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
    "num_key_value_heads": 8,
}
_QWEN2 = _LLAMA | {
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_GEMMA = {"tie_word_embeddings": True, "max_position_embeddings": 8192, "head_dim": 256}
_GEMMA2 = _GEMMA | {"sliding_window": 4096, "num_key_value_heads": 4}

FAMILIES = {
    "gpt2": Family(_gpt2, _GPT2, "transformer.", _GPT2_LAYERS, transposed=True),
    "gpt_neox": Family(_neox, _NEOX, "gpt_neox.", _NEOX_LAYERS, heads_first=True),
    "llama": Family(_llama, _LLAMA, "model.", _LLAMA_LAYERS),
    "mistral": Family(_mistral, _MISTRAL, "model.", _LLAMA_LAYERS),
    "qwen2": Family(_qwen2, _QWEN2, "model.", _LLAMA_LAYERS),
    "gemma": Family(_gemma, _GEMMA, "model.", _LLAMA_LAYERS),
    "gemma2": Family(_gemma2, _GEMMA2, "model.", _GEMMA2_LAYERS),
}
