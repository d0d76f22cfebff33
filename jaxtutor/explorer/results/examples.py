"""Makes the picture of a unit's top examples: a coloured text for each, on one colour scale."""

from typing import Any

import numpy as np

from jaxtutor.corpus.found_examples import TopExamples, UnitExample
from jaxtutor.explorer.results.protocol import ExampleData, ExamplesData
from jaxtutor.explorer.results.scales import rounded_text, scale_for, shown_number
from jaxtutor.explorer.results.tokens import running_texts
from jaxtutor.explorer.run.token_labels import token_labels
from jaxtutor.system.plurals import counted

_MAX_DRAWN_TOKENS = 20_000


def unit_names(top: TopExamples) -> list[str]:
    """Returns the name of each unit, such as "unit 7" or "head 3, dim 5"."""
    return [_unit_name(top.unit_axes, index) for index in np.asarray(top.units).tolist()]


def _unit_name(axes: tuple[str, ...], index: list[int]) -> str:
    if len(axes) != len(index):
        return f"{axes[0]} {tuple(index)}"
    return ", ".join(f"{axis} {number}" for axis, number in zip(axes, index, strict=True))


def examples_figure(top: TopExamples, row: int, tokenizer: Any) -> ExamplesData:
    """Returns the picture of one unit's examples.

    Args:
        top: What `jt.top_examples` returned.
        row: Which of its units to draw.
        tokenizer: It labels the tokens. With None, it is that of the corpus.
    """
    if tokenizer is None:
        tokenizer = top.tokenizer
    examples = top.examples_in_row(row)
    shown = examples[: max(_MAX_DRAWN_TOKENS // top.tokens.shape[-1], 1)]

    unit = _unit_name(top.unit_axes, top.units[row].tolist())
    layer = f"the input of {top.path}" if top.is_input else top.path
    subtitle = f"{layer} · searched {counted(top.token_count, 'token')}"
    if len(shown) < len(examples):
        subtitle += f" · the first {len(shown):,} of {len(examples):,} examples"
    return {
        "kind": "examples",
        "title": f"Where {unit} is {'smallest' if top.smallest else 'largest'}",
        "subtitle": subtitle,
        "examples": [_example_data(example, tokenizer) for example in shown],
        "scale": scale_for(np.concatenate([example.values for example in shown])),
    }


def _example_data(example: UnitExample, tokenizer: Any) -> ExampleData:
    ids = example.tokens.tolist()
    labels = token_labels(tokenizer, ids)
    return {
        "value": rounded_text(example.value),
        "source": f"text {example.text}",
        "start": example.start,
        "peak": example.position - example.start,
        "tokens": labels,
        "texts": running_texts(tokenizer, ids, labels),
        "values": [shown_number(value) for value in example.values.tolist()],
    }
