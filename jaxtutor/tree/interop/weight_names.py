"""Recognises weights, biases and norm scales by the names that each library gives them."""

import re

# jaxtutor and Equinox say "weight", and Flax says "kernel". If a variable object holds the array,
# as in Flax NNX, the path ends in ".value".
_WEIGHT_PATH = re.compile(r"(^|\.)(weight|kernel)(\.value)?$")

_BIAS_NAMES = ("bias", "b", "offset")  # Haiku says "b" in a linear layer, and "offset" in a norm
_NORM_SCALE_NAMES = ("scale", "weight")  # Equinox says "weight" in a norm too


def is_weight_path(path: str) -> bool:
    """Returns whether a path ends in a name that some library gives to a layer's weight."""
    return _WEIGHT_PATH.search(path) is not None


def is_bias_name(name: object) -> bool:
    """Returns whether some library gives this name to a bias."""
    return name in _BIAS_NAMES


def is_norm_scale_name(name: object) -> bool:
    """Returns whether some library gives this name to the scale of a norm.

    A matrix can have such a name too, so the caller must check that the array is a vector.
    """
    return name in _NORM_SCALE_NAMES
