"""What a language model makes of a prompt: predictions, losses, attention and the logit lens."""

import functools
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.data.special_tokens import decode_prompt, encode_prompt
from jaxtutor.data.tokenizers import is_unused_id
from jaxtutor.explorer.activations import outputs
from jaxtutor.explorer.run import Input
from jaxtutor.explorer.values import Shown, encoded, number
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.lens import lens_stages
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import After
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import no_mesh
from jaxtutor.tree.walk import Place

GUESSES = 8
THUMBNAIL = 16
LENS_POSITIONS = 128


def tokens_of(text: str, tokenizer: Any) -> np.ndarray:
    """A prompt's ids. With no tokenizer, the prompt must spell them out."""
    if tokenizer is not None:
        ids = encode_prompt(tokenizer, text)
    elif re.fullmatch(r"[\[\s]*(\d{1,9}([\s,]+\d{1,9})*)?[\],\s]*", text):
        ids = [int(word) for word in re.findall(r"\d+", text)]
    else:
        raise ValueError(
            "There is no tokenizer, so give token ids, as in 3 1 4. "
            "For text, use jt.show(model, text, tokenizer=tokenizer)."
        )
    if not len(ids):
        raise ValueError("The prompt is empty.")
    return np.asarray(ids, np.int32)


def _mask_in(given: Input) -> Any:
    return given.kwargs.get("padding_mask", (*given.args, None)[1])


def _logits_in(output: Any) -> Any:
    while isinstance(output, tuple) and output:  # as from a Collect or a Stateful
        output = output[0]
    return output


@functools.partial(jax.jit, static_argnames="count")
def _scores(logits: jax.Array, following: jax.Array, count: int) -> Any:
    """The best tokens at each position, their chances, and the loss of the token that follows."""
    logs = jax.nn.log_softmax(logits.astype(jnp.float32))
    top, best = jax.lax.top_k(logs, count)
    return best, jnp.exp(top), -jnp.take_along_axis(logs, following[:, None], -1)[:, 0]


@jax.jit
def _thumbnails(pattern: jax.Array) -> jax.Array:
    """Each head in a few cells, which show the largest weight that they cover."""
    cover = tuple(-(-size // THUMBNAIL) for size in pattern.shape[-2:])
    padding = [(0, 0), *((0, -size % n) for size, n in zip(pattern.shape[-2:], cover, strict=True))]
    window = (1, *cover)
    largest = jax.lax.reduce_window(
        pattern.astype(jnp.float32), 0.0, jax.lax.max, window, window, padding
    )
    return jnp.round(255 * jnp.clip(jnp.nan_to_num(largest), 0, 1)).astype(jnp.uint8)


class Prompt:
    """One sequence of the input, without its padding."""

    def __init__(self, given: Input, tokenizer: Any, example: int = 0) -> None:
        self._given, self._tokenizer = given, tokenizer
        tokens = np.asarray(given.args[0])
        if tokens.dtype.kind not in "iu" or not tokens.ndim or not tokens.size:
            raise ValueError(f"The input is {shape_text(tokens)}, not token ids.")
        self._mask = _mask_in(given)
        is_mask = is_array(self._mask) or isinstance(self._mask, list)
        is_padded = is_mask and np.shape(self._mask) == tokens.shape
        real = np.asarray(self._mask, bool) if is_padded else np.ones(tokens.shape, bool)
        self.examples, self.example = tokens[..., 0].size, example
        self._which = np.unravel_index(example, tokens.shape[:-1]) if tokens.ndim > 1 else ()
        self._shape, self._real = tokens.shape, np.flatnonzero(real[self._which])
        if not self._real.size:  # all padding, which is then all that there is to show
            self._real = np.arange(tokens.shape[-1])
        self.ids = tokens[self._which][self._real]
        self.all_labels = [self._label(id) for id in tokens[self._which]]
        self.labels = [self.all_labels[position] for position in self._real]

    @property
    def text(self) -> str:
        """What the prompt box shows. It leaves out the special tokens that typing it would add."""
        try:
            return decode_prompt(self._tokenizer, self.ids.tolist())
        except Exception:  # there is no tokenizer, or it lacks one of the ids
            return " ".join(map(str, self.ids))

    def _label(self, id: Any) -> str:
        if self._tokenizer is None:
            return str(id)
        if is_unused_id(self._tokenizer, int(id)):  # its number says more than "�" does
            return f"#{id}"
        try:
            return self._tokenizer.decode([int(id)])
        except Exception:  # another library's tokenizer may refuse a spare token
            return f"#{id}"

    @no_mesh()
    def _mine(self, array: Any) -> Any:
        """This example's part of an array that leads with the batch."""
        if isinstance(array, jax.Array) and len(array.devices()) > 1:
            # Its type would stay sharded through a device_put.
            array = jnp.asarray(np.asarray(array))
        return array[self._which]

    @no_mesh()
    def _read(self, output: Any, count: int, last: int = 0) -> Any:
        logits = _logits_in(output)
        if not is_array(logits) or logits.shape[:-1] != self._shape:
            raise ValueError(f"The model returns {shape_text(logits)}, not logits for each token.")
        rows, following = self._mine(logits)[self._real[-last:]], np.roll(self.ids, -1)[-last:]
        return jax.device_get(_scores(rows, following, min(count, logits.shape[-1])))

    def _guess(self, id: Any, chance: Any) -> tuple[str, float | None]:
        return self._label(id), number(round(float(chance), 5))

    def predictions(self, model: Any) -> dict[str, Any]:
        """This is `Predictions` in extension/src/types.ts."""
        best, chances, losses = self._read(self._given.to(model), GUESSES)
        guesses = [[*map(self._guess, *row)] for row in zip(best, chances, strict=True)]
        return {"topTokens": guesses, "losses": [number(loss) for loss in losses[:-1]]}

    def lens(self, model: Any) -> dict[str, Any]:
        """This is `Lens` in extension/src/types.ts."""
        stages = []
        plain = After(model, nn.Lambda(_logits_in))
        for path, logits in lens_stages(plain, self._given.args[0], self._mask):
            best, chances, _ = self._read(logits, 1, LENS_POSITIONS)
            stages.append(
                {"path": path, "topTokens": [*map(self._guess, best[:, 0], chances[:, 0])]}
            )
        return {
            "stages": stages,
            "tokens": self.labels[-LENS_POSITIONS:],
            "promptLength": len(self.ids),
        }

    def patterns(self, model: Any) -> list[tuple[str, jax.Array]]:
        """Each attention layer's path, and its `[head, query, key]`. They stay on the device."""
        model = unstacked(model)
        layers = [
            at
            for at in Place(model).walk()
            if at.key == "pattern" and at.parent and isinstance(at.parent.node, nn.Attention)
        ]
        found = outputs(model, layers, self._given) if layers else {}
        with no_mesh():
            mine = [(path, self._mine(it)) for path, calls in found.items() for it in calls]
            return [(path, it[:, self._real][:, :, self._real]) for path, it in mine]

    @no_mesh()
    def head(self, pattern: jax.Array, head: int) -> Shown:
        labels = dict.fromkeys(["query", "key"], self.labels)
        return Shown(pattern[range(len(pattern))[head]], ("query", "key"), labels)


@no_mesh()
def grid(patterns: list[tuple[str, jax.Array]]) -> list[dict[str, Any]]:
    """This is `AttentionLayer[]` in extension/src/types.ts."""
    small = [(path, np.asarray(_thumbnails(pattern))) for path, pattern in patterns]
    return [
        {"path": path, "heads": len(it), "side": it.shape[-1], "data": encoded(it)}
        for path, it in small
    ]
