"""Lists the families of pretrained models that can be loaded, such as GPT-2 and Llama.

Every family is the same `Transformer` with another configuration. To add a family, write a function
in config_readers.py that makes its `TransformerConfig`, give the names of its layers here, and add
both to `FAMILIES`.
"""

import dataclasses
from collections.abc import Callable, Mapping

from jaxtutor.io import config_readers as readers
from jaxtutor.io.config_options import (
    ConfigJson,
    check_supported,
)
from jaxtutor.transformer.config import TransformerConfig


@dataclasses.dataclass(frozen=True)
class Family:
    """A description of how Hugging Face stores the models of one architecture.

    Attributes:
        make_config: Turns the options of a `config.json` into a `TransformerConfig`.
        defaults: The values that transformers assumes for options that a `config.json` leaves out.
        tensor_prefix: The text that starts every tensor's name in some of the family's files.
        layer_names: The name in the files for each layer of a `Transformer`. The keys leave out
            "blocks.N.", and "{}" in a name stands for that N. A "*" stands for the number of an
            expert: the files have a tensor for each, and a `Transformer` stacks them.
        transposed: Whether the blocks' weights are stored as [inputs, outputs].
        heads_first: Whether the joint query, key and value projection is stored as
            [head, part, dim]. A `Transformer` keeps it as [part, head, dim].
        synonyms: The usual word in a tensor's name, for each other word that a file may have there.
        text_part: For a model that also reads images, the name of its language model in the files.
        image_parts: The names of such a model's other parts, whose tensors are not read.
    """

    make_config: Callable[[ConfigJson], TransformerConfig]
    defaults: ConfigJson
    tensor_prefix: str
    layer_names: Mapping[str, str]
    transposed: bool = False
    heads_first: bool = False
    synonyms: Mapping[str, str] = dataclasses.field(default_factory=dict)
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
        options = readers.gemma3_text_options(options)
    else:
        family = FAMILIES[model_type]
    return family, family.make_config({**family.defaults, **options})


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
_MIXTRAL_LAYER_NAMES = _LLAMA_LAYER_NAMES | {
    "mlp.router": "layers.{}.block_sparse_moe.gate",
    "mlp.experts.each.gate": "layers.{}.block_sparse_moe.experts.*.w1",
    "mlp.experts.each.up": "layers.{}.block_sparse_moe.experts.*.w3",
    "mlp.experts.each.down": "layers.{}.block_sparse_moe.experts.*.w2",
}
_QWEN3_MOE_LAYER_NAMES = _QWEN3_LAYER_NAMES | {
    "mlp.router": "layers.{}.mlp.gate",
    "mlp.experts.each.gate": "layers.{}.mlp.experts.*.gate_proj",
    "mlp.experts.each.up": "layers.{}.mlp.experts.*.up_proj",
    "mlp.experts.each.down": "layers.{}.mlp.experts.*.down_proj",
}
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
_MIXTRAL_DEFAULTS = _MISTRAL_DEFAULTS | {
    "sliding_window": None,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1_000_000.0,
    "num_experts_per_tok": 2,
}
_QWEN2_DEFAULTS = _LLAMA_DEFAULTS | {
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_QWEN3_DEFAULTS = _QWEN2_DEFAULTS | {"head_dim": 128, "num_key_value_heads": 32}
_QWEN3_MOE_DEFAULTS = _QWEN2_DEFAULTS | {
    "num_key_value_heads": 4,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts_per_tok": 8,
}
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
        readers.gpt2_config, _GPT2_DEFAULTS, "transformer.", _GPT2_LAYER_NAMES, transposed=True
    ),
    "gpt_neox": Family(
        readers.neox_config, _NEOX_DEFAULTS, "gpt_neox.", _NEOX_LAYER_NAMES, heads_first=True
    ),
    "llama": Family(readers.llama_config, _LLAMA_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "mistral": Family(readers.mistral_config, _MISTRAL_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "mixtral": Family(
        readers.mixtral_config,
        _MIXTRAL_DEFAULTS,
        "model.",
        _MIXTRAL_LAYER_NAMES,
        synonyms={"mlp": "block_sparse_moe"},
    ),
    "qwen2": Family(readers.qwen2_config, _QWEN2_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "qwen3": Family(readers.qwen3_config, _QWEN3_DEFAULTS, "model.", _QWEN3_LAYER_NAMES),
    "qwen3_moe": Family(
        readers.qwen3_moe_config, _QWEN3_MOE_DEFAULTS, "model.", _QWEN3_MOE_LAYER_NAMES
    ),
    "gemma": Family(readers.gemma_config, _GEMMA_DEFAULTS, "model.", _LLAMA_LAYER_NAMES),
    "gemma2": Family(readers.gemma2_config, _GEMMA2_DEFAULTS, "model.", _GEMMA2_LAYER_NAMES),
    "gemma3_text": Family(readers.gemma3_config, _GEMMA3_DEFAULTS, "model.", _GEMMA3_LAYER_NAMES),
}
"""The families, by the `model_type` in their `config.json`."""

# This is no family of its own: what is loaded from it is a "gemma3_text" model.
_GEMMA3_WITH_IMAGES = dataclasses.replace(
    FAMILIES["gemma3_text"],
    text_part="language_model",
    image_parts=("vision_tower", "multi_modal_projector"),
)
