"""Chooses the family to write a model as, and proves that transformers would build that model.

The proof is to read the `config.json` that would be written, to build the shapes of a model from
it, and to compare the two, layer by layer.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import NamedTuple

import jax

from jaxtutor.io.export.config_writers import CONFIG_WRITERS, Options, with_explicit_sizes
from jaxtutor.io.export.conversions import with_qkv_layout, with_zero_biases
from jaxtutor.io.export.differences import Difference, differences, is_same_setting, setting_text
from jaxtutor.io.export.observed_config import observed_config
from jaxtutor.io.export.plain_model import PlainModel
from jaxtutor.io.families import FAMILIES, read_config
from jaxtutor.system.plurals import counted
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.quantized import QuantizedArray
from jaxtutor.tree.walk import Place

_NOT_ABOUT_LOGITS = ("context", "dropout", "end_tokens")
_DIFFERENCES_SHOWN = 5
_FAMILIES_SHOWN = 3


class FittedModel(NamedTuple):
    """A model in the form of one family.

    Attributes:
        model: The model, with exactly the weights that the family has.
        options: The options of its `config.json`, which has its `model_type`.
    """

    model: PlainModel
    options: Options


class _NearestConfig(NamedTuple):
    """One family's nearest config to a model, with a sentence about each option that differs."""

    options: Options
    config: TransformerConfig | None
    obstacles: list[str]


def fit_to_family(model: PlainModel, ruled_out: Mapping[str, str]) -> FittedModel:
    """Returns the model in the form of the family that fits it, or raises a ValueError.

    Args:
        model: The model to write.
        ruled_out: For each `model_type` that must not be used, the reason.
    """
    observed = with_explicit_sizes(observed_config(model.transformer))
    candidates = [_candidate(observed, name, ruled_out.get(name)) for name in CONFIG_WRITERS]
    candidates.sort(key=_distance)
    options, config, obstacles = candidates[0]
    assert config is not None  # Mistral has a config for any sizes
    fitted, found = fit_to_config(model, config)
    if not found and not obstacles:
        return FittedModel(fitted, _as_first_written(options, model.transformer.config))

    lines = ["Can't write this model for transformers."]
    if obstacles:
        lines.append("It fits no family. These options are in the way of the nearest ones:")
        for candidate in candidates[:_FAMILIES_SHOWN]:
            lines.append(f"- {candidate.options['model_type']}: {'; '.join(candidate.obstacles)}")
    if found:
        lines.append(f"A {options['model_type']} model can't hold these parts:")
        lines += _difference_lines(found, model)
    if any(isinstance(place.node, QuantizedArray) for place in Place(model.transformer).walk()):
        lines.append("jt.dequantize(model) turns the quantized weights into plain arrays.")
    raise ValueError("\n".join([*lines, "jt.save keeps any model, with all of its edits."]))


def fit_to_config(
    model: PlainModel, config: TransformerConfig
) -> tuple[PlainModel, list[Difference]]:
    """Compares a model with the one that a config gives.

    Returns:
        The model and the differences. If there are none, the model has exactly the weights that
        the config gives: zeros for missing biases, and one or three matrices for `qkv`.
    """
    observed = observed_config(model.transformer)
    is_fused = config.kv_heads is None
    if config.kv_heads in (None, config.heads):  # so that the two can be compared layer by layer
        kv_heads = None if observed.kv_heads is None else config.heads
        config = dataclasses.replace(config, kv_heads=kv_heads)
    multipliers = [with_explicit_sizes(each).score_multiplier for each in (config, observed)]
    if is_same_setting(*multipliers):  # one of them may be None, which stands for the other
        config = dataclasses.replace(config, score_multiplier=observed.score_multiplier)

    expected = jax.eval_shape(lambda: Transformer.init(config, jax.random.key(0)))
    model = with_zero_biases(model, expected)
    found = list(differences(Place(model.transformer), Place(expected)))
    return (model, found) if found else (with_qkv_layout(model, is_fused), [])


def _as_first_written(options: Options, recorded: TransformerConfig) -> Options:
    """Leaves out `head_dim` if the model's config did, so that it loads with an equal config."""
    if recorded.head_dim is not None or "head_dim" not in options:
        return options
    if recorded.rope_yarn is not None:  # transformers' Mixtral fails on YaRN without a head_dim
        return options
    is_implied = options["head_dim"] * options["num_attention_heads"] == options["hidden_size"]
    if not is_implied or "head_dim" in FAMILIES[options["model_type"]].defaults:
        return options
    return {name: value for name, value in options.items() if name != "head_dim"}


def _candidate(
    observed: TransformerConfig, model_type: str, ruled_out: str | None
) -> _NearestConfig:
    writer = CONFIG_WRITERS[model_type]
    options = {"architectures": [writer.architecture], "model_type": model_type}
    options |= writer.make_options(observed)
    options = json.loads(json.dumps(options, default=lambda number: number.item()))
    if writer.heads_must_divide_width and observed.width % observed.heads:
        obstacle = f"width is {observed.width}, which is no multiple of heads"
        return _NearestConfig(options, None, [obstacle])

    _, config = read_config(options)
    obstacles = [ruled_out] if ruled_out else []
    written = with_explicit_sizes(config)
    for name in _options_that_differ(observed, written):
        if name == "bias" and writer.adds_zero_biases and _has_all_biases_of(observed, written):
            continue
        ours = setting_text(getattr(observed, name))
        obstacles.append(f"{name} is {ours}, not {setting_text(getattr(written, name))}")
    return _NearestConfig(options, config, obstacles)


def _options_that_differ(observed: TransformerConfig, written: TransformerConfig) -> list[str]:
    names = [field.name for field in dataclasses.fields(observed)]
    names = [name for name in names if name not in _NOT_ABOUT_LOGITS]
    if observed.local_rope_base is None and observed.rope_base == written.local_rope_base:
        names.remove("local_rope_base")  # the comparison of the layers decides
    if observed.experts and not observed.dense_layers:
        names.remove("hidden")  # no block has a plain MLP
    if observed.norm == "layer":
        names.remove("norm_offset")  # it has no effect
    return [
        name
        for name in names
        if not is_same_setting(getattr(observed, name), getattr(written, name))
    ]


def _has_all_biases_of(observed: TransformerConfig, written: TransformerConfig) -> bool:
    parts = observed.bias if isinstance(observed.bias, tuple) else ()
    return all(written._has_bias(part) for part in parts)


def _distance(candidate: _NearestConfig) -> tuple[bool, int, int]:
    """Returns a key that sorts first the family with the fewest obstacles and fewest biases."""
    if candidate.config is None:
        return True, 0, 0
    bias_count = sum(candidate.config._has_bias(part) for part in ("qkv", "out", "mlp"))
    return False, len(candidate.obstacles), 0 if candidate.obstacles else bias_count


def _difference_lines(found: list[Difference], model: PlainModel) -> list[str]:
    lines = [
        f"- {model.original_path(path)} is {ours}, where the family has {theirs}"
        for path, ours, theirs in found
    ]
    lines = list(dict.fromkeys(lines))  # the blocks of a Stack share their paths
    if len(lines) > _DIFFERENCES_SHOWN:
        rest = counted(len(lines) - _DIFFERENCES_SHOWN, "more part")
        lines[_DIFFERENCES_SHOWN:] = [f"- and {rest}"]
    return lines
