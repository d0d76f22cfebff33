"""Turns what is known about a result into JSON for `jt.save`, and back again for `jt.load`."""

from typing import TypedDict

import numpy as np

from jaxtutor.surgery.results.origin import NamedAxis, Origin, Tool, register_claims, sample_of
from jaxtutor.surgery.results.result import ToolResult
from jaxtutor.tree.by_path import ByPath


class StoredOrigin(TypedDict):
    """Holds an `Origin` as JSON, without its model and its tokenizer. See docs/formats.md."""

    tool: str
    order: list[int]  # the indices of the result's entries, in the order of the model
    axes: list[list[str]]  # the names of the axes of each of those entries
    is_derived: bool
    subject: str | None
    metric_name: str | None
    baseline: str | None  # as text, since JSON has no NaN
    tokens: list | None
    padding_mask: list | None
    targets: list[list]


def stored_origin(result: ByPath) -> StoredOrigin | None:
    """Returns what a picture of this result would rely on now, or None if no tool made it."""
    known = None if result.origin is None else ToolResult.of(result)
    if known is None or known.tool is None:
        return None
    indices = {path: index for index, path in enumerate(result)}
    return {
        "tool": known.tool.value,
        "order": [indices[entry.path] for entry in known.entries],
        "axes": [list(entry.axes) for entry in known.entries],
        "is_derived": not known.is_unchanged,
        "subject": known.subject,
        "metric_name": known.metric_name,
        "baseline": None if known.baseline is None else repr(known.baseline),
        "tokens": None if known.tokens is None else known.tokens.tolist(),
        "padding_mask": None if known.padding_mask is None else known.padding_mask.tolist(),
        "targets": [ids.tolist() for ids in known.targets],
    }


def with_stored_origin(result: ByPath, stored: StoredOrigin | None) -> ByPath:
    """Gives a loaded result its origin, and returns it. That of a newer release's tool is lost."""
    if stored is None or stored["tool"] not in [tool.value for tool in Tool]:
        return result
    paths = list(result)
    axes = {}
    for index, names in zip(stored["order"], stored["axes"], strict=True):
        sizes = np.shape(result[paths[index]])
        named_sizes = zip(map(str, names), sizes, strict=True)
        axes[paths[index]] = tuple(NamedAxis(name, size) for name, size in named_sizes)

    result.origin = Origin(
        tool=Tool(stored["tool"]),
        axes=axes,
        samples={path: sample_of(np.asarray(result[path])) for path in axes},
        model=None,
        tokenizer=None,
        tokens=_as_ids(stored["tokens"]),
        padding_mask=_as_ids(stored["padding_mask"]),
        targets=tuple(np.array(ids, np.int64) for ids in stored["targets"]),
        metric_name=stored["metric_name"],
        baseline=None if stored["baseline"] is None else float(stored["baseline"]),
        subject=stored["subject"],
        is_derived=stored["is_derived"],
    )
    register_claims(result.origin)
    return result


def _as_ids(values: list | None) -> np.ndarray | None:
    return None if values is None else np.array(values, np.int64)
