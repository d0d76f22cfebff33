"""Which edits a row offers, and how a named action on some rows becomes those edits."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.handlers import handler_class_for, handler_of, requests_in
from jaxtutor.explorer import edits
from jaxtutor.explorer.edits import Edit
from jaxtutor.explorer.history import Edited, History
from jaxtutor.explorer.pieces import is_key, why_unreadable
from jaxtutor.explorer.row import Row, brief
from jaxtutor.explorer.targets import compressed, short_path
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.ablation import Ablate
from jaxtutor.surgery.capture import Tap
from jaxtutor.surgery.lora import is_adaptable
from jaxtutor.surgery.sites import is_layer
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.patterns import find, steps
from jaxtutor.tree.walk import Place

_ON_WEIGHTS: dict[str, Callable[..., Edit]] = {
    "zero": edits.zero,
    "scale": edits.scale,
    "reinit": edits.fresh,
    "cast": edits.cast,
    "freeze": edits.lock,
    "unfreeze": edits.unlock,
    "lora": edits.adapt,
}
_HANDLERS: dict[str, Callable[..., Edit]] = {
    "Seed": edits.seed,
    "Collect": edits.collect,
    "Stateful": edits.stateful,
    "Provide": edits.provide,
}


def offered(row: Row) -> list[str]:
    if row.is_read_only:
        return []
    top, found = row.chain[0], []
    in_layer = any(is_callable(at.node) for at in (row.place, *row.place.ancestors()))
    weights = (it for it in row.walk() if it.is_weight and not it.is_read_only)
    first = next(weights, row)
    has_values = first.is_array and not why_unreadable(first.node)
    if has_values and not is_key(first.node):
        found += ["zero", *["scale", "reinit", "cast"] * first.is_weight]
    if first.is_weight and in_layer:
        found += ["freeze"] * (row.frozen < max(row.params, 1)) + ["unfreeze"] * (row.frozen > 0)
        matrices = (is_adaptable(it.place, it is row) for it in itertools.chain([first], weights))
        found += ["lora"] * (has_values and any(matrices))
    if is_layer(top):  # a Seed's key would need the layer axis of a Stack
        found += ["tap", *["wrap"] * (not stacks_above(top) and not inspect.isroutine(top.node))]
    holder = top.outermost().parent
    is_item = holder is not None and type(holder.node) in (dict, list, tuple)
    is_part = (
        holder is not None and isinstance(top.node, nn.Layer) and type(top.node) is not nn.Identity
    )
    return found + ["remove"] * (row.role != "handler" and (is_item or is_part))


def wrappers(row: Row) -> list[Place]:
    """The wrappers that can be taken off. Unfreezing takes off a Frozen."""
    found = [at for at in row.chain if isinstance(at.node, nn.Wrapper)]
    return [at for at in found if type(at.node) is not Frozen and not row.is_read_only]


def settings(row: Row) -> dict[str, Place]:
    """The row's static fields by name, or the row itself if it is a plain value."""
    if row.is_read_only or row.is_array:
        return {}
    if row.parent and row.node is not None and edits.is_plain(row.node) and not row.children:
        return {"value": row.place}
    found = {}
    for link in (at for at in reversed(row.chain) if type(at.node) is not Frozen):
        for at in link.settings():
            if link.node.__dataclass_fields__[at.key].repr:
                found[f"{link.tag}.{at.key}" if at.key in found else at.key] = at
    return found


def describe_settings(row: Row) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "value": _as_typed(at.node) if is_plain else brief(at.node),
            "isEditable": is_plain,
        }
        for name, at in settings(row).items()
        for is_plain in [edits.is_plain(at.node)]
    ]


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def heads_at(row: Row) -> tuple[Place, int] | None:
    """For a block, or a row in a block's attention: its transformer, and the block's number."""
    place = row.place
    owner = next((up for up in place.ancestors() if isinstance(up.node, Transformer)), None)
    if owner is None or row.is_read_only or row.is_array:
        return None
    keys = [key for key in steps(place.bare_path)[len(steps(owner.bare_path)) :] if key[0] != "@"]
    match keys:
        case ["blocks", layer] | ["blocks", layer, "attention", *_] if layer.isdigit():
            if find([owner], f"blocks.{layer}.attention.heads"):
                return owner, int(layer)
    return None


def describe_heads(row: Row, state: Edited) -> dict[str, Any] | None:
    """This is `Heads` in extension/src/types.ts."""
    if not (found := heads_at(row)):
        return None
    owner, layer = found
    chain = find([owner], f"blocks.{layer}.attention.heads")[0].chain()
    zeroed = {head for at in chain if type(at.node) is Ablate for head in at.node.zeroed}
    lines = [step.edit.heads for step in state if step.edit.heads]
    ours = {
        it[1] for path, pairs in lines for it in pairs if (path, it[0]) == (owner.bare_path, layer)
    }
    count = owner.node.config.heads
    return {
        "layer": layer,
        "count": count,
        "zeroed": sorted(zeroed),
        "alreadyZeroed": sorted(zeroed - ours),
    }


def _outermost_layer(place: Place) -> str:
    """Where a new handler goes. Further in, it would change what a layer returns."""
    layers = [at for at in place.ancestors() if is_layer(at)]
    if not layers:
        raise ValueError(f"{place.path} is in no layer, so there is nothing to wrap.")
    return layers[-1].path


