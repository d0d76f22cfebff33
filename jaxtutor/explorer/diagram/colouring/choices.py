"""Lists what a diagram can be coloured by, and makes the overlay for each choice."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxtutor.explorer.diagram.graph import Flow, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay
from jaxtutor.explorer.inspection import Inspection


class ColourChoice(NamedTuple):
    """One entry in the menu "Colour by"."""

    id: str
    label: str


NO_COLOURS = ColourChoice("none", "nothing")


class DiagramColours:
    """Holds what one explorer's diagram is coloured by, and what else it could be coloured by.

    Attributes:
        chosen: The id of the choice that the user made last, in the browser or from Python.
        version: A number that goes up when Python changes the choices, or chooses one of them.
    """

    def __init__(self) -> None:
        self.chosen = NO_COLOURS.id
        self.version = 0
        self._results: dict[ColourChoice, Mapping[str, Any]] = {}

    def choices(self, inspection: Inspection) -> list[ColourChoice]:
        """Returns the choices that there are now. It runs nothing."""
        return [NO_COLOURS]

    def current(self, inspection: Inspection) -> str:
        """Returns `chosen`, or "none" while that is not a choice, as after the last undo."""
        is_offered = any(choice.id == self.chosen for choice in self.choices(inspection))
        return self.chosen if is_offered else NO_COLOURS.id

    def offer_result(self, choice: ColourChoice, result: Mapping[str, Any] | None) -> None:
        """Makes a result a choice, in place of any with the same id. None takes it away."""
        self._results = {old: kept for old, kept in self._results.items() if old.id != choice.id}
        if result is not None:
            self._results[choice] = result
        self.version += 1

    def overlay(
        self,
        inspection: Inspection,
        flow: Flow,
        choice_id: str,
        shown: Sequence[FlowNode],
        show_values: bool = False,
    ) -> Overlay:
        """Returns what to paint over a diagram.

        Args:
            inspection: The model and its input.
            flow: The graph of that call.
            choice_id: The id of one of the choices.
            shown: The nodes that are drawn.
            show_values: Whether to add thumbnails of the layers' outputs. That needs an input.

        Raises:
            ValueError: If the colours can't be worked out. The message is for the user.
        """
        if all(choice.id != choice_id for choice in self.choices(inspection)):
            raise ValueError(f"This diagram can't be coloured by {choice_id!r}.")
        return Overlay()
