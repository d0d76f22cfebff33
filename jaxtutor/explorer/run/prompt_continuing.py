"""Continues the prompt before and after the edits, a few tokens at a time.

The browser asks for more until the texts are whole, as it does for patching.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.experiment_code import ModelVersion, TypedPrompt, continuing_code
from jaxtutor.explorer.run.language import Prompt
from jaxtutor.explorer.run.protocol import ContinuedText, ContinuingProgress, ContinuingSettings
from jaxtutor.explorer.run.token_labels import added_text, token_label, whole_character_count
from jaxtutor.generation.continuation import Continuation
from jaxtutor.generation.options import GenerationOptions
from jaxtutor.generation.sampler import Sampler
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.transformer.model import require_transformer
from jaxtutor.validation import check_count

MAX_NEW_TOKENS = 2000
MAX_SEED = 2**31 - 1


class _Writer:
    """Draws one model's new tokens. They are those of `jt.generate` with the same arguments.

    Attributes:
        model: The model.
        tokens: The ids that it has drawn so far.
        error: Why it can't go on, or None.
    """

    def __init__(
        self, model: Any, ids: list[int], settings: ContinuingSettings, slides: bool
    ) -> None:
        self.model = model
        self.tokens: list[int] = []
        self.error: str | None = None
        self._ids = ids
        self._settings = settings
        self._slides = slides
        self._upcoming: Iterator[Any] | None = None
        self._end_tokens = require_transformer(model).config.end_tokens

    @property
    def has_ended(self) -> bool:
        """Whether the last token that was drawn is one of the model's end tokens."""
        return bool(self.tokens) and self.tokens[-1] in self._end_tokens

    @property
    def is_done(self) -> bool:
        """Whether the model has written all its tokens, has ended its text, or has failed."""
        has_all_tokens = len(self.tokens) >= self._settings["tokenCount"]
        return self.error is not None or self.has_ended or has_all_tokens

    def write_token(self) -> None:
        """Draws one more token."""
        # An interrupt ends a generator for good. None is then left here, and the text starts again.
        upcoming, self._upcoming = self._upcoming, None
        try:
            if upcoming is None:
                self.tokens = []
                upcoming = self._start()
            self.tokens += next(upcoming).tolist()
        except Exception as error:  # it may be the edits that make the model run, or that break it
            self.error = error_text(error)
        if not self.is_done:  # otherwise the KV cache is freed
            self._upcoming = upcoming

    def _start(self) -> Iterator[Any]:
        settings = self._settings
        key = jax.random.key(settings["seed"])
        options = GenerationOptions.checked(
            self.model, settings["tokenCount"], _sampler_for(settings), key, self._slides, None
        )
        return Continuation(options, self._ids, None).tokens_as_they_come(tokens_per_call=1)


class PromptContinuing:
    """Holds the continuations of one prompt, as far as they have been written.

    Args:
        versions: The model before the edits, if there are any, and then the model as it is now.
        prompt: The prompt.
        settings: What the user has entered. Both models get the same seed.
        previous: The continuations that these replace. A text that is still right is taken over.

    Attributes:
        prompt: The prompt.
        model: The model as it is now.
    """

    def __init__(
        self,
        versions: Sequence[ModelVersion],
        prompt: Prompt,
        settings: ContinuingSettings,
        previous: "PromptContinuing | None",
    ) -> None:
        _check_settings(settings)
        self.prompt = prompt
        self.model = versions[-1].model
        self._versions = versions
        self._settings = settings
        self._ids = prompt.ids.tolist()
        tokens_read = len(self._ids) + settings["tokenCount"] - 1  # the last one is never read
        contexts = [require_transformer(version.model).config.context for version in versions]
        self._slides = tokens_read > min(contexts)

        is_same_job = previous and previous.prompt is prompt and previous._settings == settings
        old_writers = previous._writers if previous and is_same_job else []
        self._writers: list[_Writer] = [
            self._writer_for(version.model, old_writers) for version in versions
        ]

    def _writer_for(self, model: Any, old_writers: list[_Writer]) -> _Writer:
        for writer in old_writers:
            # The user's own code may read a variable that has changed since then.
            if writer.model is model and writer.error is None and runs_only_our_code(model):
                return writer
        return _Writer(model, self._ids, self._settings, self._slides)

    def advance(self, seconds: float) -> None:
        """Writes at least one more token, and goes on for about this long."""
        deadline = time.monotonic() + seconds
        while unfinished := [writer for writer in self._writers if not writer.is_done]:
            shortest = min(unfinished, key=lambda writer: len(writer.tokens))
            shortest.write_token()
            if time.monotonic() >= deadline:
                return

    def describe(self) -> ContinuingProgress:
        """Returns the texts, the code and the progress."""
        token_count = self._settings["tokenCount"]
        tokenizer = self.prompt.tokenizer
        prompt = TypedPrompt(self._ids, self.prompt.text, self.prompt.messages)
        shared_count = self._shared_token_count()
        *before, after = [self._text_of(writer, shared_count) for writer in self._writers]
        counts = [token_count if writer.is_done else len(writer.tokens) for writer in self._writers]
        return {
            "settings": self._settings,
            "prompt": prompt.text,
            "isChat": prompt.messages is not None,
            "after": after,
            "before": before[0] if before else None,
            "slides": any(self._has_slid(writer) for writer in self._writers),
            "done": sum(counts),
            "total": token_count * len(self._writers),
            "code": continuing_code(
                prompt, self._settings, self._slides, self._versions, tokenizer
            ),
        }

    def _has_slid(self, writer: _Writer) -> bool:
        tokens_read = len(self._ids) + len(writer.tokens) - 1
        return tokens_read > require_transformer(writer.model).config.context

    def _shared_token_count(self) -> int:
        """Returns how many tokens come before the first difference between the texts."""
        first, last = self._writers[0].tokens, self._writers[-1].tokens
        pairs = enumerate(zip(first, last, strict=False))
        count = next((index for index, (one, other) in pairs if one != other), None)
        if count is None:
            return max(len(first), len(last))
        return whole_character_count(self.prompt.tokenizer, first[:count])

    def _text_of(self, writer: _Writer, shared_count: int) -> ContinuedText:
        tokenizer = self.prompt.tokenizer
        tokens = writer.tokens[:-1] if writer.has_ended else writer.tokens
        shared = tokens[:shared_count]
        return {
            "shared": added_text(tokenizer, self._ids, shared),
            "own": added_text(tokenizer, self._ids + shared, tokens[shared_count:]),
            "endToken": token_label(tokenizer, writer.tokens[-1]) if writer.has_ended else None,
            "error": writer.error,
        }


def _sampler_for(settings: ContinuingSettings) -> Sampler:
    return Sampler.of(settings["temperature"], None, settings["topP"], None)


def _check_settings(settings: ContinuingSettings) -> None:
    """Raises a ValueError that names any setting that can't be used. They also go into code."""
    check_count("The number of tokens", settings["tokenCount"])
    if settings["tokenCount"] > MAX_NEW_TOKENS:
        raise ValueError(f"The Run tab adds at most {MAX_NEW_TOKENS:,} tokens. Use jt.generate.")
    check_count("The seed", settings["seed"], least=0)
    if settings["seed"] > MAX_SEED:
        raise ValueError(f"The seed must be at most {MAX_SEED:,}.")
    for name, value in [("The temperature", settings["temperature"]), ("Top-p", settings["topP"])]:
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"{name} must be a number, not {value!r}.")
    _sampler_for(settings)
