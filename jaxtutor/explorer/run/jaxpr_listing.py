"""Writes a jaxpr as a tree of lines, with each layer's equations under a line for that layer.

While the model is traced, each layer runs inside a `jax.named_scope`. JAX records the open scopes
on every equation, which tells which layers the equation is in.
"""

import dataclasses
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import short_repr
from jaxtutor.surgery.observe import Observer
from jaxtutor.tracing.jax_internals import costs
from jaxtutor.tracing.jax_internals.jaxprs import (
    Atom,
    Equation,
    Jaxpr,
    context_key,
    is_literal,
    literal_value,
    primitive_name,
)
from jaxtutor.tree.shapes import type_text

MAX_EQUATIONS = 30_000

_MAX_TEXT_LENGTH = 300
_MAX_OUTPUTS_OF_EQUATION = 4
_MAX_OUTPUTS_OF_JAXPR = 12
_SCOPE_PREFIX = "jaxtutor_layer_"


class LayerScopes:
    """Opens a scope around each layer. Scopes are numbered, as paths are not valid names."""

    def __init__(self) -> None:
        self._row_ids: list[str] = []
        self._numbers: dict[str, int] = {}

    def hook(self, observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        """Calls an observed layer inside its scope."""
        row_id = observer.label
        if row_id not in self._numbers:
            self._numbers[row_id] = len(self._row_ids)
            self._row_ids.append(row_id)
        with jax.named_scope(f"{_SCOPE_PREFIX}{self._numbers[row_id]}"):
            return observer.body(*args, **kwargs)

    def layers_around(self, equation: Equation) -> list[str]:
        """Returns the row ids of the layers that an equation is in. The outermost is first."""
        _, scope_names = context_key(equation)
        numbers = re.findall(rf"{_SCOPE_PREFIX}(\d+)", scope_names)
        return [self._row_ids[int(number)] for number in numbers]


@dataclasses.dataclass(eq=False)
class JaxprLine:
    """One equation, or a heading for the equations of one call of a layer.

    Attributes:
        label: An equation's outputs, or a layer's path.
        type: The name of the primitive, or the type of the layer.
        text: An equation's inputs and options.
        layer_id: The id of the row of the layer that the line belongs to.
        flops: The FLOPs of this line and of all lines below it.
        children: A layer's equations, or those of the jaxprs that an equation runs.
    """

    label: str
    type: str
    text: str
    layer_id: str
    flops: float = 0
    children: list["JaxprLine"] = dataclasses.field(default_factory=list)


class JaxprListing:
    """Holds the lines of a jaxpr, and what the equations of each layer cost.

    Args:
        jaxpr: The traced call of a model.
        input_names: A name for each of the jaxpr's inputs.
        outline: The model's rows.
        scopes: The scopes that were opened during the trace.

    Attributes:
        root: The line of the whole model.
        flops: By the id of a layer's row, the FLOPs of its equations, without its sublayers'.
        result_bytes: In the same way, the bytes of the arrays that its equations make.
        uncounted_primitives: The names of the primitives for which XLA has no count of FLOPs.
    """

    def __init__(
        self, jaxpr: Jaxpr, input_names: list[str], outline: Outline, scopes: LayerScopes
    ) -> None:
        self._outline = outline
        self._scopes = scopes
        self._names: dict[Atom, str] = dict(zip(jaxpr.invars, input_names, strict=True))
        self._unused_names = (f"v{number}" for number in itertools.count())
        self._flop_counter = costs.FlopCounter()
        self._equation_count = 0

        self.flops: Counter[str] = Counter()
        self.result_bytes: Counter[str] = Counter()
        self.uncounted_primitives: set[str] = set()
        self.root = JaxprLine(outline.root.label, outline.root.type_label, "", outline.root.id)
        self._add_jaxpr(self.root, jaxpr, run_count=1)

    def _add_jaxpr(self, parent: JaxprLine, jaxpr: Jaxpr, run_count: int) -> None:
        """Puts a jaxpr's lines below a parent. The jaxpr runs `run_count` times in one call."""
        open_lines = [parent]  # and then one for each layer that the latest equation was in
        for equation in jaxpr.eqns:
            self._equation_count += 1
            if self._equation_count > MAX_EQUATIONS:
                raise ValueError(
                    f"This call has more than {MAX_EQUATIONS:,} equations. Show a part."
                )
            layer_ids = self._scopes.layers_around(equation)
            inner_ids = [layer_id for layer_id in layer_ids if layer_id != parent.layer_id]
            self._open_layers(open_lines, inner_ids)
            line = self._equation_line(equation, open_lines[-1].layer_id, run_count)
            open_lines[-1].children.append(line)
            for open_line in open_lines:
                open_line.flops += line.flops

        outputs = [self._name(atom) for atom in jaxpr.outvars[:_MAX_OUTPUTS_OF_JAXPR]]
        text = _listed(outputs, len(jaxpr.outvars))
        parent.children.append(JaxprLine("", "return", text, parent.layer_id))

    def _open_layers(self, open_lines: list[JaxprLine], layer_ids: list[str]) -> None:
        """Closes and opens lines, until those after the first are the lines of these layers."""
        open_ids = [line.layer_id for line in open_lines[1:]]
        while open_ids != layer_ids[: len(open_ids)]:
            open_ids.pop()
            open_lines.pop()
        for layer_id in layer_ids[len(open_ids) :]:
            line = JaxprLine(layer_id, self._outline.rows[layer_id].type_label, "", layer_id)
            open_lines[-1].children.append(line)
            open_lines.append(line)

    def _equation_line(self, equation: Equation, layer_id: str, run_count: int) -> JaxprLine:
        inputs = [self._name(atom) for atom in equation.invars]
        outputs = [
            f"{self._name(variable)}: {_type_text(variable)}"
            for variable in equation.outvars[:_MAX_OUTPUTS_OF_EQUATION]
        ]
        label = f"{_listed(outputs, len(equation.outvars))} =" if outputs else ""
        text = " ".join([*inputs, *_options_text(equation)])[:_MAX_TEXT_LENGTH]
        line = JaxprLine(label, primitive_name(equation), text, layer_id)

        if bodies := costs.bodies_of(equation):
            self._add_bodies(line, equation, bodies, run_count * costs.runs_of_body(equation))
        elif not costs.is_free(equation):
            self._count_cost(line, equation, run_count)
        return line

    def _add_bodies(
        self, line: JaxprLine, equation: Equation, bodies: list[Jaxpr], run_count: int
    ) -> None:
        """Puts below an equation's line the jaxprs that it runs, such as a `cond`'s branches."""
        inputs = [self._name(atom) for atom in equation.invars]
        is_loop = costs.is_loop(equation)
        for body in bodies:
            # A body's inputs keep their names from outside, unless they change at every turn.
            if len(body.invars) == len(inputs) and not is_loop:
                self._names.update(zip(body.invars, inputs, strict=True))
            body_inputs = " ".join(self._name(variable) for variable in body.invars)
            if len(bodies) == 1 and not is_loop:
                self._add_jaxpr(line, body, run_count)
                continue
            text = f"takes {body_inputs}"[:_MAX_TEXT_LENGTH]
            heading = JaxprLine("", "body", text, line.layer_id)
            self._add_jaxpr(heading, body, run_count)
            line.children.append(heading)
            line.flops += heading.flops

    def _count_cost(self, line: JaxprLine, equation: Equation, run_count: int) -> None:
        flops = self._flop_counter.flops_of(equation)
        if flops is None:
            self.uncounted_primitives.add(primitive_name(equation))
        line.flops = run_count * (flops or 0)
        self.flops[line.layer_id] += int(line.flops)
        output_bytes = sum(_size_in_bytes(variable) for variable in equation.outvars)
        self.result_bytes[line.layer_id] += run_count * output_bytes

    def _name(self, atom: Atom) -> str:
        """Returns a variable's name. A literal is written as its value, or its type if an array."""
        if is_literal(atom):
            aval: Any = atom.aval
            return _type_text(atom) if aval.shape else f"{literal_value(atom)}"
        if atom not in self._names:
            self._names[atom] = next(self._unused_names)
        return self._names[atom]


def _listed(first_items: Sequence[str], total: int) -> str:
    text = ", ".join(first_items)
    return f"{text}, …" if total > len(first_items) else text


def _options_text(equation: Equation) -> list[str]:
    return [
        f"{name}={value if isinstance(value, str | tuple) else short_repr(value)}"
        for name, value in costs.readable_params(equation).items()
    ]


def _type_text(atom: Atom) -> str:
    aval: Any = atom.aval
    return type_text(aval.shape, aval.dtype) if hasattr(aval, "dtype") else str(aval)


def _size_in_bytes(atom: Atom) -> int:
    aval: Any = atom.aval
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
