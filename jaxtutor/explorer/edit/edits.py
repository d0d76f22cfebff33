"""Defines each edit twice over: as a function, and as the line of code that does the same.

Most functions that make an edit take the current tree and a path, and then the values from the
edit's form. Those values come from the browser, so they are checked before they go into code.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import effects as fx
from jaxtutor.explorer.edit.literals import literal, parse_plain_value
from jaxtutor.nn.inference import inference
from jaxtutor.surgery.ablation import ablate_heads
from jaxtutor.surgery.capture import Tap
from jaxtutor.surgery.lora import lora
from jaxtutor.surgery.quantizing import dequantize
from jaxtutor.surgery.reinit import reinit
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import freeze, unfreeze
from jaxtutor.tree.quantized import quantized_arrays
from jaxtutor.tree.select import select

DTYPES = ["float32", "bfloat16", "float16"]

_IMPORT_JAX = "import jax"
_IMPORT_JNP = "import jax.numpy as jnp"
_IMPORT_NUMPY = "import numpy as np"
_IMPORT_EFFECTS = "from jaxtutor import effects as fx"
_LIBRARY_IMPORTS = (_IMPORT_JAX, _IMPORT_JNP, _IMPORT_NUMPY)

HeadIndex = tuple[int, int]
"""The number of a block, and the number of an attention head in it."""


class AblatedHeads(NamedTuple):
    """The heads that one edit sets to zero, in the transformer at one path."""

    model_path: str
    heads: frozenset[HeadIndex]


@dataclasses.dataclass(frozen=True)
class Edit:
    """One step from a tree to a new tree.

    Attributes:
        code: An expression that gives the new tree from the variable `model`.
        apply: A function that does the same.
        imports: The import statements that the code needs, apart from that of `jt`.
        flagged_paths: The paths of the rows to flag as edited.
        ablated: The heads that the edit sets to zero, if it is an ablation.
    """

    code: str
    apply: Callable[[Any], Any]
    imports: tuple[str, ...] = ()
    flagged_paths: tuple[str, ...] = ()
    ablated: AblatedHeads | None = None


def source_code(edits: Sequence[Edit]) -> str:
    """Returns the source of a function `edit(model)` that makes these edits, with its imports."""
    needed = {statement for edit in edits for statement in edit.imports}
    lines = [statement for statement in _LIBRARY_IMPORTS if statement in needed]
    lines.append("import jaxtutor as jt")
    lines += sorted(needed.difference(_LIBRARY_IMPORTS))
    lines += ["", "def edit(model):"]
    lines += [f"    model = {edit.code}" for edit in edits]
    lines.append("    return model")
    return "\n".join(lines) + "\n"


# Edits of weights


def zero_weights(tree: Any, path: str) -> Edit:
    """Returns the edit that sets an array, or a layer's parameters, to zero."""
    arrays = [array.node for place in select(tree, path)._places for array in place.arrays()]
    if all(isinstance(array, np.ndarray) for array in arrays):  # JAX would make a float64 narrower
        return _map_arrays(tree, path, np.zeros_like, "np.zeros_like", _IMPORT_NUMPY)
    return _map_arrays(tree, path, jnp.zeros_like, "jnp.zeros_like", _IMPORT_JNP)


def scale_weights(tree: Any, path: str, factor: float) -> Edit:
    """Returns the edit that multiplies weights by a number."""
    _check_finite("factor", factor)
    return _map_arrays(tree, path, lambda weight: factor * weight, f"lambda w: {factor!r} * w")


def cast_weights(tree: Any, path: str, dtype: str) -> Edit:
    """Returns the edit that converts weights to one of DTYPES."""
    if dtype not in DTYPES:
        raise ValueError(f"The dtype is one of {', '.join(DTYPES)}, not {dtype!r}.")

    def cast(weight: Any) -> Any:
        return weight.astype(getattr(jnp, dtype))

    return _map_arrays(tree, path, cast, f"lambda w: w.astype(jnp.{dtype})", _IMPORT_JNP)


