"""The named edits. Each gives a function and, beside it, the line of code that does the same."""

import ast
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import effects as fx
from jaxtutor.explorer.targets import literal
from jaxtutor.nn.inference import inference
from jaxtutor.surgery.ablation import ablate_heads
from jaxtutor.surgery.capture import Tap
from jaxtutor.surgery.lora import lora
from jaxtutor.surgery.reinit import reinit
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import freeze, unfreeze
from jaxtutor.tree.select import Selection, select

DTYPES = ["float32", "bfloat16", "float16"]

JAX, JNP, NP = "import jax", "import jax.numpy as jnp", "import numpy as np"
FX = "from jaxtutor import effects as fx"


@dataclasses.dataclass(frozen=True)
class Edit:
    code: str  # an expression in `model`
    apply: Callable[[Any], Any]
    imports: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # of the rows to mark
    heads: tuple[str, frozenset[tuple[int, int]]] | None = None  # a model's path, and its pairs


def source(edits: Iterable[Edit]) -> str:
    edits = list(edits)
    needed = {line for edit in edits for line in edit.imports}
    ours = ["import jaxtutor as jt"]
    imports = [it for it in (JAX, JNP, NP) if it in needed] + ours + sorted(needed - {JAX, JNP, NP})
    body = "".join(f"    model = {edit.code}\n" for edit in edits)
    return "\n".join(imports) + f"\n\ndef edit(model):\n{body}    return model\n"


def _number(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"The {name} must be a finite number, not {value!r}.")
    return value


def _whole(name: str, value: Any, lowest: int = 0) -> int:
    if type(value) is not int or not lowest <= value < 2**31:
        raise ValueError(f"The {name} must be a whole number from {lowest} up, not {value!r}.")
    return value


def parsed(text: str, like: Any = None) -> Any:
    """The plain value that a text spells. It is read, and never run."""
    if not isinstance(text, str):
        raise TypeError(f"A value comes as text, not as {text!r}.")
    if isinstance(like, str):
        return text
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        value = ...
    if not is_plain(value):
        raise ValueError(
            f"{text!r} is not a number, True, False, None, a quoted string or a tuple."
        )
    kinds = {bool: (bool,), int: (int,), float: (int, float), tuple: (tuple,)}.get(type(like))
    if kinds and value is not None and type(value) not in kinds:
        raise TypeError(f"This holds {like!r}, so it can't be {value!r}, which is of another type.")
    return float(value) if type(like) is float and value is not None else value


