"""A call as the compiler sees it: its jaxpr by layer, its StableHLO, and what each layer costs."""

import dataclasses
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import jax

from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import Row, brief
from jaxtutor.explorer.run import Input, observe_layers
from jaxtutor.surgery.observe import Hook, Observer
from jaxtutor.tree.shapes import type_text
from jaxtutor.tree.sharding import no_mesh

MAX_EQUATIONS, MAX_TEXT = 30_000, 2_000_000
_SCOPE = re.compile(r"jaxtutor_layer_(\d+)")
_VIEWS = {"reshape", "squeeze", "broadcast_in_dim", "expand_dims", "stop_gradient"}
"""Operations that neither compute nor need memory of their own."""


@dataclasses.dataclass(eq=False)
class Line:
    """An equation, or the equations that one call of a layer made."""

    label: str
    type: str
    text: str = ""
    layer: str | None = None
    flops: float = 0
    children: list["Line"] = dataclasses.field(default_factory=list)


class Program:
    """Traces a call with a named scope around each layer, and sorts its equations by them."""

    def __init__(self, outline: Outline, given: Input) -> None:
        self._outline, self._given = outline, given
        self._layers: list[str] = []
        self._names: dict[Any, str] = {}
        self._fresh = (f"v{number}" for number in itertools.count())
        self._known_flops: dict[str, float | None] = {}
        self._equations = 0
        self.flops: Counter[str] = Counter()
        self.results: Counter[str] = Counter()
        self.uncounted: set[str] = set()

        staged = given.staged(observe_layers(outline, _scopes(self._layers)), inputs_too=True)
        jaxpr = jax.make_jaxpr(staged.function())(*staged.blanks).jaxpr
        for variable, place in zip(jaxpr.invars, staged.places, strict=True):
            self._names[variable] = re.sub(r"^model\.|^model$", "", place.path) or "model"
        self.top = Line(outline.root.label, outline.root.type, layer="")
        self._add(self.top, jaxpr, "", 1)

    def _add(self, top: Line, jaxpr: Any, layer: str, repeats: int) -> None:
        open_scopes: list[tuple[str, Line]] = []
        for equation in jaxpr.eqns:
            self._equations += 1
            if self._equations > MAX_EQUATIONS:
                raise ValueError(
                    f"This call has more than {MAX_EQUATIONS:,} equations. Show a part."
                )
            numbers = _SCOPE.findall(str(equation.source_info.name_stack))
            scopes = [id for id in (self._layers[int(n)] for n in numbers) if id != layer]
            while [id for id, _ in open_scopes] != scopes[: len(open_scopes)]:
                open_scopes.pop()
            for id in scopes[len(open_scopes) :]:
                row = self._outline.rows[id]
                line = Line(id, row.type, layer=id)
                (open_scopes[-1][1] if open_scopes else top).children.append(line)
                open_scopes.append((id, line))
            line = self._line(equation, scopes[-1] if scopes else layer, repeats)
            (open_scopes[-1][1] if open_scopes else top).children.append(line)
            for holder in (top, *(it for _, it in open_scopes)):
                holder.flops += line.flops
        results = ", ".join(map(self._name, jaxpr.outvars[:12])) + ", …" * (len(jaxpr.outvars) > 12)
        top.children.append(Line("", "return", results, layer))

    def _line(self, equation: Any, layer: str, repeats: int) -> Line:
        name, inner = equation.primitive.name, list(_jaxprs_in(equation))
        inputs = [self._name(it) for it in equation.invars]
        outputs = ", ".join(f"{self._name(it)}: {_type(it.aval)}" for it in equation.outvars[:4])
        label = outputs + ", …" * (len(equation.outvars) > 4) + " =" * bool(outputs)
        line = Line(label, name, " ".join([*inputs, *_options(equation)])[:300], layer)
        for jaxpr in inner:
            if len(jaxpr.invars) == len(inputs) and name not in ("scan", "while"):
                self._names.update(zip(jaxpr.invars, inputs, strict=True))
            takes = f"takes {' '.join(map(self._name, jaxpr.invars))}"[:300]
            body = line if len(inner) == 1 and name != "scan" else Line("", "body", takes, layer)
            self._add(body, jaxpr, layer, repeats * _runs(equation))
            if body is not line:
                line.children.append(body)
                line.flops += body.flops
        if not inner and name not in _VIEWS:
            line.flops = repeats * self._flops(equation)
            self.flops[layer] += int(line.flops)
            self.results[layer] += repeats * sum(_bytes(it.aval) for it in equation.outvars)
        return line

    def _name(self, atom: Any) -> str:
        if hasattr(atom, "val"):  # a literal
            return f"{atom.val}" if not atom.aval.shape else _type(atom.aval)
        if atom not in self._names:
            self._names[atom] = next(self._fresh)
        return self._names[atom]

    def _flops(self, equation: Any) -> float:
        key = f"{equation.primitive} {[it.aval for it in equation.invars]} {equation.params}"
        if key not in self._known_flops:
            self._known_flops[key] = _xla_flops(equation)
        if self._known_flops[key] is None:
            self.uncounted.add(equation.primitive.name)
        return self._known_flops[key] or 0

    def jaxpr(self) -> dict[str, Any]:
        """This is `Sheet` in extension/src/types.ts."""
        ids, branches = {self.top: "0"}, []

        def row(line: Line) -> dict[str, Any]:
            id = ids.setdefault(line, str(len(ids)))
            words = {"label": line.label, "type": line.type, "text": line.text}
            return {
                "id": id,
                **words,
                "flops": line.flops,
                "childCount": len(line.children),
                "layerPath": line.layer,
            }

        queue = [self.top]
        for line in queue:
            if line.children:
                branches.append([ids[line], [row(child) for child in line.children]])
                queue += line.children
        return {"root": row(self.top), "branches": branches}

    def costs(self) -> dict[str, Any]:
        """A `Sheet` of the layers, each with its FLOPs and its bytes of weights and of results."""
        totals: dict[str, list[float]] = {}
        order = list(self._outline.root.walk())
        for row in reversed(order):
            own = [self.flops[row.id], row.nbytes, self.results[row.id]]
            totals[row.id] = [
                *map(sum, zip(own, *(totals[it.id] for it in row.children), strict=True))
            ]

        def shown(row: Row) -> list[Row]:
            return [it for it in row.children if not it.is_array and any(totals[it.id])]

        def json(row: Row) -> dict[str, Any]:
            flops, *sizes = totals[row.id]
            words = {"id": row.id, "label": row.label, "type": row.type, "layerPath": row.id}
            return {**words, "flops": flops, "memory": sizes, "childCount": len(shown(row))}

        branches = [[row.id, [*map(json, shown(row))]] for row in order if shown(row)]
        return {"root": json(order[0]), "branches": branches, "uncounted": sorted(self.uncounted)}

    def _lowered(self) -> Any:
        staged = self._given.staged(self._outline.tree, inputs_too=True)
        return jax.jit(staged.function()).lower(*staged.blanks)

    def stablehlo(self) -> str:
        text = self._lowered().as_text()
        if len(text) <= MAX_TEXT:
            return text
        return f"{text[:MAX_TEXT]}\n… cut off after {MAX_TEXT:,} characters"

    def memory(self) -> dict[str, int]:
        """Compiles the call, and returns the bytes that it would really need."""
        found = self._lowered().compile().memory_analysis()
        return {
            part: getattr(found, f"{part}_size_in_bytes") for part in ("argument", "output", "temp")
        }


