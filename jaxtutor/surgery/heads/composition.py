"""Implements `jt.composition_scores`: how much a later head reads of what an earlier one writes.

The score of two matrices is `|A @ B| / (|A| * |B|)`, in Frobenius norms. `A` is the sender's OV
matrix, and `B` is one of the receiver's. See Elhage and others, 2021.
"""

import numbers
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.heads.factored_matrix import FactoredMatrix, with_few_rows
from jaxtutor.surgery.heads.folding import FoldedAttention
from jaxtutor.surgery.heads.matrices import attention_layers_in, check_distance
from jaxtutor.surgery.heads.plain_steps import changes_nothing, child_of, is_exactly
from jaxtutor.surgery.residual_stream import blocks_of
from jaxtutor.surgery.results.origin import HEAD, Tool, with_origin
from jaxtutor.surgery.steering import Steer
from jaxtutor.transformer.block import Block, ParallelBlock
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.walk import Place

CompositionKind = Literal["q", "k", "v"]
Directions = Float[Array, "head dim width"]

_AXES_OF_ALL_PAIRS = (HEAD, "receiver layer", "receiver head")


def composition_scores(
    model: Any,
    kind: CompositionKind,
    *,
    sender: tuple[int, int] | None = None,
    receiver: tuple[int, int] | None = None,
    distance: int | None = None,
) -> dict[str, Array]:
    """Measures, from the weights alone, how much later heads read of what earlier heads write.

    A score is from 0 to 1. Two random heads score about `1 / sqrt(width)`. It uses the matrices of
    `jt.ov_matrices` and `jt.qk_matrices`, without biases. A LayerNorm can't read the mean of a
    vector. So if the receiver has one, the mean of what a head writes is left out.

    Args:
        model: A `jt.Transformer`.
        kind: "q", "k" or "v", for the receiver's queries, keys or values.
        sender: A `(layer, head)` pair. Each head of a later layer is scored as its receiver.
        receiver: A `(layer, head)` pair. Each head of an earlier layer is scored as its sender.
        distance: For "q" and "k" in a model with RoPE, how far the key is before the query.

    Returns:
        `{path: scores}`, under the path of each layer's `heads`. With a sender or a receiver, the
        scores are `[head]`, and `jt.show` draws them as a grid. With neither, the path is the
        sender's and the scores are `[head, receiver's layer, receiver's head]`. They are 0 where
        the receiver is not in a later layer.

    >>> jt.composition_scores(model, "k", sender=(0, 2))["blocks.1.attention.heads"].shape
    (4,)
    """
    kind_letter = kind.lower() if isinstance(kind, str) else kind
    if kind_letter not in ("q", "k", "v"):
        raise ValueError(f'kind must be "q", "k" or "v", not {kind!r}.')
    if sender is not None and receiver is not None:
        raise ValueError("Give a sender or a receiver, not both. Then index the result.")
    check_distance(distance)
    require_transformer(model)
    composer = _Composer(blocks_of(unstacked(model)), kind_letter, distance)

    subject = f"{kind_letter.upper()}-composition"
    axes: tuple[str, ...] = (HEAD,)
    if sender is not None:
        layer, head = composer.checked_head("sender", sender)
        scores = composer.from_sender(layer, head)
        subject += f" from head {layer}.{head}"
    elif receiver is not None:
        layer, head = composer.checked_head("receiver", receiver)
        scores = composer.to_receiver(layer, head)
        subject += f" into head {layer}.{head}"
    else:
        scores = composer.all_pairs()
        axes = _AXES_OF_ALL_PAIRS
    return with_origin(
        scores, Tool.COMPOSITION, dict.fromkeys(scores, axes), model, subject=subject
    )


class _Reader(NamedTuple):
    """What the heads of one layer read, and whether they ignore the mean of a vector."""

    directions: Directions
    centres: bool


