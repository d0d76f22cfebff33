"""Shows a call as the compiler sees it: its jaxpr, its StableHLO, and what each layer costs."""

import re
from typing import Any, NamedTuple

import jax

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import BranchData, CompiledMemory, CostTree, RowData, RowTree
from jaxtutor.explorer.run.faithfulness import is_changed_by
from jaxtutor.explorer.run.jaxpr_listing import JaxprLine, JaxprListing, LayerScopes
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.run.observed_layers import observe_every_layer
from jaxtutor.explorer.run.untraceable import explaining_untraceable

MAX_STABLEHLO_LENGTH = 2_000_000


class _LayerCost(NamedTuple):
    flops: int
    weight_bytes: int
    result_bytes: int


class TracedProgram:
    """Traces one call of a model, and holds its equations, sorted by the layer that made them."""

    def __init__(self, outline: Outline, model_input: ModelInput) -> None:
        self._outline = outline
        self._input = model_input

        scopes = LayerScopes()
        observed = observe_every_layer(outline, scopes.hook)
        if is_changed_by(lambda: (observed, model_input), outline.tree, model_input):
            observed = outline.tree  # its equations are then true, though not sorted by layer
        call = model_input.as_function_of_arrays(observed)
        with explaining_untraceable(outline.tree, model_input):
            jaxpr = jax.make_jaxpr(call.function())(*call.array_types).jaxpr
        # A weight is named by its path in the model, and an input by a path such as `args.0`.
        input_names = [re.sub(r"^model\.", "", place.path) for place in call.places]
        self._listing = JaxprListing(jaxpr, input_names, outline, scopes)

    def describe_jaxpr(self) -> RowTree:
        """Returns the equations as a tree of rows. Their ids are numbers."""
        lines = [self._listing.root]
        for line in lines:  # which grows during the loop
            lines += line.children
        ids = {line: str(number) for number, line in enumerate(lines)}

        def describe(line: JaxprLine) -> RowData:
            return {
                "id": ids[line],
                "label": line.label,
                "type": line.type,
                "text": line.text,
                "flops": line.flops,
                "childCount": len(line.children),
                "layerPath": line.layer_id,
            }

        branches: list[BranchData] = [
            (ids[line], [describe(child) for child in line.children])
            for line in lines
            if line.children
        ]
        return {"root": describe(self._listing.root), "branches": branches}

    def describe_costs(self) -> CostTree:
        """Returns the layers that cost anything. A layer's cost includes that of its sublayers."""
        rows = list(self._outline.root.walk())
        costs: dict[Row, _LayerCost] = {}
        for row in reversed(rows):
            below = [costs[child] for child in row.children]
            costs[row] = _LayerCost(
                self._listing.flops[row.id] + sum(cost.flops for cost in below),
                row.nbytes + sum(cost.weight_bytes for cost in below),
                self._listing.result_bytes[row.id] + sum(cost.result_bytes for cost in below),
            )

        def costly_sublayers(row: Row) -> list[Row]:
            return [child for child in row.children if not child.is_array and any(costs[child])]

        def describe(row: Row) -> RowData:
            return {
                "id": row.id,
                "label": row.label,
                "type": row.type_label,
                "layerPath": row.id,
                "flops": costs[row].flops,
                "memory": (costs[row].weight_bytes, costs[row].result_bytes),
                "childCount": len(costly_sublayers(row)),
            }

        branches: list[BranchData] = []
        for row in rows:
            if sublayers := costly_sublayers(row):
                branches.append((row.id, [describe(sublayer) for sublayer in sublayers]))
        uncounted = sorted(self._listing.uncounted_primitives)
        return {"root": describe(self._outline.root), "branches": branches, "uncounted": uncounted}

    def stablehlo(self) -> str:
        """Returns the program that JAX would give to the compiler."""
        text = self._lower().as_text()
        if len(text) <= MAX_STABLEHLO_LENGTH:
            return text
        return f"{text[:MAX_STABLEHLO_LENGTH]}\n… cut off after {MAX_STABLEHLO_LENGTH:,} characters"

    def compiled_memory(self) -> CompiledMemory:
        """Compiles the call, and returns the bytes that it would really need."""
        analysis: Any = self._lower().compile().memory_analysis()
        return {
            "argument": analysis.argument_size_in_bytes,
            "output": analysis.output_size_in_bytes,
            "temp": analysis.temp_size_in_bytes,
        }

    def _lower(self) -> jax.stages.Lowered:
        """Lowers the call of the model itself, which has no observers and no scopes of ours."""
        call = self._input.as_function_of_arrays(self._outline.tree)
        return jax.jit(call.function()).lower(*call.array_types)