def reinit_weights(tree: Any, path: str, std: float, seed: int) -> Edit:
    """Returns the edit that draws new weights."""
    _check_finite("std", std)
    _check_whole("seed", seed)
    return Edit(
        f"jt.reinit(model, {literal(path)}, key=jax.random.key({seed}), std={std!r})",
        lambda model: reinit(model, path, key=jax.random.key(seed), std=std),
        imports=(_IMPORT_JAX,),
    )


def add_lora(model_path: str, paths: list[str], rank: int, seed: int) -> Edit:
    """Returns the edit that adds LoRA adapters to a model. The paths start from that model."""
    _check_whole("rank", rank, lowest=1)
    _check_whole("seed", seed)
    where = paths[0] if len(paths) == 1 else paths
    where_code = ", ".join(literal(path) for path in paths)
    if len(paths) > 1:
        where_code = f"[{where_code}]"
    return _call_on_node(
        model_path,
        lambda model: lora(model, where, rank, key=jax.random.key(seed)),
        "jt.lora",
        arguments=[where_code, f"rank={rank}", f"key=jax.random.key({seed})"],
        imports=(_IMPORT_JAX,),
    )


def unfreeze_after_lora(path: str) -> Edit:
    """Returns the edit that unfreezes what `jt.lora` froze at a path, and nothing else."""
    pattern = f"{path}.**@Frozen".removeprefix(".")
    return Edit(
        f"jt.select(model, {literal(pattern)}).where(lambda frozen: frozen.until_merged).remove()",
        lambda model: select(model, pattern).where(lambda frozen: frozen.until_merged).remove(),
    )


def freeze_weights(tree: Any, path: str) -> Edit:
    """Returns the edit that stops weights from being trained."""
    return Edit(f"jt.freeze(model, {literal(path)})", lambda model: freeze(model, path))


def unfreeze_weights(tree: Any, path: str) -> Edit:
    """Returns the edit that lets weights be trained again."""
    return Edit(f"jt.unfreeze(model, {literal(path)})", lambda model: unfreeze(model, path))


# Edits of the structure


def add_tap(tree: Any, path: str) -> Edit:
    """Returns the edit that makes a layer emit its output."""
    return _call_on_node(path, Tap, "jt.Tap")


def remove_node(tree: Any, path: str) -> Edit:
    """Returns the edit that removes a node, or takes off a wrapper that the path names by type."""
    code = f"jt.select(model, {literal(path)}).remove()"
    return Edit(code, lambda model: select(model, path).remove())


def set_value(tree: Any, path: str, value: str) -> Edit:
    """Returns the edit that replaces a setting or a plain value with one that is given as text."""
    old = select(tree, path)._places[0]
    # A setting keeps its type, because its layer relies on that.
    keeps_type = old.is_setting or isinstance(old.node, str | float)
    new_value = parse_plain_value(value, replacing=old.node if keeps_type else None)
    code = f"jt.select(model, {literal(path)}).set({literal(new_value)})"
    return Edit(code, lambda model: select(model, path).set(new_value))


def turn_dropout_off(tree: Any, path: str) -> Edit:
    """Returns the edit that turns off all dropout in a layer."""
    return _call_on_node(path, inference, "jt.inference")


def ablate(model_path: str, heads: frozenset[HeadIndex]) -> Edit:
    """Returns the edit that sets some heads of the transformer at a path to zero."""
    in_order = sorted(heads)
    function = functools.partial(ablate_heads, heads=in_order)
    edit = _call_on_node(model_path, function, "jt.ablate_heads", arguments=[repr(in_order)])
    paths = {f"{model_path}.blocks.{block}.attention.heads".removeprefix(".") for block, _ in heads}
    ablated = AblatedHeads(model_path, heads)
    return dataclasses.replace(edit, flagged_paths=tuple(paths), ablated=ablated)


# Edits that add a handler


