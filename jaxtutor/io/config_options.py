"""Reads the options of a Hugging Face `config.json` that several model families share."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import jax

from jaxtutor.tree.registry import saveable

ConfigJson = Mapping[str, Any]
"""The options in a `config.json` file."""


@saveable
def exact_gelu(x: jax.Array) -> jax.Array:
    """Applies GELU without the tanh approximation that `jax.nn.gelu` uses by default."""
    return jax.nn.gelu(x, approximate=False)


_ACTIVATIONS: dict[str, Callable[..., jax.Array]] = {
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu_fast": jax.nn.gelu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "gelu": exact_gelu,
    "relu": jax.nn.relu,
}

# Each of these would change the model's output, so it must be absent or false.
_UNSUPPORTED_OPTIONS = (
    "add_cross_attention",
    "per_layer_config",
    "quantization_config",
    "rope_interleaved",
    "scale_attn_by_inverse_layer_idx",
    "use_bidirectional_attention",
)


class SizeSettings(TypedDict):
    """The arguments of `TransformerConfig` that give a model's size."""

    vocab: int
    layers: int
    heads: int
    width: int
    hidden: int
    tied: bool


def check_supported(options: ConfigJson) -> None:
    """Raises a ValueError if the options ask for something that jaxtutor does not implement."""
    for name in _UNSUPPORTED_OPTIONS:
        if options.get(name):
            raise not_implemented(name, options[name])
    if options.get("is_causal") is False:
        raise not_implemented("is_causal", False)
    if "AutoModelForCausalLM" in (options.get("auto_map") or ()):
        raise ValueError("auto_map names the model's own code, which is never run here.")


def activation_named(name: str) -> Callable[..., jax.Array]:
    """Returns the activation function that transformers calls by this name."""
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation {name!r} is not one of {list(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]


def read_sizes(options: ConfigJson) -> SizeSettings:
    """Reads a model's sizes, under the names that every family except GPT-2 uses."""
    return {
        "vocab": options["vocab_size"],
        "layers": options["num_hidden_layers"],
        "heads": options["num_attention_heads"],
        "width": options["hidden_size"],
        "hidden": options["intermediate_size"],
        "tied": options["tie_word_embeddings"],
    }


def read_windows(
    options: ConfigJson, slides_by_default: Callable[[int], bool]
) -> tuple[int | None, ...]:
    """Reads the size of each layer's sliding window. It is None for a layer with full attention.

    Args:
        options: The options of a `config.json`.
        slides_by_default: Says whether the layer of a given index has a window. It is used if the
            file has no `layer_types`.
    """
    window_by_type = {"full_attention": None, "sliding_attention": options["sliding_window"]}
    layer_types = options.get("layer_types")
    if not layer_types:
        layer_types = [
            "sliding_attention" if slides_by_default(index) else "full_attention"
            for index in range(options["num_hidden_layers"])
        ]
    if unknown := set(layer_types) - set(window_by_type):
        raise not_implemented("layer_types", unknown)
    return tuple(window_by_type[layer_type] for layer_type in layer_types)


def read_end_tokens(options: ConfigJson, vocab: int) -> tuple[int, ...]:
    """Reads the ids at which generation stops, from a `generation_config.json` or a `config.json`.

    An id outside the vocabulary is left out, since it is never generated. Small models often have
    one, because transformers writes the original model's id into their config.
    """
    ids = options.get("eos_token_id")
    text_options = options.get("text_config")
    if ids is None and isinstance(text_options, dict):
        ids = text_options.get("eos_token_id")
    if ids is None:
        return ()
    listed_ids = ids if isinstance(ids, list) else [ids]
    if not all(type(token) is int for token in listed_ids):
        raise ValueError(f"eos_token_id is {ids!r}, and not an id or a list of ids.")
    return tuple(token for token in dict.fromkeys(listed_ids) if 0 <= token < vocab)


def not_implemented(name: str, value: object) -> ValueError:
    """Returns the error for an option's value that jaxtutor does not implement."""
    return ValueError(f"it sets {name} to {value!r}, which is not implemented.")
