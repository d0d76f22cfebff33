"""Runs a language model on a prompt, for its predictions, its attention and the logit lens."""

import functools
import math
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.data.special_tokens import decode_prompt, encode_prompt
from jaxtutor.explorer.protocol import ChatMessage, PromptData
from jaxtutor.explorer.run.activations import layer_outputs
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.explorer.run.protocol import (
    AttentionThumbnails,
    LensStageData,
    LensTable,
    TokenPredictions,
    TokenProbability,
)
from jaxtutor.explorer.run.token_labels import token_labels
from jaxtutor.explorer.values.array_view import ArrayView
from jaxtutor.explorer.values.chunks import is_on_several_devices
from jaxtutor.explorer.values.encoding import as_base64, json_float
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.lens import lens_stages
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import After
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import no_mesh
from jaxtutor.tree.walk import Place

TOP_TOKEN_COUNT = 8
THUMBNAIL_SIDE = 16
MAX_LENS_POSITIONS = 128

_LIST_OF_IDS = re.compile(r"[\[\s]*(\d{1,9}([\s,]+\d{1,9})*)?[\],\s]*")  # `3 1 4` or `[3, 1, 4]`
_NUMBERED_LAYER = re.compile(r"\D*(\d+)\D*")  # a path with one number, as `blocks.3.attention` has


def token_ids(text: str, tokenizer: Any) -> np.ndarray:
    """Returns the ids of a prompt's tokens. With no tokenizer, the text must be a list of ids."""
    if tokenizer is not None:
        ids = encode_prompt(tokenizer, text)
    elif _LIST_OF_IDS.fullmatch(text):
        ids = [int(digits) for digits in re.findall(r"\d+", text)]
    else:
        raise ValueError(
            "There is no tokenizer, so give token ids, as in 3 1 4. "
            "For text, use jt.show(model, text, tokenizer=tokenizer)."
        )
    if len(ids) == 0:
        raise ValueError("The prompt is empty.")
    return np.asarray(ids, np.int32)


class AttentionPattern(NamedTuple):
    """Holds a layer's `[head, query, key]` weights. `AttentionThumbnails` explains the rest."""

    path: str
    label: str
    heads_row: str | None
    weights: jax.Array


class _TokenScores(NamedTuple):
    """For each position, the most likely next tokens, and the loss of the token that follows."""

    top_ids: Any  # [seq, count]
    top_probabilities: Any  # [seq, count]
    losses: Any  # [seq]


