"""Patches a second prompt's activations into the run of the first, a few at a time.

The browser asks for more until all are measured. So it can show the progress, the user can stop
it, and cells can run in between.
"""

import dataclasses
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.explorer.edit.code import merge_paths
from jaxtutor.explorer.results.grids import MAX_COLUMNS, grid_figure
from jaxtutor.explorer.results.protocol import GridFigureData
from jaxtutor.explorer.results.scales import rounded_text
from jaxtutor.explorer.run.chats import chat_ids, with_last_text
from jaxtutor.explorer.run.experiment_code import (
    ModelVersion,
    PatchingPlan,
    TypedPrompt,
    patching_code,
)
from jaxtutor.explorer.run.language import Prompt, logits_in, token_ids
from jaxtutor.explorer.run.protocol import PatchingProgress, PatchingSettings
from jaxtutor.explorer.run.token_choice import token_named, with_default_tokens
from jaxtutor.explorer.run.token_labels import token_labels, with_visible_spaces
from jaxtutor.surgery.capture import capture
from jaxtutor.surgery.results.result import ToolResult
from jaxtutor.surgery.sweep import SweepRuns
from jaxtutor.system.plurals import counted
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place

MAX_PATCHED_POSITIONS = MAX_COLUMNS

_QUOTED_CHARACTERS = 80
_TOKENS_AROUND_A_DIFFERENCE = 4


class PromptPatching:
    """One sweep of patches, with the numbers that it has measured so far.

    Args:
        version: The model, which is a Transformer.
        prompt: The first prompt.
        settings: What the user has entered.

    Attributes:
        version: The model.
        prompt: The first prompt.
        metric_label: The two tokens that are compared, as in "·Mary − ·John".
    """

    def __init__(self, version: ModelVersion, prompt: Prompt, settings: PatchingSettings) -> None:
        self.version = version
        self.prompt = prompt
        self._settings = settings
        model = version.model
        ids = prompt.ids.tolist()
        other = _checked_other_prompt(prompt, settings)
        where = _patterns_to_patch(model, settings["over"])

        other_output, activations = capture(model, where)(other.ids)
        output, _ = capture(model, where)(ids)  # a plain call could change a mutable model
        logits = np.asarray(logits_in(output)[-1], np.float32)
        other_logits = np.asarray(logits_in(other_output)[-1], np.float32)
        token, rival = _compared_tokens(settings, prompt.tokenizer, logits, other_logits)

        logits_at = None if isinstance(output, tuple) else -1

        def logit_difference(output: Any) -> jax.Array:
            last_logits = logits_in(output)[-1] if logits_at is None else output
            return last_logits[token] - last_logits[rival]

        self._plan = PatchingPlan(
            prompt=TypedPrompt(ids, prompt.text, prompt.messages),
            other=other,
            where=where,
            over=settings["over"],
            token=token,
            rival=rival,
            tuple_depth=_tuple_depth(output),
        )
        labels = token_labels(prompt.tokenizer, [token, rival])
        self._token_label, self._rival_label = map(with_visible_spaces, labels)
        self.metric_label = f"{self._token_label} − {self._rival_label}"
        self._on_other = float(other_logits[token] - other_logits[rival])
        self._runs = SweepRuns(
            model, activations, (ids,), {}, logit_difference, settings["over"], logits_at
        )
        self._unpatched = float(self._runs.measure_unpatched())
        self._scores: list[float] = []
        self._drawn: GridFigureData | None = None

    @property
    def is_done(self) -> bool:
        """Whether every patch has been measured."""
        return len(self._scores) == self._runs.patch_count

    def advance(self, seconds: float) -> None:
        """Measures at least one more patch, and goes on for about this long."""
        deadline = time.monotonic() + seconds
        while not self.is_done:
            self._drawn = None
            self._scores += map(float, self._runs.measure(len(self._scores)))
            if time.monotonic() >= deadline:
                return

    def result(self) -> ByPath:
        """Returns what `jt.sweep` would, with NaN for each patch that is not measured yet."""
        missing = [np.nan] * (self._runs.patch_count - len(self._scores))
        return self._runs.result([*self._scores, *missing], self._unpatched)

    def describe(self, is_outdated: bool) -> PatchingProgress:
        """Returns the picture, the code and the progress."""
        self._drawn = self._drawn or self._figure()
        return {
            "settings": self._settings,
            "token": self._token_label,
            "rival": self._rival_label,
            "figure": self._drawn,
            "done": len(self._scores),
            "total": self._runs.patch_count,
            "isOutdated": is_outdated,
            "code": patching_code(self._plan, self.version, self.prompt.tokenizer),
        }

    def _figure(self) -> GridFigureData:
        result = ToolResult.of(self.result())
        assert result is not None
        result = dataclasses.replace(result, metric_name=self.metric_label)
        figure = grid_figure(result, self.prompt.tokenizer)
        figure["subtitle"] = f"patched from “{_last_part(self._settings['otherText'])}”"
        patched = (
            "one head's output" if self._plan.over == "head" else "one token's residual stream"
        )
        figure["notes"].append(
            f"The logit of {self._token_label} minus that of {self._rival_label} is "
            f"{rounded_text(self._unpatched)} after the first prompt, and "
            f"{rounded_text(self._on_other)} after the second. Each cell shows how far the first "
            f"number moves when {patched} is taken from the second prompt."
        )
        if not self.is_done:
            _leave_out_nan(figure)
        return figure