def is_plain(value: Any) -> bool:
    """Whether `repr` gives code for this value."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return type(value) in (bool, int, str, type(None)) or (
        type(value) is float and math.isfinite(value)
    )


def _to_arrays(tree: Any, path: str, code: str, function: Any, *imports: str) -> Edit:
    are_arrays = all(is_array(at.node) for at in select(tree, path)._places)

    def chosen(model: Any) -> Selection:
        return select(model, path) if are_arrays else select(model, path).parameters()

    selection = f"jt.select(model, {literal(path)})" + ".parameters()" * (not are_arrays)
    return Edit(f"{selection}.apply({code})", lambda model: chosen(model).apply(function), imports)


def _to_part(path: str, code: str, function: Callable[[Any], Any], *imports: str) -> Edit:
    """`code` is a call whose first argument is `{}`."""
    name, rest = code.split("({}", 1)
    if not path:
        return Edit(f"{name}(model{rest}", function, imports)
    applied = name if rest == ")" else f"lambda part: {name}(part{rest}"
    line = f"jt.select(model, {literal(path)}).apply({applied})"
    return Edit(line, lambda model: select(model, path).apply(function), imports)


def zero(tree: Any, path: str) -> Edit:
    arrays = [
        at.node for top in select(tree, path)._places for at in top.walk() if is_array(at.node)
    ]
    if all(isinstance(array, np.ndarray) for array in arrays):  # JAX would narrow a float64
        return _to_arrays(tree, path, "np.zeros_like", np.zeros_like, NP)
    return _to_arrays(tree, path, "jnp.zeros_like", jnp.zeros_like, JNP)


def scale(tree: Any, path: str, factor: float) -> Edit:
    factor = _number("factor", factor)
    return _to_arrays(tree, path, f"lambda w: {factor!r} * w", lambda w: factor * w)


def cast(tree: Any, path: str, dtype: str) -> Edit:
    if dtype not in DTYPES:
        raise ValueError(f"The dtype is one of {', '.join(DTYPES)}, not {dtype!r}.")
    code = f"lambda w: w.astype(jnp.{dtype})"
    return _to_arrays(tree, path, code, lambda w: w.astype(getattr(jnp, dtype)), JNP)


def fresh(tree: Any, path: str, std: float, seed: int) -> Edit:
    std, seed = _number("std", std), _whole("seed", seed)
    code = f"jt.reinit(model, {literal(path)}, key=jax.random.key({seed}), std={std!r})"
    return Edit(code, lambda model: reinit(model, path, key=jax.random.key(seed), std=std), (JAX,))


def adapt(tree: Any, path: str, rank: int, seed: int) -> Edit:
    rank, seed = _whole("rank", rank, 1), _whole("seed", seed)
    code = f"jt.lora(model, {literal(path)}, rank={rank}, key=jax.random.key({seed}))"
    return Edit(code, lambda model: lora(model, path, rank, key=jax.random.key(seed)), (JAX,))


def lock(tree: Any, path: str) -> Edit:
    return Edit(f"jt.freeze(model, {literal(path)})", lambda model: freeze(model, path))


def unlock(tree: Any, path: str) -> Edit:
    return Edit(f"jt.unfreeze(model, {literal(path)})", lambda model: unfreeze(model, path))


def tap(tree: Any, path: str) -> Edit:
    return _to_part(path, "jt.Tap({})", Tap)


def remove(tree: Any, path: str) -> Edit:
    code = f"jt.select(model, {literal(path)}).remove()"
    return Edit(code, lambda model: select(model, path).remove())


def assign(tree: Any, path: str, value: str) -> Edit:
    old = select(tree, path)._places[0]
    is_setting = old.address[-1] < 0  # which keeps its type, since its layer relies on that
    new = parsed(value, like=old.node if is_setting or isinstance(old.node, str | float) else None)
    code = f"jt.select(model, {literal(path)}).set({literal(new)})"
    return Edit(code, lambda model: select(model, path).set(new))


def seed(tree: Any, path: str, seed: int = 0) -> Edit:
    code = f"fx.Seed({{}}, jax.random.key({_whole('seed', seed)}))"
    return _to_part(path, code, lambda part: fx.Seed(part, jax.random.key(seed)), JAX, FX)


def collect(tree: Any, path: str, channel: str | None = None) -> Edit:
    if not isinstance(channel, str | None):
        raise TypeError(f"A channel is a name, not {channel!r}.")
    code = f"fx.Collect({{}}, {literal(channel)})" if channel is not None else "fx.Collect({})"
    return _to_part(path, code, lambda part: fx.Collect(part, channel), FX)


def stateful(tree: Any, path: str) -> Edit:
    return _to_part(path, "fx.Stateful({})", fx.Stateful, FX)


def provide(tree: Any, path: str, name: str, value: str) -> Edit:
    if not isinstance(name, str) or not name:
        raise ValueError("Give the name that the Ask asks for.")
    answer = parsed(value)
    code = f"fx.Provide({{}}, {{{literal(name)}: {literal(answer)}}})"
    return _to_part(path, code, lambda part: fx.Provide(part, {name: answer}), FX)


def handle(path: str, kind: type) -> Edit:
    """Wraps in a user's own handler, which needs nothing but a body."""
    imports = [f"from {kind.__module__} import {kind.__name__}"] * (kind.__module__ != "__main__")
    return _to_part(path, f"{kind.__name__}({{}})", kind, *imports)


def no_dropout(tree: Any, path: str) -> Edit:
    return _to_part(path, "jt.inference({})", inference)


def ablation(path: str, pairs: frozenset[tuple[int, int]]) -> Edit:
    heads = sorted(pairs)
    edit = _to_part(
        path, f"jt.ablate_heads({{}}, {heads})", functools.partial(ablate_heads, heads=heads)
    )
    marked = {f"{path}.blocks.{layer}.attention.heads".removeprefix(".") for layer, _ in heads}
    return dataclasses.replace(edit, paths=(*marked,), heads=(path, pairs))