class Prompt:
    """One sequence of a language model's input.

    Args:
        model_input: The whole input. Its first argument is token ids, and may be a batch.
        tokenizer: The tokenizer, or None if there is none.
        example: Which sequence of the batch to take.
        messages: The conversation that the ids were made from, if there was one.

    Attributes:
        tokenizer: The tokenizer, or None.
        messages: The conversation, or None.
        example_count: The number of sequences in the batch.
        ids: The sequence's token ids, without padding.
        labels: The text of each of those tokens.
        labels_with_padding: The text of the token at every position.
    """

    def __init__(
        self,
        model_input: ModelInput,
        tokenizer: Any,
        example: int = 0,
        messages: list[ChatMessage] | None = None,
    ) -> None:
        tokens = np.asarray(model_input.args[0])
        if tokens.dtype.kind not in "iu" or not tokens.ndim or not tokens.size:
            raise ValueError(f"The input is {shape_text(tokens)}, not token ids.")
        self._input = model_input
        self.tokenizer = tokenizer
        self.messages = messages
        self._example = example
        self._input_shape = tokens.shape
        batch_shape = tokens.shape[:-1]
        self._batch_index = np.unravel_index(example, batch_shape) if batch_shape else ()
        self._positions = self._positions_without_padding()

        sequence = tokens[self._batch_index]
        self.example_count = math.prod(batch_shape)
        self.ids = sequence[self._positions]
        self.labels_with_padding = token_labels(tokenizer, sequence)
        self.labels = [self.labels_with_padding[position] for position in self._positions]

    @property
    def text(self) -> str:
        """The text for the prompt box. It leaves out special tokens that encoding adds again."""
        try:
            return decode_prompt(self.tokenizer, self.ids.tolist())
        except Exception:  # there is no tokenizer, or it lacks one of the ids
            return " ".join(str(token_id) for token_id in self.ids)

    def describe(self) -> PromptData:
        """Returns what the prompt box shows."""
        return {
            "text": self.text,
            "messages": self.messages,
            "example": self._example,
            "exampleCount": self.example_count,
        }

    def predictions(self, model: Any) -> TokenPredictions:
        """Runs the model, and returns its most likely tokens and its loss at each position."""
        scores = self._scores(self._input.run(model), TOP_TOKEN_COUNT)
        positions = zip(scores.top_ids, scores.top_probabilities, strict=True)
        return {
            "topTokens": [self._labelled(ids, probabilities) for ids, probabilities in positions],
            "losses": [json_float(loss) for loss in scores.losses[:-1]],  # nothing follows the last
        }

    def lens(self, model: Any) -> LensTable:
        """Runs the model, and returns what it would predict if it stopped after each block."""
        logits_only = After(model, nn.Lambda(logits_in))
        stages: list[LensStageData] = []
        for path, logits in lens_stages(logits_only, self._input.args[0], self._padding_mask()):
            scores = self._scores(logits, count=1, first_position=-MAX_LENS_POSITIONS)
            top_ids = scores.top_ids[:, 0]
            top_tokens = self._labelled(top_ids, scores.top_probabilities[:, 0])
            stages.append({"path": path, "topTokens": top_tokens, "topIds": top_ids.tolist()})
        tokens = self.labels[-MAX_LENS_POSITIONS:]
        return {"stages": stages, "tokens": tokens, "promptLength": len(self.ids)}

    def attention_patterns(self, model: Any) -> list[AttentionPattern]:
        """Runs the model, and returns this sequence's pattern in each attention layer."""
        own_paths = {place.path for place in Place(model).walk() if _is_attention_pattern(place)}
        model = unstacked(model)
        layers = [place for place in Place(model).walk() if _is_attention_pattern(place)]
        outputs = layer_outputs(model, layers, self._input) if layers else {}
        labels = _layer_labels(layers)
        patterns = []
        with no_mesh():
            for path, calls in outputs.items():
                heads_row = path.removesuffix("pattern") + "heads" if path in own_paths else None
                for call_number, batch in enumerate(calls, start=1):
                    label = labels[path] + (f", call {call_number}" if len(calls) > 1 else "")
                    weights = self._own_example(batch)  # [head, query, key]
                    without_padding = weights[:, self._positions][:, :, self._positions]
                    patterns.append(AttentionPattern(path, label, heads_row, without_padding))
        return patterns

    @no_mesh()
    def view_of_head(self, pattern: AttentionPattern, head: int) -> ArrayView:
        """Returns one head's pattern, with the tokens as the labels of both axes."""
        all_heads = range(len(pattern.weights))  # unlike a JAX array, a range checks its index
        labels = {"query": self.labels, "key": self.labels}
        return ArrayView(pattern.weights[all_heads[head]], ("query", "key"), labels)

    def _padding_mask(self) -> Any:
        """Returns the argument that a transformer would take for its padding mask, or None."""
        args = self._input.args
        return self._input.kwargs.get("padding_mask", args[1] if len(args) > 1 else None)

    def real_tokens(self) -> np.ndarray:
        """Returns, for the whole batch, which tokens are not padding."""
        mask = self._padding_mask()
        if (is_array(mask) or isinstance(mask, list)) and np.shape(mask) == self._input_shape:
            return np.asarray(mask, bool)
        return np.ones(self._input_shape, bool)

    def _positions_without_padding(self) -> np.ndarray:
        positions = np.flatnonzero(self.real_tokens()[self._batch_index])
        # If the whole sequence is padding, the padding is shown.
        return positions if positions.size else np.arange(self._input_shape[-1])

    def _labelled(self, ids: np.ndarray, probabilities: np.ndarray) -> list[TokenProbability]:
        labels = token_labels(self.tokenizer, ids)
        rounded = [json_float(round(float(probability), 5)) for probability in probabilities]
        return list(zip(labels, rounded, strict=True))

    @no_mesh()
    def _own_example(self, batch: Any) -> Any:
        """Returns this sequence's part of an array whose first axes are those of the batch."""
        if is_on_several_devices(batch):
            batch = jnp.asarray(np.asarray(batch))  # after `device_put`, its type would be sharded
        return batch[self._batch_index]

    @no_mesh()
    def _scores(self, output: Any, count: int, first_position: int = 0) -> _TokenScores:
        """Scores the positions from `first_position` on, with `count` top tokens for each."""
        logits = logits_in(output)
        if not is_array(logits) or logits.shape[:-1] != self._input_shape:
            raise ValueError(f"The model returns {shape_text(logits)}, not logits for each token.")
        logits = self._own_example(logits)[self._positions[first_position:]]  # [seq, vocab]
        next_ids = np.roll(self.ids, -1)[first_position:]
        return jax.device_get(_score_tokens(logits, next_ids, min(count, logits.shape[-1])))


