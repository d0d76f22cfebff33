"""Trains a language model to predict the next token."""

import dataclasses
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from jaxtutor.effects import Seed
from jaxtutor.effects.random import seeded
from jaxtutor.models.capture import inference
from jaxtutor.models.config import check_count
from jaxtutor.models.tokenizers import CharTokenizer
from jaxtutor.models.transformer import only_logits, transformer_in
from jaxtutor.nn.basic import widened
from jaxtutor.training.text import TextData
from jaxtutor.tree.params import trainable_parameters
from jaxtutor.tree.walk import Place, is_array, rewrite

Params = dict[str, Array]
"""Arrays by path. The optimiser sees the trainable ones in this form."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The trained model, the loss at each step, and the loss on the held-out text, in nats."""

    model: Any
    losses: list[float]
    validation_loss: float

    def __repr__(self) -> str:
        return f"Run({len(self.losses)} steps, validation loss {self.validation_loss:.3f})"


def train(
    model: Any,
    data: TextData,
    steps: int = 2000,
    batch: int = 12,
    optimizer: optax.GradientTransformation | None = None,
    *,
    seed: int = 0,
) -> Run:
    """Trains a copy of the model on random windows of the text, each as long as its context.

    The default optimiser is AdamW with clipping, warm-up and cosine decay, tuned for small new
    models. To fine-tune, pass a gentler one such as `optax.adamw(3e-5)`. Interrupting returns what
    was trained so far.

        run = jt.train(model, jt.TextData.builtin(), steps=500)
    """
    check_count("steps", steps)
    check_count("batch", batch)
    check_count("seed", seed, least=0)
    if not (optimizer is None or hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be one such as optax.adamw(1e-3), not {optimizer!r}.")
    context = _checked_context(model, data)
    if len(data.train) <= context:
        raise ValueError(
            f"The text has {len(data.train)} training tokens, but a context of {context} takes at "
            f"least {context + 1}. Use a longer text or a shorter context."
        )
    optimizer = _default_optimizer(steps) if optimizer is None else optimizer
    params, fixed, with_arrays = _split(model)

    @jax.jit
    def step(
        params: Params, fixed: Params, state: Any, windows: Array, key: Array
    ) -> tuple[Any, Any, Array]:
        loss, grads = jax.value_and_grad(
            lambda params: _token_losses(seeded(with_arrays(params | fixed), key), windows).mean()
        )(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    state, losses = optimizer.init(params), []
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    # A notebook paints stderr red, and a script's stdout may be its result.
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    with tqdm(range(steps), "Training", unit="step", file=stream, mininterval=0.5) as bar:
        try:
            for index in bar:
                starts = rng.integers(len(data.train) - context, size=(batch, 1))
                windows = data.train[starts + np.arange(context + 1)]
                params, state, loss = step(
                    params, fixed, state, windows, jax.random.fold_in(key, index)
                )
                losses.append(float(loss))
                if not math.isfinite(losses[-1]):
                    raise FloatingPointError(
                        f"The loss is {losses[-1]} at step {index + 1}. Lower the learning rate, "
                        "or look for the layer with jt.find_nan(model, tokens)."
                    )
                bar.set_postfix_str(f"loss {np.mean(losses[-20:]):.3f}", refresh=False)
        except KeyboardInterrupt:
            warnings.warn(f"Interrupted after {len(losses)} of {steps} steps.", stacklevel=2)
    trained = with_arrays(params | fixed)
    return Run(trained, losses, _held_out_loss(trained, data, batch, context))


def evaluate(model: Any, data: TextData, batch: int = 12) -> float:
    """The model's mean loss on all of the held-out text, in nats a token. Dropout is off.

    >>> data = jt.TextData.from_text("".join(map(chr, range(65))) * 10)
    >>> round(jt.evaluate(model, data))  # an untrained model guesses among 65 tokens: ln 65 = 4.2
    4
    """
    check_count("batch", batch)
    context = _checked_context(model, data)
    return _held_out_loss(model, data, batch, context)


def _held_out_loss(model: Any, data: TextData, batch: int, context: int) -> float:
    model, targets = Seed(inference(model), jax.random.key(0)), len(data.validation) - 1
    batch = min(batch, math.ceil(targets / context))
    total = 0.0
    for first in range(0, targets, batch * context):
        # Windows share their end tokens, so each target is scored once. The last ones are padded.
        index = first + context * np.arange(batch)[:, None] + np.arange(context + 1)
        losses = _token_losses(model, data.validation[np.minimum(index, targets)])
        total += float(np.asarray(losses, np.float64)[index[:, 1:] <= targets].sum())
    return total / targets


def _split(model: Any) -> tuple[Params, Params, Callable[[Params], Any]]:
    """A model's trainable arrays, its other arrays, and a function that puts new ones in place."""
    # bfloat16 would round small updates away, so they are summed in float32.
    params = {place.path: widened(place.node) for place in trainable_parameters(model)}
    if not params:
        raise ValueError(
            "Every parameter is frozen. Use jt.unfreeze, or add adapters with jt.lora."
        )
    places = [place for place in Place(model).walk() if is_array(place.node)]
    fixed = {place.path: place.node for place in places if place.path not in params}

    def put(arrays: Params) -> Any:
        return rewrite(
            model,
            places,
            lambda at, old: (
                arrays[at.path].astype(old.dtype) if at.path in params else arrays[at.path]
            ),
        )

    return params, fixed, put


@jax.jit
def _token_losses(model: Any, windows: Int[Array, "batch seq"]) -> Float[Array, "batch seq-1"]:
    logits = only_logits(model(windows[:, :-1])).astype(jnp.float32)
    return optax.softmax_cross_entropy_with_integer_labels(logits, windows[:, 1:])


def _default_optimizer(steps: int) -> optax.GradientTransformation:
    peak, warmup = 3e-3, min(100, steps // 10)
    schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, warmup, steps, peak / 10)

    def decayed(params: Any) -> dict[str, bool]:
        return {path: not path.endswith(("bias", "scale")) for path in params}

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule, b2=0.99, weight_decay=0.1, mask=decayed),
    )


def _checked_context(model: Any, data: TextData) -> int:
    """The model's context, if its vocabulary fits the data."""
    if not isinstance(data, TextData):
        raise TypeError(
            f"Expected a jt.TextData, not a {type(data).__name__}. "
            "Make one with jt.TextData.from_file(path) or .from_text(text)."
        )
    transformer = transformer_in(model)
    vocab, context = transformer.embedding.shape[0], transformer.config.context
    # A vocabulary may be padded to a round size. A far larger one is some other tokenizer's.
    if not 0 <= vocab - data.vocab_size <= 1024:
        raise ValueError(
            f"The data has a vocabulary of {data.vocab_size}, and the model has {vocab}. Build the "
            "model with vocab=data.vocab_size, or pass the model's own tokenizer= to TextData."
        )
    if vocab != data.vocab_size and isinstance(data.tokenizer, CharTokenizer):
        warnings.warn(
            f"The data has {data.vocab_size} characters, and the model has {vocab}. If the model "
            "learned from another text, its ids mean other characters: pass that tokenizer=.",
            stacklevel=3,
        )
    return context
