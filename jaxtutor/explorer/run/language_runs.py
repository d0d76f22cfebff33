"""Runs a language model on one prompt, before and after the edits, and keeps the results."""

import functools
from typing import Any, cast

from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.language import AttentionPattern, Prompt
from jaxtutor.explorer.run.protocol import (
    FailedPredictions,
    LensTable,
    PredictionComparison,
    TokenPredictions,
)
from jaxtutor.explorer.values.array_view import ArrayView
from jaxtutor.tracing.compiling import runs_only_our_code


class LanguageRuns:
    """Works out what the Run tab shows of one model with one prompt."""

    def __init__(
        self, prompt: Prompt, tree: Any, baseline: Any, previous: "LanguageRuns | None"
    ) -> None:
        self.prompt = prompt
        self._tree = tree
        self._baseline = baseline
        self._baseline_predictions: TokenPredictions | FailedPredictions | None = None
        is_same = previous and previous._baseline is baseline and previous.prompt is prompt
        if previous and is_same and tree is not baseline and runs_only_our_code(baseline):
            self._baseline_predictions = previous._baseline_predictions

    def forget(self) -> None:
        """Drops every result."""
        self._baseline_predictions = None
        vars(self).pop("attention_patterns", None)

    def predictions(self) -> PredictionComparison:
        """Returns the model's predictions for the prompt, and the baseline's if it differs."""
        prompt = self.prompt
        if self._tree is self._baseline:
            cached = self._baseline_predictions
            unedited = cast(TokenPredictions, cached) if cached else prompt.predictions(self._tree)
            self._baseline_predictions = unedited
            return {"tokens": prompt.labels, "after": unedited, "before": None}

        after = prompt.predictions(self._tree)
        if self._baseline_predictions is None:
            try:
                self._baseline_predictions = prompt.predictions(self._baseline)
            except Exception as error:  # it may be the edits that make the model run
                self._baseline_predictions = {"error": error_text(error)}
        return {"tokens": prompt.labels, "after": after, "before": self._baseline_predictions}

    def lens(self) -> LensTable:
        """Returns the logit lens."""
        return self.prompt.lens(self._tree)

    @functools.cached_property
    def attention_patterns(self) -> list[AttentionPattern]:
        """The prompt's pattern in each attention layer."""
        return self.prompt.attention_patterns(self._tree)

    def view_of_head(self, source: Any) -> ArrayView:
        """Returns the attention pattern that the browser has named."""
        return self.prompt.view_of_head(self.attention_patterns[source["layer"]], source["head"])