def _other_prompt(prompt: Prompt, text: str) -> TypedPrompt:
    """Returns the second prompt. In a chat, it differs from the first only in its last message."""
    if prompt.messages is None:
        return TypedPrompt(token_ids(text, prompt.tokenizer).tolist(), text)
    messages = with_last_text(prompt.messages, text)
    return TypedPrompt(chat_ids(messages, prompt.tokenizer).tolist(), text, messages)


def _checked_other_prompt(prompt: Prompt, settings: PatchingSettings) -> TypedPrompt:
    """Returns the second prompt, or raises an error if it does not suit the first."""
    if not settings["otherText"]:
        raise ValueError("Give a second prompt, which differs from the first in a word or two.")
    ids = prompt.ids.tolist()
    other = _other_prompt(prompt, settings["otherText"])
    other_ids = other.ids
    if len(other_ids) != len(ids):
        raise ValueError(_unequal_lengths_message(ids, other_ids, prompt.tokenizer))
    if other_ids == ids:
        raise ValueError("The prompts are the same, so no patch would change anything.")
    if settings["over"] == "position" and len(ids) > MAX_PATCHED_POSITIONS:
        raise ValueError(
            f"Patching by position takes at most {MAX_PATCHED_POSITIONS} tokens, and the prompt "
            f"has {len(ids):,}. Shorten it, or patch by head."
        )
    return other


def _unequal_lengths_message(ids: list[int], other_ids: list[int], tokenizer: Any) -> str:
    """Says how long the prompts are, and which tokens they have where they first differ."""
    pairs = enumerate(zip(ids, other_ids, strict=False))
    differing = (position for position, (first, second) in pairs if first != second)
    start = next(differing, min(len(ids), len(other_ids)))

    def tokens_from_there(sequence: list[int]) -> str:
        labels = token_labels(tokenizer, sequence[start : start + _TOKENS_AROUND_A_DIFFERENCE])
        return " ".join(f"“{with_visible_spaces(label)}”" for label in labels) or "nothing"

    return (
        f"The first prompt has {counted(len(ids), 'token')} and the second has "
        f"{len(other_ids):,}. Patching goes token by token, so they must be equally long. From "
        f"position {start}, the first has {tokens_from_there(ids)}, and the second has "
        f"{tokens_from_there(other_ids)}."
    )


def _patterns_to_patch(model: Any, over: str) -> list[str]:
    """Returns patterns that pick every attention layer's heads, or the residual stream."""
    if over == "position":
        return ["embed", "blocks.*"] if select(model, "blocks.*", allow_empty=True) else ["embed"]
    if over != "head":
        raise ValueError(f"Patching is by head or by position, not by {over!r}.")
    paths = [place.path for place in Place(model).walk() if _is_heads_of_attention(place)]
    if not paths:
        raise ValueError("This model has no nn.Attention layer, so patch it by position.")
    return merge_paths(model, paths)


def _is_heads_of_attention(place: Place) -> bool:
    is_in_attention = place.parent is not None and isinstance(place.parent.node, nn.Attention)
    return is_in_attention and place.key == "heads"


def _compared_tokens(
    settings: PatchingSettings, tokenizer: Any, logits: np.ndarray, other_logits: np.ndarray
) -> tuple[int, int]:
    if np.isnan(logits).any() or np.isnan(other_logits).any():
        raise ValueError("The model's logits are NaN. jt.find_nan(model, ids) finds the layer.")
    token = token_named(settings["token"], tokenizer, len(logits))
    rival = token_named(settings["rival"], tokenizer, len(logits))
    chances, other_chances = np.asarray(jax.nn.softmax(jnp.stack([logits, other_logits])))
    return with_default_tokens(token, rival, chances, other_chances)


def _tuple_depth(output: Any) -> int:
    """Returns how many times `[0]` must be taken of a model's output to reach its logits."""
    return 1 + _tuple_depth(output[0]) if isinstance(output, tuple) else 0


def _last_part(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else f"…{text[-_QUOTED_CHARACTERS:]}"


def _leave_out_nan(figure: GridFigureData) -> None:
    """Empties the cells that are not measured yet."""
    figure["scale"]["specials"] = [name for name in figure["scale"]["specials"] if name != "nan"]
    for grid in figure["grids"]:
        for row in grid["cells"]:
            row[:] = [None if cell and cell["value"] == "nan" else cell for cell in row]
