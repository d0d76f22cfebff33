"""Prepares the patches of a model for generation, and tells what they need from the prompts."""

from typing import Any

import jax

from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.patch_layer import Patch
from jaxtutor.tree.layer import Model
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.select import select


def with_patches_tied_to_prompt(model: Model, prompt_length: int, will_slide: bool) -> Model:
    """Tells each Patch the length of the prompt, so that position -1 stays on its last token.

    Args:
        model: A model that may hold patches.
        prompt_length: The number of tokens in the prompt.
        will_slide: Whether the text will outgrow the model's context. Every position then moves,
            so a patch that depends on positions is refused.
    """

    def tie(patch: Patch) -> Patch:
        patch = with_fields(patch, prompt_length=prompt_length)
        if will_slide and _depends_on_positions(patch):
            raise ValueError("A patch goes by position, so the window can't slide. Ask for fewer.")
        return patch

    return select(model, Patch, allow_empty=True).apply(tie)


def has_patch_for_each_prompt(model: Any) -> bool:
    """Returns whether a patch in the model has its own values or positions for each prompt."""
    return any(_has_a_batch_axis(patch) for patch in _patches_in(model))


def has_patch_counted_from_start(model: Any) -> bool:
    """Returns whether a patch counts positions from the first token. Padding would shift it."""
    return any(_counts_from_start(patch) for patch in _patches_in(model))


def _patches_in(model: Any) -> list[Patch]:
    """Returns the patches of a model, without the layer axis that a Stack would give them."""
    if not select(model, Patch, allow_empty=True):
        return []  # unstacking copies the weights, so it is skipped when it is not needed
    return select(unstacked(model), Patch, allow_empty=True).get()


def _depends_on_positions(patch: Patch) -> bool:
    return patch.has_row_per_position or bool(patch.at_positions) or patch.marked is not None


def _counts_from_start(patch: Patch) -> bool:
    if patch.has_row_per_position or patch.marked is not None:
        return True
    return any(position >= 0 for position in patch.at_positions or ())


def _has_a_batch_axis(patch: Patch) -> bool:
    if patch.marked is not None and patch.marked.ndim > 1:
        return True
    if callable(patch.patch):
        return False
    return any(array.ndim > len(patch.names) for array in jax.tree.leaves(patch.patch))