def _scopes(layers: list[str]) -> Hook:
    numbers: dict[str, int] = {}

    def call_in_scope(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        if observer.label not in numbers:
            numbers[observer.label] = len(layers)
            layers.append(observer.label)
        # A path can hold any character, but a scope's name can't.
        with jax.named_scope(f"jaxtutor_layer_{numbers[observer.label]}"):
            return observer.body(*args, **kwargs)

    return call_in_scope


def _as_jaxpr(value: Any) -> Any:
    value = getattr(value, "jaxpr", value)
    return value if hasattr(value, "eqns") else None


def _jaxprs_in(equation: Any) -> Iterator[Any]:
    """The bodies that an equation runs. A scatter's or a reduction's is only its rule."""
    if not equation.primitive.name.startswith(("scatter", "reduce")):
        for value in equation.params.values():
            yield from filter(None, map(_as_jaxpr, value if type(value) is tuple else [value]))


def _runs(equation: Any) -> int:
    """How many times an equation's body runs, as far as is known."""
    name, params = equation.primitive.name, equation.params
    if name == "shard_map":
        return math.prod(
            params["mesh"].shape[axis]
            for axis in params.get("manual_axes", params["mesh"].axis_names)
        )
    return params["length"] if name == "scan" else 1


def _options(equation: Any) -> Iterator[str]:
    for name, value in equation.params.items():
        if name in ("name", "axes", "axis", "length", "permutation", "dimension_numbers", "y"):
            yield f"{name}={value if isinstance(value, str | tuple) else brief(value)}"


def _type(aval: Any) -> str:
    return type_text(aval.shape, aval.dtype) if hasattr(aval, "dtype") else str(aval)


def _bytes(aval: Any) -> int:
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0


@no_mesh()
def _xla_flops(equation: Any) -> float | None:
    """XLA's own count for one equation, or None if it has none."""
    primitive = equation.primitive
    try:
        blanks = [jax.ShapeDtypeStruct(it.aval.shape, it.aval.dtype) for it in equation.invars]
        options = primitive.get_bind_params(equation.params)
        options = {name: None if name == "out_sharding" else it for name, it in options.items()}
        with jax.default_device(jax.devices("cpu")[0]):
            lowered = jax.jit(lambda *xs: primitive.bind(*xs, **options)).lower(*blanks)
        if "custom_call" in lowered.as_text():  # a library's routine, such as LAPACK's
            return None
        cost: Any = lowered.cost_analysis()
        flops = cost.get("flops", 0)
        return flops + cost.get("transcendentals", 0) if flops >= 0 else None
    except Exception:  # such as a collective, which means nothing outside its mesh
        return None
