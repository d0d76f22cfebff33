"""Runs a model on the windows of a corpus, a batch at a time. The three corpus tools share this."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.corpus.windows import Corpus, TokenWindow
from jaxtutor.data.text import TextData
from jaxtutor.data.tokenizers import same_vocabulary
from jaxtutor.effects import Ask
from jaxtutor.generation.length_sensitive import may_be_sensitive, sensitive_layers
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import stack_axis_names, stacks_above, unstacked
from jaxtutor.surgery.activation_edit import ActivationEdit
from jaxtutor.surgery.axes import axes_at
from jaxtutor.surgery.capture import capture_sites
from jaxtutor.surgery.heads.plain_steps import child_of
from jaxtutor.surgery.sites import sites_at
from jaxtutor.surgery.sweeping.progress import progress_bar
from jaxtutor.tracing.compiling import Retraced, runs_only_our_code
from jaxtutor.transformer.known_tokenizers import known_tokenizer
from jaxtutor.transformer.model import find_transformer, require_transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.rewrite import with_own_variables
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place
from jaxtutor.validation import check_count

_DEFAULT_CONTEXT = 128
_DEFAULT_TOKENS_IN_A_BATCH = 2048


class WindowBatch(NamedTuple):
    """Holds the activations of some windows, with their padding.

    Attributes:
        windows: The windows, one for each row of the arrays.
        tokens: Their ids, `[window, seq]`.
        is_counted: False at padding, and at the tokens that the user wants skipped.
        activations: `[window, seq, ...]` for each path.
    """

    windows: list[TokenWindow]
    tokens: np.ndarray
    is_counted: np.ndarray
    activations: dict[str, np.ndarray]


class CorpusRun:
    """One pass of a model over a corpus. Its arguments are those of `jt.corpus_activations`.

    Attributes:
        sites: The places whose activations are read.
        tokenizer: The tokenizer that was given, or else that of the corpus or of the model.
    """

    def __init__(
        self,
        model: Any,
        where: Where,
        corpus: Any,
        *,
        inputs: bool,
        tokenizer: Any,
        context: int | None,
        batch_size: int | None,
        skip_first: int,
    ) -> None:
        if isinstance(model, tuple) and not callable(model):
            require_transformer(model)  # its error says that load_pretrained returns a pair
        transformer = find_transformer(model)
        self.tokenizer = _chosen_tokenizer(tokenizer, model, corpus)
        vocab = None if transformer is None else len(transformer.embedding)
        self._corpus = Corpus(corpus, self.tokenizer, vocab)

        longest = None if transformer is None else transformer.config.context
        self._context = _checked_context(context, self._corpus.row_length, longest)
        if batch_size is None:
            batch_size = max(_DEFAULT_TOKENS_IN_A_BATCH // self._context, 1)
        check_count("batch_size", batch_size)
        check_count("skip_first", skip_first, least=0)
        self._batch_size = batch_size
        self._skip_first = skip_first

        if not select(model, where, allow_empty=True):
            model = unstacked(model)  # the path may give the number of a layer in a Stack
        model = with_own_variables(without_unseeded_dropout(model))
        self.sites = sites_at(model, where, inputs=inputs)
        for site in self.sites:
            _check_has_no_keys(site)
        self._can_pad = transformer is not None and _ignores_padding(model, self._context)
        self._is_ours = transformer is not None and runs_only_our_code(model)
        self._captured = capture_sites(model, self.sites)
        # The compiled code returns no output of the model. So the compiler drops every step that
        # comes after the last site.
        self._compiled = Retraced(self._activations_of)

    def feature_axes(self, site: Place) -> tuple[str, ...]:
        """Returns the names of the axes of one token's activation at a site."""
        return stack_axis_names(site) + axes_at(site)[1:]

    def batches(self) -> Iterator[WindowBatch]:
        """Yields the batches in the order of the corpus, and shows a progress bar if it is slow."""
        text_count = self._corpus.text_count
        total = text_count or self._corpus.token_count
        unit = " texts" if text_count else " tokens"
        has_counted_a_token = False
        with progress_bar(total, "Reading the corpus", unit) as bar:
            for windows, row_count in self._groups_of_windows():
                batch = self._run(windows, row_count)
                if batch.is_counted.any():
                    has_counted_a_token = True
                    yield batch
                token_count = sum(len(window.ids) for window in windows)
                bar.update(windows[-1].text + 1 - bar.n if text_count else token_count)
        if not has_counted_a_token:
            after = f" after the first {self._skip_first} of a window" if self._skip_first else ""
            raise ValueError(f"The corpus holds no tokens{after}. A generator can be read once.")

    def _groups_of_windows(self) -> Iterator[tuple[list[TokenWindow], int]]:
        """Yields the windows that run together, and the number of rows to run them in."""
        windows = self._corpus.windows(self._context)
        while group := list(itertools.islice(windows, self._batch_size)):
            if self._can_pad or all(len(window.ids) == self._context for window in group):
                yield group, self._batch_size
            else:  # each runs at its own length, which is compiled when it first comes
                yield from (([window], 1) for window in group)

    def _run(self, windows: list[TokenWindow], row_count: int) -> WindowBatch:
        length = self._context if self._can_pad else len(windows[0].ids)
        tokens = np.zeros((row_count, length), np.int32)
        is_real = np.zeros((row_count, length), bool)
        for row, window in enumerate(windows):
            tokens[row, : len(window.ids)] = window.ids
            is_real[row, : len(window.ids)] = True
        used = len(windows)
        tokens[used:] = tokens[0]  # spare rows repeat the first, so that every row has a token
        is_real[used:] = is_real[0]

        computed = self._compiled(tokens, is_real)
        activations = ByPath((path, np.asarray(array)[:used]) for path, array in computed.items())
        is_counted = is_real[:used] & (np.arange(length) >= self._skip_first)
        return WindowBatch(windows, tokens[:used], is_counted, activations)

    def _activations_of(self, tokens: Array, is_real: Array) -> ByPath:
        if self._is_ours:
            return self._call(tokens, is_real)
        # The user's own code then sees one window with no batch axis, as in a plain loop.
        return jax.vmap(self._call)(tokens, is_real)

    def _call(self, tokens: Array, is_real: Array) -> ByPath:
        """Calls the model, and returns each site's activation with the axes of the tokens first."""
        args = (tokens, is_real) if self._can_pad else (tokens,)
        _, captured = self._captured(*args)
        for site in self.sites:
            _check_has_row_per_token(site, captured.get(site.path), tokens.shape)

        stack_counts = {str(site.path): len(stacks_above(site)) for site in self.sites}
        token_axes = np.arange(tokens.ndim)
        activations = ByPath()
        for path, array in captured.items():
            old_axes = token_axes + stack_counts[str(path)]
            activations[path] = jnp.moveaxis(array, old_axes.tolist(), token_axes.tolist())
        return activations


