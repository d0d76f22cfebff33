"""Implements `jt.corpus_activations`, which streams a model's activations over a corpus."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.corpus.running import CorpusRun, WindowBatch
from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.select import Where


class ActivationBatch(NamedTuple):
    """Holds the activations of some tokens of a corpus. Each array has a row for each token.

    Attributes:
        activations: `{path: [token, ...]}`.
        tokens: The id of each token.
        texts: The number of the text that each token is in.
        positions: The position of each token in its text.
    """

    activations: dict[str, np.ndarray]
    tokens: np.ndarray
    texts: np.ndarray
    positions: np.ndarray


def corpus_activations(
    model: Any,
    where: Where,
    corpus: Any,
    *,
    inputs: bool = False,
    tokenizer: Tokenizer | None = None,
    context: int | None = None,
    batch_size: int | None = None,
    skip_first: int = 0,
) -> Iterator[ActivationBatch]:
    """Runs a model over a corpus of any size, and yields its activations a batch at a time.

    Each text is cut into windows, and the model sees each window alone. The layers after the last
    one that is read do not run. A slow pass shows a progress bar.

    Args:
        model: Any model whose layers are callable pytrees, and that takes token ids.
        where: The layers to read, in any form that `jt.select` takes.
        corpus: A text, an array of ids that is `[seq]` or `[text, seq]`, the pair that `jt.pad`
            returns, or any iterable of those. It may also be a `jt.TextData`, whose training ids
            are text 0 and whose held-out ids are text 1. Each example of a task is a text,
            and so is each conversation.
        inputs: If true, reads each layer's input instead of its output.
        tokenizer: It encodes texts. By default it is the one that the model was loaded with.
        context: The most tokens in a window. By default it is 128, or the length of the rows if
            the corpus is one `[text, seq]` array, and no more than the model takes.
        batch_size: How many windows run at once. By default they have 2,048 tokens together.
        skip_first: How many tokens to leave out at the start of each window. The model still sees
            them. In many models the first token's activations are far larger than the others'.

    Returns:
        An iterator of batches, in the order of the corpus. A batch has `activations`, which is
        `{path: [token, ...]}`, and for each token its id in `tokens`, the number of its text in
        `texts` and its place there in `positions`. All are NumPy arrays, with no padding.

    >>> [batch] = jt.corpus_activations(model, "blocks.0", [[3, 1, 4], [1, 5]])
    >>> batch.activations["blocks.0"].shape, batch.texts.tolist(), batch.positions.tolist()
    ((5, 16), [0, 0, 0, 1, 1], [0, 1, 2, 0, 1])
    """
    run = CorpusRun(
        model,
        where,
        corpus,
        inputs=inputs,
        tokenizer=tokenizer,
        context=context,
        batch_size=batch_size,
        skip_first=skip_first,
    )
    return (_counted_tokens_of(batch) for batch in run.batches())


def _counted_tokens_of(batch: WindowBatch) -> ActivationBatch:
    rows, columns = np.nonzero(batch.is_counted)
    texts = np.array([window.text for window in batch.windows])
    starts = np.array([window.start for window in batch.windows])
    activations = ByPath((path, array[rows, columns]) for path, array in batch.activations.items())
    return ActivationBatch(
        activations, batch.tokens[rows, columns], texts[rows], starts[rows] + columns
    )
