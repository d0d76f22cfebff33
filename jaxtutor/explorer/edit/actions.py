"""Turns what the user asked for, which is an action on some rows, into edits."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.handlers import handler_of, requests_in
from jaxtutor.explorer.edit import edits, offers
from jaxtutor.explorer.edit.adapters import adapter_edits, unfreezing_edits
from jaxtutor.explorer.edit.code import merge_paths, shortest_setting_path
from jaxtutor.explorer.edit.edits import Edit, HeadIndex
from jaxtutor.explorer.edit.history import AppliedEdits, EditHistory
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import EditAction, EditOptions
from jaxtutor.surgery.capture import Tap
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tree.walk import Place

Choice = TypeVar("Choice")

EditMaker = Callable[..., Edit]
"""A function `make(tree, path, **options)` from edits.py."""

_WEIGHT_EDITS: dict[EditAction, EditMaker] = {
    EditAction.ZERO: edits.zero_weights,
    EditAction.SCALE: edits.scale_weights,
    EditAction.REINIT: edits.reinit_weights,
    EditAction.CAST: edits.cast_weights,
    EditAction.FREEZE: edits.freeze_weights,
    EditAction.UNFREEZE: edits.unfreeze_weights,
}
_HANDLER_EDITS: dict[str, EditMaker] = {
    "Seed": edits.wrap_in_seed,
    "Collect": edits.wrap_in_collect,
    "Stateful": edits.wrap_in_stateful,
    "Provide": edits.wrap_in_provide,
}


def perform(
    history: EditHistory, action: EditAction, rows: list[Row], options: EditOptions
) -> AppliedEdits:
    """Does an action on some rows. The history does not change, so a failure leaves no trace.

    Args:
        history: The edits so far.
        action: What to do.
        rows: The rows to do it to. None of them is a group.
        options: The values from the action's form.

    Returns:
        All the edits that are in force afterwards.
    """
    if not rows:
        raise ValueError("Pick a row first.")
    if action == EditAction.ABLATE:
        return _switch_head(history, rows, **options)

    rows = sorted(set(rows), key=lambda row: row.place.address)
    if action in (EditAction.FREEZE, EditAction.UNFREEZE):
        # Some of the rows may be as they should be already.
        rows = [row for row in rows if action in offers.offered_actions(row)] or rows
    if action in _WEIGHT_EDITS or action in (EditAction.LORA, EditAction.REMOVE):
        # A row inside another picked row would be edited twice.
        picked = set(rows)
        rows = [row for row in rows if picked.isdisjoint(row.ancestors())]

    tree = history.tree_after(history.current)
    if action == EditAction.FIX:
        new_edits = [_fix_request(tree, rows[0], dict(options))]
    elif action == EditAction.LORA:
        _check_offered(action, rows)
        new_edits = adapter_edits(rows, **cast(dict[str, Any], options))
    else:
        new_edits = _edits_for(tree, action, rows, dict(options))
    applied = history.extended(history.current, new_edits)
    if action in (EditAction.UNWRAP, EditAction.REMOVE):
        return history.extended(applied, unfreezing_edits(tree, history.tree_after(applied)))
    return _with_taps_collected(history, applied) if action == EditAction.TAP else applied


class _EditTargets(NamedTuple):
    """The function that makes an action's edits, and the paths to call it with, in order."""

    make_edit: EditMaker
    paths: list[str]


def _edits_for(
    tree: Any, action: EditAction, rows: list[Row], options: dict[str, Any]
) -> list[Edit]:
    """Returns one edit for all the rows if a pattern picks exactly them, or else one for each."""
    make_edit, paths = _targets(tree, action, rows, options)
    if action == EditAction.REMOVE:
        flagged = [row.id if _leaves_identity(row) else row.parent.id for row in rows if row.parent]
    else:
        flagged = [row.outer_place.bare_path for row in rows]

    new_edits = []
    for path in merge_paths(tree, paths):
        edit = make_edit(tree, path, **options)
        new_edits.append(dataclasses.replace(edit, flagged_paths=tuple(flagged)))
        if "seed" in options:
            options["seed"] += 1  # so that the next edit draws other numbers
    return new_edits


def _targets(
    tree: Any, action: EditAction, rows: list[Row], options: dict[str, Any]
) -> _EditTargets:
    """Chooses what to edit, and how. An option used for this choice is removed from `options`."""
    if action == EditAction.SET:
        name = options.pop("name")
        settings = [_choose(offers.settings_of(row), name, row) for row in rows]
        paths = [shortest_setting_path(tree, setting) for setting in settings]
        return _EditTargets(edits.set_value, paths)

    if action == EditAction.UNWRAP:
        tag = options.pop("wrapper")
        paths = [_choose(_wrappers_by_tag(row), tag, row).typed_path for row in rows]
        return _EditTargets(edits.remove_node, paths)

    _check_offered(action, rows)
    if action in _WEIGHT_EDITS:
        places = [row.place if row.is_array else row.outer_place for row in rows]
        return _EditTargets(_WEIGHT_EDITS[action], [place.path for place in places])

    if action == EditAction.REMOVE:
        # The last goes first, because removing an item of a list renumbers those after it.
        paths = [row.outer_place.bare_path for row in reversed(rows)]
        return _EditTargets(edits.remove_node, paths)

    # The innermost goes first, because a new wrapper can change the paths inside it.
    paths = [row.id for row in reversed(rows)]
    if action == EditAction.TAP:
        return _EditTargets(edits.add_tap, paths)
    return _EditTargets(_choose(_HANDLER_EDITS, options.pop("handler"), rows[0]), paths)


