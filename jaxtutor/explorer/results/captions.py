"""Writes the words around a result's grids: the title, the labels of tokens, and the legend."""

from typing import Any

from jaxtutor.explorer.results.scales import rounded_text
from jaxtutor.explorer.run.token_labels import token_label, with_visible_spaces
from jaxtutor.surgery.results.origin import EXAMPLE, EXPERT, HEAD, POSITION, VOCAB, Tool
from jaxtutor.surgery.results.result import ToolResult


class FigureCaptions:
    """Writes the words for one example of one result.

    Args:
        result: What is drawn.
        tokenizer: It labels the tokens. With None, it is the one that the model is known to have.
        example: Which sequence of the batch is drawn.
    """

    def __init__(self, result: ToolResult, tokenizer: Any, example: int) -> None:
        self._result = result
        self._tokenizer = result.tokenizer if tokenizer is None else tokenizer
        self._example = example
        self._token_ids = result.row_of(result.tokens, example)
        self._labels: dict[int, str] = {}

    def label_of(self, token_id: int) -> str:
        """Returns a token's text with its spaces made visible, or its id if that is not known."""
        if self._tokenizer is None:
            return f"#{token_id}"
        if token_id not in self._labels:
            self._labels[token_id] = with_visible_spaces(token_label(self._tokenizer, token_id))
        return self._labels[token_id]

    def token_at(self, position: int) -> str | None:
        """Returns the label of the input's token at a position, or None if it is not known."""
        token_id = self._token_ids[position] if self._token_ids else None
        if token_id is None or self._tokenizer is None:
            return None
        return self.label_of(token_id)

    def position_name(self, position: int) -> str:
        """Returns a position in words, with its token if that is known."""
        label = self.token_at(position)
        return f"position {position}" if label is None else f"“{label}” at {position}"

    def title(self, position: int | None) -> str:
        """Returns the title. `position` is the token whose heads are drawn, if there is one."""
        result = self._result
        if result.subject:
            return result.subject
        if result.tool == Tool.LENS and result.has_axis(VOCAB):
            return "Logit lens"
        if result.tool == Tool.ATTRIBUTION and result.is_unchanged:
            return self._attribution_title(position)
        if result.tool == Tool.ATTRIBUTION and position is not None:
            return "Values by head"  # and the subtitle names the position
        split_axes = [axis for axis in (EXPERT, HEAD, POSITION) if result.has_axis(axis)]
        split = " and ".join(split_axes) or "layer"
        if result.tool == Tool.SWEEP and result.is_unchanged:
            return f"Effect on {result.metric_name or 'the metric'}, by {split}"
        if result.tool == Tool.ATTRIBUTION_PATCH and result.is_unchanged:
            return f"Estimated effect on {result.metric_name or 'the metric'}, by {split}"
        return f"Values by {split}"

    def subtitle(self, position: int | None) -> str:
        """Returns the line under the title."""
        result = self._result
        facts = []
        if result.tool and not result.is_unchanged:
            facts.append(f"computed from jt.{result.tool}")
        elif result.tool == Tool.LENS:
            facts.append("the likeliest next token, if the model stopped after each layer")
        elif result.tool == Tool.PATH_PATCH:
            facts.append("one sending head at a time, with its output from the corrupt tokens")
        elif result.tool == Tool.COMPOSITION:
            facts.append("from the weights alone, with the norms folded in")
        elif result.baseline is not None:
            if result.tool == Tool.ATTRIBUTION_PATCH:
                facts.append("a linear estimate from one gradient, which jt.sweep can check")
            facts.append(f"one patch at a time; with none, it is {rounded_text(result.baseline)}")
        if result.tool == Tool.ATTRIBUTION and position is not None:
            facts.append(f"after {self.position_name(position)}")
        if result.size_of(EXAMPLE) > 1:
            facts.append(f"example {self._example} of a batch of {result.size_of(EXAMPLE)}")
        return " · ".join(facts)

    def scale_label(self) -> str:
        """Returns what the colour stands for."""
        result = self._result
        if result.has_axis(VOCAB):
            return "probability" if result.is_unchanged else "largest value"
        if result.tool == Tool.COMPOSITION and result.is_unchanged:
            return "composition score"
        if result.tool == Tool.PATH_PATCH and result.is_unchanged:
            return "change from the clean run"
        if result.centre:
            change = "estimated change" if result.tool == Tool.ATTRIBUTION_PATCH else "change"
            return f"{change} from {rounded_text(result.centre)}"
        return "share of the logit" if result.targets else ""

    def _attribution_title(self, position: int | None) -> str:
        rows = [self._result.row_of(ids, self._example) for ids in self._result.targets]
        ids = [row[position] for row in rows if row and position is not None]
        labels = [f"“{self.label_of(token_id)}”" for token_id in ids if token_id is not None]
        if not labels:
            return "Direct logit attribution"
        return f"Direct effect on the logit of {' − '.join(labels)}"
