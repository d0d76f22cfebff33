"""Lists what a diagram can be coloured by, and makes the overlay for each choice."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.explorer.diagram.colouring import activations, counts, results
from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.comparing import ModelComparison
from jaxtutor.explorer.diagram.colouring.differences import difference_overlay
from jaxtutor.explorer.diagram.colouring.gradients import GradientNorms, gradient_overlay
from jaxtutor.explorer.diagram.colouring.parameters import ParameterFinder, models_in_arguments
from jaxtutor.explorer.diagram.colouring.runs import CachedRuns
from jaxtutor.explorer.diagram.graph import Flow, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay
from jaxtutor.explorer.diagram.tracing import input_for_diagram
from jaxtutor.explorer.diagram.watching import held_models_of
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.run.applied import Applied
from jaxtutor.surgery.results.result import ToolResult
from jaxtutor.system.plurals import counted
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.parameters import is_parameter
from jaxtutor.tree.walk import Place, type_name


class ColourChoice(NamedTuple):
    """One entry in the menu "Colour by"."""

    id: str
    label: str


NO_COLOURS = ColourChoice("none", "nothing")
PARAMETERS = ColourChoice("parameters", "parameters")
FLOPS = ColourChoice("flops", "FLOPs")
ACTIVATIONS = ColourChoice("activations", "activation size")
GRADIENTS = ColourChoice("gradients", "gradient size")
NAN = ColourChoice("nan", "NaN and inf")
ORIGINAL = ColourChoice("original", "difference from the original")
OTHER_MODEL = ColourChoice("other_model", "difference from the other model")
RESULT_ID = "result"

_NAMED_CHOICES = (PARAMETERS, FLOPS, ACTIVATIONS, GRADIENTS, NAN, ORIGINAL)


class DiagramColours:
    """Holds what one explorer's diagram is coloured by, and what else it could be coloured by.

    Attributes:
        chosen: The id of the choice that the user made last, in the browser or from Python.
        version: A number that goes up when Python changes the choices, or chooses one of them.
    """

    def __init__(self) -> None:
        self.chosen = NO_COLOURS.id
        self.version = 0
        self._results: dict[str, tuple[ColourChoice, Mapping[str, Any]]] = {}
        self._other_model: Any = None
        self._given: dict[str, Any] = {}  # what `choose` was given, by the id of its choice
        # The runs of an inspection's models, which are dropped together with the inspection.
        self._runs = weakref.WeakKeyDictionary[Inspection, dict[str, CachedRuns]]()
        self._flops: tuple[weakref.ref[Flow], counts.FlopTotals] | None = None

    def choices(self, inspection: Inspection) -> list[ColourChoice]:
        """Returns the choices that there are now. It runs nothing."""
        named = [choice for choice in _NAMED_CHOICES if not _why_not(choice, inspection)]
        has_other_model = self._other_model is not None and inspection.shapes is not None
        from_python = [choice for choice, _ in self._results.values()]
        return [NO_COLOURS, *named, *([OTHER_MODEL] if has_other_model else []), *from_python]

    def current(self, inspection: Inspection) -> str:
        """Returns `chosen`, or "none" while that is not a choice, as after the last undo."""
        is_offered = any(choice.id == self.chosen for choice in self.choices(inspection))
        return self.chosen if is_offered else NO_COLOURS.id

    def current_value(self, inspection: Inspection) -> Any:
        """Returns the current choice in the form that `choose` takes."""
        choice_id = self.current(inspection)
        return None if choice_id == NO_COLOURS.id else self._given.get(choice_id, choice_id)

    def offer_result(self, choice: ColourChoice, result: Mapping[str, Any] | None) -> None:
        """Makes a result a choice, in place of any with the same id. None takes it away."""
        if result is None:
            self._results.pop(choice.id, None)
        else:
            self._results[choice.id] = choice, result
        self.version += 1

    def choose(self, value: Any, inspection: Inspection) -> None:
        """Makes the choice that a user gives in Python, or raises an error that says why not.

        Args:
            value: None, the id of a choice, a mapping from paths to numbers, or another model.
                A model of Linen or Haiku is given as `(apply, weights)`.
            inspection: The model that is shown, and its input.
        """
        if value is None or isinstance(value, str):
            self.chosen = self._checked_id(NO_COLOURS.id if value is None else value, inspection)
        elif isinstance(value, Mapping) and not callable(value):
            result = results.read_result(value)
            self._check_paths(result, inspection)
            self.offer_result(ColourChoice(RESULT_ID, results.result_title(result)), value)
            self.chosen = RESULT_ID
            self._given[RESULT_ID] = value
        else:
            other_model = _as_model(value)
            if inspection.shapes is None:
                raise ValueError("Comparing two models needs an input, as in jt.show(model, x).")
            self._other_model = other_model
            self.chosen = OTHER_MODEL.id
            self._given[OTHER_MODEL.id] = value
        self.version += 1

    def _checked_id(self, choice_id: str, inspection: Inspection) -> str:
        offered = [choice.id for choice in self.choices(inspection)]
        if choice_id in offered:
            return choice_id
        for choice in _NAMED_CHOICES:
            if choice.id == choice_id:
                reason = _why_not(choice, inspection)
                raise ValueError(f"This diagram can't be coloured by {choice_id!r}. {reason}")
        raise ValueError(
            f"A diagram can't be coloured by {choice_id!r}. Give {', '.join(map(repr, offered))}, "
            "a mapping from paths to numbers, or another model."
        )

    def _check_paths(self, result: ToolResult, inspection: Inspection) -> None:
        unknown = results.paths_outside_tree(result, inspection.outline)
        known = set(inspection.outline.rows)
        if unknown and inspection.shapes:  # the modules of Linen and Haiku are in no tree
            known |= {site.layer.path for site in self._own_runs(inspection).probed.sites}
        for path in unknown:
            if path not in known:
                raise results.unknown_path_error(path, known)

    def overlay(
        self,
        inspection: Inspection,
        flow: Flow,
        choice_id: str,
        shown: Sequence[FlowNode],
        show_values: bool = False,
    ) -> Overlay:
        """Returns what to paint over a diagram. A model is run only if something has changed.

        Args:
            inspection: The model and its input.
            flow: The graph of that call.
            choice_id: The id of one of the choices.
            shown: The nodes that are drawn.
            show_values: Whether to add thumbnails of the layers' outputs. That needs an input.

        Raises:
            ValueError: If the colours can't be worked out. The message is for the user.
        """
        self._checked_id(choice_id, inspection)
        canvas = Canvas(flow, shown)
        runs = None
        overlay = self._overlay_without_run(inspection, canvas, choice_id)
        if overlay is None:
            runs = self._own_runs(inspection)
            overlay = self._overlay_from_run(inspection, canvas, choice_id, runs)
        if show_values:
            runs = runs or self._own_runs(inspection)
            overlay = activations.with_thumbnails(overlay, canvas, runs.measurements(flow))
        return overlay

    def _overlay_without_run(
        self, inspection: Inspection, canvas: Canvas, choice_id: str
    ) -> Overlay | None:
        if choice_id in self._results:
            choice, result = self._results[choice_id]
            title = None if choice_id == RESULT_ID else choice.label[:1].upper() + choice.label[1:]
            return results.result_overlay(canvas, results.read_result(result), title)
        if choice_id == PARAMETERS.id:
            return counts.parameter_overlay(canvas, ParameterFinder(canvas, inspection.model_input))
        if choice_id == FLOPS.id:
            if self._flops is None or self._flops[0]() is not canvas.flow:
                self._flops = weakref.ref(canvas.flow), counts.FlopTotals(canvas.flow)
            return counts.flop_overlay(canvas, self._flops[1], _input_in_words(inspection))
        return Overlay() if choice_id == NO_COLOURS.id else None

    def _overlay_from_run(
        self, inspection: Inspection, canvas: Canvas, choice_id: str, runs: CachedRuns
    ) -> Overlay:
        outline = runs.probed.outline
        if choice_id == GRADIENTS.id:
            if runs.probed.error and inspection.shapes and inspection.shapes.error:
                raise ValueError(f"There is no gradient. {inspection.shapes.error}")
            model_input = inspection.require_input()
            prompt = inspection.language.prompt if inspection.language else None
            norms = runs.result(choice_id, lambda: GradientNorms(outline, model_input, prompt))
            return gradient_overlay(canvas, ParameterFinder(canvas, model_input), norms)

        run = runs.measurements(canvas.flow)
        if choice_id == ACTIVATIONS.id:
            return activations.activation_overlay(canvas, run)
        if choice_id == NAN.id:
            model_input = inspection.require_input()
            models = models_in_arguments(outline.tree, model_input)
            models |= held_models_of(outline.tree, model_input).by_name
            findings = runs.result(choice_id, lambda: activations.NanFindings(outline, models, run))
            return activations.nan_overlay(canvas, run, findings)

        is_original = choice_id == ORIGINAL.id
        other_model = inspection.baseline if is_original else self._other_model
        other_run = self._runs_of(other_model, choice_id, inspection).measurements(None)
        compare = functools.partial(ModelComparison, run, other_run, canvas)
        comparison = runs.result(choice_id, compare, depends_on=other_run)
        other_name = "the original" if is_original else "the other model"
        return difference_overlay(canvas, comparison, other_name)

    def _own_runs(self, inspection: Inspection) -> CachedRuns:
        return self._runs_of(inspection.tree, "own", inspection)

    def _runs_of(self, model: Any, role: str, inspection: Inspection) -> CachedRuns:
        """Returns the runs of a model on the inspection's input, without any that are stale."""
        by_role = self._runs.setdefault(inspection, {})
        if role in by_role and by_role[role].tree is model:
            by_role[role].refresh()
        else:
            by_role[role] = CachedRuns(model, inspection.require_input())
        return by_role[role]


