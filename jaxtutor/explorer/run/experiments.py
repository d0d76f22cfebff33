"""Keeps the Run tab's latest sweep of patches and its latest continuations, across edits."""

from jaxtutor.explorer.diagram.colouring.choices import ColourChoice, DiagramColours
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.run.prompt_continuing import PromptContinuing
from jaxtutor.explorer.run.prompt_patching import PromptPatching
from jaxtutor.explorer.run.protocol import ContinuingProgress, PatchingProgress
from jaxtutor.tracing.compiling import runs_only_our_code

_COLOUR_CHOICE_ID = "patching"


class Experiments:
    """Holds the results that take long to make, and drops them when they no longer apply.

    A sweep stays after an edit, and is then marked as outdated. That is because its usual purpose
    is to choose the next edit.

    Attributes:
        patching: The latest sweep for the current prompt, or None.
        continuing: The latest continuations of the current prompt, or None.
    """

    def __init__(self, colours: DiagramColours) -> None:
        self.patching: PromptPatching | None = None
        self.continuing: PromptContinuing | None = None
        self._colours = colours
        self._offered: tuple[PromptPatching, ColourChoice] | None = None
        self._inspection: Inspection | None = None
        self._stale_patching: PromptPatching | None = None

    def follow(self, inspection: Inspection) -> None:
        """Drops what was made for another prompt, and tells the diagram what it can show now."""
        prompt = inspection.language.prompt if inspection.language else None
        if self.patching and self.patching.prompt is not prompt:
            self.patching = None
        if self.continuing and self.continuing.prompt is not prompt:
            self.continuing = None

        # The same tree is inspected again when a cell has changed what the user's code computes.
        previous, self._inspection = self._inspection, inspection
        if previous and previous is not inspection and previous.tree is inspection.tree:
            self._mark_users_code_as_changed(inspection)
        self._offer_colours(inspection)

    def _mark_users_code_as_changed(self, inspection: Inspection) -> None:
        if self.patching and not runs_only_our_code(self.patching.version.model):
            self._stale_patching = self.patching
        if not runs_only_our_code((inspection.tree, inspection.baseline)):
            self.continuing = None

    def _is_outdated(self, patching: PromptPatching, inspection: Inspection) -> bool:
        return patching is self._stale_patching or patching.version.model is not inspection.tree

    def describe_patching(self, inspection: Inspection) -> PatchingProgress | None:
        """Returns the latest sweep, as far as it has come."""
        if self.patching is None:
            return None
        return self.patching.describe(self._is_outdated(self.patching, inspection))

    def describe_continuing(self, inspection: Inspection) -> ContinuingProgress | None:
        """Returns the latest continuations, unless the edits have changed since they began."""
        if self.continuing is None or self.continuing.model is not inspection.tree:
            return None
        return self.continuing.describe()

    def _offer_colours(self, inspection: Inspection) -> None:
        """Lets the diagram be coloured by a finished sweep."""
        offer = None
        if self.patching and self.patching.is_done:
            label = f"effect on {self.patching.metric_label}"
            if self._is_outdated(self.patching, inspection):
                label += ", before the model changed"
            offer = self.patching, ColourChoice(_COLOUR_CHOICE_ID, label)
        if offer == self._offered:
            return
        self._offered = offer
        if offer is None:
            self._colours.offer_result(ColourChoice(_COLOUR_CHOICE_ID, ""), None)
        else:
            patching, choice = offer
            self._colours.offer_result(choice, patching.result())
