"""Reads PEFT's `adapter_config.json`, and refuses each option that jaxtutor can't apply."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

from jaxtutor.surgery.lora_base import ModelSource

CONFIG_NAME = "adapter_config.json"
WEIGHTS_NAME = "adapter_model.safetensors"
TENSOR_PREFIX = "base_model.model."
"""The text that PEFT puts before transformers' name of each tensor."""

_APPLIED_OPTIONS = {
    "alpha_pattern",
    "base_model_name_or_path",
    "bias",
    "ensure_weight_tying",
    "exclude_modules",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "modules_to_save",
    "r",
    "rank_pattern",
    "revision",
    "target_modules",
    "use_rslora",
}
# These matter only while PEFT makes or trains an adapter, or only with an option that is refused.
_IGNORED_OPTIONS = {
    "auto_mapping",
    "eva_config",
    "fan_in_fan_out",  # it describes the base's weight, and the adapter is stored alike either way
    "inference_mode",
    "loftq_config",
    "lora_dropout",
    "megatron_core",
    "peft_version",
    "qalora_group_size",
    "runtime_config",
}
_ALLOWED_VALUES: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM", None),
    # The others, such as "pissa", also change the base's weights or how the adapter is applied.
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
}
_DEFAULTS = {"peft_type": None, "r": 8, "lora_alpha": 8}


@dataclasses.dataclass(frozen=True)
class AdapterConfig:
    """The options of a LoRA adapter. A module is named as in transformers, as "lm_head" is.

    Attributes:
        options: The content of `adapter_config.json`.
    """

    options: Mapping[str, Any]

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> "AdapterConfig":
        """Returns the config, or raises a ValueError that names an option that can't be applied."""
        options = {**_DEFAULTS, **options}
        for name, value in options.items():
            if name in _ALLOWED_VALUES:
                can_apply = value in _ALLOWED_VALUES[name]
            else:  # PEFT adds a new variant as an option that is off by default
                can_apply = name in _APPLIED_OPTIONS or name in _IGNORED_OPTIONS or not value
            if not can_apply:
                raise ValueError(
                    f"it sets {name} to {value!r}, which is not implemented. Merge the adapter "
                    "with PEFT, as in model.merge_and_unload().save_pretrained(new_folder), and "
                    "load that folder."
                )
        return cls(options)

    @property
    def base(self) -> ModelSource | None:
        """The model that the adapter was trained on, or None if the file does not name one."""
        name = self.options.get("base_model_name_or_path")
        return ModelSource(str(name), self.options.get("revision")) if name else None

    @property
    def keeps_tables_tied(self) -> bool:
        """Whether a tied unembedding follows what the adapter does to the embedding."""
        return bool(self.options.get("ensure_weight_tying"))

    def rank_of(self, module: str) -> int:
        """Returns the rank of a module's adapter."""
        return self._value_for(module, "rank_pattern", default=self.options["r"])

    def multiplier_of(self, module: str) -> float:
        """Returns the number by which the change to a module's weight is scaled."""
        alpha = self._value_for(module, "alpha_pattern", default=self.options["lora_alpha"])
        rank = self.rank_of(module)
        return alpha / math.sqrt(rank) if self.options.get("use_rslora") else alpha / rank

    def has_own_copy_of(self, module: str) -> bool:
        """Returns whether `modules_to_save` covers a module, which PEFT then copies and trains."""
        names = self.options.get("modules_to_save") or ()
        return any(f".{name}." in f".{module}." for name in names)

    def targets(self, module: str) -> bool:
        """Returns whether PEFT puts an adapter on a module."""
        targets = self.options.get("target_modules")
        if _matches(self.options.get("exclude_modules") or (), module):
            return False
        if targets is None or targets == "all-linear":  # PEFT then chooses, as the tensors show
            return True
        if isinstance(targets, str):
            return _matches(targets, module)
        return module in targets or (_matches(targets, module) and self._is_in_layers(module))

    def _is_in_layers(self, module: str) -> bool:
        layers = self.options.get("layers_to_transform")
        if layers is None or layers == []:
            return True
        chosen = layers if isinstance(layers, list) else [layers]
        indices = [int(part) for part in module.split(".") if part.isdecimal()]
        return bool(indices) and indices[0] in chosen

    def _value_for(self, module: str, option: str, default: Any) -> Any:
        """Returns the value of the first pattern that matches the end of a module's name."""
        for pattern, value in (self.options.get(option) or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        return default


def _matches(patterns: Any, module: str) -> bool:
    """Returns whether a regular expression matches a name, or one of a list of names ends it."""
    if isinstance(patterns, str):
        return re.fullmatch(patterns, module) is not None
    return any(f".{module}".endswith(f".{name}") for name in patterns)