def wrap_in_seed(tree: Any, path: str, seed: int = 0) -> Edit:
    """Returns the edit that answers a layer's Random requests."""
    _check_whole("seed", seed)
    return _call_on_node(
        path,
        lambda layer: fx.Seed(layer, jax.random.key(seed)),
        "fx.Seed",
        arguments=[f"jax.random.key({seed})"],
        imports=(_IMPORT_JAX, _IMPORT_EFFECTS),
    )


def wrap_in_collect(tree: Any, path: str, channel: str | None = None) -> Edit:
    """Returns the edit that gathers what a layer emits."""
    if not isinstance(channel, str | None):
        raise TypeError(f"A channel is a name, not {channel!r}.")
    return _call_on_node(
        path,
        lambda layer: fx.Collect(layer, channel),
        "fx.Collect",
        arguments=[] if channel is None else [literal(channel)],
        imports=(_IMPORT_EFFECTS,),
    )


def wrap_in_stateful(tree: Any, path: str) -> Edit:
    """Returns the edit that answers a layer's State requests."""
    return _call_on_node(path, fx.Stateful, "fx.Stateful", imports=(_IMPORT_EFFECTS,))


def wrap_in_provide(tree: Any, path: str, name: str, value: str) -> Edit:
    """Returns the edit that answers the Asks for one name, with a value that is given as text."""
    if not isinstance(name, str) or not name:
        raise ValueError("Give the name that the Ask asks for.")
    answer = parse_plain_value(value)
    return _call_on_node(
        path,
        lambda layer: fx.Provide(layer, {name: answer}),
        "fx.Provide",
        arguments=[f"{{{literal(name)}: {literal(answer)}}}"],
        imports=(_IMPORT_EFFECTS,),
    )


def wrap_in_users_handler(path: str, handler_class: type) -> Edit:
    """Returns the edit that wraps a layer in a handler of the user's, which takes only a body."""
    module, name = handler_class.__module__, handler_class.__name__
    imports = () if module == "__main__" else (f"from {module} import {name}",)
    return _call_on_node(path, handler_class, name, imports=imports)


def _map_arrays(
    tree: Any, path: str, function: Callable[[Any], Any], function_code: str, *imports: str
) -> Edit:
    """Returns the edit that applies a function to the arrays, or the parameters, at a path."""
    selection_code = f"jt.select(model, {literal(path)})"
    if all(is_array(place.node) for place in select(tree, path)._places):
        code = f"{selection_code}.apply({function_code})"
        return Edit(code, lambda model: select(model, path).apply(function), imports)
    if quantized_arrays(select(tree, path)._places):  # `parameters` would skip these weights
        selection_code = f"jt.select(jt.dequantize(model, {literal(path)}), {literal(path)})"

    def apply_to_parameters(model: Any) -> Any:
        return select(dequantize(model, path), path).parameters().apply(function)

    code = f"{selection_code}.parameters().apply({function_code})"
    return Edit(code, apply_to_parameters, imports)


def _call_on_node(
    path: str,
    function: Callable[[Any], Any],
    name: str,
    *,
    arguments: Sequence[str] = (),
    imports: tuple[str, ...] = (),
) -> Edit:
    """Returns the edit that replaces the node at a path with `function(node)`.

    Args:
        path: The node's path, which is empty for the whole tree.
        function: Takes the node, and returns the new one.
        name: The name of the function that the code calls.
        arguments: The code of that function's arguments after the node.
        imports: The import statements that the code needs.
    """

    def call_on(variable: str) -> str:
        return f"{name}({', '.join([variable, *arguments])})"

    if not path:
        return Edit(call_on("model"), function, imports)
    function_code = f"lambda part: {call_on('part')}" if arguments else name
    code = f"jt.select(model, {literal(path)}).apply({function_code})"
    return Edit(code, lambda model: select(model, path).apply(function), imports)


def _check_finite(name: str, value: Any) -> None:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"The {name} must be a finite number, not {value!r}.")


def _check_whole(name: str, value: Any, lowest: int = 0) -> None:
    if type(value) is not int or not lowest <= value < 2**31:
        raise ValueError(f"The {name} must be a whole number from {lowest} up, not {value!r}.")