def _why_not(choice: ColourChoice, inspection: Inspection) -> str | None:
    """Returns why a choice is not offered, or None if it is."""
    outline = inspection.outline
    if inspection.shapes is None and not find_transformer(inspection.tree):
        return "A diagram needs an input, as in jt.show(model, x)."
    if choice in (PARAMETERS, GRADIENTS) and not _has_parameters(inspection):
        return (
            "The model itself holds no parameters, and no argument is a model that holds any. "
            "If the function reads a model from outside, make that an argument. "
            "If the weights are plain arrays in an argument, bind them to the function, as in "
            "jt.show(jax.tree_util.Partial(f, params), x)."
        )
    if choice in (PARAMETERS, FLOPS):
        return None
    if inspection.shapes is None:
        return "That needs an input, as in jt.show(model, x)."
    if any(isinstance(row.node, jax.ShapeDtypeStruct) for row in outline.array_rows):
        return "The model's arrays have shapes, but no values."
    if choice == ORIGINAL and not inspection.is_edited:
        return "The model has no edits."
    return None


def _has_parameters(inspection: Inspection) -> bool:
    """Returns whether there are parameters in the model, or in a model that it is given."""
    if inspection.outline.root.params:
        return True
    models = models_in_arguments(inspection.tree, inspection.model_input).values()
    return any(is_parameter(place) for model in models for place in Place(model).arrays())


def _as_model(value: Any) -> Any:
    if isinstance(value, tuple) and len(value) == 2:
        apply, weights = value
        if callable(apply) and not callable(weights) and jax.tree_util.is_tree_node(type(weights)):
            return Applied(weights, apply)
    if is_torch_module(value):
        raise TypeError("A PyTorch module can't be run here, so it can't be compared with.")
    if not is_callable(value):
        raise TypeError(
            f"A diagram can't be coloured by a {type_name(value)}. Give a name such as 'flops', "
            "a mapping from paths to numbers, or another model."
        )
    return value


def _input_in_words(inspection: Inspection) -> str:
    """Returns what the FLOPs are for, such as "8 tokens"."""
    given = inspection.require_input() if inspection.shapes else None
    if given and not inspection.language:
        return "this input"
    tokens = input_for_diagram(inspection.tree, given).args[0]
    return counted(int(np.size(tokens)), "token")
