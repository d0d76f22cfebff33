"""Keeps a bounded number of the norms and samples of a run, spread evenly over its steps."""

from typing import TypeVar

Entry = TypeVar("Entry")


def thin_out(by_step: dict[int, Entry], limit: int) -> dict[int, Entry]:
    """Returns at most `limit` entries of a dict, including the first and the latest.

    The steps are divided into spans of equal length, and the first entry of each span is kept. That
    length is a power of two. So a history that was thinned out before, to over twice this limit,
    gives the same result as the whole history would.

    Args:
        by_step: A dict whose keys are steps, in rising order.
        limit: The most entries to keep, which is at least 2.
    """
    if len(by_step) <= limit:
        return by_step
    *earlier_steps, latest_step = by_step
    span = 1
    while len(earlier_steps) >= limit:
        span *= 2
        first_of_span: dict[int, int] = {}
        for step in earlier_steps:
            first_of_span.setdefault(step // span, step)
        earlier_steps = list(first_of_span.values())
    return {step: by_step[step] for step in [*earlier_steps, latest_step]}
