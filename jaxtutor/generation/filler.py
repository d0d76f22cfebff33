"""Hides the filler at the end of a text from the layers that must see the text's true length.

One compiled program can then serve texts of several lengths, even if a layer counts positions.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects import Ask, Provide
from jaxtutor.generation.position_axes import POSITION_AXES_OF_ANSWERS, PositionAxes
from jaxtutor.surgery.isolate import outside_asks
from jaxtutor.tree.layer import Model
from jaxtutor.tree.partition import Skeleton, partition
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.walk import Place

TEXT_LENGTH = "length of the text"
"""The name of the Ask whose answer is the number of tokens before the filler."""


def with_filler_hidden(model: Model, layers: Mapping[Place, PositionAxes], lengths: range) -> Model:
    """Returns the model with a `HideFiller` around some of its layers.

    Args:
        model: A Transformer, which may be edited.
        layers: The length-sensitive layers, each with its axes of positions.
        lengths: The lengths of text that the result must serve.

    Returns:
        A model whose input must be brought to the longest of `lengths` with filler. Its caller
        must answer the Ask named `TEXT_LENGTH`.
    """

    def wrap(place: Place, layer: Any) -> HideFiller:
        asks = outside_asks(place)
        asks = {name: ask for name, ask in asks.items() if name in POSITION_AXES_OF_ANSWERS}
        return HideFiller(layer, Ask(TEXT_LENGTH), asks, tuple(lengths), layers[place])

    return rewrite(model, layers, wrap)


class HideFiller(nn.Wrapper):
    """A wrapper that cuts the filler off its input, calls its body, and puts filler back.

    JAX needs fixed shapes. So the body is traced once for each of `lengths`, and `jax.lax.switch`
    chooses among those traces when the program runs.

    Attributes:
        text_length: Asks for the number of tokens before the filler.
        asks: The body's Asks for the mask, the positions or the slots. Their answers are cut too.
        lengths: The lengths that the text may have, in rising order and without gaps.
        position_axes: The axes to cut in the body's inputs, and to extend in its outputs.
    """

    _hidden = Hidden.FROM_USERS

    text_length: Ask
    asks: dict[str, Ask]
    lengths: tuple[int, ...] = nn.static()
    position_axes: PositionAxes = nn.static()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the body's output for the text alone, with filler after it."""
        inputs, arguments = partition((args, kwargs))
        answers = {name: ask() for name, ask in self.asks.items()}
        output_skeletons: list[Skeleton] = []  # a branch of a switch can return only arrays

        def call_at_length(length: int) -> list[Array]:
            inputs_and_axes = zip(inputs, self.position_axes.inputs, strict=True)
            cut_inputs = [_cut(array, axes, length) for array, axes in inputs_and_axes]
            cut_args, cut_kwargs = arguments.combine(cut_inputs)
            body = self._body_with_cut_answers(answers, length)

            outputs, skeleton = partition(body(*cut_args, **cut_kwargs))
            output_skeletons.append(skeleton)
            outputs_and_axes = zip(outputs, self.position_axes.outputs, strict=True)
            return [self._add_filler(array, axes, length) for array, axes in outputs_and_axes]

        branches = [functools.partial(call_at_length, length) for length in self.lengths]
        outputs = jax.lax.switch(self.text_length() - self.lengths[0], branches)
        return output_skeletons[0].combine(outputs)

    def _body_with_cut_answers(self, answers: dict[str, Array], length: int) -> Any:
        if not answers:
            return self.body
        cut_answers = {
            name: None if answer is None else _cut(answer, POSITION_AXES_OF_ANSWERS[name], length)
            for name, answer in answers.items()
        }
        return Provide(self.body, cut_answers)

    def _add_filler(self, output: Array, axes: tuple[int, ...], length: int) -> Array:
        """Extends some axes of an output from `length` to the longest of `lengths`."""
        missing = self.lengths[-1] - length
        widths = [(0, missing if axis in axes else 0) for axis in range(output.ndim)]
        # A row of zeros could give NaN in a later layer, so normally the last row is repeated. But
        # anything like an attention pattern gets zeros, so that the filler gets no attention.
        counts_in_inputs = {len(input_axes) for input_axes in self.position_axes.inputs}
        has_one_row_per_token = len(axes) == 1 and counts_in_inputs == {1}
        return jnp.pad(output, widths, mode="edge" if has_one_row_per_token else "constant")


def _cut(array: Array, axes: tuple[int, ...], length: int) -> Array:
    """Keeps the first `length` entries along each of the given axes."""
    for axis in axes:
        array = jax.lax.slice_in_dim(array, 0, length, axis=axis)
    return array