class _Composer:
    """Computes one kind of score between the layers of one model."""

    def __init__(self, blocks: list[Place], kind: str, distance: int | None) -> None:
        self._blocks = blocks
        self._kind = kind
        self._distance = distance
        self._layers: dict[int, Place] = {}  # a block whose attention was removed has no entry
        for number, block in enumerate(blocks):
            match attention_layers_in(block):
                case [attention]:
                    self._layers[number] = attention
                case [_, second, *_]:
                    raise _not_a_plain_stream(second)

    def checked_head(self, role: str, pair: Any) -> tuple[int, int]:
        """Returns a `(layer, head)` pair with no negative numbers, if the model has that head."""
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not is_pair or not all(_is_index(number) for number in pair):
            raise TypeError(f"{role} is a (layer, head) pair, such as (4, 11), not {pair!r}.")
        layer, head = map(int, pair)
        if layer < 0:
            layer += len(self._blocks)
        if layer not in self._layers:
            raise IndexError(
                f"{role} is in layer {pair[0]}, but the layers with heads are {[*self._layers]}."
            )
        head_count = self._head_count(layer)
        if not -head_count <= head < head_count:
            raise IndexError(f"{role} is head {head}, but layer {layer} has {head_count} heads.")
        return layer, head % head_count

    def from_sender(self, layer: int, head: int) -> ByPath:
        """Returns the scores of one head with each head of each later layer."""
        later = [number for number in self._layers if number > layer]
        if not later:
            raise ValueError(f"No head comes after layer {layer}, so none can read from it.")
        self._check_stream(layer, later[-1])
        written = self._written_by(layer)[head : head + 1]
        return ByPath(
            (self._path(number), _scores(written, *self._reader(number))[0]) for number in later
        )

    def to_receiver(self, layer: int, head: int) -> ByPath:
        """Returns the scores of each head of each earlier layer with one head."""
        earlier = [number for number in self._layers if number < layer]
        if not earlier:
            raise ValueError(f"No head comes before layer {layer}, so it can read from none.")
        self._check_stream(earlier[0], layer)
        directions, centres = self._reader(layer)
        read = directions[head : head + 1]
        return ByPath(
            (self._path(number), _scores(self._written_by(number), read, centres)[:, 0])
            for number in earlier
        )

    def all_pairs(self) -> ByPath:
        """Returns `[head, receiver's layer, receiver's head]` for each sending layer."""
        if len(self._layers) < 2:
            raise ValueError("Composition takes two layers with heads, but the model has fewer.")
        first, *later = self._layers
        self._check_stream(first, later[-1])
        readers = {number: self._reader(number) for number in later}
        most_heads = max(map(self._head_count, self._layers))

        result = ByPath()
        for sender in self._layers:
            written = self._written_by(sender)
            scores = jnp.zeros((len(written), len(self._blocks), most_heads), written.dtype)
            for number, reader in readers.items():
                if number > sender:
                    head_count = len(reader.directions)
                    scores = scores.at[:, number, :head_count].set(_scores(written, *reader))
            result[self._path(sender)] = scores
        return result

    def _path(self, layer: int) -> str:
        return child_of(self._layers[layer], "heads").bare_path

    def _head_count(self, layer: int) -> int:
        return FoldedAttention(self._layers[layer]).head_count

    def _written_by(self, layer: int) -> Directions:
        return with_few_rows(FoldedAttention(self._layers[layer]).ov(biases=False))

    def _reader(self, layer: int) -> _Reader:
        attention = FoldedAttention(self._layers[layer])
        if self._kind == "v":
            matrix = attention.ov(biases=False)
            if attention.centres_its_input:
                centred = matrix.right - matrix.right.mean(axis=-1, keepdims=True)
                matrix = FactoredMatrix(matrix.left, centred)
        else:
            qk = attention.qk(self._distance, biases=False)
            matrix = qk if self._kind == "q" else qk.T
        return _Reader(with_few_rows(matrix.T), attention.centres_its_input)

    def _check_stream(self, sender: int, receiver: int) -> None:
        """Raises a ValueError unless what one block writes reaches a later one unchanged."""
        for block in self._blocks[sender : receiver + 1]:
            innermost = _inside_plain_wrappers(block)
            if is_exactly(innermost.node, (nn.Identity,)):
                continue
            if not is_exactly(innermost.node, (Block, ParallelBlock)):
                raise _not_a_plain_stream(innermost)
            for part in map(_inside_plain_wrappers, innermost.children()):
                if not is_exactly(part.node, (nn.Residual, nn.Identity)):
                    raise _not_a_plain_stream(part)


@jax.jit
def _scores(
    written: Directions, read: Directions, centres: bool
) -> Float[Array, "sender receiver"]:
    """Returns the score of each pair of heads. A head that is all zeros scores 0."""
    written = written - centres * written.mean(axis=-1, keepdims=True)
    products = jnp.einsum("sdw,rew->srde", written, read)
    product_norms = jnp.linalg.norm(products, axis=(-2, -1))  # [sender, receiver]
    written_norms = jnp.linalg.norm(written, axis=(-2, -1))
    read_norms = jnp.linalg.norm(read, axis=(-2, -1))
    divisors = jnp.outer(written_norms, read_norms)
    return product_norms / jnp.where(divisors == 0, 1, divisors)


def _is_index(number: Any) -> bool:
    if isinstance(number, jax.Array):
        return number.ndim == 0 and jnp.issubdtype(number.dtype, jnp.integer)
    return isinstance(number, numbers.Integral) and not isinstance(number, bool)


def _inside_plain_wrappers(place: Place) -> Place:
    """Returns the layer inside the wrappers that pass on all that their body returns."""

    def keeps_the_stream(wrapper: Place) -> bool:
        return changes_nothing(wrapper) or is_exactly(wrapper.node, (Steer,))  # it only adds

    return next(inner for inner in place.chain() if not keeps_the_stream(inner))


def _not_a_plain_stream(place: Place) -> ValueError:
    return ValueError(
        f"{place.typed_path} may change what one head wrote before a later head reads it, so the "
        "weights alone give no composition score. Use the model without that layer or edit."
    )