def _check_offered(action: EditAction, rows: list[Row]) -> None:
    for row in rows:
        if action not in offers.offered_actions(row):
            raise ValueError(f"{row.id or 'The root'} does not offer the edit {str(action)!r}.")


def _wrappers_by_tag(row: Row) -> dict[str, Place]:
    return {wrapper.tag: wrapper for wrapper in offers.removable_wrappers(row)}


def _choose(choices: Mapping[str, Choice], name: str, row: Row) -> Choice:
    if name not in choices:
        raise ValueError(f"{row.id or 'The root'} has no {name!r}, only: {', '.join(choices)}.")
    return choices[name]


def _leaves_identity(row: Row) -> bool:
    """Returns whether removing a row puts an `Identity` in its place."""
    parent = row.outer_place.outermost().parent
    is_in_dict = parent is not None and type(parent.node) is dict
    return isinstance(row.outer_place.node, nn.Layer) and not is_in_dict


# Requests that have no handler


def _fix_request(tree: Any, row: Row, options: dict[str, Any]) -> Edit:
    """Returns the edit for one of the fixes that are offered for an unhandled request."""
    handler = options.pop("handler")
    if handler not in [fix["handler"] for fix in offers.handler_fixes(row)]:
        raise ValueError(f"{handler} is no fix for {row.id}.")
    request = row.node
    path = _outermost_layer_path(row.place)
    handler_class = offers.buildable_handler_class(request)

    if handler == offers.NO_HANDLER or handler_class is None:
        edit = edits.turn_dropout_off(tree, path)
    elif handler_class.__module__.startswith("jaxtutor."):
        if isinstance(request, fx.Ask):
            options["name"] = request.name
        if isinstance(request, fx.Emit):
            options["channel"] = request.channel
        edit = _HANDLER_EDITS[handler](tree, path, **options)
    else:
        edit = edits.wrap_in_users_handler(path, handler_class)
    return dataclasses.replace(edit, flagged_paths=(path,))


def _with_taps_collected(history: EditHistory, applied: AppliedEdits) -> AppliedEdits:
    """Adds a Collect for the taps that have none, so that the model still runs."""
    tree = history.tree_after(applied)
    paths = []
    for request in requests_in(Place(tree)):
        is_of_tap = request.parent is not None and type(request.parent.node) is Tap
        if is_of_tap and not handler_of(request):
            paths.append(_outermost_layer_path(request))
    distinct_paths = dict.fromkeys(paths)
    return history.extended(applied, [edits.wrap_in_collect(tree, path) for path in distinct_paths])


def _outermost_layer_path(request: Place) -> str:
    """Returns where a new handler goes. Further in, it would change what an inner layer returns."""
    layers = [place for place in request.ancestors() if is_layer(place)]
    if not layers:
        raise ValueError(f"{request.path} is in no layer, so there is nothing to wrap.")
    return layers[-1].path


# Attention heads


def _switch_head(history: EditHistory, rows: list[Row], head: Any, zeroed: Any) -> AppliedEdits:
    """Sets one head of each picked block to zero, or brings it back."""
    blocks = [found for row in rows if (found := offers.heads_for(row))]
    if not blocks or type(head) is not int or type(zeroed) is not bool:
        raise ValueError(f"There is no head {head!r} at {rows[0].id or 'the root'}.")
    if zeroed:
        blocks = [found for found in blocks if head not in found.zeroed]
    switch = _zero_head if zeroed else _restore_head
    distinct_blocks = dict.fromkeys((found.transformer.bare_path, found.block) for found in blocks)
    applied = history.current
    for model_path, block in distinct_blocks:
        applied = switch(history, applied, model_path, (block, head))
    return applied


def _zero_head(
    history: EditHistory, applied: AppliedEdits, model_path: str, head: HeadIndex
) -> AppliedEdits:
    """Ablates a head. If the last edit ablates heads of the same model, this one joins it."""
    heads = frozenset([head])
    last_ablated = applied[-1].edit.ablated if applied else None
    if last_ablated and last_ablated.model_path == model_path:
        heads |= last_ablated.heads
        applied = applied[:-1]
    return history.extended(applied, [edits.ablate(model_path, heads)])


def _restore_head(
    history: EditHistory, applied: AppliedEdits, model_path: str, head: HeadIndex
) -> AppliedEdits:
    """Takes a head out of the latest edit that ablates it, and makes the later edits again."""
    for index in reversed(range(len(applied))):
        ablated = applied[index].edit.ablated
        if ablated and ablated.model_path == model_path and head in ablated.heads:
            to_make_again = [edit for edit, _ in applied[index + 1 :]]
            if other_heads := ablated.heads - {head}:
                to_make_again.insert(0, edits.ablate(model_path, other_heads))
            return history.extended(applied[:index], to_make_again)
    return applied
