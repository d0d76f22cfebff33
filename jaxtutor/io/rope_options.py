"""Reads the settings of RoPE, the rotary position embedding, from a Hugging Face `config.json`."""

from typing import Any, NotRequired, TypedDict

from jaxtutor.io.config_options import ConfigJson, not_implemented
from jaxtutor.nn.rope import YaRN, yarn_attention_factor

_ORIGINAL_CONTEXT = "original_max_position_embeddings"


class RopeSettings(TypedDict):
    """The arguments of `TransformerConfig` for RoPE, and the context, which RoPE may lengthen."""

    context: int
    rope_base: float
    rope_fraction: float
    rope_stretch: NotRequired[float]
    rope_band: NotRequired[tuple[float, float]]
    rope_yarn: NotRequired[YaRN]
    local_rope_base: NotRequired[float]
    local_rope_stretch: NotRequired[float]


def read_rope(options: ConfigJson, *, can_be_partial: bool = False) -> RopeSettings:
    """Reads the settings of a model whose layers all have the same RoPE.

    Args:
        options: The options of a `config.json`.
        can_be_partial: Whether the family may rotate only a part of each head.
    """
    # transformers 4 spreads these over the file, and transformers 5 keeps them in rope_parameters.
    rope = {
        "rope_theta": options.get("rope_theta", 10_000.0),
        "partial_rotary_factor": options.get("partial_rotary_factor") or 1.0,
        **(options.get("rope_scaling") or options.get("rope_parameters") or {}),
    }
    if options.get(_ORIGINAL_CONTEXT):
        rope[_ORIGINAL_CONTEXT] = options[_ORIGINAL_CONTEXT]
    return _read_parameters(rope, options["max_position_embeddings"], can_be_partial)


def read_local_and_global_rope(options: ConfigJson) -> RopeSettings:
    """Reads Gemma 3's settings. Its layers with a sliding window have a RoPE of their own."""
    by_layer_type = options.get("rope_parameters") or {}
    if set(by_layer_type) - {"full_attention", "sliding_attention"}:
        raise not_implemented("rope_parameters", by_layer_type)
    scaling = options.get("rope_scaling") or {}
    if "type" in scaling and "rope_type" not in scaling:
        raise ValueError(
            "its rope_scaling has the key 'type', which transformers 4 applies to this family and "
            "transformers 5 ignores. Rename it to 'rope_type' to apply it."
        )
    shared = {"partial_rotary_factor": options.get("partial_rotary_factor") or 1.0}
    global_rope = shared | {"rope_theta": options["rope_theta"]}
    global_rope |= by_layer_type.get("full_attention") or {}
    global_rope |= scaling
    local_rope = shared | {"rope_theta": options["rope_local_base_freq"]}
    local_rope |= by_layer_type.get("sliding_attention") or {}
    if _rope_type(local_rope) not in ("default", "linear"):
        raise not_implemented("the rope_type of sliding_attention", _rope_type(local_rope))
    if not global_rope.get("truncate", True):  # transformers does not read it in this family
        raise not_implemented("truncate", global_rope["truncate"])

    context = options["max_position_embeddings"]
    settings = _read_parameters(global_rope, context, can_be_partial=False)
    local_settings = _read_parameters(local_rope, context, can_be_partial=False)
    settings["local_rope_base"] = local_settings["rope_base"]
    settings["local_rope_stretch"] = local_settings.get("rope_stretch", 1.0)
    if _rope_type(global_rope) == "linear":
        settings["context"] = context  # Gemma 3's files give the context after it was stretched
    return settings


def _rope_type(rope: ConfigJson) -> Any:
    return rope.get("rope_type", rope.get("type", "default"))


def _read_parameters(rope: ConfigJson, context: int, can_be_partial: bool) -> RopeSettings:
    """Reads the parameters of one RoPE, in the form that transformers 5 gives them."""
    rope_type = _rope_type(rope)
    fraction = rope["partial_rotary_factor"]
    if rope_type not in ("default", "linear", "llama3", "yarn"):
        raise not_implemented("rope_type", rope_type)
    if nested := {name: value for name, value in rope.items() if isinstance(value, dict)}:
        raise not_implemented("rope_parameters", nested)
    if fraction != 1 and not can_be_partial:
        raise not_implemented("partial_rotary_factor", fraction)

    settings: RopeSettings = {
        "context": context,
        "rope_base": float(rope["rope_theta"]),
        "rope_fraction": fraction,
    }
    if rope_type == "default":
        return settings

    original_context = rope.get(_ORIGINAL_CONTEXT) or context
    stretch = rope["factor"]
    if rope_type == "llama3":
        settings["rope_band"] = (
            original_context / rope["high_freq_factor"],
            original_context / rope["low_freq_factor"],
        )
    elif rope_type == "yarn" and stretch is None:
        stretch = context / original_context
    else:
        # Such a file may give the context before it was stretched. Llama 3's gives it after.
        settings["context"] = max(context, int(original_context * stretch))
    settings["rope_stretch"] = stretch
    if rope_type == "yarn":
        settings["rope_yarn"] = _read_yarn(rope, original_context, stretch)
    return settings


def _read_yarn(rope: ConfigJson, original_context: int, stretch: float) -> YaRN:
    attention_factor = rope.get("attention_factor")
    # transformers uses these two only if both are given.
    if attention_factor is None and rope.get("mscale") and rope.get("mscale_all_dim"):
        numerator = yarn_attention_factor(stretch, rope["mscale"])
        attention_factor = numerator / yarn_attention_factor(stretch, rope["mscale_all_dim"])
    return YaRN(
        original_context,
        beta_fast=rope.get("beta_fast") or 32.0,
        beta_slow=rope.get("beta_slow") or 1.0,
        truncate=bool(rope.get("truncate", True)),
        attention_factor=attention_factor,
    )
