"""Traces a call of a model, and returns its graph. Nothing is computed."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.effects import State, Stateful, Unhandled
from jaxtutor.explorer.diagram.ends import input_nodes, output_nodes, result_parts
from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.marking import CallMarker, TooManyCalls
from jaxtutor.explorer.diagram.naming import name_axes, name_nodes
from jaxtutor.explorer.diagram.pruning import prune
from jaxtutor.explorer.diagram.reading import JaxprReader
from jaxtutor.explorer.diagram.simplifying import simplify
from jaxtutor.explorer.diagram.stacking import has_sublayers
from jaxtutor.explorer.diagram.watching import is_changed_by_watching, watch_layers, watch_only_root
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.protocol import RowFlag
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.surgery.observe import Observer
from jaxtutor.system.garbage import garbage_collector_paused
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES, Jaxpr
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.errors import message_without_advice

MADE_UP_TOKEN_COUNT = 8


class _Attempt(NamedTuple):
    """One way to trace a call. See `watch_layers` and `CallMarker` for the options."""

    watches_layers: bool = True
    inside_wrappers: bool = True
    goes_on_unhandled: bool = False
    keeps_failed_trace: bool = False


class _MarkedTrace(NamedTuple):
    jaxpr: Jaxpr
    marker: CallMarker
    result_parts: list[tuple[str, int]]
    attempt: _Attempt


def input_for_diagram(tree: Any, model_input: ModelInput | None) -> ModelInput:
    """Returns the input to draw a model with. A Transformer that has none gets made-up tokens."""
    if model_input is not None:
        return model_input
    transformer = find_transformer(tree)
    if transformer is None:
        raise ValueError("A diagram shows one call, so it needs an input, as in jt.show(model, x).")
    token_count = min(MADE_UP_TOKEN_COUNT, transformer.config.context)
    return ModelInput((np.zeros(token_count, np.int32),))


@garbage_collector_paused()
def trace_flow(outline: Outline, model_input: ModelInput | None) -> Flow:
    """Returns the graph of a call. If the call fails, the graph goes as far as the call did.

    Args:
        outline: The model's rows.
        model_input: What to call it with. A Transformer needs nothing.
    """
    given_input = input_for_diagram(outline.tree, model_input)
    traced_input = _with_numbers_as_arrays(given_input)
    watches_layers = not is_changed_by_watching(outline, given_input)
    try:
        trace = _trace(outline, traced_input, _Attempt(watches_layers))
    except TooManyCalls:
        raise
    except Exception:
        traced_input = given_input
        trace = _trace_with_care(outline, given_input)

    flow = _read(outline, traced_input, trace)
    if model_input is None:
        remark = f"There is no input, so the shapes are for {len(given_input.args[0])} tokens."
        flow.note = f"{flow.note} {remark}".strip()
    return flow


def _with_numbers_as_arrays(model_input: ModelInput) -> ModelInput:
    """Turns each argument that is a float into an array, since only arrays flow in a trace."""
    args = [jnp.asarray(value) if type(value) is float else value for value in model_input.args]
    return dataclasses.replace(model_input, args=tuple(args))


def _trace_with_care(outline: Outline, model_input: ModelInput) -> _MarkedTrace:
    """Traces a call that fails, or that fails only when too much of it is watched."""
    attempt = _Attempt(keeps_failed_trace=True)
    own_error: type = type(None)
    try:
        call = model_input.as_function_of_arrays(outline.tree)
        jax.eval_shape(call.function(), *call.array_types)
    except Unhandled:
        return _trace(outline, model_input, attempt._replace(goes_on_unhandled=True))
    except Exception as error:
        own_error = type(error)

    # A model may ask for the type of a layer. It must not be blamed for an error that we cause.
    for careful in (attempt, attempt._replace(inside_wrappers=False)):
        trace = _trace(outline, model_input, careful)
        if type(trace.marker.error) is own_error:
            return trace
    return _trace(outline, model_input, attempt._replace(watches_layers=False))


def _trace(outline: Outline, model_input: ModelInput, attempt: _Attempt) -> _MarkedTrace:
    marker = CallMarker(
        goes_on_unhandled=attempt.goes_on_unhandled, keeps_failed_trace=attempt.keeps_failed_trace
    )
    if attempt.watches_layers:
        model, watched_input = watch_layers(
            outline,
            model_input,
            marker.hook,
            requests=True,
            inside_wrappers=attempt.inside_wrappers,
        )
    else:
        model, watched_input = watch_only_root(outline.tree, marker.hook), model_input
    needs_stateful = attempt.goes_on_unhandled and any(
        row.is_unhandled and isinstance(row.node, State) for row in outline.rows.values()
    )
    parts: list[tuple[str, int]] = []

    def call_model(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        if needs_stateful:
            result, _ = Stateful(observer.body)(*args, **kwargs)
        else:
            result = observer.body(*args, **kwargs)
        parts[:] = result_parts(result)
        return result

    call = watched_input.as_function_of_arrays(Observer(model, call_model, None))
    with jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(call.function())(*call.array_types)
    return _MarkedTrace(jaxpr, marker, parts, attempt)


def _read(outline: Outline, model_input: ModelInput, trace: _MarkedTrace) -> Flow:
    inputs, input_values = input_nodes(outline, model_input)
    reader = JaxprReader(trace.marker.calls)
    top = FlowNode(FlowKind.FRAME, "")
    results = reader.read(trace.jaxpr, input_values, top)
    root = next((node for node in top.children if node.layer), top)
    root.parent = None
    outputs = [] if reader.stop else output_nodes(outline, trace.result_parts, results, trace.jaxpr)
    flow = Flow(outline, inputs, root, outputs)

    prune(flow, reader)
    name_axes(flow, reader.calls)
    simplify(flow)
    flow.outputs = [output for output in outputs if output.inputs]
    name_nodes(flow)
    _mark_failure(flow, trace.marker, reader.stop)
    if not trace.attempt.watches_layers:
        flow.note = (
            "This model is not the same with its layers watched, so only its operations show."
        )
    elif _is_long_list_of_operations(flow) and not flow.note:
        flow.note = "If this function calls a model, pass that as an input to see its layers."
    return flow


def _is_long_list_of_operations(flow: Flow) -> bool:
    is_long = any(child.is_part for child in flow.root.children)
    return is_long and not has_sublayers(flow.root)


def _mark_failure(flow: Flow, marker: CallMarker, stop: FlowNode | None) -> None:
    """Marks where the real call ends, and all that comes after that point."""
    if stop and isinstance(marker.error, NEEDS_VALUES):
        stop.label = "needs values"
        stop.detail = "A trace has only shapes, so it can't follow the model from here."
        flow.note = (
            "This model branches on its values, or gives them to NumPy. Only its start shows."
        )
    elif stop and marker.error:
        stop.detail = _problem_in(marker.error)

    nodes = list(flow.nodes.values())
    failed = [stop] if stop else []
    if marker.goes_on_unhandled:
        flow.note = "A call stops at the first request that has no handler."
        failed += [
            node
            for node in nodes
            if node.layer and node.layer.is_request and node.layer.handler_path is None
        ]
    if not failed:  # a call can also fail on its values, as it does on a token id that is too big
        rows = flow.outline.rows
        failed = [
            node
            for node in nodes
            if node.kind in (FlowKind.LAYER, FlowKind.HANDLER)
            and node.row_id == node.path
            and RowFlag.FAILED in rows[node.row_id or ""].own_flags
        ][:1]
    for node in failed:
        node.has_failed = True

    first = next((index for index, node in enumerate(nodes) if node.has_failed), len(nodes))
    for node in nodes[first + 1 :]:
        node.has_run = node is stop


def _problem_in(error: Exception) -> str:
    """Returns the first line of an error's text."""
    text = error_text(error) if message_without_advice(error) else type(error).__name__
    return text.splitlines()[0]