def _is_attention_pattern(place: Place) -> bool:
    is_in_attention = place.parent is not None and isinstance(place.parent.node, nn.Attention)
    return is_in_attention and place.key == "pattern"


def _layer_labels(patterns: list[Place]) -> dict[str, str]:
    """Returns a label for each pattern's path. It is the number of its block, if all have one."""
    labels = {place.path: place.bare_path.removesuffix(".pattern") for place in patterns}
    numbers = {}
    for path, label in labels.items():
        if numbered := _NUMBERED_LAYER.fullmatch(label):
            numbers[path] = numbered[1]
    return numbers if len(set(numbers.values())) == len(labels) else labels


def logits_in(output: Any) -> Any:
    """Returns the first item of an output that is a tuple, as that of a Collect or Stateful is."""
    while isinstance(output, tuple) and output:
        output = output[0]
    return output


@functools.partial(jax.jit, static_argnames="count")
def _score_tokens(logits: jax.Array, next_ids: jax.Array, count: int) -> _TokenScores:
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.float32))  # [seq, vocab]
    top_log_probabilities, top_ids = jax.lax.top_k(log_probabilities, count)
    losses = -jnp.take_along_axis(log_probabilities, next_ids[:, None], -1)[:, 0]
    return _TokenScores(top_ids, jnp.exp(top_log_probabilities), losses)


@no_mesh()
def thumbnails(pattern: AttentionPattern) -> AttentionThumbnails:
    """Returns a small picture of each head of one attention layer."""
    pictures = np.asarray(_shrink(pattern.weights))
    head_count, _, side = pictures.shape
    return {
        "path": pattern.path,
        "label": pattern.label,
        "headsRow": pattern.heads_row,
        "heads": head_count,
        "side": side,
        "data": as_base64(pictures),
    }


@jax.jit
def _shrink(weights: jax.Array) -> jax.Array:
    """Max-pools each head to at most THUMBNAIL_SIDE squared pixels, with values from 0 to 255."""
    window = [1]  # each head is pooled separately
    padding = [(0, 0)]
    for length in weights.shape[-2:]:
        pixel_length = math.ceil(length / THUMBNAIL_SIDE)
        window.append(pixel_length)
        padding.append((0, -length % pixel_length))
    weights = weights.astype(jnp.float32)
    largest = jax.lax.reduce_window(weights, 0.0, jax.lax.max, window, window, padding)
    largest = jnp.clip(jnp.nan_to_num(largest), 0, 1)
    return jnp.round(255 * largest).astype(jnp.uint8)