def fixes(row: Row) -> list[dict[str, Any]]:
    """The edits that would give a request its handler."""
    if row.role != "request" or row.handlers or row.is_read_only:
        return []
    if not any(map(is_layer, row.place.ancestors())):
        return []
    request, found = row.node, []
    if kind := _own_handler(request):
        found.append({"handler": kind.__name__, "label": f"Wrap the model in {kind.__name__}"})
    if isinstance(request, fx.Random) and row.parent and isinstance(row.parent.node, nn.Dropout):
        found.append({"handler": "none", "label": "Turn dropout off"})
    return found


def _own_handler(request: fx.Request) -> Any:
    """The class that handles a request, if code can name it and we can build it."""
    ours = {fx.Ask: fx.Provide, fx.Emit: fx.Collect, fx.Random: fx.Seed, fx.State: fx.Stateful}
    if kind := next((ours[effect] for effect in ours if isinstance(request, effect)), None):
        return kind
    found = handler_class_for(request)
    if found is None or found.wraps != "body" or found.__qualname__ != found.__name__:
        return None
    needed = [it for it in inspect.signature(found).parameters.values() if it.default is it.empty]
    return found if len(needed) == 1 else None


def _fix(tree: Any, row: Row, handler: str, **options: Any) -> Edit:
    if handler not in [fix["handler"] for fix in fixes(row)]:
        raise ValueError(f"{handler} is no fix for {row.id}.")
    request, path = row.node, _outermost_layer(row.place)
    if handler == "none":
        edit = edits.no_dropout(tree, path)
    elif _own_handler(request).__module__.startswith("jaxtutor."):
        if isinstance(request, fx.Ask):
            options["name"] = request.name
        if isinstance(request, fx.Emit):
            options["channel"] = request.channel
        edit = _HANDLERS[handler](tree, path, **options)
    else:
        edit = edits.handle(path, _own_handler(request))
    return dataclasses.replace(edit, paths=(path,))


def _setting_path(tree: Any, place: Place) -> str:
    """The shortest path to a setting: `norm.eps`, unless that would name something else."""
    short = short_path(place)
    found = find([Place(tree)], short, settings=True)
    return short if [at.address for at in found] == [place.address] else place.path


def _plan(tree: Any, action: str, rows: list[Row], options: dict[str, Any]) -> list[Edit]:
    marked = [row.chain[0].bare_path for row in rows]
    build: Callable[..., Edit]
    if action == "fix":
        return [_fix(tree, rows[0], **options)]
    if action == "set":
        name, build = options.pop("name"), edits.assign
        paths = [_setting_path(tree, _one(settings(row), name, row)) for row in rows]
    elif action == "unwrap":
        tag, build = options.pop("wrapper"), edits.remove
        paths = [_one({at.tag: at for at in wrappers(row)}, tag, row).typed_path for row in rows]
    elif refusing := [row for row in rows if action not in offered(row)]:
        raise ValueError(f"{refusing[0].id or 'The root'} does not offer the edit {action!r}.")
    elif action == "remove":
        paths, build = marked[::-1], edits.remove  # last first, since a list closes its gaps
        marked = [row.id if _leaves_identity(row) else row.parent.id for row in rows if row.parent]
    elif action in _ON_WEIGHTS:
        paths = [(row.place if row.is_array else row.chain[0]).path for row in rows]
        build = _ON_WEIGHTS[action]
    else:
        paths = [row.id for row in rows][::-1]  # innermost first, since wrapping can move a type
        build = edits.tap if action == "tap" else _one(_HANDLERS, options.pop("handler"), rows[0])
    planned = []
    for index, path in enumerate(compressed(tree, paths)):
        own = {"seed": options["seed"] + index} if type(options.get("seed")) is int else {}
        planned.append(dataclasses.replace(build(tree, path, **options | own), paths=(*marked,)))
    return planned


def _leaves_identity(row: Row) -> bool:
    holder = row.chain[0].outermost().parent
    return isinstance(row.chain[0].node, nn.Layer) and not (holder and type(holder.node) is dict)


def _one(choices: dict[str, Any], name: str, row: Row) -> Any:
    if name not in choices:
        raise ValueError(f"{row.id or 'The root'} has no {name!r}, only: {', '.join(choices)}.")
    return choices[name]


def perform(history: History, action: str, rows: list[Row], options: dict[str, Any]) -> Edited:
    """The state after an action on some rows. The history is left as it is."""
    if not rows:
        raise ValueError("Pick a row first.")
    if action == "ablate":
        return _ablated(history, rows, **options)
    rows = sorted(set(rows), key=lambda row: row.place.address)
    if action in (*_ON_WEIGHTS, "remove"):  # a row inside another must not be scaled twice
        chosen = set(rows)
        rows = [row for row in rows if chosen.isdisjoint(row.ancestors())]
    planned = _plan(history.tree_of(history.state), action, rows, {**options})
    state = history.after(history.state, planned)
    return _collected(history, state) if action == "tap" else state


def _collected(history: History, state: Edited) -> Edited:
    """Gives new taps a Collect, so that the model still runs."""
    tree = history.tree_of(state)
    emits = [at for at in requests_in(Place(tree)) if at.parent and type(at.parent.node) is Tap]
    paths = dict.fromkeys(_outermost_layer(at) for at in emits if not handler_of(at))
    return history.after(state, [edits.collect(tree, path) for path in paths])


def _ablated(history: History, rows: list[Row], head: int, zeroed: bool) -> Edited:
    sites = [site for row in rows if (site := heads_at(row))]
    if not sites or type(head) is not int or type(zeroed) is not bool:
        raise ValueError(f"There is no head {head!r} at {rows[0].id or 'the root'}.")
    state = history.state
    for model, layer in dict.fromkeys((owner.bare_path, layer) for owner, layer in sites):
        state = history.with_head(state, model, (layer, head), zeroed)
    return state
