"""Finds out how to call any model from tokens to logits, by trying it.

Some models take only `[seq]`, some take only `[batch, seq]`, and some take both. A model gets the
user's prompts in the shape that they have, unless it turns out not to be written for that shape.
"""

import dataclasses
import enum
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.generation.token_arrays import TokenArray
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import type_name

# Rounding may change logits by this share of their range when a batch has another size.
_ROUNDING_SHARE = 0.02


class TokenAxes(enum.Enum):
    """The axes of the tokens that a model is called with."""

    AS_GIVEN = enum.auto()
    SEQ = enum.auto()
    BATCH_AND_SEQ = enum.auto()


@dataclasses.dataclass(frozen=True)
class CallForm:
    """A way of calling a model that is known to work.

    Attributes:
        axes: The axes that the model's tokens have.
        can_be_traced: False if the model needs real arrays, as NumPy code does.
        vocab: The number of logits that the model gives for each position.
    """

    axes: TokenAxes
    can_be_traced: bool
    vocab: int

    @classmethod
    def tried(cls, model: Any, text: TokenArray, axes: TokenAxes) -> Self:
        """Returns the form with these axes, or raises the error that the model gives for them."""
        key = jax.random.key(0)
        try:
            logits = jax.eval_shape(lambda ids: _last_logits(model, ids, key, axes, True), text)
            return cls(axes, can_be_traced=True, vocab=logits.shape[-1])
        except Exception:
            pass  # if the model fails on real arrays too, that error is the clearer one
        logits = _last_logits(model, text, key, axes, False)
        return cls(axes, can_be_traced=False, vocab=logits.shape[-1])

    def last_logits(self, model: Any, text: TokenArray, key: Array) -> Float[Array, "*batch vocab"]:
        """Calls the model on whole texts, and returns the logits of the token after each."""
        # A new trace for each call sees what a plain call would see, even if the model changes.
        run = Retraced(_last_logits) if self.can_be_traced else _last_logits
        return run(model, text, key, self.axes, self.can_be_traced)


def find_call_form(model: Any, prompt: TokenArray) -> CallForm:
    """Returns the way to call a model on a prompt, or on a batch of prompts.

    If there is no way, this raises the error that the model gives for the prompt as it is.
    """
    if prompt.ndim > 1:
        one_by_one = _form_if_it_works(model, prompt, TokenAxes.SEQ)
        if one_by_one and not _is_written_for_batches(model, prompt, one_by_one.vocab):
            return one_by_one
    try:
        return CallForm.tried(model, prompt, TokenAxes.AS_GIVEN)
    except Exception:
        for axes in (TokenAxes.BATCH_AND_SEQ, TokenAxes.SEQ):
            if form := _form_if_it_works(model, prompt, axes):
                return form
        raise


def _form_if_it_works(model: Any, text: TokenArray, axes: TokenAxes) -> CallForm | None:
    try:
        return CallForm.tried(model, text, axes)
    except Exception:
        return None


def _is_written_for_batches(model: Any, prompts: TokenArray, vocab: int) -> bool:
    """Returns whether a text gets the same logits in a batch of one and between two other texts.

    A model for `[seq]` may run on a batch with no error, and take its rows for the positions.
    """
    text = np.arange(prompts.shape[-1], dtype=np.int32) % vocab
    other = (text + 1) % vocab
    logits = []
    for batch in (np.stack([text]), np.stack([other, text, other])):
        form = _form_if_it_works(model, batch, TokenAxes.AS_GIVEN)
        if form is None:
            return False
        # The prompts may be traced, but these texts are not, so their logits can often be known.
        with jax.ensure_compile_time_eval():
            logits.append(form.last_logits(model, batch, jax.random.key(0)))
    if any(is_tracer(array) for array in logits):
        return True  # the weights are traced, so nothing speaks against the shape that was given

    alone = np.asarray(logits[0], np.float32)[0]
    between = np.asarray(logits[1], np.float32)[1]
    finite = alone[np.isfinite(alone)]
    tolerance = _ROUNDING_SHARE * np.ptp(finite) if finite.size else 0
    return np.allclose(alone, between, rtol=0, atol=tolerance, equal_nan=True)


def _last_logits(
    model: Any, text: Int[Any, "*batch seq"], key: Array, axes: TokenAxes, can_be_traced: bool
) -> Float[Array, "*batch vocab"]:
    runnable = with_effects_handled(model, key)

    def call(ids: Array) -> Array:
        return _checked_logits(runnable(ids), ids)[..., -1, :]

    text = jnp.asarray(text)
    if axes is TokenAxes.AS_GIVEN:
        return call(text)
    *batch_shape, length = text.shape
    rows = text.reshape(math.prod(batch_shape), length)  # [batch, seq]
    if axes is TokenAxes.BATCH_AND_SEQ:
        logits = call(rows)
    elif can_be_traced:
        logits = jax.vmap(call)(rows)
    else:
        logits = jnp.stack([call(row) for row in rows])
    return logits.reshape(*batch_shape, -1)


def _checked_logits(output: Any, ids: Array) -> Float[Array, "*batch seq vocab"]:
    """Returns a model's output as a JAX array, or raises an error if it is not the logits."""
    if not is_array(output):
        raise TypeError(
            f"The model must return only logits, but returns a {type_name(output)}. Pass a "
            "function that picks them out, such as lambda ids: model(ids)[0]."
        )
    if output.shape[:-1] != ids.shape or not jnp.issubdtype(output.dtype, jnp.floating):
        raise ValueError(
            "The model must return floating-point logits for each position, [..., seq, vocab]. "
            f"For the tokens {shape_text(ids)}, it returns {shape_text(output)}."
        )
    return jnp.asarray(output)
