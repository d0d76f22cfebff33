"""Prepares a model's patches and steering for generation, and tells what they need from prompts."""

import math
from typing import Any

import jax

from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.activation_edit import ActivationEdit
from jaxtutor.surgery.patch_layer import Patch
from jaxtutor.surgery.spans import counts_from_start
from jaxtutor.tree.layer import Model
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.select import select


def with_patches_tied_to_prompt(model: Model, prompt_length: int, will_slide: bool) -> Model:
    """Tells each edit the length of the prompt, so that position -1 stays on its last token.

    Args:
        model: A model that may hold patches or steering.
        prompt_length: The number of tokens in the prompt.
        will_slide: Whether the text will outgrow the model's context. Every position then moves,
            so an edit that depends on positions is refused.
    """

    def tie(edit: ActivationEdit) -> ActivationEdit:
        tied = with_fields(edit, prompt_length=prompt_length)
        if not _depends_on_positions(tied):
            return edit  # so that prompts of all lengths share compiled code
        if will_slide:
            raise ValueError(
                f"A {edit._noun} goes by position, so the window can't slide. Ask for fewer."
            )
        return tied

    return select(model, ActivationEdit, allow_empty=True).apply(tie)


def has_patch_for_each_prompt(model: Any, has_sensitive_layer: bool) -> bool:
    """Returns whether an edit has its own values or positions for each of some unequal prompts.

    Those prompts must then run as one padded batch. The user has not seen that padding, so a
    position that counts from the start could be meant with it or without it. That is refused.

    Args:
        model: A model that may hold patches or steering.
        has_sensitive_layer: Whether one of the user's layers may count, pick or mix positions.
    """
    edits = _edits_in(model)
    if not any(_differs_between_prompts(edit) for edit in edits):
        return False
    knows_padding = any(_was_made_from_padded_batch(edit) for edit in edits)
    has_unclear_edit = any(_may_be_meant_without_padding(edit) for edit in edits)
    if has_unclear_edit or (has_sensitive_layer and not knows_padding):
        raise ValueError(
            "The prompts have unequal lengths, so it is not clear whether the edited positions "
            "count the padding. Use tokens, padding_mask = jt.pad(prompts), and pass padding_mask "
            "to jt.generate. jt.per_prompt(positions, padding_mask) counts only the real tokens."
        )
    return True


def has_patch_with_batch_axis(model: Any) -> bool:
    """Returns whether an edit's value has a batch axis, which the prompts must then have too."""
    return any(_batch_shapes(edit) for edit in _edits_in(model))


def has_patch_counted_from_start(model: Any) -> bool:
    """Returns whether an edit counts positions from the first token. Padding would shift it."""
    return any(_is_shifted_by_padding(edit) for edit in _edits_in(model))


def _edits_in(model: Any) -> list[ActivationEdit]:
    """Returns the edits of a model, without the layer axis that a Stack would give them."""
    if not select(model, ActivationEdit, allow_empty=True):
        return []  # unstacking copies the weights, so it is skipped when it is not needed
    return select(unstacked(model), ActivationEdit, allow_empty=True).get()


def _depends_on_positions(edit: ActivationEdit) -> bool:
    return edit.has_row_per_position or bool(edit.listed_spans) or edit.marked is not None


def _is_shifted_by_padding(edit: ActivationEdit) -> bool:
    return edit.has_row_per_position or edit.marked is not None or _lists_from_start(edit)


def _lists_from_start(edit: ActivationEdit) -> bool:
    return any(counts_from_start(span) for spans in edit.listed_spans for span in spans)


def _may_be_meant_without_padding(edit: ActivationEdit) -> bool:
    if isinstance(edit, Patch) and _has_values_for_each_prompt(edit):
        return False  # they were captured from the batch, with its padding
    has_shared_rows = edit.has_row_per_position and not _has_values_for_each_prompt(edit)
    has_shared_mask = edit.marked is not None and edit.marked.ndim == 1
    return _lists_from_start(edit) or has_shared_rows or has_shared_mask


def _was_made_from_padded_batch(edit: ActivationEdit) -> bool:
    has_own_rows = edit.has_row_per_position and _has_values_for_each_prompt(edit)
    return has_own_rows or _has_mask_for_each_prompt(edit)


def _differs_between_prompts(edit: ActivationEdit) -> bool:
    has_own_positions = bool(edit.by_prompt) or _has_mask_for_each_prompt(edit)
    return has_own_positions or _has_values_for_each_prompt(edit)


def _has_mask_for_each_prompt(edit: ActivationEdit) -> bool:
    return edit.marked is not None and edit.marked.ndim > 1


def _has_values_for_each_prompt(edit: ActivationEdit) -> bool:
    # All the prompts share a value that was captured from a batch of one.
    return any(math.prod(shape) > 1 for shape in _batch_shapes(edit))


def _batch_shapes(edit: ActivationEdit) -> list[tuple[int, ...]]:
    """Returns the batch axes of each array of an edit's value that has any."""
    if callable(edit.edit_value):
        return []
    rank = len(edit.names)
    arrays = jax.tree.leaves(edit.edit_value)
    return [array.shape[: array.ndim - rank] for array in arrays if array.ndim > rank]
