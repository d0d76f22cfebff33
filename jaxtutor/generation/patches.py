"""Prepares a model's patches and steering for generation, and tells what they need from prompts."""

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


def has_patch_for_each_prompt(model: Any) -> bool:
    """Returns whether an edit has its own values or positions for each of some unequal prompts.

    Those prompts must then run as one padded batch. The user has not seen that padding, so a
    position that counts from the start could be meant with it or without it. That is refused.
    """
    edits = _edits_in(model)
    if not any(_has_a_batch_axis(edit) for edit in edits):
        return False
    if any(_may_be_meant_without_padding(edit) for edit in edits):
        raise ValueError(
            "The prompts have unequal lengths, so it is not clear whether the edited positions "
            "count the padding. Use tokens, padding_mask = jt.pad(prompts), and pass padding_mask "
            "to jt.generate. jt.per_prompt(positions, padding_mask) counts only the real tokens."
        )
    return True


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
    # A patch's own values for a batch were captured from it with its padding.
    was_made_from_padded_batch = isinstance(edit, Patch) and _has_values_for_each_prompt(edit)
    return _lists_from_start(edit) and not was_made_from_padded_batch


def _has_a_batch_axis(edit: ActivationEdit) -> bool:
    if edit.by_prompt or (edit.marked is not None and edit.marked.ndim > 1):
        return True
    return _has_values_for_each_prompt(edit)


def _has_values_for_each_prompt(edit: ActivationEdit) -> bool:
    if callable(edit.edit_value):
        return False
    return any(array.ndim > len(edit.names) for array in jax.tree.leaves(edit.edit_value))