def _chosen_tokenizer(given: Any, model: Any, corpus: Any) -> Any:
    if given is not None and not (hasattr(given, "encode") and hasattr(given, "decode")):
        raise TypeError(f"A tokenizer has encode and decode, which {shape_text(given)} lacks.")
    tokenizer = known_tokenizer(model) if given is None else given
    if not isinstance(corpus, TextData):
        return tokenizer
    if tokenizer is not None and not same_vocabulary(tokenizer, corpus.tokenizer):
        raise ValueError(
            "The corpus was encoded with another tokenizer than the model's. Make it with the "
            "model's, as in jt.TextData.from_file(path, tokenizer)."
        )
    return corpus.tokenizer


def _checked_context(given: int | None, row_length: int | None, longest: int | None) -> int:
    """Returns the length of a window. `longest` is the most that the model takes, if known."""
    if given is None:
        context = row_length or _DEFAULT_CONTEXT
        return context if longest is None else min(context, longest)
    check_count("context", given)
    if longest is not None and given > longest:
        raise ValueError(f"context is {given}, but the model takes at most {longest} tokens.")
    return given


def _ignores_padding(model: Any, context: int) -> bool:
    """Returns whether padding after a text is sure to leave a transformer's activations alone."""
    for place in Place(model).walk():
        if issubclass(type(place.node), ActivationEdit) and _has_positions(place.node):
            return False
        if issubclass(type(place.node), nn.Attention) and _may_see_padding(place):
            return False
    if not may_be_sensitive(model):
        return True
    example = np.zeros(max(context - 1, 1), np.int32)
    return not sensitive_layers(unstacked(model), example, padding_mask=None)


def _may_see_padding(attention: Place) -> bool:
    """Returns whether a layer has any mask but the causal one that its Transformer provides."""
    mask = child_of(attention, "mask").chain()[-1].node
    return not isinstance(mask, Ask) or mask.name != "mask"


def _has_positions(edit: ActivationEdit) -> bool:
    choices = (edit.at_positions, edit.by_prompt, edit.marked)
    return edit.has_row_per_position or any(choice is not None for choice in choices)


def _check_has_no_keys(site: Place) -> None:
    if "key" in axes_at(site):
        raise ValueError(
            f"{site.path} has a value for each pair of tokens, and not one for each token. Read it "
            "with jt.capture."
        )


def _check_has_row_per_token(site: Place, activation: Any, token_shape: tuple[int, ...]) -> None:
    expected = stacks_above(site) + token_shape
    if not is_array(activation) or activation.shape[: len(expected)] != expected:
        given = "nothing" if activation is None else shape_text(activation)
        raise ValueError(
            f"{site.path} gives {given} for tokens of shape {token_shape}. Over a corpus, a layer "
            "must give one array with a row for each token."
        )
