"""Decides which edits the inspector offers for a row."""

import inspect
from typing import NamedTuple

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.handlers import handler_class_for
from jaxtutor.explorer.edit.adapters import can_have_adapter
from jaxtutor.explorer.edit.history import AppliedEdits
from jaxtutor.explorer.edit.literals import is_plain
from jaxtutor.explorer.outline.row import Row, short_repr
from jaxtutor.explorer.outline.static_fields import is_shown_setting
from jaxtutor.explorer.protocol import EditAction, HandlerFix, HeadsData, RowRole, SettingData
from jaxtutor.explorer.values.chunks import has_no_values, why_unreadable
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.ablation import Ablate
from jaxtutor.surgery.sites import is_layer
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_prng_key
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.quantized import holds_quantized_integers
from jaxtutor.tree.walk import Place

NO_HANDLER = "none"
"""Stands in the place of a handler's name in the fix that turns dropout off."""

_BUILT_IN_HANDLERS: dict[type, type] = {
    fx.Ask: fx.Provide,
    fx.Emit: fx.Collect,
    fx.Random: fx.Seed,
    fx.State: fx.Stateful,
}


def offered_actions(row: Row) -> list[EditAction]:
    """Returns the edits that get a button. Settings, wrappers, heads and fixes are listed apart."""
    if row.is_read_only:
        return []
    actions = _actions_on_weights(row)
    place = row.outer_place
    if is_layer(place):
        actions.append(EditAction.TAP)
        # Inside a Stack, the key of a new Seed would need the Stack's layer axis.
        if not stacks_above(place) and not inspect.isroutine(place.node):
            actions.append(EditAction.WRAP)
    if _is_removable(row):
        actions.append(EditAction.REMOVE)
    return actions


def actions_for_all(rows: list[Row]) -> list[EditAction]:
    """Returns the edits that can be made to all of some rows at once."""
    offered = [set(offered_actions(row)) for row in rows]
    actions = set.intersection(*offered)
    # If some rows are frozen and some are not, either button brings them all to one state.
    freezing = {EditAction.FREEZE, EditAction.UNFREEZE}
    if all(freezing & of_row for of_row in offered):
        actions |= freezing & set.union(*offered)
    return [action for action in EditAction if action in actions]


def _actions_on_weights(row: Row) -> list[EditAction]:
    if holds_quantized_integers(row.place):
        return []  # the row above stands for the weight
    weights = [below for below in row.walk() if below.is_weight and not below.is_read_only]
    first = weights[0] if weights else row  # with no weights, it may be an array of another kind
    is_readable = first.is_array and not why_unreadable(first.node)
    has_values = is_readable and not any(has_no_values(weight.node) for weight in weights)

    actions = []
    if has_values and not is_prng_key(first.node):
        actions.append(EditAction.ZERO)
        if first.is_weight:
            actions += [EditAction.SCALE, EditAction.REINIT, EditAction.CAST]

    is_in_layer = any(is_callable(place.node) for place in (row.place, *row.place.ancestors()))
    if not (first.is_weight and is_in_layer):
        return actions
    # A tied weight has no parameters of its own, and can still be frozen.
    if row.frozen_params < row.params or not row.params:
        actions.append(EditAction.FREEZE)
    quantized_count = sum(one.params for one in weights if holds_quantized_integers(one.place))
    if row.frozen_params > quantized_count:
        actions.append(EditAction.UNFREEZE)
    if has_values and any(can_have_adapter(weight, row) for weight in weights):
        actions.append(EditAction.LORA)
    return actions


def _is_removable(row: Row) -> bool:
    parent = row.outer_place.outermost().parent
    if parent is None or row.role == RowRole.HANDLER:
        return False
    if type(parent.node) in (dict, list, tuple):
        return True
    node = row.outer_place.node
    return isinstance(node, nn.Layer) and type(node) is not nn.Identity


def removable_wrappers(row: Row) -> list[Place]:
    """Returns the wrappers that can be taken off. A Frozen is taken off by unfreezing instead."""
    if row.is_read_only:
        return []
    wrappers = [place for place in row.chain if isinstance(place.node, nn.Wrapper)]
    return [place for place in wrappers if type(place.node) is not Frozen]


def wrappers_of_all(rows: list[Row]) -> list[str]:
    """Returns the tags of the wrappers that can be taken off every one of some rows."""
    tags = [[wrapper.tag for wrapper in removable_wrappers(row)] for row in rows]
    return [tag for tag in tags[-1] if all(tag in of_row for of_row in tags)]


# Settings


def settings_of(row: Row) -> dict[str, Place]:
    """Returns a row's static fields by name. A plain value is its own setting, named "value"."""
    if row.is_read_only or row.is_array:
        return {}
    if row.parent and row.node is not None and is_plain(row.node) and not row.children:
        return {"value": row.place}
    settings = {}
    for owner in reversed(row.chain):
        if type(owner.node) is Frozen:
            continue
        for setting in owner.settings():
            if is_shown_setting(owner.node, setting):
                # If a wrapper's body has a setting of the same name, the wrapper adds its type.
                name = f"{owner.tag}.{setting.key}" if setting.key in settings else setting.key
                settings[name] = setting
    return settings


