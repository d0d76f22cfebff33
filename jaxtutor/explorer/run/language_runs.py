"""Runs a language model on one prompt, before and after the edits, and keeps the results."""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxtutor.explorer.protocol import AttentionSource
from jaxtutor.explorer.results.protocol import AttentionTextData
from jaxtutor.explorer.results.tokens import attention_text
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.language import Prompt, thumbnails
from jaxtutor.explorer.run.protocol import (
    AttentionComparison,
    FailedRun,
    LensComparison,
    PredictionComparison,
)
from jaxtutor.explorer.values.array_view import ArrayView
from jaxtutor.tracing.compiling import runs_only_our_code

MAX_TOKENS_READ_AS_TEXT = 512

Finding = TypeVar("Finding")


class _ModelRuns:
    """Holds one model, and what each method of a prompt has found out about it."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._results: dict[Callable[[Any], Any], Any] = {}

    def result_of(self, method: Callable[[Any], Finding]) -> Finding:
        """Returns `method(model)`, which is worked out only once."""
        if method not in self._results:
            self._results[method] = method(self.model)
        return self._results[method]


class LanguageRuns:
    """Works out what the Run tab shows of one model with one prompt.

    Args:
        prompt: The sequence to show.
        tree: The model with its edits.
        baseline: The model before the edits. It is the same object if there are none.
        previous: The runs that these replace. Their results for the baseline may still hold.
    """

    def __init__(
        self, prompt: Prompt, tree: Any, baseline: Any, previous: "LanguageRuns | None"
    ) -> None:
        self.prompt = prompt
        self._is_edited = tree is not baseline
        self._before = _ModelRuns(baseline)
        if previous and self._has_same_baseline_run(previous):
            self._before = previous._before
        self._after = _ModelRuns(tree) if self._is_edited else self._before

    def _has_same_baseline_run(self, previous: "LanguageRuns") -> bool:
        return (
            self._is_edited
            and previous._before.model is self._before.model
            and previous.prompt is self.prompt
            and runs_only_our_code(self._before.model)
        )

    def forget(self) -> None:
        """Drops every result."""
        self._before = _ModelRuns(self._before.model)
        self._after = _ModelRuns(self._after.model) if self._is_edited else self._before

    def predictions(self) -> PredictionComparison:
        """Returns the losses and the likeliest tokens."""
        after = self._after.result_of(self.prompt.predictions)
        before = self._before_the_edits(lambda runs: runs.result_of(self.prompt.predictions))
        return {"tokens": self.prompt.labels, "after": after, "before": before}

    def lens(self) -> LensComparison:
        """Returns the logit lens."""
        after = self._after.result_of(self.prompt.lens)
        before = self._before_the_edits(lambda runs: runs.result_of(self.prompt.lens))
        return {"after": after, "before": before}

    def attention(self) -> AttentionComparison:
        """Returns a small picture of every attention head."""

        def all_thumbnails(runs: _ModelRuns) -> Any:
            patterns = runs.result_of(self.prompt.attention_patterns)
            return [thumbnails(pattern) for pattern in patterns]

        after = all_thumbnails(self._after)
        return {"after": after, "before": self._before_the_edits(all_thumbnails)}

    def view_of_head(self, source: AttentionSource) -> ArrayView:
        """Returns the pattern of the head that the browser has named."""
        runs = self._before if source.get("isBefore") else self._after
        pattern = runs.result_of(self.prompt.attention_patterns)[source["layer"]]
        return self.prompt.view_of_head(pattern, source["head"])

    def head_over_text(self, source: AttentionSource) -> AttentionTextData:
        """Returns the same pattern, to be drawn over the text of the prompt."""
        if len(self.prompt.ids) > MAX_TOKENS_READ_AS_TEXT:
            raise ValueError(
                f"A head can be read over at most {MAX_TOKENS_READ_AS_TEXT} tokens. "
                "The heatmap shows all of this longer prompt."
            )
        return attention_text(self.prompt.labels, self.view_of_head(source).array, source["head"])

    def _before_the_edits(
        self, find: Callable[[_ModelRuns], Finding]
    ) -> Finding | FailedRun | None:
        """Returns a result for the baseline, or None if there are no edits to compare."""
        if not self._is_edited:
            return None
        try:
            return find(self._before)
        except Exception as error:  # it may be the edits that make the model run
            return {"error": error_text(error)}
