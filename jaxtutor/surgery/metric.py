"""Defines a metric: the user's function that sums up a model's output in one number."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.tree.shapes import shape_text

Metric = Callable[[Any], Array]
"""A function from a model's output to one number."""


def apply_metric(metric: Metric, output: Any) -> Array:
    """Returns `metric(output)`, or raises a ValueError if that is not a single number."""
    value = metric(output)
    if jnp.shape(value) != ():
        raise ValueError(f"The metric must return one number, but gave {shape_text(value)}.")
    return value