def describe_settings(rows: list[Row]) -> list[SettingData]:
    """Returns the settings that some rows all have, with the last row's values as text."""
    settings = [settings_of(row) for row in rows]
    described = []
    for name in settings[-1]:
        if not all(name in of_row for of_row in settings):
            continue
        values = [of_row[name].node for of_row in settings]
        texts = [_setting_text(value) for value in values]
        is_editable = all(is_plain(value) for value in values)
        data: SettingData = {"name": name, "value": texts[-1], "isEditable": is_editable}
        if len(set(texts)) > 1:
            data["isMixed"] = True
        described.append(data)
    return described


def _setting_text(value: object) -> str:
    """Writes a setting. One that can be edited is written as the user would type it."""
    if not is_plain(value):
        return short_repr(value)
    return value if isinstance(value, str) else repr(value)


# Attention heads


class BlockHeads(NamedTuple):
    """Says where the attention heads of one block are.

    Attributes:
        transformer: The place of the model.
        block: The block's number.
        heads: The place of the layer that the heads' outputs pass through.
    """

    transformer: Place
    block: int
    heads: Place

    @property
    def zeroed(self) -> set[int]:
        """The numbers of the heads that are ablated."""
        ablations = [place.node for place in self.heads.chain() if type(place.node) is Ablate]
        return {head for ablation in ablations for head in ablation.zeroed}

    def zeroed_by(self, applied: AppliedEdits) -> set[int]:
        """Returns the numbers of the heads that some edits have ablated."""
        heads: set[int] = set()
        for edit, _ in applied:
            if edit.ablated and edit.ablated.model_path == self.transformer.bare_path:
                heads |= {head for block, head in edit.ablated.heads if block == self.block}
        return heads


def heads_for(row: Row) -> BlockHeads | None:
    """Returns the heads to offer for the row of a block, or for a row in a block's attention."""
    if row.is_read_only or row.is_array:
        return None
    above = (place for place in row.place.ancestors() if isinstance(place.node, Transformer))
    transformer = next(above, None)
    if transformer is None:
        return None
    depth_of_transformer = len(patterns.steps(transformer.bare_path))
    steps_inside = patterns.steps(row.place.bare_path)[depth_of_transformer:]
    match [step for step in steps_inside if not patterns.is_tag(step)]:
        case ["blocks", block] | ["blocks", block, "attention", *_] if block.isdigit():
            if found := patterns.find([transformer], f"blocks.{block}.attention.heads"):
                return BlockHeads(transformer, int(block), found[0])
    return None


def describe_heads(rows: list[Row], applied: AppliedEdits) -> HeadsData | None:
    """Returns the state of the heads to offer for some rows, given the edits that were made."""
    if heads_for(rows[-1]) is None:
        return None
    blocks = [found for row in rows if (found := heads_for(row))]
    zeroed = [block.zeroed for block in blocks]
    already_zeroed = [block.zeroed - block.zeroed_by(applied) for block in blocks]
    zeroed_in_all = set.intersection(*zeroed)
    data: HeadsData = {
        "layer": blocks[-1].block,
        "count": min(block.transformer.node.config.heads for block in blocks),
        "zeroed": sorted(zeroed_in_all),
        "alreadyZeroed": sorted(set.intersection(*already_zeroed)),
    }
    if zeroed_in_some := set.union(*zeroed) - zeroed_in_all:
        data["partlyZeroed"] = sorted(zeroed_in_some)
    return data


# Requests that have no handler


def handler_fixes(row: Row) -> list[HandlerFix]:
    """Returns the edits that would make an unhandled request work."""
    if not row.is_unhandled or row.is_read_only:
        return []
    if not any(is_layer(place) for place in row.place.ancestors()):
        return []  # there is nothing to put a handler around
    fixes: list[HandlerFix] = []
    if handler_class := buildable_handler_class(row.node):
        name = handler_class.__name__
        fixes.append({"handler": name, "label": f"Wrap the model in {name}"})
    if isinstance(row.node, fx.Random) and row.parent and isinstance(row.parent.node, nn.Dropout):
        fixes.append({"handler": NO_HANDLER, "label": "Turn dropout off"})
    return fixes


def buildable_handler_class(request: fx.Request) -> type | None:
    """Returns the class that handles a request, if the explorer can build one and write its code.

    A user's own class qualifies if it can be imported by its name, and needs only a body.
    """
    for request_class, built_in in _BUILT_IN_HANDLERS.items():
        if isinstance(request, request_class):
            return built_in
    handler_class = handler_class_for(request)
    if handler_class is None or handler_class.wraps != "body":
        return None
    is_top_level = handler_class.__qualname__ == handler_class.__name__
    if not is_top_level:
        return None
    parameters = inspect.signature(handler_class).parameters.values()
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    return handler_class if len(required) == 1 else None
